"""Stand-ins for unseen rows, made from the training data alone.

A row's stand-in is a random blend of its 4 or 8 nearest neighbours, of any class, with the row
itself left out. The blend keeps the neighbours' variance, which their mean would lose. So it lies
where a new row might, and a model cannot get it right by having memorised the row's label.
The constants here were chosen on the tuning part of the stopping benchmark.
"""

from dataclasses import dataclass

import numpy as np

from keras_dbc.data import Dataset
from keras_dbc.neighbors.exact import nearest

N_STAND_INS = 1024
N_FIT_ROWS = 512
_BLENDED = (4, 8)
_FEW_FEATURES = 256  # up to here, rows are cheap enough for more of both
_VOTERS = 15
_MAX_CANDIDATES = 16_384
# How far from chance toward perfect the neighbours' vote must be. With few features a poor
# vote means wrong labels. With many, and above all with images, it may mean that distances miss
# what the model can learn, and the model would be stopped too early.
_MIN_SKILL = 0.05
_MIN_WIDE_SKILL = 0.2
_MIN_IMAGE_SKILL = 1 / 3
_SHIFT = 1 / 8


@dataclass(frozen=True)
class StandIns:
    """How to make each stand-in.

    Attributes:
        rows: (n,) the rows whose labels the stand-ins have, with classes as even as they can be.
        fit_rows: The first of those, on which the training error is measured.
        sources, weights: (n, j) the rows that each one blends.
        shifts: (n, 2) pixels by which each is moved instead, or None.
        warning: Why the signal does not apply to the data, or None if it does.
    """

    data: Dataset
    rows: np.ndarray
    fit_rows: np.ndarray
    sources: np.ndarray
    weights: np.ndarray
    shifts: np.ndarray | None
    warning: str | None

    @property
    def applies(self) -> bool:
        return self.warning is None

    @property
    def learned_error(self) -> float:
        """The training error at which a model is clearly better than a constant guess."""
        chance = 1 - np.bincount(self.data.labels[self.fit_rows]).max() / len(self.fit_rows)
        margin = max(2 * np.sqrt(chance * (1 - chance) / len(self.fit_rows)), 0.05 * chance)
        return max(chance - margin, chance / 2)

    def make(self, which: np.ndarray) -> list[np.ndarray]:
        """The model's inputs for these stand-ins."""
        leaves = self.data.take(self.sources[which, 0])
        if self.shifts is not None:
            return [_shift(leaves[0], self.shifts[which])]
        if not self.applies:
            return leaves
        blends = [np.zeros(leaf.shape, np.result_type(leaf, np.float32)) for leaf in leaves]
        for rows, weights in zip(self.sources[which].T, self.weights[which].T, strict=True):
            for blend, leaf in zip(blends, self.data.take(rows), strict=True):
                blend += leaf * weights.astype(blend.dtype).reshape(-1, *[1] * (leaf.ndim - 1))
        return blends


def draw_stand_ins(data: Dataset, seed: int, tokens: bool) -> StandIns:
    """Blend neighbours if they predict labels. If not, shift images, or use the rows themselves."""
    rng = np.random.default_rng([seed, 2])
    order = _by_turns(data, rng)
    distinct, candidates = order[:N_STAND_INS], order[:_MAX_CANDIDATES]
    is_image = data.image_shape is not None and not tokens

    if tokens:
        reason = "the inputs hold integer ids, which cannot be blended"
    else:
        near = nearest(data, distinct, candidates, min(_VOTERS, len(candidates) - 1))
        reason = _why_uninformative(data, distinct, near, is_image)
        if not reason:
            return _blends(data, distinct, near[:, : max(_BLENDED)], rng)

    rows, shifts = distinct, None
    fallback = "the training error, which cannot see overfitting"
    if is_image:
        size = np.array(data.columns[0].shape[1:3])
        shifts = rng.choice([-1, 1], (len(rows), 2)) * np.ceil(_SHIFT * size).astype(int)
        fallback = "the error on shifted training images, which is a weaker signal"
    warning = (
        f"The risk signal does not apply to this data: {reason}. dbc_risk falls back to "
        f"{fallback}, and DBCEarlyStopping errs toward training longer. If you can spare a "
        "validation set, trust that instead."
    )
    return StandIns(
        data, rows, rows[: N_FIT_ROWS // 2], rows[:, None], np.ones((len(rows), 1)), shifts, warning
    )


def _blends(
    data: Dataset, rows: np.ndarray, near: np.ndarray, rng: np.random.Generator
) -> StandIns:
    times = 2 if data.n_features <= _FEW_FEATURES else 1
    repeat = np.arange(times * N_STAND_INS) % len(rows)  # a row may get several
    # The weights sum to one, and so do their squares on average.
    sizes = np.minimum(rng.choice(_BLENDED, (len(repeat), 1)), near.shape[1])
    used = np.arange(near.shape[1]) < sizes
    noise = used * rng.normal(size=used.shape) / np.sqrt(sizes)
    noise -= used * noise.sum(axis=1, keepdims=True) / sizes
    # Mirroring each blend about the neighbours' mean cancels much of the draw's luck.
    weights = np.concatenate([used / sizes + sign * noise for sign in (1, -1)[:times]])
    repeat = np.tile(repeat, times)
    return StandIns(
        data, rows[repeat], rows[: times * N_FIT_ROWS], near[repeat], weights, None, None
    )


def _by_turns(data: Dataset, rng: np.random.Generator) -> np.ndarray:
    """All rows, shuffled, with the classes taking turns for as long as each lasts."""
    turns = np.concatenate([rng.permutation(len(rows)) for rows in data.members.values()])
    return data.order[np.argsort(turns + rng.random(len(turns)), kind="stable")]


def _why_uninformative(data: Dataset, rows: np.ndarray, near: np.ndarray, is_image: bool) -> str:
    labels, votes = data.labels[rows], data.labels[near]
    # The most common label among the neighbours, and the nearest of those that tie.
    support = (votes[:, :, None] == votes[:, None, :]).sum(axis=2)
    winners = votes[np.arange(len(rows)), support.argmax(axis=1)]
    accuracy = np.mean(winners == labels)
    classes = np.unique(labels)
    chance = sum(np.mean(labels == c) * np.mean(winners == c) for c in classes)  # Cohen's kappa
    skill = _MIN_SKILL if data.n_features <= _FEW_FEATURES else _MIN_WIDE_SKILL
    needed = (1 - chance) * (_MIN_IMAGE_SKILL if is_image else skill)
    if accuracy - chance > max(needed, 2 * np.sqrt(chance * (1 - chance) / len(rows)), 0):
        return ""
    return f"nearest neighbours predict {accuracy:.0%} of labels, where chance gives {chance:.0%}"


def _shift(images: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Move each image in place, repeating its edge."""
    height, width = images.shape[1:3]
    for image, (down, right) in zip(images, shifts, strict=True):
        rows = (np.arange(height) - down).clip(0, height - 1)
        image[:] = image[rows][:, (np.arange(width) - right).clip(0, width - 1)]
    return images
