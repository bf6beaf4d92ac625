"""Stand-ins for any kind of row: the variants that the user's own `augment` made."""

import hashlib
import secrets
from collections.abc import Callable

import numpy as np

from keras_dbc.data import Dataset, kinds
from keras_dbc.utils.seeds import Seed

_N_STAND_INS = 1024
# The bytes of this many rows are the key to the variants in a backup.
_SECRET_ROWS = 64

Leaves = list[np.ndarray]
"""One array for each of the model's inputs or features."""


def rows_to_augment(data: Dataset, seed: int) -> np.ndarray:
    return np.resize(data.shuffled_by_turns(Seed.STAND_INS.rng(seed)), _N_STAND_INS)


class Augmented:
    """Puts ready-made variants in place of all features. `variants` has a row for each stand-in."""

    name = kinds.AUGMENTED

    def __init__(self, variants: Leaves) -> None:
        self._variants = variants

    def vary(self, leaves: Leaves, which: np.ndarray) -> None:
        leaves[:] = [leaf[which] for leaf in self._variants]


class VariantStore:
    """Keeps what `augment` made. No seed governs it, so a resumed or continued run must reuse it.

    Variants show their rows. So in a backup they are masked with bytes that only those rows give,
    and tell nothing to anyone who does not have them.
    """

    def __init__(self, backed_up: dict[str, Leaves] | None = None) -> None:
        self._backed_up = backed_up or {}
        self._key = ""
        self._secret = b""
        self.variants: Leaves = []

    def get(self, data: Dataset, seed: int, make: Callable[[np.ndarray], Leaves]) -> Leaves:
        """The variants of `rows_to_augment`, for which `make` is called only if they are new."""
        key = f"{data.fingerprint}-{seed}"
        if key != self._key:
            rows = rows_to_augment(data, seed)
            secret_rows = data.flat(rows[:_SECRET_ROWS])
            self._secret = hashlib.sha256(secret_rows.tobytes()).digest()
            self.variants = self._from_backup(key) or make(rows)
            self._key = key
        return self.variants

    def for_backup(self) -> dict[str, Leaves]:
        salt = secrets.token_hex(16)
        return {f"{self._key} {salt}": _masked(self.variants, self._secret + salt.encode())}

    def _from_backup(self, key: str) -> Leaves | None:
        while self._backed_up:
            name, leaves = self._backed_up.popitem()
            stored_key, _, salt = name.partition(" ")
            if stored_key == key:
                # Format 3 has no salt and no mask.
                return _masked(leaves, self._secret + salt.encode()) if salt else leaves
        return None


def _masked(leaves: Leaves, secret: bytes) -> Leaves:
    """XOR each byte with one of a stream that `secret` seeds. A second call undoes the first."""
    masked = []
    for index, leaf in enumerate(leaves):
        mask = hashlib.shake_256(secret + str(index).encode()).digest(leaf.nbytes)
        content = np.frombuffer(leaf.tobytes(), np.uint8) ^ np.frombuffer(mask, np.uint8)
        masked.append(content.view(leaf.dtype).reshape(leaf.shape))
    return masked
