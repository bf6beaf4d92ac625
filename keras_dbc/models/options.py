"""Holds and checks the options of a measurement."""

import numbers
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any, Protocol, TypeAlias

import keras

from keras_dbc.data import kinds
from keras_dbc.models.features import Features
from keras_dbc.models.model_options import (
    Augment,
    CopiedLayer,
    ModelOptions,
    StandInNames,
    check_model,
)
from keras_dbc.utils import checks
from keras_dbc.utils.aliases import FitData, UserArray
from keras_dbc.utils.budget import BUDGET

METHODS = ("interpolation", "bisection")
MAX_PAIRS = 100_000
MAX_FOLDS = 100
_MAX_NEIGHBORS = 255


class Splitter(Protocol):
    """A cross-validator such as scikit-learn's `KFold`."""

    @property
    def split(self) -> Callable[..., Iterable[tuple[UserArray, UserArray]]]: ...


FoldsChoice: TypeAlias = str | int | Splitter
"""Either "auto", a number of folds, or a splitter."""


@dataclass(frozen=True)
class Options:
    """The docstrings of `local_dbc` and `DBCCallback` describe each option."""

    model: ModelOptions = ModelOptions()  # noqa: RUF009 (it is frozen)
    n_pairs: int | str = "auto"
    n_neighbors: int = 15
    seed: int = 0
    method: str = "interpolation"
    augment: Augment | None = None
    groups: UserArray = None
    stand_ins: StandInNames | None = None
    folds: FoldsChoice = "auto"

    def __post_init__(self) -> None:
        n_neighbors = checks.integer("n_neighbors", self.n_neighbors, 1, _MAX_NEIGHBORS)
        checks.integer("seed", self.seed, 0)
        checks.one_of("method", self.method, METHODS)
        _check_folds(self.folds)
        _check_augment(self.augment)
        _check_stand_ins(self.stand_ins, has_augment=self.augment is not None)
        _check_n_pairs(self.n_pairs, n_neighbors)

    def features(self, model: keras.Model, x: FitData, y: FitData) -> Features:
        """Check and read what the user passed to a function."""
        check_model(model)
        data = self.model.load(model, x, y, groups=self.groups)
        return Features(model, data, self.model, self.seed)

    def as_dict(self) -> dict[str, Any]:
        """The options as they are stored. A layer goes by its name, and so without its weights."""
        stored = vars(self) | vars(self.model)
        del stored["model"]
        layer = self.model.for_a_copy().layer
        if isinstance(layer, CopiedLayer):
            stored["layer"] = {"name": layer.name}
        return stored

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Options":
        """An option that an older format lacks gets its default."""
        layer = stored["layer"]
        model = ModelOptions(
            layer=CopiedLayer(**layer) if isinstance(layer, dict) else layer,
            from_logits=stored["from_logits"],
            threshold=stored["threshold"],
            output=stored["output"],
            task=stored.get("task", "auto"),
        )
        names = {field.name for field in fields(cls)} & stored.keys()
        return cls(model=model, **{name: stored[name] for name in names})


def _check_augment(augment: object) -> None:
    if not (augment is None or callable(augment)):
        raise ValueError(
            "`augment` must be a function from a batch of inputs to variants of them, such as "
            f"a Sequential of random layers. Received: {augment!r:.80}"
        )


def _check_stand_ins(stand_ins: object, has_augment: bool) -> None:
    if stand_ins is None:
        return
    names = stand_ins.values() if isinstance(stand_ins, Mapping) else [stand_ins]
    for name in names:
        checks.one_of("stand_ins", name, kinds.NAMES)
        needs_augment = name == kinds.AUGMENTED
        if needs_augment != has_augment:
            raise ValueError(
                f"`stand_ins` asks for {name!r}, but {kinds.AUGMENTED!r} are made by "
                "`augment`, and take the place of all others. Pass only one of the two options."
            )


def _check_n_pairs(n_pairs: object, n_neighbors: int) -> None:
    if isinstance(n_pairs, str):
        if n_pairs != "auto":
            raise ValueError(f'`n_pairs` must be "auto" or an integer. Received: {n_pairs=}')
        return
    gram_bytes = 8 * (n_neighbors + 1) ** 2
    most = BUDGET.limit // gram_bytes
    if checks.integer("n_pairs", n_pairs, 0, MAX_PAIRS) > most:
        raise ValueError(
            f"n_pairs={n_pairs} with n_neighbors={n_neighbors} needs more than the limit of 1 GiB "
            f"for the sets' Gram matrices. Pass n_pairs={most} or fewer, or lower `n_neighbors`."
        )


def _check_folds(folds: object) -> None:
    if isinstance(folds, str):
        is_valid = folds == "auto"
    elif isinstance(folds, numbers.Integral) and not isinstance(folds, bool):
        is_valid = folds == 0 or 2 <= int(folds) <= MAX_FOLDS
    else:
        is_valid = callable(getattr(folds, "split", None)) and not isinstance(folds, type)
    if not is_valid:
        raise ValueError(
            f'`folds` must be "auto", 0 for none, a number from 2 to {MAX_FOLDS}, or a splitter '
            f"such as scikit-learn's KFold(). Received: folds={folds!r:.80}"
        )
