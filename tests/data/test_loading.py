"""Each form of data gives its plain-array twin's result, or a clear error."""

import tracemalloc

import keras
import numpy as np
import pandas as pd
import pytest
from keras import layers

from keras_dbc import DBCCallback, DBCWarning, boundary_points, data, global_dbc, local_dbc
from keras_dbc.boundary import sets as local_sets
from tests.helpers import (
    BACKEND,
    SMALL,
    assert_same_boundary,
    assert_twins,
    blobs,
    curved,
    dbc_and_risk,
    frozen,
    linear,
    measured_in_fit,
    only_on,
    trainable,
)

X, Y = blobs()
BY_CLASS = np.argsort(Y, kind="stable")


@pytest.fixture(scope="module")
def twin():
    return dbc_and_risk(curved(), X, Y, **SMALL)


@pytest.fixture(scope="module")
def global_twin():
    return global_dbc(curved(), X, Y, n_pairs=20).score


class Batches(keras.utils.PyDataset):
    def __init__(self, *arrays, endless=False, jitter=0):
        super().__init__()
        self.arrays, self.endless, self.jitter = arrays, endless, jitter
        self.rng = np.random.default_rng(0)

    @property
    def num_batches(self):
        return None if self.endless else 6

    def __getitem__(self, index):
        x, *rest = (array[20 * (index % 6) :][:20] for array in self.arrays)
        noise = np.random.normal(size=x.shape) + self.rng.normal(size=x.shape)
        return (x + self.jitter * noise).astype("float32"), *rest


def tf_rows(*arrays):
    import tensorflow as tf

    return tf.data.Dataset.from_tensor_slices(arrays or (X, Y))


def loader(**options):
    import torch

    rows = torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(Y))
    return torch.utils.data.DataLoader(rows, batch_size=16, shuffle=True, **options)


def memory_mapped(folder):
    np.save(folder / "x.npy", X)
    return np.load(folder / "x.npy", mmap_mode="r"), Y


FORMS = {
    "memmap": memory_mapped,
    "pandas": lambda _: (pd.DataFrame(X, np.arange(120)[::-1]), pd.Series(Y, np.arange(120) + 5)),
    "tensors": lambda _: (keras.ops.convert_to_tensor(X), keras.ops.convert_to_tensor(Y)),
    "float64": lambda _: (X.astype("float64"), Y),
    "tf.data shuffled": lambda _: (tf_rows().shuffle(120).batch(16),),
    "tf.data endless": lambda _: (tf_rows().repeat().shuffle(200).batch(16),),
    "tf.data sorted": lambda _: (tf_rows(X[BY_CLASS], Y[BY_CLASS]).batch(7),),
    "tf.data filtered": lambda _: (tf_rows().filter(lambda x, y: y >= 0).batch(16),),
    "PyDataset": lambda _: (Batches(X, Y),),
    "PyDataset endless": lambda _: (Batches(X[BY_CLASS], Y[BY_CLASS], endless=True),),
    "DataLoader": lambda _: (loader(),),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.slow
def test_containers(form, twin, global_twin, tmp_path):
    if form == "DataLoader" and BACKEND != "torch":
        pytest.importorskip("torch")
    given = FORMS[form](tmp_path)
    model, same_rows = frozen(curved()), len(given) == 2
    # A fit measures its first epoch's batches, so these must hold each row once.
    steps = {"steps_per_epoch": 6} if "endless" in form else {}
    fitted = (tf_rows().shuffle(120).repeat().batch(20),) if form == "tf.data endless" else given
    assert_twins(dbc_and_risk(model, *given, **SMALL), twin, 1e-5, same_rows)
    assert_twins(measured_in_fit(model, *fitted, **steps), twin, 1e-5, same_rows)
    explicit = DBCCallback(*given, **SMALL)
    other = frozen(curved())  # on TensorFlow, one model cannot be fitted on labels of two ranks
    assert_twins(measured_in_fit(other, X[:8], Y[:8], callback=explicit), twin, 1e-5, same_rows)
    assert global_dbc(model, *given, n_pairs=20).score == pytest.approx(global_twin)


@pytest.mark.parametrize("labels", [Y, Y[:, None], np.eye(2)[Y]], ids=["N", "N1", "one-hot"])
@pytest.mark.any_backend
@pytest.mark.slow
def test_unbatched_tf_data(labels, twin):
    assert_twins(dbc_and_risk(curved(), tf_rows(X, labels), **SMALL), twin)


@pytest.mark.slow
def test_a_folder_of_images(tmp_path):
    pixels = np.clip(128 + 12 * blobs(40, d=192)[0], 0, 255).astype("uint8").reshape(-1, 8, 8, 3)
    for index, image in enumerate(pixels):
        (tmp_path / str(Y[index])).mkdir(exist_ok=True)
        keras.utils.save_img(tmp_path / f"{Y[index]}/{index}.png", image, scale=False)
    stack = [layers.Rescaling(1 / 12, -128 / 12), layers.Flatten(), curved(192)]
    model = frozen(keras.Sequential([keras.Input((8, 8, 3)), *stack]))
    expected = dbc_and_risk(model, pixels.astype("float32"), Y[:40], **SMALL)
    folder = keras.utils.image_dataset_from_directory(tmp_path, image_size=(8, 8), verbose=False)
    assert_twins(measured_in_fit(model, folder), expected, same_rows=False)
    assert_twins(measured_in_fit(model, pixels, Y[:40]), expected)
    declared = keras.Sequential([keras.Input((8, 8, 3), dtype="uint8"), *stack])
    result = dbc_and_risk(declared, pixels, Y[:40], **SMALL)
    np.testing.assert_allclose(result.crossings, expected.crossings, atol=1e-3)


def test_the_analysis_functions_refuse_a_generator_without_losing_a_batch():
    batches = ((X[i : i + 20], Y[i : i + 20]) for i in range(6))
    with pytest.raises(ValueError, match=r"one-shot generator.*DBCCallback\(x, y\)"):
        local_dbc(linear(), batches)
    np.testing.assert_array_equal(next(batches)[0], X[:20])


@pytest.mark.parametrize("form", ["PyDataset", "DataLoader", "DataLoader with a generator"])
@pytest.mark.slow
def test_reading_leaves_trainings_randomness_alone(form):
    torch = pytest.importorskip("torch")

    def weights(callbacks):
        model = trainable()
        torch.manual_seed(0)
        generator = torch.Generator().manual_seed(1) if "generator" in form else None
        stream = Batches(X, Y, jitter=0.1) if form == "PyDataset" else loader(generator=generator)
        model.fit(stream, epochs=2, shuffle=False, callbacks=callbacks, verbose=0)
        return model.get_weights()[0]

    if BACKEND == "tensorflow" and form == "PyDataset":
        pytest.skip("tf.data prefetches a PyDataset on a thread, so no two fits are alike")
    np.testing.assert_array_equal(weights([DBCCallback(**SMALL)]), weights([]))


@pytest.mark.parametrize(("limit", "value"), [("most_rows", 100), ("limit", 100 * 24)])
@pytest.mark.any_backend
def test_the_pool_is_capped_fair_to_classes_and_blind_to_order(limit, value, budget):
    budget(**{limit: value})
    x, y = blobs(3000)[0], np.repeat([0, 1, 2], [2000, 990, 10])
    ordered = data.load(tf_rows(x, y).batch(64))
    assert [len(rows) for rows in ordered.members.values()] == [45, 45, 10]
    rows = ordered.ids[ordered.order]
    np.testing.assert_array_equal(ordered.take(ordered.order)[0], x[rows])
    assert np.ptp(rows[:45]) > 1500
    assert data.load(tf_rows(x, y).shuffle(3000).batch(50)).fingerprint == ordered.fingerprint


@pytest.mark.any_backend
def test_an_endless_stream_of_new_rows_is_cut_off(budget):
    budget(most_rows=100)
    assert len(data.load(Batches(X, Y, endless=True, jitter=0.1)).order) == 100


@pytest.mark.any_backend
def test_large_arrays_are_not_copied_whole():
    x, y = blobs(40_000, d=500)
    tracemalloc.start()
    local_sets.draw_sets(data.load(x, y), 8, 15, 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 4


@pytest.mark.slow
@pytest.mark.any_backend
@pytest.mark.no_folds
def test_weights():
    y = np.r_[1 - Y[:12], Y[12:]]
    weights = np.r_[[4] * 12, 1 + np.arange(108) % 2]  # the wrong labels weigh most
    model = frozen(curved())
    plain = dbc_and_risk(model, X, y, n_pairs=12, n_neighbors=2)
    options = {"n_pairs": 12, "n_neighbors": 2}
    weighted = dbc_and_risk(model, (X, y, weights), **options)
    assert_same_boundary(weighted, plain)
    assert weighted.risk > plain.risk + 0.03
    repeated = dbc_and_risk(model, X.repeat(weights, axis=0), y.repeat(weights), **options)
    assert_twins(repeated, weighted, 1e-5, same_rows=False)

    weights = weights.astype("float32")
    for stream in (tf_rows(X, y, weights).batch(16), Batches(X, y, weights)):
        found = measured_in_fit(model, stream, callback=DBCCallback(**options), shuffle=False)
        assert_twins(found, weighted, 1e-5)
    padded = np.vstack([X, 50 * X[:30]]), np.r_[y, 1 - y[:30]]
    zeros_last = np.r_[weights, [0] * 30]
    found = measured_in_fit(
        model, *padded, callback=DBCCallback(**options), sample_weight=zeros_last
    )
    assert_twins(found, weighted, 1e-5)


@pytest.mark.slow
def test_float16():
    half = X.astype("float16")
    expected = dbc_and_risk(curved(), half.astype("float32"), Y, **SMALL)
    assert_twins(measured_in_fit(frozen(curved()), half, Y), expected, 1e-5)


@pytest.mark.parametrize("scale", [1e-12, 1e12])
@pytest.mark.slow
def test_features_of_any_scale(scale, twin):
    model = keras.Sequential([keras.Input((6,)), layers.Rescaling(1 / scale), curved()])
    assert_twins(dbc_and_risk(model, X * scale, Y, **SMALL), twin)


@pytest.mark.parametrize("pack", [lambda a, b: [a, b], lambda a, b: {"a": a, "b": b}])
@pytest.mark.slow
def test_several_inputs(pack, twin):
    a, b = keras.Input((2,), name="a"), keras.Input((4,), name="b")
    model = frozen(keras.Model(pack(a, b), curved()(layers.Concatenate()([a, b]))))
    x = pack(X[:, :2], X[:, 2:])
    assert_twins(dbc_and_risk(model, x, Y, **SMALL), twin)
    assert_twins(measured_in_fit(model, x, Y), twin)
    assert_twins(measured_in_fit(model, tf_rows(keras.tree.lists_to_tuples(x), Y).batch(9)), twin)
    ends = [keras.tree.map_structure(lambda v, i=i: v[i:8:2], x) for i in (0, 1)]
    points = np.hstack(keras.tree.flatten(boundary_points(model, *ends)))
    np.testing.assert_allclose(points, boundary_points(curved(), X[:8:2], X[1:8:2]), atol=1e-4)


LABELS = {
    "column": Y[:, None],
    "bool": Y == 1,
    "float": Y.astype("float32"),
    "list": Y.tolist(),
    "signs": 2 * Y - 1,
    "one-hot": np.eye(2)[Y],
    "smoothed one-hot": 0.9 * np.eye(2)[Y] + 0.05,
    "smoothed binary": 0.9 * Y + 0.05,
    "frame": pd.get_dummies(Y),
    "category": pd.Series(Y).astype("category"),
}


@pytest.mark.parametrize("form", LABELS)
@pytest.mark.any_backend
def test_labels(form):
    np.testing.assert_array_equal(data.load(X, LABELS[form]).labels, Y)


@pytest.mark.any_backend
def test_one_hot_labels_in_fit(twin):
    model = frozen(curved(activation="softmax"), "categorical_crossentropy")
    assert_twins(measured_in_fit(model, X, LABELS["smoothed one-hot"]), twin)


@pytest.mark.slow
@pytest.mark.any_backend
def test_a_thousand_small_classes():
    x, y = blobs(5000, d=40, n_classes=1000)
    with pytest.warns(DBCWarning, match="Using n_neighbors=4"):
        result = local_dbc(linear(40, 1000), x, y, n_pairs=1000)
    assert result.valid_fraction > 0.9
    assert len(set(result.neighbor_classes)) == 1000


@pytest.mark.any_backend
def test_repeating_all_rows_changes_nothing(twin):
    assert_twins(dbc_and_risk(curved(), np.tile(X, (3, 1)), np.tile(Y, 3), **SMALL), twin)


@pytest.mark.any_backend
def test_heavy_imbalance():
    x, y = blobs(8000)
    keep = (y == 0) | (np.arange(8000) < 40)
    result = dbc_and_risk(linear(), x[keep], y[keep], **SMALL)
    assert result.valid_fraction == 1
    assert np.bincount(result.neighbor_classes).tolist() == [6, 6]
    assert result.risk_applies


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (lambda: (X.astype(str), Y), "need numbers"),
        (lambda: ([X, X[:5]], Y), "mismatched lengths"),
        (lambda: (X, X[:, :3] > 0), "each label has 3 values"),
        (lambda: (X, np.zeros((120, 4, 4))), r"opaque.*\(None, 2\), and a row of y has 16"),
        (lambda: (X[:0], Y[:0]), "no usable rows"),
        (lambda: (tf_rows().batch(8), Y), "Leave `y` out"),
        (lambda: (tf_rows(X).batch(8),), "the tf.data.Dataset have no labels"),
        (lambda: (tf_rows().batch(8).take(0),), "is empty"),
        (
            lambda: (
                tf_rows(X.reshape(-1, 2, 3), Y)
                .batch(8)
                .concatenate(tf_rows(X.reshape(-1, 3, 2), Y).batch(8)),
            ),
            "Pad or resize",
        ),
    ],
)
@pytest.mark.any_backend
def test_refusals(given, message):
    with pytest.raises(ValueError, match=message):
        local_dbc(linear(), *given())


@only_on("torch")
def test_persistent_workers_are_left_unstarted():
    stream = loader(num_workers=1, persistent_workers=True)
    assert len(data.load(stream).order) == 120
    assert stream._iterator is None
