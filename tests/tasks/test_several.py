import keras
import numpy as np
import pytest
from keras import layers

from keras_dbc import DBCCallback, DBCEarlyStopping, assess, suspect_labels
from tests.helpers import blobs

pytestmark = pytest.mark.any_backend


@pytest.mark.parametrize("output", [None, "kind", "size"])
def test_each_output_has_the_keys_that_validation_would_give_it(output):
    x, kinds = blobs(150)
    y = {"kind": kinds, "size": x[:, 0].copy()}
    y["kind"][5] ^= 1
    y["size"][8] += 9
    keras.utils.set_random_seed(0)
    inputs = keras.Input((6,))
    heads = {"kind": layers.Dense(2, "softmax", name="kind"), "size": layers.Dense(1, name="size")}
    model = keras.Model(inputs, {name: head(inputs) for name, head in heads.items()})
    model.compile(
        keras.optimizers.Adam(0.1),
        {"kind": "sparse_categorical_crossentropy", "size": "mse"},
        loss_weights={"kind": 1, "size": 0.3},
        metrics={"kind": ["accuracy"], "size": ["mae"]},
    )
    callbacks = [DBCCallback(output=output, n_pairs=12), DBCEarlyStopping(verbose=0)]
    logs = model.fit(x, y, 30, 10, validation_data=(x, y), callbacks=callbacks, verbose=0).history

    def keys(prefix):
        return {key.removeprefix(prefix) for key in logs if key.startswith(prefix)}

    assert keys("cv_") == keys("val_")
    assert ("dbc" in logs, "dbc_risk" in logs) == (output is not None, output == "kind")
    found = assess(model, x, y, output=output)
    assert set(found.metrics) == set(found.baseline) == keys("cv_")
    assert found.predictions["size"].shape == (150, 1)
    assert found.baseline["size_loss"] == pytest.approx(np.var(y["size"]), rel=1e-4)
    if output is None:
        with pytest.raises(ValueError, match="`output=`"):
            suspect_labels(model, x, y)
    else:
        assert suspect_labels(model, x, y, output=output).rows[0] == {"kind": 5, "size": 8}[output]
