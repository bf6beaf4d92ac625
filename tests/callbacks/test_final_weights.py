import keras
import numpy as np
from keras import layers

from keras_dbc import DBCCallback, DBCEarlyStopping
from tests.helpers import blobs, only_on, trainable


@only_on("torch")
def test_a_torch_modules_buffers_go_back_with_the_weights():
    import torch

    def note(epoch, logs):
        seen.append(keras.ops.convert_to_numpy(model(x, training=False)))
        logs["error"] = abs(epoch - 1.0)

    (x, y), seen, stopper = blobs(), [], DBCEarlyStopping("error", verbose=0)
    model = trainable(extra=[lambda: layers.TorchModuleWrapper(torch.nn.BatchNorm1d(16))])
    callbacks = [keras.callbacks.LambdaCallback(on_epoch_end=note), DBCCallback(n_pairs=0), stopper]
    model.fit(x, y, epochs=5, callbacks=callbacks, verbose=0)
    note(5, {})
    np.testing.assert_array_equal(seen[-1], seen[1])
    model.set_weights(stopper.best_weights)


def test_starting_weights_are_not_taken_for_a_moving_average_that_is_still_zero():
    """A network of zeros fits this noise best, so it would be the best of all epochs."""
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100, 4)).astype("float32")
    y = rng.normal(0, 0.01, 100)
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.02, use_ema=True, ema_momentum=0.5), "mse")
    callback = DBCCallback(n_pairs=0)
    callbacks = [callback, DBCEarlyStopping(verbose=0)]
    history = model.fit(x, y, epochs=4, callbacks=callbacks, verbose=0).history

    assert np.argmin(history["cv_loss"]) == 3
    assert "at epoch 4" in callback.report().sentence
