"""The words that head the tab, for each state of a run."""

import itertools

import pytest

from keras_dbc.tensorboard.verdicts import advice, headline

pytestmark = pytest.mark.any_backend
ENDED = {"status": "overfitting", "epoch": 2, "last_epoch": 9, "has_ended": True}
ENDED |= {"monitor": "dbc_risk", "restores": True, "has_diverged": False}
KERAS = {"monitor": "val_loss", "has_stopped": True, "has_restored": True}
STATUSES = "not learning", "improving", "levelled off", "overfitting", "getting worse", "failed"


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, "Overfitting. DBCEarlyStopping kept epoch 3."),
        ({"has_ended": False}, "Overfitting. Epoch 3 is the one to keep so far."),
        (
            {"restores": False},
            "Overfitting. Epoch 3 was the best, but restore_best_weights was off.",
        ),
        (
            {"restores": False, "monitor": None},
            "Overfitting. Epoch 3 was the best, but no DBCEarlyStopping restored it.",
        ),
        (
            {"status": "improving", "epoch": 9, "restores": False},
            "Still improving. The model has the last epoch, 10, and none was clearly better.",
        ),
        ({"status": "cannot tell", "epoch": 9, "restores": False}, "Cannot tell. "),
        ({"status": "not learning", "epoch": None}, "Learned nothing. "),
        ({"status": "not learning", "epoch": None, "has_ended": False}, "Not learning yet. "),
        ({"status": "failed", "epoch": None}, "Measurements failing. "),
        ({"status": "failed", "has_diverged": True}, "Diverged. DBCEarlyStopping kept epoch 3."),
        ({"nan_loss_since": 4}, "Diverged. DBCEarlyStopping kept epoch 3."),
        (
            {"keras_stopper": KERAS, "outcome": {"epoch": 2}, "status": "improving"},
            "Stopped early. Keras's EarlyStopping, on val_loss, kept epoch 3.",
        ),
        (
            {"keras_stopper": KERAS, "outcome": {"epoch": 5}},
            "Overfitting. Keras's EarlyStopping, on val_loss, kept epoch 6. "
            "DBCEarlyStopping's rule prefers epoch 3.",
        ),
        (
            {"keras_stopper": KERAS | {"has_restored": False}},
            "Overfitting. Keras's EarlyStopping, on val_loss, ended the fit. "
            "DBCEarlyStopping kept epoch 3.",
        ),
        ({"status": None, "epoch": None}, "No measurement yet. "),
        ({"has_ended": None}, "Overfitting. DBCEarlyStopping chose epoch 3."),
        ({"has_ended": None, "monitor": None}, "Overfitting. Epoch 3 is the best."),
    ],
)
def test_each_state_has_its_words(changes, expected):
    assert f"{headline(ENDED | changes)}. {advice(ENDED | changes)}" == expected


def test_kept_is_said_only_of_weights_that_were_restored():
    states = itertools.product(STATUSES, (None, 2, 9), (True, False, None), (True, False))
    for status, epoch, has_ended, restores in states:
        state = {"status": status, "epoch": epoch, "has_ended": has_ended, "restores": restores}
        assert ("kept" in advice(ENDED | state)) == bool(epoch and has_ended and restores)
