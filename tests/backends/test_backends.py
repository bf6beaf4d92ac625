import functools
import json
import re
import socket
import subprocess
import sys

import keras
import numpy as np
import pytest

from tests.helpers import BACKEND, only_on, read_events

pytestmark = pytest.mark.slow


def run(*commands):
    """Run the workers at the same time, and return what each one found."""
    prefix = [sys.executable, "-m", "tests.backends.distributed_worker"]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    workers = [subprocess.Popen([*prefix, *map(str, c)], **options) for c in commands]
    try:
        outputs = [worker.communicate(timeout=240)[0] for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    for output in outputs:
        assert "RESULT" in output and "measurement failed" not in output, output[-4000:]
    return [json.loads(re.search("RESULT (.*)", output)[1]) for output in outputs]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(scope="module")
def two_devices():
    return run(["two_devices"])[0]


@pytest.fixture(scope="module")
def two_workers(tmp_path_factory):
    """Their folder of logs, and what each found."""
    logs = tmp_path_factory.mktemp("logs")
    meeting = free_port() if BACKEND == "jax" else tmp_path_factory.mktemp("torch") / "store"
    return logs, run(*([f"{BACKEND}_worker", index, meeting, logs] for index in (0, 1)))


@only_on("tensorflow", "jax")
@pytest.mark.parametrize("kind", ["cpu", "stream", "accelerator"])
def test_two_devices_match_one(kind, two_devices):
    found = two_devices[kind]  # 13 sets of 5 segments do not divide by two
    assert found["replicas"] == 2
    assert np.isfinite(found["one"]).mean() > 0.5
    # The callback's search starts from the last epoch's crossings, and `local_dbc`'s does not.
    is_close = np.isclose(found["two"][0], found["one"][0], atol=1 / 256, equal_nan=True)
    assert is_close.mean() > 0.9
    np.testing.assert_allclose(found["two"][1], found["one"][1], atol=1e-4)


def assert_validated(found):
    assert found["source"] == "validation"
    assert np.isfinite(found["logs"]["held_out_error"]).all()
    low, high = found["interval"]
    assert low < found["loss"] == pytest.approx(found["logs"]["val_loss"][-1])
    assert found["loss"] < high


@only_on("tensorflow", "jax")
def test_two_devices_give_every_validation_prediction_in_order(two_devices):
    found = two_devices["validated"]
    assert_validated(found)
    np.testing.assert_allclose(found["predictions"], found["expected"], atol=1e-5)


@only_on("jax", "torch")
def test_two_workers_with_other_validation_rows_agree(two_workers):
    chief, other = (found["validated"] for found in two_workers[1])
    assert chief["logs"]["held_out_error"] == other["logs"]["held_out_error"]
    assert chief["status"] == other["status"]
    for found in (chief, other):
        assert_validated(found)
        gaps = np.array(found["expected"])[:, None] - found["predictions"]
        assert np.abs(gaps).max(axis=2).min(axis=1).max() < 1e-5  # Its own rows are among them.


@only_on("tensorflow", "jax")
def test_two_devices_get_no_folds_and_the_report_says_why(two_devices):
    assert "the model is distributed" in two_devices["cpu"]["report"]


@only_on("jax", "torch")
def test_two_workers_get_no_folds_and_the_report_says_why(two_workers):
    _, workers = two_workers
    for found in workers:
        assert "the model is distributed" in found["loss"]["why"]


@only_on("jax", "torch")
@pytest.mark.parametrize("way", ["dbc_risk", "loss", "stream"])
def test_two_workers_agree_and_only_the_chief_writes(way, two_workers):
    logs, workers = two_workers
    chief, other = (found[way] for found in workers)
    np.testing.assert_equal(chief, other)
    risks = chief["curves"]["dbc_risk"]
    assert np.isfinite([risks[-1], chief["curves"]["dbc"][-1]]).all()
    last_gain = chief["kept"]
    if way == "dbc_risk":  # which keeps the last epoch, as risk has not risen
        assert last_gain == len(risks) - 1
        last_gain = functools.reduce(
            lambda best, epoch: epoch if risks[best] - risks[epoch] > 0.01 else best,
            range(len(risks)),
        )
    assert len(risks) == last_gain + 3 < 40
    assert [folder.name for folder in (logs / way).iterdir()] == ["0"]
    written = read_events(logs / way / "0/train")["epoch_dbc_risk"]
    np.testing.assert_allclose(list(written.values()), risks, rtol=1e-6)


@only_on("torch")
@pytest.mark.skipif(keras.__version__ < "3.16", reason="ModelParallel is for JAX alone")
def test_a_model_that_is_spread_over_two_processes_is_measured_as_one(two_workers):
    logs, workers = two_workers
    for found in workers:
        spread, whole = found["same rows"]
        np.testing.assert_allclose(spread, whole, atol=1e-3, equal_nan=False)
        history = found["other rows"]["logs"]
        assert {key: len(values) for key, values in history.items()} == {"accuracy": 3, "loss": 3}
    chief, other = (found["other rows"]["printed"] for found in workers)
    assert re.search("DBCCallback: no .*boundary, because .*have different rows", chief)
    assert "DBCCallback:" not in other
    assert [folder.name for folder in (logs / "spread").iterdir()] == ["0"]
