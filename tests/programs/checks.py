"""What must hold of any program. A check takes the program, its plain run and its run with ours."""

import pickle
from pathlib import Path

import keras
import numpy as np

from keras_dbc import DBCCallback, DBCEarlyStopping, DBCWarning, assess
from tests.programs import fitting, plain_folds
from tests.programs.program import as_numpy

MOST_SEEDS = 40  # A precision that rests on two rows may be zero for dozens of them.


def added(plain, ours):
    """For each fit, the part of its history that the plain fit lacks."""
    return [
        {key: values for key, values in after.items() if key not in before}
        for before, after in zip(plain.histories, ours.histories, strict=True)
    ]


def added_keys(plain, ours):
    return sorted({key for history in added(plain, ours) for key in history})


def same_variables(program, plain, ours):
    assert len(ours.variables) == len(plain.variables), "the number of variables differs"
    for (name, before), (_, after) in zip(plain.variables, ours.variables, strict=True):
        assert after.dtype == before.dtype, f"{name} has another dtype"
        assert after.shape == before.shape, f"{name} has another shape"
        assert after.tobytes() == before.tobytes(), f"{name} differs"


def same_history(program, plain, ours):
    for before, after in zip(plain.histories, ours.histories, strict=True):
        for key in before:
            assert key in after, f"{key} is missing"
            expected = [as_numpy(value) for value in before[key]]
            found = [as_numpy(value) for value in after[key]]
            assert np.array_equal(found, expected, equal_nan=True), f"{key}: {found} != {expected}"


def no_reading_ahead(program, plain, ours):
    if plain.reads is not None:
        assert ours.reads <= plain.reads, f"{ours.reads} reads before a step, not {plain.reads}"


def no_meaningless_keys(program, plain, ours):
    keys = [key for key in added_keys(plain, ours) if key.startswith("dbc")]
    if program.truth in ("positions", "several", "opaque"):
        assert not keys, f"{keys} for {program.truth} targets"
    if program.truth == "numbers":
        assert "dbc_risk" not in keys, "dbc_risk for numbers"


def no_meaningless_accuracy(program, plain, ours):
    if program.truth in ("numbers", "opaque"):
        accuracy = ours.callbacks[0].report().assessment.accuracy
        assert np.isnan(accuracy), f"an accuracy of {accuracy} for {program.truth} targets"


def dbc_values_are_shares(program, plain, ours):
    for history in added(plain, ours):
        for key, values in history.items():
            if key.startswith("dbc"):
                finite = [value for value in values if np.isfinite(value)]
                assert all(0 <= value <= 1 for value in finite), f"{key} is {values}"


def one_value_for_each_epoch(program, plain, ours):
    for before, history in zip(plain.histories, added(plain, ours), strict=True):
        epochs = len(before["loss"])
        for key, values in history.items():
            assert len(values) == epochs, f"{key} has {len(values)} values in {epochs} epochs"


def cv_keys_have_plain_twins(program, plain, ours):
    for before, history in zip(plain.histories, added(plain, ours), strict=True):
        for key in history:
            if key.startswith("cv_"):
                assert key.removeprefix("cv_") in before, f"{key} has no twin in {list(before)}"


def says_if_it_measures_nothing(program, plain, ours):
    if not added_keys(plain, ours):
        said = any(line.startswith("DBCCallback:") for line in ours.lines)
        assert said, "no key was added, and no line says why"


def report_prints(program, plain, ours):
    assert str(ours.callbacks[0].report()).strip(), "the report is empty"


def callback_pickles(program, plain, ours):
    copy = pickle.loads(pickle.dumps(ours.callbacks[0]))
    assert isinstance(copy, DBCCallback)


def validation_gives_a_verdict(program, plain, ours):
    if not program.has_validation:
        return
    report = ours.callbacks[0].report()
    is_too_few = "too few" in report.sentence
    assert report.status not in ("failed", "cannot tell") or is_too_few, report.sentence
    errors = ours.histories[-1].get("held_out_error", [])
    assert np.isfinite(errors).any(), f"held_out_error is {errors}"


def validation_losses(program, run):
    """{epoch: what `evaluate` gave in `fit`}."""
    every = 2 if program.choices.has("validation_freq") else 1
    losses = {}
    for bounds, history in zip(fitting.epoch_ranges(program.choices), run.histories, strict=True):
        epochs = [epoch for epoch in range(*bounds) if (epoch + 1) % every == 0]
        losses = {epoch: loss for epoch, loss in losses.items() if epoch < bounds[0]}
        losses |= dict(zip(epochs, history["val_loss"], strict=False))
    return losses


def assert_holds(program, found, loss):
    low, high = found.intervals["loss"]
    if found.predictions is None and fitting.validates_one_batch(program.choices):
        # One number, with no predictions behind it, shows no spread.
        assert np.isnan([low, high]).all() and "validation_batch_size" in found.sentence
    else:
        assert low <= loss <= high, f"evaluate gives {loss}, outside {low} to {high}"


def reported_interval_holds_the_loss(program, plain, ours):
    if not program.has_validation:
        return
    report = ours.callbacks[0].report()
    losses = validation_losses(program, plain)
    found = report.validation
    keeps_start = "the start" in report.sentence
    if found is None and (keeps_start or program.choices.has("validation_freq")):
        # Folds may choose the starting weights, or an epoch that Keras did not validate.
        assert report.assessment.source == "folds", report.assessment.sentence
        assert np.isfinite(report.assessment.intervals["loss"]).all(), report.assessment.sentence
        return
    assert found is not None, report.assessment.sentence
    expected = [losses[report.best_epoch]] if report.best_epoch in losses else losses.values()
    loss = min(expected, key=lambda loss: abs(loss - found.metrics["loss"]))
    assert np.isclose(found.metrics["loss"], loss), f"{found.metrics['loss']} is not {expected}"
    assert_holds(program, found, loss)


def assessed_interval_holds_the_loss(program, plain, ours):
    """Of the weights that the model ends with, which a callback may have restored."""
    if not program.has_validation:
        return
    found = assess(ours.model, folds=0, verbose=0)
    if found.source is None:  # Keras never validated these weights.
        assert program.choices.has("EMA", "validation_freq"), found.sentence
        return
    scores = plain.model.evaluate(**program.validation(), return_dict=True, verbose=0)
    assert_holds(program, found, scores["loss"])


CHECKS = [
    same_variables,
    same_history,
    no_reading_ahead,
    no_meaningless_keys,
    no_meaningless_accuracy,
    dbc_values_are_shares,
    one_value_for_each_epoch,
    cv_keys_have_plain_twins,
    says_if_it_measures_nothing,
    report_prints,
    callback_pickles,
    validation_gives_a_verdict,
    reported_interval_holds_the_loss,
    assessed_interval_holds_the_loss,
]


class NoteFolds(keras.callbacks.Callback):
    """Keeps each fit's `fold_of`."""

    def __init__(self, ours):
        super().__init__()
        self.report = ours.report
        self.folds_of = []

    def on_train_end(self, logs=None):
        self.folds_of.append(self.report().assessment.fold_of)


def fits_with_folds(program, ours, folder):
    """For each: its epochs up to the folds' last, its `fold_of` and its last cv_ values."""
    found = []
    recorder = plain_folds.Recorder()
    for index, history in enumerate(ours.histories):
        n_epochs = np.isfinite(history.get("cv_loss", [])).sum()
        fold_of = ours.callbacks[-1].folds_of[index]
        is_whole = n_epochs == len(history["loss"])
        assert fold_of is not None or not is_whole, "the report does not know of the folds"
        if fold_of is None or not n_epochs:
            break
        if not recorder.fits:
            program.run(folder, [recorder])
        keys = [key for key in history if key.startswith("cv_")]
        logged = {key.removeprefix("cv_"): history[key][n_epochs - 1] for key in keys}
        found.append((recorder.fits[index][:n_epochs], fold_of, logged))
        # The plain folds would have to go back to the epoch that the stopper restores.
        if not is_whole or program.choices.has("EarlyStopping"):
            break
    return found


def disagreement(logged, plain_runs, rounding, n_rows):
    """None if each value is within rounding of the plain ones, or within their spread."""
    for ours, *others in zip(logged, *plain_runs, strict=True):
        assert ours.keys() == others[0].keys(), f"{list(ours)} are not {list(others[0])}"
        for key, value in ours.items():
            plain = np.array([scores[key] for scores in others])
            allowed = rounding * np.abs(plain.mean(axis=0)) + 1e-6 + 4 * plain.std(axis=0)
            if not key.endswith("loss"):  # Rounding may put a row on the other side of a threshold.
                allowed += 1.01 / n_rows
            if not np.all(np.abs(value - plain.mean(axis=0)) <= allowed):
                return f"cv_{key} is {value}, and plain fits give {plain.tolist()}"
    return None


def check_folds(program, ours, folder):
    """Returns how the folds were compared with plain ones, or None if there were none."""
    has = program.choices.has
    found = fits_with_folds(program, ours, folder)
    if not found:
        return None
    if has("counter in an attribute") and not has("torch", "run_eagerly"):
        return "not at all"  # It counts traces, of which a plain fit has one for each batch size.
    fits, folds_of, logged = zip(*found, strict=True)
    rounding = 1e-3 if has("full precision") else 2e-2
    is_random = has("dropout", "TorchModuleWrapper", "variational")
    plain_runs = []
    for noise in range(MOST_SEEDS if is_random else 1):
        plain_runs.append(plain_folds.cross_validate(program.choices, fits, folds_of, noise))
        problem = disagreement(logged, plain_runs, rounding, len(folds_of[0]))
        if problem is None:
            return "within the spread of seeds" if noise else "to rounding"
    raise AssertionError(problem)


def our_callbacks(program, folder):
    log_dir = str(folder / "dbc") if program.choices.has("log_dir") else None
    callbacks = [DBCCallback(log_dir=log_dir)]
    if program.choices.has("DBCEarlyStopping"):
        callbacks.append(DBCEarlyStopping(restore_best_weights=False, verbose=0))
    return [*callbacks, NoteFolds(callbacks[0])]


def check(program, folder):
    """Raises if a fit or a check fails, and otherwise sums up what our callbacks did."""
    folder = Path(folder)
    plain = program.run(folder / "plain")
    ours = program.run(folder / "ours", our_callbacks(program, folder))
    for one_check in CHECKS:
        one_check(program, plain, ours)
    return {
        "keys": added_keys(plain, ours),
        "folds": check_folds(program, ours, folder / "recorded"),
        "lines": [line for line in ours.lines if line not in plain.lines],
        "warnings": [str(w.message) for w in ours.warnings if issubclass(w.category, DBCWarning)],
    }


def check_plain(program, folder):
    """Checks the generator: without us, two runs must agree in all that `check` compares."""
    first = program.run(Path(folder) / "first")
    second = program.run(Path(folder) / "second")
    same_variables(program, first, second)
    same_history(program, first, second)
    assert first.reads == second.reads, f"{first.reads} reads, and then {second.reads}"
    # Weights that have diverged would be equal whatever we did to the fit.
    for name, values in first.variables:
        assert np.isfinite(values.astype("float64")).all(), f"{name} has diverged"
    return {"keys": [], "lines": [], "warnings": []}
