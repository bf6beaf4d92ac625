"""Each fold's weights, put into the model, must give that fold's held-out loss in plain Keras."""

import keras
import numpy as np
import pytest
from keras import layers
from sklearn.model_selection import KFold

from keras_dbc import DBCCallback
from keras_dbc.analysis.fold_weights import fold_weights
from tests.helpers import blobs, trainable

pytestmark = pytest.mark.any_backend

X, Y = blobs(90)
Y[::5] = 1 - Y[::5]


def fit(model, *callbacks, epochs=3):
    callbacks = [DBCCallback(n_pairs=0, folds=KFold(3)), *callbacks]
    return model.fit(X, Y, epochs=epochs, callbacks=callbacks, verbose=0).history


def held_out_loss(model):
    losses = []
    for weights, (_, rows) in zip(fold_weights(model), KFold(3).split(X), strict=True):
        for weight in model.weights:
            weight.assign(weights.get(id(weight), weight))
        losses.append(model.evaluate(X[rows], Y[rows], verbose=0)[0])
    return np.mean(losses)


def test_they_are_of_the_restored_epoch():
    model = trainable(extra=[lambda: layers.Dropout(0.1), layers.BatchNormalization], rate=0.1)
    stopper = keras.callbacks.EarlyStopping("cv_loss", patience=3, restore_best_weights=True)
    losses = fit(model, stopper, epochs=40)["cv_loss"]
    assert min(losses) < losses[-1]
    assert held_out_loss(model) == pytest.approx(min(losses), rel=1e-4)


def test_they_are_averaged_as_the_models_are_and_leave_out_frozen_layers():
    model = trainable()
    model.get_layer("hidden").trainable = False
    optimizer = keras.optimizers.Adam(0.05, use_ema=True, ema_momentum=0.8)
    model.compile(optimizer, model.loss, metrics=["accuracy"])
    losses = fit(model)["cv_loss"]
    assert [set(weights) for weights in fold_weights(model)] == [
        set(map(id, model.weights[2:]))
    ] * 3
    assert held_out_loss(model) == pytest.approx(losses[-1], rel=1e-4)


def test_other_weights_have_none():
    model = trainable()
    assert fold_weights(model) == []
    fit(model)
    model.fit(X, Y, verbose=0)
    assert fold_weights(model) == []
