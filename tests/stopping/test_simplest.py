"""Stopping on DBC."""

from dataclasses import replace

import numpy as np
import pytest

from keras_dbc import DBCCallback, DBCEarlyStopping
from keras_dbc.stopping.curves import BY_SIMPLEST, Rule
from keras_dbc.stopping.decision import decide
from tests.helpers import accuracy_of, digit_reader, digits, digits_test
from tests.stopping.test_decision import curve

pytestmark = pytest.mark.any_backend


def with_dbc(risks, values, same_sets=None, fits=None):
    history = replace(curve(risks, fits), rule=Rule(BY_SIMPLEST, "dbc"))
    for epoch, value in enumerate(values):
        logs = {"dbc": value, "dbc_same_sets": (same_sets or values)[epoch]}
        history = history.with_logs(epoch, logs)
    return history


def test_it_keeps_the_simplest_of_the_equally_good_and_gives_both_figures():
    decision = decide(with_dbc([0.4, 0.203, 0.2, 0.2], [0.1, 0.5, 0.6, 0.7]))
    assert decision.best_epoch == 1
    assert "epoch 2 (dbc 0.5000, risk 0.203)" in decision.why
    assert "epoch 4 (dbc 0.7000, risk 0.200)" in decision.why


def test_a_mean_that_is_lower_only_through_other_valid_sets_is_not_simpler():
    history = with_dbc([0.203, 0.2], [0.5, 0.6], same_sets=[0.5, 0.45])
    assert decide(history).best_epoch == 1


@pytest.mark.parametrize("seed", range(20))
def test_it_stops_with_the_default_rule_and_names_only_epochs_that_it_said_to_hold(seed):
    rng = np.random.default_rng(seed)
    risks = list(0.3 + np.cumsum(rng.normal(size=40)) * 0.004)
    values = list(rng.random(40))
    held = set()
    for count in range(1, 41):
        decision = decide(with_dbc(risks[:count], values[:count]))
        assert decision.should_stop == decide(curve(risks[:count])).should_stop
        assert decision.wanted <= held | {count - 1}
        held = decision.wanted
        assert len(held) <= 8


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1])
def test_it_never_keeps_an_untrained_epoch_for_its_simple_boundary(seed):
    options = {"epochs": 16, "batch_size": 64, "verbose": 0}
    plain = digit_reader()
    plain.fit(*digits(), **options)
    model = digit_reader()
    callbacks = [DBCCallback(seed=seed), DBCEarlyStopping("dbc", verbose=0)]
    model.fit(*digits(), callbacks=callbacks, **options)
    assert accuracy_of(model, *digits_test()) > accuracy_of(plain, *digits_test()) - 0.03
