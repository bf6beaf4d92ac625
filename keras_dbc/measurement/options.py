"""The options of a measurement, checked."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from keras_dbc.classifier.features import Features
from keras_dbc.classifier.options import ModelOptions, check_model
from keras_dbc.engine import bisection
from keras_dbc.utils import checks
from keras_dbc.utils.budget import BUDGET

MAX_PAIRS = 100_000
_MAX_NEIGHBORS = 255


@dataclass(frozen=True)
class Options:
    """`local_dbc` and `DBCCallback` describe them."""

    model: ModelOptions = ModelOptions()  # noqa: RUF009 (it is frozen)
    n_pairs: int | str = "auto"
    n_neighbors: int = 15
    seed: int = 0
    method: str = "interpolation"
    augment: Callable[[Any], Any] | None = None

    def __post_init__(self) -> None:
        k = checks.integer("n_neighbors", self.n_neighbors, 1, _MAX_NEIGHBORS)
        n_pairs = self.n_pairs
        checks.integer("seed", self.seed, 0)
        checks.one_of("method", self.method, bisection.METHODS)
        if not (self.augment is None or callable(self.augment)):
            raise ValueError(
                "`augment` must be a function from a batch of inputs to variants of them, such as "
                f"a Sequential of random layers. Received: {self.augment!r:.80}"
            )
        if isinstance(n_pairs, str):
            if n_pairs != "auto":
                raise ValueError(f'`n_pairs` must be "auto" or an integer. Received: {n_pairs=}')
            return
        most = BUDGET.limit // (8 * (k + 1) ** 2)
        if checks.integer("n_pairs", n_pairs, 0, MAX_PAIRS) > most:
            raise ValueError(
                f"n_pairs={n_pairs} with n_neighbors={k} needs more than the limit of 1 GiB for "
                f"the sets' Gram matrices. Pass n_pairs={most} or fewer, or lower `n_neighbors`."
            )

    def features(self, model: Any, x: Any, y: Any) -> Features:
        """Check and read what the user passed to a function."""
        check_model(model)
        return Features(model, self.model.load(model, x, y), self.model, self.seed)

    @classmethod
    def of(cls, arguments: dict[str, Any]) -> "Options":
        """The options among a public function's arguments, as `locals()` gives them."""

        def pick(kind: Any) -> dict[str, Any]:
            fields = kind.__dataclass_fields__.keys() - {"model"}
            return {name: value for name, value in arguments.items() if name in fields}

        return cls(ModelOptions(**pick(ModelOptions)), **pick(cls))
