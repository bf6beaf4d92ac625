"""What the callback costs with folds and with validation data, and the figures that they give."""

import warnings
from pathlib import Path

import keras
import numpy as np

from benchmarks.device.cases import Case
from benchmarks.speed.clock import timed
from keras_dbc import DBCCallback

N_FOLDS = 3
_CHECKED_ROWS = 240  # Two devices' rounding drifts apart with every step, so there are few.
_CHECKED_BATCH = 60


def costs(case: Case, x: np.ndarray, y: np.ndarray) -> tuple[keras.Model, str]:
    """A trained model, and whole fits with the callback as multiples of the same fit without."""

    def fit(*callbacks: DBCCallback, **options: float) -> tuple[float, keras.Model]:
        model = case.build()
        options = {"epochs": case.epochs, "batch_size": case.batch_size, "verbose": 0} | options
        seconds, _ = timed(lambda: model.fit(x, y, callbacks=list(callbacks), **options))
        return seconds, model

    fit(epochs=1, steps_per_epoch=2)  # The first fit also starts the device's libraries.
    plain, model = fit()
    validated, _ = fit(validation_split=0.2)
    ratios = {
        "DBC and risk": fit(DBCCallback(folds=0))[0] / plain,
        "and validation data": fit(DBCCallback(folds=0), validation_split=0.2)[0] / validated,
        f"or {N_FOLDS} folds": fit(DBCCallback(folds=N_FOLDS))[0] / plain,
    }
    lines = [f"{name}: {ratio:.2f} times a plain fit" for name, ratio in ratios.items()]
    return model, "\n".join([f"training alone: {plain:.1f} s", *lines])


def figures(path: Path, x: np.ndarray, y: np.ndarray) -> dict[str, float]:
    """Of one short fit of the saved model. Each is NaN if its measurement was left out."""
    # The figures are only compared between devices, so it is no matter that they are too good.
    warnings.filterwarnings("ignore", "The model's starting weights already fit")
    model = keras.saving.load_model(path)
    model.compile(keras.optimizers.SGD(0.001), model.loss, metrics=["accuracy"])
    trained = slice(_CHECKED_ROWS)
    held = slice(_CHECKED_ROWS, 2 * _CHECKED_ROWS)
    callback = DBCCallback(folds=N_FOLDS, n_pairs=0)
    logs = model.fit(
        x[trained],
        y[trained],
        batch_size=_CHECKED_BATCH,
        validation_data=(x[held], y[held]),
        shuffle=False,
        callbacks=[callback],
        verbose=0,
    ).history
    found = {key: logs.get(key, [np.nan])[-1] for key in ("dbc_risk", "cv_loss", "held_out_error")}
    validation = callback.report().validation
    return found | {"val_loss": validation.metrics["loss"] if validation else np.nan}
