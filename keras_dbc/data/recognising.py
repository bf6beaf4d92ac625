"""Tells which kind of target a batch holds, by what the user said or what the loss does."""

import numpy as np

from keras_dbc.data import loss_probe
from keras_dbc.data.columns import Column
from keras_dbc.data.label_format import LabelFormat, Targets
from keras_dbc.data.readers import (
    ClassReader,
    NumberReader,
    NumbersReader,
    PositionsReader,
    Reader,
)
from keras_dbc.utils.errors import TargetsError

_CHECKED_ROWS = 4096
_CHECKED_VALUES = 2**22
_MOST_CLASSES = 2**16  # of a model whose last layer does not say how many it has
_NAME_THEM = "If they are classes, tags, numbers or a class at each position, pass `task=`."


def reader_for(label_format: LabelFormat, y: Column) -> Reader:
    """It raises `TargetsError` if they are of no kind that we know."""
    if y.is_text and len(y):
        raise TargetsError(
            f"y holds text, such as {y.take(slice(0, 1)).flat[0]!r}. Pass class numbers, for "
            "example np.unique(y, return_inverse=True)[1]."
        )
    task = label_format.task
    sample = y.take(slice(min(_CHECKED_ROWS, max(1, _CHECKED_VALUES // y.width))))
    if task == "auto" and len(sample):
        task = _task_of(label_format, sample)
    if task == "numbers":
        return NumberReader(label_format) if y.width == 1 else NumbersReader(label_format)
    if task == "positions":
        return PositionsReader(label_format, _are_binary(label_format, sample))
    return ClassReader(label_format)


def _task_of(label_format: LabelFormat, y: np.ndarray) -> str:
    """Tags count as "classes" here, since any later batch may have the first row with two."""
    targets = label_format.targets
    choices = "positions" if _are_positions(label_format, y) else "classes"
    if targets is Targets.CLASSES:
        return choices
    if targets is Targets.NUMBERS:
        return "numbers"
    if targets is Targets.NUMBERS_UNLESS_BINARY:
        return "numbers" if _fit_outputs(label_format, y) and len(np.unique(y)) > 2 else choices
    if targets is Targets.UNKNOWN:
        raise TargetsError(f"No compiled loss or metric says what they are. {_NAME_THEM}")
    assert label_format.own_loss is not None
    if np.isfinite(y).all():
        probed = y[loss_probe.telling_rows(y)].astype(float)
        if _loss_rewards_classes(label_format, probed):
            return choices
        if _fit_outputs(label_format, y) and loss_probe.rewards_numbers(
            label_format.own_loss, probed
        ):
            return "numbers"
    raise TargetsError(
        "The loss does not simply reward outputs that match them, so it may mask some, pair rows "
        f"or read the outputs in its own way. {_NAME_THEM}"
    )


def _fit_outputs(label_format: LabelFormat, y: np.ndarray) -> bool:
    """Whether the model may have one output for each value of y."""
    last_axis = y.shape[-1] if y.ndim > 1 else 1
    return label_format.output_width in (None, last_axis)


def _are_positions(label_format: LabelFormat, y: np.ndarray) -> bool:
    n_axes = sum(size > 1 for size in y.shape[1:])
    if n_axes != 1:
        return n_axes > 1
    if label_format.own_loss is not None:
        return not _fit_outputs(label_format, y)
    # A user may measure with one-hot labels a model that trains on class numbers.
    return label_format.is_sparse and not _are_one_hot(label_format, y.reshape(len(y), -1))


def _are_one_hot(label_format: LabelFormat, y: np.ndarray) -> bool:
    return _fit_outputs(label_format, y) and np.allclose(y.sum(axis=-1), 1, atol=1e-3)


def _are_binary(label_format: LabelFormat, y: np.ndarray) -> bool:
    """Whether each of the outputs at a position is a decision of its own."""
    if label_format.picks_one_class or label_format.activation == "softmax":
        return False
    return label_format.output_width == 1 or _fit_outputs(label_format, y)


def _loss_rewards_classes(label_format: LabelFormat, y: np.ndarray) -> bool:
    assert label_format.own_loss is not None
    width = label_format.output_width
    is_one_hot = y.ndim > 1 and y.shape[-1] > 1 and _are_one_hot(label_format, y)
    is_yes_or_no = set(np.unique(y)) <= {0, 1} or set(np.unique(y)) <= {-1, 1}
    if is_one_hot:
        labels = y.argmax(axis=-1)
        n_classes = y.shape[-1]
    elif is_yes_or_no and _are_binary(label_format, y):
        labels = y if _fit_outputs(label_format, y) and y.ndim > 1 else y[..., None]
        n_classes = 1
    else:
        labels = y[..., 0] if y.ndim > 1 and y.shape[-1] == 1 else y
        n_classes = width or int(min(y.max(), _MOST_CLASSES)) + 1
        if n_classes < 2 or not np.isin(y, np.arange(n_classes)).all():
            return False
    is_bounded = {"sigmoid": True, "softmax": True, "linear": False}.get(label_format.activation)
    return loss_probe.rewards_classes(label_format.own_loss, y, labels, n_classes, is_bounded)
