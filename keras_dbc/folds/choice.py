"""Whether a model gets folds, and which. Each step raises `NoFoldsError` with the reason."""

from collections.abc import Collection

import keras
import numpy as np

from keras_dbc.backends import keras_internals
from keras_dbc.backends.base import Runtime, overrides
from keras_dbc.data.profile import DataProfile
from keras_dbc.folds.own_steps import runs_in_python
from keras_dbc.folds.related import find_relations
from keras_dbc.folds.rows import Rows
from keras_dbc.folds.splits import Splits, splitter_splits, stratified_splits
from keras_dbc.models.copied_part import CopiedPart, find_copied_part
from keras_dbc.models.features import Features
from keras_dbc.models.options import FoldsChoice, Options
from keras_dbc.models.profiling import profile_of
from keras_dbc.utils.budget import BUDGET, Pace, TrainingPlan
from keras_dbc.utils.convert import library_of
from keras_dbc.utils.errors import NoFoldsError, describe
from keras_dbc.utils.failures import explained

DEFAULT_FOLDS = 5


class TooCostlyError(NoFoldsError):
    is_expected = True

    def __init__(self) -> None:
        super().__init__(
            "they would add too much time to this fit. Pass folds=5 to run them anyway"
        )


class FoldsOffError(NoFoldsError):
    is_expected = True

    def __init__(self) -> None:
        super().__init__("folds=0 turns them off. Leave it out, or pass folds=5")


def is_auto(folds: FoldsChoice) -> bool:
    return isinstance(folds, str)


def check_can_copy(model: keras.Model, runtime: Runtime) -> None:
    if runtime.is_distributed:
        raise NoFoldsError(
            "the model is distributed over several devices or processes. Train it on one"
        )
    if getattr(model, "optimizer", None) is None or (model.built and not model.trainable_weights):
        raise NoFoldsError("the model has no optimizer or no trainable weights. Compile it")
    optimizers = [value for value in vars(model).values() if isinstance(value, keras.Optimizer)]
    if any(optimizer is not model.optimizer for optimizer in optimizers):
        raise NoFoldsError("the model has a second optimizer, which its copies would not get")
    if keras_internals.has_unlisted_variables(model):
        raise NoFoldsError(
            "the optimizer has a variable that it does not list, as Nadam has under loss scaling, "
            "so its copies would change yours. Use validation data"
        )
    if overrides(model, "train_step") and runs_in_python(model):
        _check_own_eager_step(model)


def _check_own_eager_step(model: keras.Model) -> None:
    """On PyTorch, a trial step also shows whether it writes to a tensor that is no weight."""
    packages = {library_of(value) for value in vars(model).values() if hasattr(value, "step")}
    if keras.config.backend() == "tensorflow" or "torch" in packages:
        raise NoFoldsError(
            "the model's own train_step runs in Python, and may keep state that its copies "
            "would not get. Override compute_loss instead"
        )


def affordable_part(
    features: Features,
    folds: FoldsChoice,
    plan: TrainingPlan,
    also_trained: Collection[keras.Layer] = (),
    is_whole: bool = False,
) -> CopiedPart:
    """At the best pace. `check_pace` follows, once the pace is known."""
    with explained(cannot_copy):
        part = find_copied_part(features, also_trained, is_whole)
    check_pace(part, folds, plan, Pace.LOOP)
    n_bytes = plan.n_rows * part.cost.bytes_per_row
    if n_bytes > BUDGET.fold_rows:
        raise NoFoldsError(
            f"all rows must lie on the device, and they take {n_bytes:,} bytes, past the limit of "
            f"{BUDGET.fold_rows:,}. Use validation data for so many"
        )
    return part


def check_pace(part: CopiedPart, folds: FoldsChoice, plan: TrainingPlan, pace: Pace) -> None:
    if is_auto(folds) and not BUDGET.folds_are_cheap(part.cost, DEFAULT_FOLDS, plan, pace):
        raise TooCostlyError


def profile_for(features: Features, options: Options) -> DataProfile:
    """`augment` takes the place of any stand-ins that the user has named."""
    return profile_of(
        features, options.seed, options.stand_ins if options.augment is None else None
    )


def choose_splits(features: Features, rows: Rows, options: Options) -> Splits:
    folds = options.folds
    if not isinstance(folds, str | int | np.integer):
        return splitter_splits(rows, folds)
    n_folds = DEFAULT_FOLDS if is_auto(folds) else int(folds)
    relations = find_relations(rows, profile_for(features, options), features.input_rows, n_folds)
    return stratified_splits(rows, relations, n_folds, options.seed)


def suits(splits: Splits, rows: Rows, options: Options) -> bool:
    """Whether earlier splits of these rows obey the splitter or the groups that are given now."""
    if not isinstance(options.folds, str | int | np.integer):
        if splits.splitter == repr(options.folds) and rows.groups is None:
            return True  # It may shuffle anew each time.
        asked = splitter_splits(rows, options.folds).folds
        held_out = [[sorted(fold.held_out) for fold in folds] for folds in (asked, splits.folds)]
        return held_out[0] == held_out[1]
    groups = rows.groups
    if groups is None:
        return True
    return not any(
        np.isin(groups[fold.train], groups[fold.held_out]).any() for fold in splits.folds
    )


def cannot_copy(error: Exception) -> Exception:
    if isinstance(error, NoFoldsError):
        return error
    return NoFoldsError(f"the model's training cannot be copied ({describe(error)})")
