"""The options of a measurement, checked."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from keras_dbc.classifier.options import ModelOptions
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
        if checks.integer("n_pairs", n_pairs, 1, MAX_PAIRS) > most:
            raise ValueError(
                f"n_pairs={n_pairs} with n_neighbors={k} needs more than the limit of 1 GiB for "
                f"the sets' Gram matrices. Pass n_pairs={most} or fewer, or lower `n_neighbors`."
            )

    @classmethod
    def of(cls, arguments: dict[str, Any]) -> "Options":
        """The options among a public function's arguments, as `locals()` gives them."""

        def pick(kind: Any) -> dict[str, Any]:
            return {
                k: v
                for k, v in arguments.items()
                if k in kind.__dataclass_fields__ and k != "model"
            }

        return cls(ModelOptions(**pick(ModelOptions)), **pick(cls))
