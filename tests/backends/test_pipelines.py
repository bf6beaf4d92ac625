"""tf.data's private state, through what we do with it."""

import numpy as np
import pytest
import tensorflow as tf

from keras_dbc.backends.pipelines import has_generator, unshuffled

pytestmark = pytest.mark.any_backend
ROWS = tf.data.Dataset.from_tensor_slices(np.arange(10))


def values(dataset):
    return np.concatenate([np.ravel(element) for element in dataset]).tolist()


@pytest.mark.parametrize("n_calls", [None, 2])
def test_a_map_runs_as_it_was_traced(n_calls):
    factor = [2]
    offset = tf.Variable(np.int64(1))
    named = ROWS.shuffle(10).map(lambda row: ({"a": row * factor[0]}, row), n_calls)
    stream = named.batch(4).map(lambda inputs, _: inputs["a"] + offset)
    factor[0] = 100
    assert values(unshuffled(stream)) == [2 * row + 1 for row in range(10)]


def test_no_row_is_dropped_with_a_short_last_batch():
    whole = ROWS.shuffle(10).batch(4, drop_remainder=True)
    assert values(unshuffled(whole)) == list(range(10))
    square = whole.map(lambda batch: tf.reshape(batch, (2, 2)))
    assert values(unshuffled(square)) == [*range(10), 0, 1]


def test_what_a_cache_holds_is_not_made_again():
    cached = ROWS.map(lambda _: tf.random.uniform(())).cache()
    expected = values(cached)
    assert values(unshuffled(cached.shuffle(10).batch(3))) == expected


def test_zipped_pipelines_are_put_in_order_and_unknown_steps_are_not():
    zipped = tf.data.Dataset.zip(ROWS, ROWS.map(tf.negative)).shuffle(10).map(tf.subtract)
    assert values(unshuffled(zipped)) == [2 * row for row in range(10)]
    assert unshuffled(ROWS.skip(1)) is None


def test_a_generator_is_found_at_any_depth():
    def generated(*_):
        spec = tf.TensorSpec((), "int64")
        return tf.data.Dataset.from_generator(lambda: range(3), output_signature=spec)

    for dataset in (generated(), tf.data.Dataset.zip(ROWS, generated()), ROWS.flat_map(generated)):
        assert has_generator(dataset.batch(2).prefetch(1))
    assert not has_generator(ROWS.map(tf.negative).filter(lambda row: row < 0))
