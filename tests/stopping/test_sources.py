"""Held-out errors as one curve, and what the rule makes of it."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from keras_dbc.stopping.curves import FOLDS, VALIDATION, HeldOutError, MetricHistory, Rule
from keras_dbc.stopping.decision import decide
from keras_dbc.stopping.sources import held_out_curve
from tests.stopping.test_decision import curve

pytestmark = pytest.mark.any_backend
SIGNS = np.resize([1.0, -1.0], 20)


def with_errors(history, errors, source=VALIDATION, skill=9.0, n_rows=500, rows=""):
    """Each error is a number, or its value in each of 20 blocks."""
    for epoch, error in enumerate(errors):
        blocks = tuple(np.broadcast_to(error, 20).tolist())
        history = history.with_held_out(
            source, epoch, HeldOutError(blocks, skill, n_rows, rows=rows)
        )
    return history


def test_the_standard_error_is_that_of_a_paired_t_test():
    first, second = np.random.default_rng(0).random((2, 20))
    found = held_out_curve(with_errors(MetricHistory(), [first, second]))
    t_value = (found.value(1) - found.value(0)) / found.standard_error(1, 0)
    assert t_value == pytest.approx(stats.ttest_rel(second, first).statistic)


def test_two_sources_count_by_their_rows_and_ended_folds_do_not():
    history = with_errors(curve([0.2] * 2), [0.1, 0.1], n_rows=100)
    history = with_errors(history, [0.3, 0.3], FOLDS, n_rows=300)
    assert held_out_curve(history).value(1) == pytest.approx(0.25)
    ended = history.with_held_out(FOLDS, 1, HeldOutError())
    assert held_out_curve(ended).value(0) == pytest.approx(0.1)


def test_errors_on_an_earlier_fits_other_rows_are_left_out():
    history = with_errors(MetricHistory(), [0.3] * 4, rows="new")
    assert held_out_curve(with_errors(history, [0.1] * 2, rows="old")).epochs == [2, 3]


@pytest.mark.parametrize(
    ("first", "later", "status", "best"),
    [
        (0.2, 0.23, "overfitting", 0),
        (0.2 + 0.19 * SIGNS, 0.23 + 0.19 * SIGNS, "overfitting", 0),  # the same rows are hard
        (0.2 + 0.19 * SIGNS, 0.23 - 0.19 * SIGNS, "levelled off", 4),
    ],
)
def test_one_rise_is_clear_or_not_by_how_far_the_rows_agree(first, later, status, best):
    decision = decide(with_errors(curve([0.2] * 5), [first] + [later] * 4))
    assert (decision.status, decision.best_epoch) == (status, best)


def test_a_monitor_of_risk_reads_no_held_out_rows():
    history = with_errors(curve([0.22, 0.21, 0.2]), [0.1, 0.3, 0.3])
    assert decide(history).best_epoch == 0
    assert decide(replace(history, rule=Rule(monitor="dbc_risk"))).best_epoch == 2


@pytest.mark.parametrize(
    ("skill", "n_rows", "status"),
    [
        (0.0, 20, "not learning"),
        (2.0, 500, "not learning"),
        (2.0, 20, "cannot tell"),
        (9.0, 20, "improving"),
        (math.nan, 500, "improving"),
    ],
)
def test_falling_risk_is_no_progress_unless_held_out_rows_bear_it_out(skill, n_rows, status):
    history = with_errors(curve([0.3, 0.2, 0.1]), [0.25] * 3, skill=skill, n_rows=n_rows)
    assert decide(history).status == status


def test_a_loss_that_soars_is_named_with_its_values_and_a_remedy():
    history = with_errors(curve([0.2] * 5), [0.2] * 5)
    for epoch, loss in enumerate([0.4, 0.5, 0.7, 0.8, 0.9]):
        history = history.with_logs(epoch, {"val_loss": loss, "loss": 0.4 - 0.1 * epoch})
    decision = decide(history)
    assert (decision.status, decision.best_epoch) == ("overfitting", 4)
    assert "val_loss rose from 0.400 at epoch 1 to 0.900 at epoch 5" in decision.sentence
    assert "overconfident" in decision.sentence
