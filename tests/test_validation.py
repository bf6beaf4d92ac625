"""Predictions are taken from Keras's own validation pass, which must go on as in a plain fit."""

import pickle

import keras
import numpy as np
import pytest
from keras import layers
from sklearn.metrics import accuracy_score, confusion_matrix

from keras_dbc import DBCCallback, assess
from tests.helpers import BACKEND, assert_identical, blobs, only_on, trainable

X, Y = blobs(180, n_classes=3)
X += np.random.default_rng(1).normal(0, 3, X.shape).astype("float32")  # so that some are confused
TRAINING = X[:90], Y[:90]
HELD_OUT = X[90:], Y[90:]
BATCH_SIZE = 30


def batch(index):
    start = index % 3 * BATCH_SIZE
    return tuple(part[start : start + BATCH_SIZE] for part in HELD_OUT)


class Batches(keras.utils.PyDataset):
    def __init__(self, note):
        super().__init__()
        self.note = note

    def __len__(self):
        return 3

    def __getitem__(self, index):
        self.note(index)
        return batch(index)

    def on_epoch_end(self):
        self.note("end")


def endless(note):
    for index in range(1000):
        note(index)
        yield batch(index)


def tf_data():
    import tensorflow as tf

    return tf.data.Dataset.from_tensor_slices(HELD_OUT).batch(BATCH_SIZE)


def data_loader():
    from torch.utils.data import DataLoader

    return DataLoader(list(zip(*HELD_OUT, strict=True)), BATCH_SIZE, shuffle=True)


def fitted(model, data=TRAINING, epochs=2, others=(), **options):
    """Returns the callback and the history."""
    callback = DBCCallback(folds=0, n_pairs=0)
    fit = model.fit(*data, BATCH_SIZE, epochs, 0, [callback, *others], **options)
    return callback, fit.history


def assert_figures_are_of(model, found, x, y):
    expected = model.evaluate(x, y, batch_size=BATCH_SIZE, return_dict=True, verbose=0)
    assert found.source == "validation"
    assert found.metrics == pytest.approx(expected, rel=1e-5)
    for key, (low, high) in found.intervals.items():
        assert low < expected[key] < high
    answers = model.predict_on_batch(x).argmax(axis=1)
    assert found.accuracy == pytest.approx(accuracy_score(y, answers))


FORMS = {
    "arrays": lambda: {"validation_data": HELD_OUT},
    "split": lambda: {"data": (X, Y), "validation_split": 0.5},
    "freq": lambda: {"validation_data": HELD_OUT, "validation_freq": 2},
    "steps": lambda: {"validation_data": HELD_OUT, "validation_steps": 2},
    "PyDataset": lambda: {"validation_data": Batches([].append)},
    "generator": lambda: {"validation_data": (batch(0) for _ in range(99)), "validation_steps": 1},
    "tf.data": lambda: {"validation_data": tf_data()},
    "DataLoader": lambda: {"validation_data": data_loader()},
}
MARKS = {"tf.data": only_on("tensorflow"), "DataLoader": only_on("torch")}


@pytest.mark.parametrize("form", [pytest.param(form, marks=MARKS.get(form, ())) for form in FORMS])
def test_each_form_gives_the_figures_of_evaluate_and_of_scikit_learn(form):
    model, weights, options = trainable(n_classes=3), [], FORMS[form]()
    keep = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: weights.append(model.get_weights())
    )
    callback, logs = fitted(model, others=[keep], **options)
    assert np.isfinite(logs["held_out_error"]).tolist() == [form != "freq", True]
    x, y = (part[: BATCH_SIZE * options.get("validation_steps", 3)] for part in HELD_OUT)
    assert_figures_are_of(model, assess(model), x, y)

    report = callback.report()
    model.set_weights(weights[report.best_epoch])
    assert_figures_are_of(model, report.assessment, x, y)
    outputs = model.predict_on_batch(x)
    if form != "DataLoader":
        np.testing.assert_allclose(report.assessment.predictions, outputs, atol=1e-5)
    shares = confusion_matrix(y, outputs.argmax(axis=1), normalize="all")
    expected = {(a, b): shares[a, b] + shares[b, a] for a, b in [(0, 1), (0, 2), (1, 2)]}
    found = dict(zip(report.confusions, report.confusion_rates, strict=True))
    assert found == pytest.approx(expected, abs=1e-6)


def test_figures_follow_the_validation_weights_and_not_class_weight():
    x, y = HELD_OUT
    weights = np.linspace(0.1, 2, len(y), dtype="float32")
    model = trainable(n_classes=3)
    fitted(model, validation_data=(x, y, weights), class_weight={0: 5, 1: 1, 2: 1})
    found = assess(model)
    assert found.metrics["loss"] == pytest.approx(model.evaluate(x, y, 30, 0, weights)[0], 1e-5)
    answers = model.predict_on_batch(x).argmax(axis=1)
    assert found.accuracy == pytest.approx(accuracy_score(y, answers, sample_weight=weights))


@pytest.mark.parametrize(
    ("stream", "steps", "joined"), [(Batches, None, 1), (endless, 2, 1), (Batches, None, 2)]
)
def test_a_stream_is_read_as_in_a_plain_fit(stream, steps, joined):
    if joined > 1 and BACKEND == "torch":
        pytest.skip("PyTorch has no steps_per_execution")
    runs = []
    for callbacks in ([], [DBCCallback(folds=0, n_pairs=0)]):
        model, reads = trainable(n_classes=3, steps_per_execution=joined), []
        options = {"validation_data": stream(reads.append), "validation_steps": steps}
        logs = model.fit(*TRAINING, BATCH_SIZE, 3, 0, callbacks, **options).history
        runs.append((logs["val_loss"], reads))
    (plain_losses, plain_reads), (losses, reads) = runs
    assert losses == plain_losses
    assert np.isfinite(logs["held_out_error"]).all()
    if stream is Batches or BACKEND != "tensorflow":  # whose thread reads a generator ahead
        assert reads == plain_reads


def test_a_few_rows_whose_prediction_is_nan_are_left_out_and_named():
    x, y = HELD_OUT[0].copy(), HELD_OUT[1]
    x[[4, 71], 0] = np.nan
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((6,)), layers.Dense(3, "softmax")])
    model.compile(keras.optimizers.Adam(0.1), "sparse_categorical_crossentropy", None, ["accuracy"])
    callback, logs = fitted(model, validation_data=(x, y))
    assert np.isfinite(logs["held_out_error"]).all()
    assert "NaN for validation rows 4, 71" in callback.report().assessment.sentence
    found = assess(model)
    assert np.flatnonzero(np.isnan(found.predictions[:, 0])).tolist() == [4, 71]
    assert_figures_are_of(model, found, *(np.delete(part, [4, 71], axis=0) for part in (x, y)))


def test_the_model_pickles_and_saves_during_the_fit_and_after_it(tmp_path):
    model, copies = trainable(n_classes=3), []

    def copy(model):
        model.save(tmp_path / "model.keras")
        copies[:] = (
            keras.models.load_model(tmp_path / "model.keras"),
            pickle.loads(pickle.dumps(model)),
        )
        for each in copies:
            assert_identical(each.get_weights(), model.get_weights())

    class Copier(keras.callbacks.Callback):
        def on_test_batch_begin(self, batch, logs=None):
            if batch == 1:
                copy(self.model)  # On JAX, this brings the weights back from the pass.

        def on_epoch_end(self, epoch, logs=None):
            copy(self.model)

    _, logs = fitted(model, epochs=1, others=[Copier()], validation_data=HELD_OUT)
    assert np.isfinite(logs["held_out_error"]).all()
    copy(model)
    expected = model.evaluate(*HELD_OUT, BATCH_SIZE, verbose=0, return_dict=True)
    assert set(expected) == {"loss", "accuracy"}
    assert copies[0].evaluate(*HELD_OUT, BATCH_SIZE, verbose=0)[0] == pytest.approx(
        expected["loss"]
    )


@pytest.mark.parametrize("swaps", [False, True])
def test_moving_averages_are_assessed_only_if_keras_validated_them(swaps):
    model = trainable(n_classes=3)
    model.compile(keras.optimizers.Adam(0.05, use_ema=True), model.loss, metrics=["accuracy"])
    others = [keras.callbacks.SwapEMAWeights()] * swaps
    callback, _ = fitted(model, others=others, validation_data=HELD_OUT)
    assert ("without their moving average" in callback.report().assessment.sentence) != swaps
    if swaps:
        assert_figures_are_of(model, assess(model), *HELD_OUT)
    else:
        assert assess(model).source is None
