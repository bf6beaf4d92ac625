"""The functions that measure a trained model's boundary: its DBC, and points that lie on it."""

import keras
import numpy as np

from keras_dbc.boundary.brackets import BRACKETING, INTERPOLATION
from keras_dbc.boundary.loops import Solver
from keras_dbc.boundary.preparing import find_feature_space, prepare_boundary
from keras_dbc.boundary.score import entropy_score, point_eigenvalues
from keras_dbc.boundary.search import along, cross_pairs
from keras_dbc.boundary.sets import draw_pairs
from keras_dbc.data.columns import split_inputs
from keras_dbc.data.hashing import flatten
from keras_dbc.models.caller import TRACED_ROWS, Caller
from keras_dbc.models.logits import Classifier
from keras_dbc.models.model_options import ModelOptions, check_model
from keras_dbc.models.options import MAX_PAIRS, Options
from keras_dbc.results.dbc import GlobalDBC, LocalDBC, local_result, why_no_score
from keras_dbc.tasks import Classes
from keras_dbc.utils import checks
from keras_dbc.utils.aliases import Nested
from keras_dbc.utils.budget import BUDGET
from keras_dbc.utils.errors import warn
from keras_dbc.utils.progress import Progress

# Global DBC finds the eigenvalues of a square matrix, whose side may be at most this long.
_MAX_GLOBAL_RANK = 8192


def local_dbc(
    model: keras.Model,
    x: object,
    y: object = None,
    *,
    n_pairs: int | str = 1000,
    n_neighbors: int = 15,
    layer: keras.Layer | str | int | None = None,
    seed: int = 0,
    from_logits: bool | None = None,
    threshold: float | None = None,
    output: int | str | None = None,
    task: str = "auto",
    method: str = "interpolation",
    verbose: bool | str = "auto",
) -> LocalDBC:
    """Guan and Loew's local decision boundary complexity (arXiv 2009.07974), with bend.

    Each set joins an anchor a to a row b of another class and to b's nearest neighbours, and
    scores the points where those segments enter the region predicted as b's class.
    Scores compare only models measured on the same data.

    Args:
        model: A trained Keras classifier, or a model of one number.
        x: Its training inputs, or a data set that yields `(inputs, labels)`.
        y: The labels, as class numbers, one-hot or tags. Omit it for a data set.
        n_pairs: The number of sets, or "auto" for those of `DBCCallback`, which pass over rows
            that are predicted wrongly.
        n_neighbors: k. Each set has k+1 segments.
        layer: A layer, its name or its index. Segments are then straight in its output's space.
            "auto" picks the end of a frozen backbone, if the model has one.
        seed: Draws the sets. The same seed and data give the same sets for any model.
        from_logits: Whether the output is logits or probabilities, where that cannot be told.
        threshold: For a binary model, the probability above which it predicts class 1. For a
            number, where its boundary lies, which by default is the median target.
        output: The name or index of the output to measure, if there are several.
        task: What the targets are: "classes", "tags", "numbers", "positions" for a class at each
            token or pixel, or "opaque" for none of those. By default the loss tells.
        method: "interpolation", or "bisection" for the slower reference search.
        verbose: Whether to show a progress bar. "auto" shows one after two seconds.

    Examples:
        >>> result = local_dbc(model, x, y, n_pairs=50)
        >>> result.scores.shape, 0 < result.mean < 1
        ((50,), True)
    """
    options = Options(
        model=ModelOptions(layer, from_logits, threshold, output, task),
        n_pairs=n_pairs,
        n_neighbors=n_neighbors,
        seed=seed,
        method=method,
    )
    if n_pairs != "auto":
        checks.integer("n_pairs", n_pairs, 1, MAX_PAIRS)
    with Progress(verbose) as progress:
        features = options.features(model, x, y)
        space = find_feature_space(features, options.model)
        boundary = prepare_boundary(space, options).measure(progress.advance)
        result = local_result(features, boundary)
    if np.isnan(result.mean):
        warn(why_no_score(result))
    return result


def global_dbc(
    model: keras.Model,
    x: object,
    y: object = None,
    *,
    n_pairs: int = 1000,
    layer: keras.Layer | str | int | None = None,
    seed: int = 0,
    from_logits: bool | None = None,
    threshold: float | None = None,
    output: int | str | None = None,
    task: str = "auto",
    method: str = "interpolation",
    verbose: bool | str = "auto",
) -> GlobalDBC:
    """The score of one boundary point from each of `n_pairs` random pairs of rows.

    Pairs that do not straddle the boundary are left out. The arguments are `local_dbc`'s.
    """
    checks.integer("n_pairs", n_pairs, 2, MAX_PAIRS)
    model_options = ModelOptions(layer, from_logits, threshold, output, task)
    options = Options(model=model_options, seed=seed, method=method)
    progress = Progress(verbose)
    space = find_feature_space(options.features(model, x, y), options.model)
    data = space.data
    check_points_fit(n_pairs, space.classifier.values_per_point)
    pairs, classes = draw_pairs(data, n_pairs, seed)
    solver = Solver(space.classifier, n_pairs, method)
    with progress:
        t, leaves = cross_pairs(solver, pairs.T, data.take, classes[1], progress.advance)
    points = flatten([leaf[np.isfinite(t)] for leaf in leaves])
    eigenvalues = point_eigenvalues(points) if len(points) > 1 else np.empty(0)
    score = float(entropy_score(eigenvalues, *points.shape))
    if np.isnan(score):
        warn(
            f"Global DBC is NaN: {len(points)} of {n_pairs} pairs straddle the boundary, and the "
            "score needs two distinct points with two features. Check that the model has learned."
        )
    return GlobalDBC(score, eigenvalues, data.ids[pairs.T], t)


def check_points_fit(n_pairs: int, size: int) -> None:
    """Refuse to hold more boundary points, of `size` values each, than the limits allow."""
    most = BUDGET.limit // (4 * size)
    if size > _MAX_GLOBAL_RANK:
        most = min(most, _MAX_GLOBAL_RANK)
    if n_pairs > most:
        raise ValueError(
            f"All the boundary points are held at once, and {n_pairs=} points of {size:,} values "
            f"are past the limits. Pass n_pairs={most} or fewer, or use local_dbc."
        )


def boundary_points(
    model: keras.Model,
    a: object,
    b: object,
    *,
    from_logits: bool | None = None,
    threshold: float | None = None,
    output: int | str | None = None,
    method: str = "interpolation",
    verbose: bool | str = "auto",
) -> Nested:
    """The point where each segment from `a[i]` to `b[i]` enters the class predicted for `b[i]`.

    Args:
        model: A trained Keras classifier.
        a, b: Batches of inputs of one shape: arrays, or lists or dicts of arrays.
        from_logits, threshold, output, method, verbose: As for `local_dbc`.

    Returns:
        Float64 points shaped like `a`. A row is NaN, with a warning, where both ends get the
        same prediction.
    """
    options = Options(model=ModelOptions(None, from_logits, threshold, output), method=method)
    progress = Progress(verbose)
    check_model(model)
    structure, leaves = _read_ends(a, b)
    n = len(leaves[0]) // 2

    def read(rows: np.ndarray) -> list[np.ndarray]:
        return [leaf[rows] for leaf in leaves]

    caller = Caller(model, structure, output)
    traced = read(np.linspace(0, 2 * n - 1, TRACED_ROWS).astype(int))
    classifier = Classifier(caller, traced, options.model, Classes()).in_space_of(None)
    if classifier.holds_ids:
        raise ValueError(
            "The model reads integer ids, and no input lies between two ids. Use local_dbc, or "
            "pass the part of the model after its embedding, with embedded points."
        )
    solver = Solver(classifier, n, BRACKETING if method == INTERPOLATION else method)
    pairs = np.arange(2 * n).reshape(2, n).T
    with progress:
        t, _ = cross_pairs(solver, pairs, read, None, progress.advance)
    if np.isnan(t).any():
        warn(
            f"{np.isnan(t).sum()} of {n} segments have the same prediction at both ends, so their "
            "boundary points are NaN. Pass pairs that the model puts in different classes."
        )
    points = [along(leaf[:n], leaf[n:], t) for leaf in leaves]
    return keras.tree.pack_sequence_as(structure, points)


def _read_ends(a: object, b: object) -> tuple[object, list[np.ndarray]]:
    """How the inputs are nested, and for each input the rows of `a` followed by those of `b`."""
    structure, starts = split_inputs(a, "a")
    end_structure, ends = split_inputs(b, "b")
    start_shapes = [column.shape for column in starts]
    end_shapes = [column.shape for column in ends]
    have_other_names = isinstance(structure, dict) and structure != end_structure
    if start_shapes != end_shapes or len(starts[0]) == 0 or have_other_names:
        raise ValueError(
            f"`a` has shapes {start_shapes} and `b` has {end_shapes}. Each row of `a` is joined to "
            "the same row of `b`, so pass non-empty batches with the same inputs and shapes."
        )
    if any(column.is_text for column in (*starts, *ends)):
        raise ValueError(
            "`a` or `b` holds text, and no input lies between two texts. Use local_dbc."
        )
    leaves = []
    for start, end in zip(starts, ends, strict=True):
        leaves.append(np.concatenate([start.take(slice(None)), end.take(slice(None))]))
    if not all(np.isfinite(leaf).all() for leaf in leaves):
        raise ValueError("`a` or `b` holds NaN or infinite values. Pass finite points.")
    return structure, leaves
