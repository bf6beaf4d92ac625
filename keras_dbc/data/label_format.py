"""What the user and the model say about the labels."""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from keras_dbc.data.loss_probe import LossFunction

TASKS = ("auto", "classes", "tags", "numbers", "positions", "opaque")


class Targets(enum.Enum):
    """What a loss, and the layer before it, say of the targets."""

    CLASSES = enum.auto()
    NUMBERS = enum.auto()
    NUMBERS_UNLESS_BINARY = enum.auto()  # An example is the squared error of a sigmoid.
    BY_OWN_LOSS = enum.auto()  # The loss is the user's own, so it is tried out.
    UNKNOWN = enum.auto()


@dataclass(frozen=True)
class LabelFormat:
    """
    Attributes:
        task: One of `TASKS`. Unless it is "auto", it overrules `targets`.
        output: Which of several targets to use.
        output_names: The names of the model's outputs, in order, where it has them.
        output_width: The units of its last layer, if that is known.
        activation: The name of that layer's, if that is known.
        own_loss: With `Targets.BY_OWN_LOSS`, that loss.
        takes_logits, ignore_class: As the loss has them.
        is_sparse: Whether the loss takes class numbers, and not one-hot labels.
        picks_one_class: Whether it is a categorical one.
        threshold: The user's.
        class_weight: As `fit` was given it.
        first: Where there are several outputs and the user names none, the format of the first.
    """

    targets: Targets = Targets.CLASSES
    task: str = "auto"
    output: int | str | None = None
    output_names: Sequence[str] = ()
    output_width: int | None = None
    activation: str = ""
    own_loss: LossFunction | None = None
    takes_logits: bool | None = None
    ignore_class: int | None = None
    is_sparse: bool = False
    picks_one_class: bool = False
    threshold: float | None = None
    class_weight: Mapping[int, float] | None = None
    first: "LabelFormat | None" = None
