"""Other threads notice no measurement."""

import threading
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
from keras import layers

from keras_dbc import DBCCallback, local_dbc
from keras_dbc.models import patches
from keras_dbc.utils.threads import jointly
from tests.helpers import SMALL, assert_identical, blobs, curved, frozen, only_on


def test_a_patched_layer_stays_as_it_was_for_other_threads():
    layer, x = layers.Dense(1, "sigmoid", dtype="mixed_float16"), np.zeros((1, 2), "float32")
    model = keras.Sequential([keras.Input((2,)), layer])
    before = dict(vars(layer))

    def seen():
        return keras.ops.convert_to_numpy(model(x)).item(), layer.compute_dtype

    with ThreadPoolExecutor(1) as other, patches.without_activation(layer):
        with (
            patches.deterministic([layer], True),
            patches.intercepted([layer], lambda *_: keras.ops.ones((1, 1))),
        ):
            assert (seen(), other.submit(seen).result()) == ((1, "float32"), (0.5, "float16"))
        assert seen() == (0, "float16")
    assert all(vars(layer)[name] is before[name] for name in ("activation", "_dtype_policy"))
    assert "call" not in vars(layer)


@pytest.mark.any_backend
def test_a_change_is_undone_by_whoever_leaves_last():
    lock = threading.Lock()
    first, second = (jointly("key", lambda: lock) for _ in range(2))
    first.__enter__(), second.__enter__()
    first.__exit__(None, None, None)
    assert lock.locked()
    second.__exit__(None, None, None)
    assert not lock.locked()


@only_on("torch", "tensorflow")  # on JAX, Keras itself takes the weights out of a training model
@pytest.mark.slow
def test_fits_that_share_a_backbone_train_as_they_do_alone():
    def weights(with_callback):
        keras.utils.set_random_seed(0)
        backbone = keras.Sequential([keras.Input((6,)), layers.Dense(8, "tanh")])
        backbone.trainable = False
        models = [
            keras.Sequential([keras.Input((6,)), backbone, layers.Dense(2, "softmax")])
            for _ in range(2)
        ]

        def fit(model):
            frozen(model, "sparse_categorical_crossentropy").optimizer.learning_rate = 0.3
            callbacks = [DBCCallback(**SMALL)] if with_callback else []
            model.fit(*blobs(600), epochs=5, shuffle=False, callbacks=callbacks, verbose=0)
            return model.get_weights()[-2]

        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(fit, models))

    assert_identical(weights(True), weights(False))


@only_on("torch")
def test_a_shared_torch_module_stays_in_training_mode_for_other_threads():
    import torch

    seen = set()

    class Noting(torch.nn.Module):
        def forward(self, x):
            seen.add((self.training, other.submit(lambda: self.training).result()))
            return x

    module = Noting()
    wrapped = layers.TorchModuleWrapper(module, output_shape=(None, 6))
    with ThreadPoolExecutor(1) as other:
        model = curved(between=[wrapped])
        module.train()
        seen.clear()
        local_dbc(model, *blobs(), n_pairs=2, n_neighbors=1)
    assert seen == {(False, True)}
    assert "training" not in vars(torch.nn.Module)
