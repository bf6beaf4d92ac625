"""The suspect labels."""

import numpy as np
import pandas as pd
import pytest
from keras import layers

from keras_dbc import DBCWarning, suspect_labels
from tests.helpers import blobs, linear, nearest_centre, trainable


def test_suspects_are_ranked_by_their_margins():
    x, y = blobs(n_classes=3)
    x, y = np.r_[x, x[:5]], np.r_[y, y[:5]]  # repeated rows are listed each time
    y[[10, 50, 90]] = (y[[10, 50, 90]] + 1) % 3
    w, b = nearest_centre(n_classes=3)
    logits = x @ w + b
    others = np.where(np.eye(3)[y], -np.inf, logits)
    scores = others.max(axis=1) - logits[np.arange(125), y]
    found = suspect_labels(linear(n_classes=3), x, y)
    assert set(found.rows[:3]) == {10, 50, 90}
    assert sorted(found.rows) == list(range(125))
    np.testing.assert_allclose(found.scores, np.sort(scores)[::-1], atol=1e-4)
    table = pd.DataFrame(found.to_records())
    np.testing.assert_array_equal(table.given, y[table.row])
    np.testing.assert_array_equal(table.suggested, others.argmax(axis=1)[table.row])
    assert str(found).splitlines()[1].startswith(str(found.rows[0]))
    assert "115 more rows" in found._repr_html_()
    assert not found.rows.flags.writeable
    assert len(suspect_labels(linear(n_classes=3), x, y, n=4)) == 4
    with pytest.raises(ValueError, match="`n` must be an integer"):
        suspect_labels(linear(n_classes=3), x, y, n=0)


@pytest.mark.any_backend
@pytest.mark.slow
def test_a_model_that_has_memorised_its_labels_is_warned_of():
    x, y = blobs(80, d=20)
    y[:24] = 1 - y[:24]
    model = trainable(20, extra=[lambda: layers.Dense(64, "relu")])
    model.fit(x, y, epochs=60, batch_size=80, verbose=0)
    with pytest.warns(DBCWarning, match="memorised"):
        suspect_labels(model, x, y)
