"""How a trained model will do on new rows, from rows that were held out."""

from dataclasses import replace

import keras

from keras_dbc.analysis import held_out
from keras_dbc.analysis.margins import training_accuracy
from keras_dbc.models.model_options import Augment, ModelOptions, StandInNames, check_model
from keras_dbc.models.options import FoldsChoice, Options
from keras_dbc.results.assessment import Assessment, missing_classes, no_assessment
from keras_dbc.results.findings import Evidence
from keras_dbc.risk.preparing import measure_risk
from keras_dbc.utils.aliases import FitData, UserArray


def assess(
    model: keras.Model,
    x: FitData = None,
    y: FitData = None,
    *,
    validation_data: FitData = None,
    folds: FoldsChoice = "auto",
    seed: int = 0,
    from_logits: bool | None = None,
    threshold: float | None = None,
    output: int | str | None = None,
    task: str = "auto",
    augment: Augment | None = None,
    groups: UserArray = None,
    stand_ins: StandInNames | None = None,
    verbose: bool | str = "auto",
) -> Assessment:
    """Estimate a trained model's compiled metrics on new rows, from rows that were held out.

    Those are `validation_data`, or else the folds or the validation data of the model's fit with
    `DBCCallback`. With none of them there is no figure, and `sentence` says so.

    Args:
        model: A trained and compiled Keras model.
        x, y: The data that it was trained on, as `fit` takes it. For weighted rows, pass
            `(x, y, sample_weight)` as `x`. Without them, risk and training accuracy are NaN.
        validation_data: Rows that it never trained on, in any form that `fit` takes.
        folds: A number or a splitter trains the architecture afresh, with that many folds and the
            default stopper, unless the model's fit had just those. With 0, no folds are read.
        augment: As for `DBCCallback`.
        groups: One id for each row, such as its patient or recording. A group stays in one fold,
            and no stand-in for a row is made from its own group.
        stand_ins: Overrides the guess of how to make them: one of the names that results report,
            or a dict of input name: name.
        seed, from_logits, threshold, output, task, verbose: As for `local_dbc`.

    Examples:
        >>> found = assess(model, validation_data=(x_test, y_test))
        >>> low, high = found.intervals["accuracy"]
        >>> 0.9 < low < found.metrics["accuracy"] <= high
        True
    """
    options = Options(
        model=ModelOptions(None, from_logits, threshold, output, task),
        folds=folds,
        seed=seed,
        augment=augment,
        groups=groups,
        stand_ins=stand_ins,
    )
    check_model(model)
    held_out.check_rows(x, y, validation_data, options)
    features = None if x is None else options.features(model, x, y)
    if validation_data is not None:
        evidence: Evidence | None = held_out.from_validation(
            model, validation_data, options, features
        )
    elif features is None:
        evidence = held_out.from_fits_folds(model, options)
    else:
        own = held_out.folds_of(features, x, y, options, verbose)
        evidence = own.evidence if own else None
    evidence = evidence or held_out.from_fits_validation(model, options)
    found = evidence.assessment if evidence else no_assessment(held_out.NO_HELD_OUT_ROWS)
    if features is None:
        return found
    meter, risk = measure_risk(features, options, with_referee=evidence is None)
    return replace(
        found,
        sentence=f"{found.sentence} {missing_classes(features)}".strip(),
        training_accuracy=training_accuracy(features, is_weighted=True),
        risk=risk.reported,
        stand_ins=meter.stand_ins.names if meter else (),
    )
