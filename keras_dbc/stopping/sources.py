"""A run's held-out errors as one curve, from the folds, from validation data, or from both."""

import functools
import itertools
import math
import operator

import numpy as np

from keras_dbc.stopping.curves import FOLDS, START, VALIDATION, HeldOutError, MetricHistory

REACH = 2  # epochs on either side, over which the folds' error is averaged


class _Source:
    """One source's errors, with an entry of each array for each of the `epochs`.

    Validation data does not see the starting weights, so its first epoch stands in.
    """

    def __init__(self, errors: dict[int, HeldOutError], epochs: list[int]) -> None:
        first = errors[min(errors)]
        own = map(errors.get, epochs, itertools.repeat(first))
        self._blocks, skills, n_rows, are_losses, _ = zip(*own, strict=True)
        self._sizes = np.fromiter(map(len, self._blocks), int)
        sums = np.fromiter(map(math.fsum, self._blocks), float)
        self.values = sums / np.where(self._sizes, self._sizes, np.nan)
        self.skills = np.array(skills)
        self.n_rows: int = max(n_rows)
        self.is_loss = any(are_losses)

    def variances(self, index: int, others: np.ndarray | None) -> np.ndarray:
        """Of one epoch's value, or of its differences from others' on the same rows."""
        blocks = np.array(self._blocks[index])
        if len(blocks) < 2:
            return np.zeros(1 if others is None else len(others))
        paired = np.zeros((1 if others is None else len(others), len(blocks)))
        if others is not None:
            has_pairs = self._sizes[others] == len(blocks)
            chosen = map(self._blocks.__getitem__, others[has_pairs].tolist())
            flat = np.fromiter(itertools.chain.from_iterable(chosen), float)
            paired[has_pairs] = flat.reshape(-1, len(blocks))
        return (blocks - paired).var(axis=1, ddof=1) / len(blocks)


class HeldOutCurve:
    """Each source counts by its number of rows. Each array has an entry for each epoch.

    Attributes:
        epochs: Those that have an error, which is NaN if it could not be measured.
        values: As they are logged.
    """

    def __init__(self, epochs: list[int], sources: dict[str, _Source], start: int | None) -> None:
        self.epochs = epochs
        self.names = list(sources)
        self.n_rows = max(1, sum(source.n_rows for source in sources.values()))
        self.is_loss = sources[self.names[0]].is_loss
        self._sources = sources
        self._shares = {name: source.n_rows / self.n_rows for name, source in sources.items()}
        self._untrained = [START] if start is None else [START, start]
        self._epochs = np.array(epochs)
        self.values = self._mixed({name: source.values for name, source in sources.items()})

    def _mixed(self, by_source: dict[str, np.ndarray]) -> np.ndarray:
        return np.sum([self._shares[name] * values for name, values in by_source.items()], axis=0)

    def value(self, epoch: int) -> float:
        return float(self.values[self._epochs.searchsorted(epoch)])

    def smoothed(self) -> np.ndarray:
        """Folds are other models than the user's, so their ups and downs say nothing of it."""
        by_source = {name: source.values for name, source in self._sources.items()}
        if FOLDS in by_source:
            by_source[FOLDS] = self._centred_means(by_source[FOLDS])
        return self._mixed(by_source)

    def _centred_means(self, values: np.ndarray) -> np.ndarray:
        """Centred, so that the lowest value does not lag. Starting weights are no part of them."""
        is_trained = ~np.isin(self._epochs, self._untrained)
        reaches = is_trained
        gaps = np.zeros(len(values))
        counts = np.ones(len(values))
        for distance in range(1, REACH + 1):
            sides = self._epochs + np.array([[-distance], [distance]])
            indices = self._epochs.searchsorted(sides).clip(max=len(values) - 1)
            reaches = reaches & ((self._epochs[indices] == sides) & is_trained[indices]).all(axis=0)
            # Summing the gaps leaves a level stretch exactly level.
            gaps += np.where(reaches, (values[indices] - values).sum(axis=0), 0)
            counts += 2 * reaches
        return values + gaps / counts

    @property
    def provisional(self) -> frozenset[int]:
        """The epochs whose smoothed values later ones may yet change."""
        latest = [epoch for epoch in self.epochs[-REACH:] if epoch > self.epochs[-1] - REACH]
        return frozenset(latest if FOLDS in self.names else ())

    @functools.cached_property
    def skills(self) -> np.ndarray:
        """NaN where it is not known."""
        parts = [
            math.sqrt(self._shares[name]) * each.skills for name, each in self._sources.items()
        ]
        return np.where(np.isnan(parts).all(axis=0), np.nan, np.nansum(parts, axis=0))

    def skill(self, epoch: int) -> float:
        return float(self.skills[self._epochs.searchsorted(epoch)])

    def standard_error(self, epoch: int, other: int | None = None) -> float:
        """Of an epoch's value, or of its difference from another's on the same rows."""
        return float(self.standard_errors(epoch, None if other is None else np.array([other]))[0])

    def standard_errors(self, epoch: int, others: np.ndarray | None) -> np.ndarray:
        index = int(self._epochs.searchsorted(epoch))
        indices = None if others is None else self._epochs.searchsorted(others)
        parts = [
            self._shares[name] ** 2 * source.variances(index, indices)
            for name, source in self._sources.items()
        ]
        return np.sqrt(np.sum(parts, axis=0))


def held_out_curve(history: MetricHistory, with_folds: bool = True) -> HeldOutCurve | None:
    """Many ask in each epoch, so the curve stays with the history."""
    return history.once(("held out", with_folds), lambda: _held_out_curve(history, with_folds))


def _held_out_curve(history: MetricHistory, with_folds: bool) -> HeldOutCurve | None:
    """Folds that have ended count for nothing, unless there is no other signal at all."""
    folds = _comparable(history, FOLDS) if with_folds else {}
    validation = _comparable(history, VALIDATION)
    if not any(math.isfinite(error.value) for error in validation.values()):
        validation = {}
    if folds:
        epochs = sorted(folds)
        sources = {FOLDS: _Source(folds, epochs)}
        trained = folds.keys() - {START, history.start}
        if trained and trained <= validation.keys():  # Else it is there in some epochs only.
            sources[VALIDATION] = _Source(validation, epochs)
        have_ended = not np.isfinite(sources[FOLDS].values).all()
        if not (have_ended and (validation or history.basis.has_risk)):
            return HeldOutCurve(epochs, sources, history.start)
    if not validation:
        return None
    epochs = sorted(validation)
    return HeldOutCurve(epochs, {VALIDATION: _Source(validation, epochs)}, history.start)


def _comparable(history: MetricHistory, source: str) -> dict[int, HeldOutError]:
    """An earlier fit of the same run may have held out other rows."""
    errors = history.held_out.get(source, {})
    latest = errors[max(errors)].rows if errors else ""
    are_of_latest = map(latest.__eq__, map(operator.attrgetter("rows"), errors.values()))
    return dict(itertools.compress(errors.items(), are_of_latest))
