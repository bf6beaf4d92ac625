"""The rule from a risk curve to the kept epoch and the verdict."""

import math
from dataclasses import replace

import numpy as np
import pytest

from keras_dbc.stopping.curves import (
    FOLDS,
    EpochMetrics,
    HeldOutError,
    MeasurementConfig,
    MetricHistory,
    Rule,
)
from keras_dbc.stopping.decision import decide

pytestmark = pytest.mark.any_backend
NAN = math.nan


def curve(risks, fits=None, every=1, **options):
    fits = fits or [0.1] * len(risks)
    points = (
        EpochMetrics(r, fit, has_diverged=math.isnan(r))
        for r, fit in zip(risks, fits, strict=False)
    )
    return MetricHistory(
        MeasurementConfig(learned_error=0.4, **options),
        points={every * i: point for i, point in enumerate(points)},
    )


@pytest.mark.parametrize(
    ("risks", "fits", "status", "best"),
    [
        ([0.3, 0.2, 0.3], [0.3, 0.2, 0.0], "overfitting", 1),
        ([0.3, 0.2, 0.3], [0.3, 0.308, 0.317], "overfitting", 1),
        ([0.3, 0.2, 0.3], [0.3, 0.2, 0.3], "getting worse", 1),
        ([0.3, 0.2, 0.1], [0.3, 0.2, 0.1], "improving", 2),
        ([0.2, 0.205, 0.205, 0.21], [0.2] * 4, "levelled off", 3),
        ([0.2, 0.215, 0.215, 0.22], [0.2] * 4, "levelled off", 0),
        ([0.2, 0.2, 0.2, 0.2], [0.2] * 4, "levelled off", 3),
        ([0.2, 0.205, 0.205, 0.205, 0.25], [0.2] * 5, "levelled off", 4),
        ([0.2, 0.21, 0.21, 0.21, 0.5], [0.2] * 4 + [0.5], "getting worse", 0),
        ([0.5, 0.5], [0.5, 0.5], "not learning", None),
        ([0.1, 0.3, 0.25], [0.5, 0.3, 0.2], "improving", 2),
        ([0.2, NAN], [0.2, NAN], "failed", 0),
        ([NAN], [NAN], "failed", None),
        ([], [], "cannot tell", None),
    ],
)
def test_verdicts(risks, fits, status, best):
    verdict = decide(curve(risks, fits))
    assert (verdict.status, verdict.best_epoch) == (status, best)


def test_a_blind_signal_cannot_tell_keeps_the_last_epoch_and_never_stops():
    verdict = decide(curve([0.1] + [0.3] * 99, can_tell=False))
    assert (verdict.status, verdict.best_epoch, verdict.should_stop) == ("cannot tell", 99, False)


def test_a_failure_is_dated_from_its_first_epoch():
    assert "since epoch 6," in decide(curve([0.2] * 5 + [NAN] * 2)).sentence


def test_the_later_epoch_wins_a_tie_with_the_lowest():
    verdict = decide(curve([0.2, 0.21, 0.2015, 0.203, 0.3, 0.3]))
    assert (verdict.status, verdict.best_epoch) == ("overfitting", 2)
    assert "at epoch 3 to" in verdict.sentence


def first_stop(risks, fits=None, every=1):
    counts = range(1, len(risks) + 1)
    return next(
        (
            every * (n - 1)
            for n in counts
            if decide(curve(risks[:n], fits, every=every)).should_stop
        ),
        None,
    )


def test_when_it_stops():
    assert first_stop([0.2] + [0.3] * 60) == 10
    assert first_stop([0.2] + [0.3] * 60, every=10) == 20
    assert first_stop([*np.linspace(0.3, 0.2, 21)] + [0.3] * 60) == 40
    assert first_stop([0.2] * 60) == 25
    assert first_stop([0.2] * 60, fits=list(np.linspace(0.3, 0, 60))) is None  # still learning


def test_min_delta_ends_a_slow_fall_and_leaves_the_choice_of_epoch_alone():
    history = curve(list(np.linspace(0.3, 0.29, 30)))
    strict = decide(replace(history, rule=Rule(min_delta=0.02)))
    assert not decide(history).should_stop
    assert (strict.should_stop, strict.best_epoch) == (True, 29)


@pytest.mark.parametrize("seed", range(20))
def test_it_only_ever_names_the_latest_epoch_or_one_that_it_said_to_hold(seed):
    rng = np.random.default_rng(seed)
    risks, fits = (list(0.3 + np.cumsum(rng.normal(size=30)) * size) for size in (0.02, 0.05))
    held = None
    for epoch in range(30):
        verdict = decide(curve(risks[: epoch + 1], fits))
        assert verdict.fallback_epoch in (held, epoch)
        held = verdict.fallback_epoch
        assert verdict.best_epoch in (held, epoch)
        assert verdict.best_epoch is None or risks[verdict.best_epoch] <= risks[epoch] + 0.002


@pytest.mark.parametrize(("last_training_error", "best"), [(0.1, 5), (0.4, 4)])
def test_a_bad_epoch_that_the_folds_cannot_see_is_not_kept(last_training_error, best):
    history = curve([0.2] * 6, [0.1] * 5 + [last_training_error])
    for epoch in range(6):
        history = history.with_held_out(FOLDS, epoch, HeldOutError((0.2,) * 20, 9.0, 500))
    assert decide(history).best_epoch == best
