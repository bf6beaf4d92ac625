import gc
import math
import os
import tempfile

import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# Compiling the tests' tiny models takes far longer than running them.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
_compiled = tempfile.TemporaryDirectory()  # many tests compile the same programs
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", _compiled.name)
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
# The tests run in two processes, and their models are too small to use more than a thread each.
for threads in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TF_NUM_INTRAOP_THREADS"):
    os.environ.setdefault(threads, "1")
os.environ.setdefault("MPLBACKEND", "agg")
# The backends' millions of objects would otherwise be walked again and again.
gc.set_threshold(20_000, 20, 50)


def pytest_collection_finish():
    from keras_dbc.utils import failures

    failures.STRICT = True
    gc.freeze()


def pytest_runtest_setup(item):
    import keras

    for mark in item.iter_markers("only_on"):
        if keras.backend.backend() not in mark.args:
            pytest.skip(f"applies to {mark.args}")


@pytest.fixture(autouse=True)
def no_earlier_survey():
    from keras_dbc.data.profile import findings_for

    findings_for.cache_clear()


@pytest.fixture(autouse=True)
def no_progress_bar_for_slow_work(monkeypatch):
    """What a test prints must not depend on how busy the machine is."""
    monkeypatch.setattr("keras_dbc.utils.progress._QUIET_SECONDS", math.inf)


@pytest.fixture(autouse=True)
def no_folds_if_marked(request, monkeypatch):
    """Folds take longer to compile than most tests. With the mark, "auto" finds them costly."""
    from keras_dbc.utils.budget import BUDGET

    if request.node.get_closest_marker("no_folds"):
        monkeypatch.setitem(vars(BUDGET), "folds_fit", lambda *_: False)


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """Call it, and what is measured from then on takes an accelerator's paths."""
    from keras_dbc.backends import runtime_for
    from tests.helpers import linear

    return lambda: monkeypatch.setattr(type(runtime_for(linear())), "on_accelerator", True)


@pytest.fixture
def budget(monkeypatch):
    """Call it with allowances or methods that replace the budget's own."""
    from keras_dbc.utils.budget import BUDGET

    def change(**changes):
        for name, value in changes.items():
            assert hasattr(BUDGET, name)
            monkeypatch.setitem(vars(BUDGET), name, value)

    return change
