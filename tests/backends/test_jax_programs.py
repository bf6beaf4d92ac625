import gc
import weakref

import keras
import numpy as np
import pytest

from keras_dbc import local_dbc
from keras_dbc.backends.programs import PROGRAMS
from tests.helpers import SMALL, blobs, curved, only_on

pytestmark = only_on("jax")


@pytest.fixture
def compilations(monkeypatch):
    import jax

    calls, compile_ = [], jax.stages.Lowered.compile
    PROGRAMS.clear()
    monkeypatch.setattr(jax.stages.Lowered, "compile", lambda *a: calls.append(1) or compile_(*a))
    return calls


def test_a_second_model_reuses_the_programs_which_hold_no_model(compilations):
    x, y = blobs()
    first, second = curved(), curved()
    second.set_weights([*second.get_weights()[:3], second.get_weights()[3] + [1, 0]])
    before, n_compiled = local_dbc(first, x, y, **SMALL), len(compilations)
    after = local_dbc(second, x, y, **SMALL)
    assert len(compilations) == n_compiled > 0
    second.run_eagerly = True
    np.testing.assert_allclose(after.crossings, local_dbc(second, x, y, **SMALL).crossings, 1e-4)
    assert np.nanmean(abs(after.crossings - before.crossings)) > 0.005
    gone = weakref.ref(first)
    del first
    gc.collect()
    assert gone() is None


@pytest.mark.parametrize("size", [1, 100_000])
def test_functions_that_differ_in_one_constant_share_nothing(compilations, size):
    from keras_dbc.backends.jax_programs import Jitted

    for last in (2, 3):
        constant = keras.ops.convert_to_tensor(np.r_[np.ones(size), last].astype("float32"))
        assert Jitted(lambda x, c=constant: x * c)(np.ones(size + 1, "float32"))[-1] == last


def test_python_callbacks_are_not_shared(compilations):
    import jax

    from keras_dbc.backends.jax_programs import Jitted

    x = np.ones(2, "float32")
    for factor in (2, 3):
        run = Jitted(lambda v, f=factor: jax.pure_callback(lambda a: f * np.asarray(a), x, v))
        assert run(x)[0] == factor
