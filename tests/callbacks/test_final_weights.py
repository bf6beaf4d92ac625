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
