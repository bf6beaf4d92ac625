"""The models that a fit leaves behind: its folds, and their calibrated average."""

import contextlib
import warnings
from collections.abc import Iterator

import keras

from keras_dbc.analysis import held_out
from keras_dbc.analysis.fold_weights import fold_weights
from keras_dbc.analysis.members import Members, choose_members
from keras_dbc.callbacks.final_weights import holding
from keras_dbc.data.outputs import choose_output
from keras_dbc.held_out import Output
from keras_dbc.models import torch_modules
from keras_dbc.models.calibrated import Scaling, combined
from keras_dbc.models.copier import Copier, Values, weights_of
from keras_dbc.models.ensemble import Ensemble
from keras_dbc.models.examples import is_graph
from keras_dbc.models.graph import as_graph, new_inputs
from keras_dbc.models.losses import output_names
from keras_dbc.models.model_options import ModelOptions, check_model
from keras_dbc.models.options import Options
from keras_dbc.results.findings import Evidence
from keras_dbc.tasks import Opaque
from keras_dbc.utils import checks, randomness
from keras_dbc.utils.aliases import FitData, Nested
from keras_dbc.utils.errors import TargetsError, warn
from keras_dbc.utils.failures import attempt

_ALL_WEAK = (
    "Every fold is much weaker than the model, so the predictor is the model alone, and is not "
    "calibrated. To calibrate it, pass validation_data=."
)


def fold_models(model: keras.Model) -> list[keras.Model]:
    """The folds of the model's fit with `DBCCallback`, at the epoch whose weights it has now.

    Each is a whole copy with weights of its own, and is not compiled. The model is not changed.
    """
    check_model(model)
    folds = fold_weights(model)
    if not folds:
        raise ValueError(
            f"No folds are known for the present weights of {model.name!r}. Fit it with "
            "DBCCallback(folds=5), and call this in the same process, before its weights change."
        )
    with _copying(model):
        return [_fold_model(model, values) for values in folds]


def predictor(
    model: keras.Model,
    *,
    validation_data: FitData = None,
    average: bool = True,
    inputs: Nested = None,
    from_logits: bool | None = None,
    output: int | str | None = None,
    task: str = "auto",
) -> keras.Model:
    """A Keras model that averages the model and its folds, and gives calibrated probabilities.

    Without folds it only calibrates, which changes no predicted class. Numbers are only averaged.
    A fold that is much weaker than the model is left out.
    It has the model's inputs and the shapes of its outputs, and weights of its own. It can be
    saved, loaded and exported without this package.

    Args:
        model: A trained and compiled Keras model.
        validation_data: Rows that it never trained on, in any form that `fit` takes. They set the
            calibration. By default the folds of its fit do, or else that fit's validation data.
        average: With False the folds are left out, and it runs as fast as the model.
        inputs: A `keras.Input` for each input, nested as `x` is. A model that has no `Input` gets
            by default the shapes and dtypes of the rows that it was fitted or validated on.
        output: The name or index of the only output to give, among several.
        from_logits, task: As for `local_dbc`.

    Examples:
        >>> calibrated = predictor(model, validation_data=(x_test, y_test))
        >>> calibrated.predict(x, verbose=0).shape
        (120, 2)
    """
    options = Options(model=ModelOptions(None, from_logits, None, output, task))
    check_model(model)
    checks.one_of("average", average, (True, False))
    if inputs is not None:
        _check_inputs(inputs, model)
    members, calibrates = _members(model, inputs, validation_data, average, options)

    with _copying(model):
        inputs = new_inputs(model) if inputs is None else inputs
        graph = as_graph(model, inputs)
        positions = _chosen_positions(model, graph.outputs, output)
        ensemble = Ensemble(members.own, members.folds if average else {}, inputs)
        names = [ensemble.unique_name(name) for name in _names_of(model, graph.outputs)]
        for position in keras.tree.flatten(positions):
            _require_known(members.held_out[position], names[position], len(names))
        by_member = [keras.tree.flatten(each) for each in ensemble.outputs(graph)]

        def output_at(position: int) -> keras.KerasTensor:
            tensors = [outputs[position] for outputs in by_member]
            scaling = Scaling.of(members.held_out[position], calibrates)
            return combined(tensors, scaling, names[position], ensemble.unique_name)

        outputs = keras.tree.map_structure(output_at, positions)
        return keras.Model(inputs, outputs, name=f"{model.name}_predictor")


@contextlib.contextmanager
def _copying(model: keras.Model) -> Iterator[None]:
    """Keras would repeat for each copy what it has said of the model's own layers."""
    with randomness.preserved(), torch_modules.ready_for_graphs(model), warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=UserWarning, module=r"keras\.")
        yield


def _check_inputs(inputs: Nested, model: keras.Model) -> None:
    leaves = keras.tree.flatten(inputs)
    are_enough = not is_graph(model) or len(leaves) == len(model.inputs)
    if not (are_enough and all(isinstance(leaf, keras.KerasTensor) for leaf in leaves)):
        raise ValueError(
            "`inputs` must hold a keras.Input for each of the model's inputs, and no data. "
            f"Received: {inputs!r:.80}"
        )


def _members(
    model: keras.Model, inputs: Nested, validation_data: FitData, average: bool, options: Options
) -> tuple[Members, bool]:
    """And whether their held-out predictions may calibrate the model."""
    of_folds = held_out.from_fits_folds(model, options)
    members = Members({}, {}, [])
    if of_folds and (average or validation_data is None):
        _outputs_in(of_folds)
        inputs = new_inputs(model) if inputs is None else inputs
        with _copying(model):
            members = choose_members(model, inputs, of_folds.estimates.held_out, may_change=average)
    if validation_data is not None:
        changed = [weight for weight in weights_of(model) if id(weight) in members.own]
        with holding((weight, members.own[id(weight)]) for weight in changed):
            evidence = held_out.from_validation(model, validation_data, options)
        return members._replace(held_out=_outputs_in(evidence)), True
    if members.folds:
        return members, True
    of_validation = held_out.from_fits_validation(model, options)
    if of_validation:
        return members._replace(held_out=_outputs_in(of_validation)), True
    if of_folds is None:
        raise ValueError(f"There is no predictor, because {held_out.NO_HELD_OUT_ROWS}.")
    warn(_ALL_WEAK)
    return members._replace(held_out=_outputs_in(of_folds)), False


def _outputs_in(evidence: Evidence) -> list[Output]:
    outputs = evidence.estimates.held_out.outputs
    if not outputs:
        raise TargetsError(
            "There is no predictor, because the model's own `test_step` does not show its "
            "predictions. Have it call `compute_loss`, or average `fold_models(model)` yourself."
        )
    return outputs


def _require_known(output: Output, name: str, n_outputs: int) -> None:
    if isinstance(output.task, Opaque):
        other = "name another output with `output=`, or " if n_outputs > 1 else ""
        raise TargetsError(
            f"There is no predictor, because the targets of {name!r} are opaque. {output.task.why} "
            f"You can also {other}combine the outputs of `fold_models(model)` yourself."
        )


def _chosen_positions(model: keras.Model, outputs: Nested, output: int | str | None) -> Nested:
    """Among the flattened outputs, nested as the predictor's are."""
    positions = keras.tree.pack_sequence_as(outputs, range(len(keras.tree.flatten(outputs))))
    if output is None:
        return positions
    return choose_output(positions, output, output_names(model), "The model's output")


def _names_of(model: keras.Model, outputs: Nested) -> list[str]:
    prefix = () if isinstance(outputs, dict) else ("output",)
    paths = [(*prefix, *path) for path, _ in keras.tree.flatten_with_path(outputs)]
    return list(output_names(model)) or ["_".join(map(str, path)) for path in paths]


def _fold_model(model: keras.Model, values: Values) -> keras.Model:
    """A subclassed model that cannot be made from its config is copied layer by layer."""
    if is_graph(model):
        return _whole_copy(model, values)
    inputs = new_inputs(model)
    copy = attempt(lambda: _whole_copy(model, values, inputs))
    if copy is not None:
        return copy
    copier = Copier(values)
    outputs = as_graph(model, inputs).run(inputs, copier.call)
    copier.fill()
    return keras.Model(inputs, outputs, name=f"{model.name}_fold")


def _whole_copy(model: keras.Model, values: Values, inputs: Nested = None) -> keras.Model:
    copier = Copier(values)
    copy = copier.copy(model)
    if inputs is not None:
        copy(inputs)
    copier.fill()
    return copy
