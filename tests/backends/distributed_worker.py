"""Programs that need a process of their own, because devices are set up once per process.

Starting one takes longer than its work, so each runs all its cases and gives their results by name.
"""

import contextlib
import io
import json
import os
import sys


def _shuffled(x, y):
    import tensorflow as tf

    return tf.data.Dataset.from_tensor_slices((x, y)).shuffle(len(x), seed=0).batch(16)


def two_devices():
    os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"
    import keras

    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        halves = [tf.config.LogicalDeviceConfiguration()] * 2
        tf.config.set_logical_device_configuration(
            tf.config.list_physical_devices("CPU")[0], halves
        )
        scope = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope
    else:
        scope = keras.distribution.DataParallel().scope
    # The last leaves the runtime changed.
    found = {"validated": _validated_on_two(scope)}
    return found | {kind: _on_one_and_two(scope, kind) for kind in ("cpu", "stream", "accelerator")}


def _validated_on_two(scope):
    from tests.helpers import blobs

    with scope():
        return _validated(*blobs(64), _validation_rows(0))


def _validation_rows(seed):
    from tests.helpers import blobs

    x, y = blobs(40, seed=10 + seed)
    y[: 4 + 4 * seed] ^= 1
    return x, y


def _validated(x, y, validation_data):
    """What the validation rows say of the last weights, and what NumPy makes of those."""
    from scipy.special import softmax

    from keras_dbc import DBCCallback, DBCEarlyStopping, assess
    from tests.helpers import trainable

    model, callback = trainable(), DBCCallback(n_pairs=0)
    callbacks = [callback, DBCEarlyStopping(restore_best_weights=False, verbose=0)]
    logs = model.fit(x, y, 16, 3, 0, callbacks, validation_data=validation_data).history
    found = assess(model)
    hidden, hidden_bias, last, last_bias = model.get_weights()
    logits = (validation_data[0] @ hidden + hidden_bias).clip(min=0) @ last + last_bias
    return {
        "logs": logs,
        "status": callback.report().status,
        "source": callback.report().assessment.source,
        "loss": found.metrics["loss"],
        "interval": found.intervals["loss"],
        "predictions": found.predictions.tolist(),
        "expected": softmax(logits, axis=1).tolist(),
    }


def _on_one_and_two(scope, kind):
    """Measure the same weights on one device and on two."""
    import keras

    from keras_dbc import DBCCallback
    from keras_dbc.backends import runtime_for
    from tests.helpers import blobs, dbc_and_risk, trainable

    if kind == "accelerator":
        type(runtime_for(trainable())).on_accelerator = True
    x, y = blobs(128, n_classes=3)
    options, extra = {"n_pairs": 13, "n_neighbors": 4}, [keras.layers.BatchNormalization]
    with scope():
        model, callback, replicas = trainable(n_classes=3, extra=extra), DBCCallback(**options), []
        note = keras.callbacks.LambdaCallback(
            on_epoch_end=lambda *_: replicas.append(runtime_for(model).replicas)
        )
        data = (_shuffled(x, y),) if kind == "stream" else (x, y, 16)
        model.fit(*data, epochs=3, callbacks=[callback, note], verbose=0)
        split = [callback.results[-1], dbc_and_risk(model, x, y, **options, layer="hidden")]
    single = trainable(n_classes=3, extra=extra)
    single.set_weights(model.get_weights())
    whole = [dbc_and_risk(single, x, y, **options, layer=layer) for layer in (None, "hidden")]
    found = {
        name: [[*r.crossings.ravel(), *r.scores, r.bend, r.risk] for r in results]
        for name, results in (("two", split), ("one", whole))
    }
    return {**found, "replicas": replicas[0], "report": str(callback.report())}


def jax_worker(index, port, folder):
    """One of two processes that train together, each on its own half of the rows."""
    import jax

    # Keep the workers' connections on loopback, whatever the host's name resolves to.
    library = jax._src.lib._jax
    connect = library.make_gloo_tcp_collectives
    library.make_gloo_tcp_collectives = lambda **kw: connect(**kw, hostname="127.0.0.1")
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(address, 2, int(index), coordinator_bind_address=address)
    import keras

    from tests.helpers import blobs

    keras.distribution.set_distribution(keras.distribution.DataParallel(auto_shard_dataset=False))
    x, y = blobs(64, seed=int(index))
    return _each_way(x, y, folder, index)


def torch_worker(index, store, folder):
    """One of two processes under DistributedDataParallel, and then under ModelParallel."""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    import torch

    torch.distributed.init_process_group("gloo", f"file://{store}", world_size=2, rank=int(index))
    import keras

    from tests.helpers import blobs

    x, y = blobs(64, seed=int(index))
    y[: 12 * int(index)] ^= 1  # so that the two would not choose the same epoch
    found = _each_way(x, y, folder, index)
    if keras.__version__ >= "3.16":
        found["same rows"] = _spread(*blobs(64), f"{folder}/spread/{index}")
        found["other rows"] = _spread(*blobs(64, seed=int(index)), None)
    torch.distributed.destroy_process_group()
    return found


def _each_way(x, y, folder, index):
    arrays = x, y, 16
    return {
        "dbc_risk": _stopped(arrays, "dbc_risk", f"{folder}/dbc_risk/{index}"),
        "loss": _stopped(arrays, "loss", f"{folder}/loss/{index}"),
        "stream": _stopped([_shuffled(x, y)], "loss", f"{folder}/stream/{index}"),
        "validated": _validated(x, y, _validation_rows(int(index))),
    }


def _stopped(data, monitor, log_dir):
    from keras_dbc import DBCCallback, DBCEarlyStopping
    from tests.helpers import SMALL, trainable

    stopper = DBCEarlyStopping(monitor, patience=2, min_delta=0.01, verbose=0)
    callbacks = [DBCCallback(**SMALL, log_dir=log_dir), stopper]
    model = trainable()
    history = model.fit(*data, epochs=40, callbacks=callbacks, verbose=0)
    curves = {key: values for key, values in history.history.items() if key.startswith("dbc")}
    weights = model.get_weights()[0].tolist()
    return {
        "curves": curves,
        "kept": stopper.best_epoch,
        "weights": weights,
        "why": callbacks[0].report().assessment.sentence,
    }


def _spread(x, y, log_dir):
    """With half of every kernel in each process."""
    from keras import distribution

    from keras_dbc import DBCCallback, DBCEarlyStopping
    from tests.helpers import SMALL, dbc_and_risk, trainable

    layouts = distribution.LayoutMap(
        distribution.DeviceMesh((1, 2), ["batch", "model"], ["cpu:0", "cpu:1"])
    )
    layouts[".*kernel"] = None, "model"
    callback = DBCCallback(**SMALL, log_dir=log_dir)
    with distribution.ModelParallel(layout_map=layouts, auto_shard_dataset=False).scope():
        model = trainable()
        callbacks = [callback, DBCEarlyStopping()]
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            logs = model.fit(x, y, 16, epochs=3, callbacks=callbacks, verbose=0).history
        weights = model.get_weights()
    if not callback.results:
        return {"printed": printed.getvalue(), "logs": logs}
    (whole := trainable()).set_weights(weights)
    return [[r.risk, r.mean] for r in (callback.results[-1], dbc_and_risk(whole, x, y, **SMALL))]


if __name__ == "__main__":
    print("RESULT", json.dumps(globals()[sys.argv[1]](*sys.argv[2:])), flush=True)
