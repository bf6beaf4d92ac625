"""Each kind of feature gets stand-ins that suit it."""

import itertools

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.metrics import pairwise_distances
from sklearn.neighbors import NearestNeighbors

from keras_dbc import data
from keras_dbc.data.profile import DataProfile
from keras_dbc.risk.stand_ins.choice import draw_stand_ins
from tests.helpers import blobs, drawn

pytestmark = pytest.mark.any_backend
RNG = np.random.default_rng(0)
Y = np.arange(300) % 2


def test_numbers_are_blends_of_the_nearest_other_rows():
    x, y = blobs(300)
    stand_ins, (made,), _ = drawn(x, y)
    (blend,) = stand_ins.strategies
    near = NearestNeighbors(n_neighbors=8).fit(x).kneighbors()[1][stand_ins.rows]
    np.testing.assert_array_equal(blend.sources, near)
    np.testing.assert_allclose(made, np.einsum("ij,ijk->ik", blend.weights, x[near]), atol=1e-4)
    np.testing.assert_allclose(blend.weights.sum(axis=1), 1)
    assert np.mean((blend.weights**2).sum(axis=1)) == pytest.approx(1, abs=0.05)


def test_very_wide_rows_are_blended_from_nearly_the_nearest():
    rng = np.random.default_rng(0)
    hidden = rng.normal(size=(200, 4))
    x = (1e3 + hidden @ rng.normal(size=(4, 20_000))).astype("float32")
    stand_ins = draw_stand_ins(DataProfile(data.load(x, hidden[:, 0] > 0), [False], 0))
    distances = pairwise_distances(x.astype(float)) + np.diag(np.full(200, np.inf))
    distances = distances[stand_ins.rows]
    found = np.take_along_axis(distances, stand_ins.strategies[0].sources, axis=1)
    np.testing.assert_allclose(found, np.sort(distances)[:, :8], rtol=0.05)


def test_a_table_beside_large_photos_keeps_its_exact_neighbours():
    table, y = blobs(100, d=300)
    photos = np.random.default_rng(0).integers(256, size=(100, 74, 74, 3), dtype="uint8")
    stand_ins = draw_stand_ins(DataProfile(data.load([photos, table], y), [False, False], 0))
    assert stand_ins.names == ("shifted photos", "blended neighbours")
    near = NearestNeighbors(n_neighbors=8).fit(table).kneighbors()[1][stand_ins.rows]
    np.testing.assert_array_equal(stand_ins.strategies[1].sources, near)


@pytest.mark.parametrize(("side", "n_rows", "n_made"), [(8, 600, 2048), (74, 512, 512)])
def test_large_photos_get_one_stand_in_each(side, n_rows, n_made):
    x = np.random.default_rng(0).integers(256, size=(600, side, side, 3), dtype="uint8")
    stand_ins = draw_stand_ins(DataProfile(data.load(x, np.arange(600) % 2), [False], 0))
    assert stand_ins.names == ("shifted photos",)
    assert (len(set(stand_ins.rows)), len(stand_ins.rows)) == (n_rows, n_made)


def texts(padding, start, end, words):
    lengths = RNG.integers(4, 11, (300, 1))
    ids = np.where(
        np.arange(12) < lengths,
        200 + words * Y[:, None] + RNG.integers(words, size=(300, 12)),
        padding,
    )
    ids[:, 0] = start
    np.put_along_axis(ids, lengths, end, axis=1)
    return ids


@pytest.mark.parametrize(
    ("padding", "start", "end", "words"), [(0, 101, 102, 400), (50256, 0, 2, 400), (0, 101, 102, 3)]
)
def test_tokens_keep_padding_masks_and_special_tokens(padding, start, end, words):
    ids = texts(padding, start, end, words)
    x = [ids, (ids != padding).astype("int32"), np.zeros_like(ids)]
    stand_ins, made, own = drawn(x, Y, discrete=[True] * 3)
    assert stand_ins.names == (("swapped words",) if words > 3 else ("neighbours' categories",))
    for special in (padding, start, end):
        np.testing.assert_array_equal(made[0] == special, own[0] == special)
    np.testing.assert_array_equal(made[1:], own[1:])
    assert np.isin(made[0], ids).all()
    assert (made[0] != own[0]).any(axis=1).mean() > 0.8


def test_rare_words_are_swapped_more_often_than_common_ones():
    ids = 2 + RNG.zipf(1.3, (300, 12)).clip(max=5000)
    _, (made,), (own,) = drawn(ids, Y, discrete=[True])
    holders = np.array([(ids == word).any(axis=1).sum() for word in own.ravel()])
    changed = (made != own).ravel()
    assert changed[holders == 1].mean() > 0.95
    assert changed[(holders > 10) & (holders < 30)].mean() < 0.5
    assert not changed[holders > 30].any()


def test_word_counts_keep_their_weights_whether_sparse_or_dense():
    x = sparse.random_array(
        (300, 2000), density=0.005, format="csr", dtype="float32", random_state=0
    )
    stand_ins, (made,), (own,) = drawn(x, Y)
    assert stand_ins.names == ("swapped words",)
    np.testing.assert_allclose(made.sum(axis=1), own.sum(axis=1), rtol=1e-5)
    assert ((made > 0) & (own > 0)).sum() < 0.5 * (own > 0).sum()
    np.testing.assert_array_equal(drawn(x.toarray(), Y)[1][0], made)


def test_categories_are_borrowed_beside_blended_numbers():
    numbers, y = blobs(300)
    ids = (5 * y + RNG.integers(5, size=300))[:, None]
    stand_ins, made, own = drawn([numbers, ids], y, [False, True])
    assert stand_ins.names == ("blended neighbours", "neighbours' categories")
    assert (made[1] == ids[stand_ins.strategies[0].sources, 0]).any(axis=1).all()
    assert (made[1] // 5 == own[1] // 5).mean() > 0.95
    assert (made[1] != own[1]).any()


@pytest.mark.parametrize("channel_axis", [1, 3])
def test_photos_are_shifted_and_never_mirrored(channel_axis):
    stand_ins, *photos = drawn(np.moveaxis(RNG.random((300, 16, 16, 3)), 3, channel_axis), Y)
    made, own = (np.moveaxis(leaves[0], channel_axis, 3)[0] for leaves in photos)
    assert stand_ins.names == ("shifted photos",)
    shifted = [np.roll(own, shift, (0, 1)) for shift in itertools.product((-2, 2), repeat=2)]
    assert any(np.array_equal(made[2:-2, 2:-2], option[2:-2, 2:-2]) for option in shifted)


def test_digits_and_spectrograms_are_never_shifted():
    x, y = load_digits(return_X_y=True)
    images = x.reshape(-1, 8, 8, 1)
    assert (
        drawn(images, y)[0].names
        == drawn(images.repeat(3, axis=3), y)[0].names
        == ("blended neighbours",)
    )
    stand_ins, made, own = drawn(RNG.random((300, 16, 16, 1)).repeat(3, axis=3), Y)
    assert "cannot tell" in stand_ins.warning
    np.testing.assert_array_equal(made, own)


def test_one_much_repeated_row_does_not_blind_the_check():
    x, y = blobs(300)
    assert drawn(np.r_[x, np.tile(x[0], (5000, 1))], np.r_[y, [y[0]] * 5000])[0].warning is None
