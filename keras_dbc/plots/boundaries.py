"""Pictures of a model's decision boundary."""

from collections.abc import Sequence

import keras
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, hsv_to_rgb, to_hex

from keras_dbc.analysis.dbc import check_points_fit
from keras_dbc.boundary.loops import Solver
from keras_dbc.boundary.preparing import find_feature_space
from keras_dbc.boundary.search import cross_pairs
from keras_dbc.boundary.sets import draw_pairs
from keras_dbc.data import Dataset
from keras_dbc.models.engine import Engine, predicted
from keras_dbc.models.features import Features
from keras_dbc.models.model_options import ModelOptions, check_model
from keras_dbc.models.options import MAX_PAIRS, Options
from keras_dbc.plots.results import class_labels
from keras_dbc.utils import checks
from keras_dbc.utils.budget import in_steps
from keras_dbc.utils.figures import axes, legend

_GRID = 300
_MAX_GALLERY = 64
# The gallery tries more pairs than it shows, as some do not straddle the boundary.
_TRIED_PER_PAIR = 4
_MAX_LEGEND = 20
_MARKERS = "o^sDvP*X<>ph"
_GOLDEN_RATIO = 0.618034

_Extent = tuple[float, float, float, float]  # left, right, bottom and top


class _Crossings:
    """A model's boundary points, on those of n random pairs of rows that straddle the boundary.

    Attributes:
        classes: (P, 2) the classes of each pair.
        a, b, points: (P, d) the two rows, flattened, and the point a + t(b − a) between them.
    """

    def __init__(self, model: keras.Model, dataset: Dataset, n: int, options: Options) -> None:
        check_points_fit(n, dataset.n_features)
        dataset.require_numbers()
        features = Features(model, dataset, options.model, options.seed)
        classifier = find_feature_space(features, options.model).classifier
        if classifier.holds_ids:
            raise ValueError("The model reads integer ids, so there is no input space to draw.")
        solver = Solver(classifier, n, options.method)
        self.engine = solver.engine
        self.head = classifier.head
        pairs, classes = draw_pairs(dataset, n, options.seed)
        t, _ = cross_pairs(solver, pairs.T, dataset.take, classes[1])
        crosses = np.isfinite(t)
        self.classes = classes.T[crosses]
        self.t = t[crosses]
        self.a = dataset.flat(pairs[0, crosses])
        self.b = dataset.flat(pairs[1, crosses])
        self.points = self.a + self.t[:, None] * (self.b - self.a)


def _loaded(
    model: keras.Model, x: object, y: object, reading: ModelOptions, seed: int
) -> tuple[Dataset, Options]:
    options = Options(model=reading, n_neighbors=1, seed=seed)
    check_model(model)
    return reading.load(model, x, y), options


def _color_of(label: int) -> str:
    """Past Matplotlib's ten, each hue falls into the widest gap between the earlier ones."""
    if label < 10:
        return f"C{label}"
    hue = label * _GOLDEN_RATIO % 1
    brightness = 0.55 + 0.2 * (label % 3)
    return to_hex(tuple(hsv_to_rgb([hue, 0.9, brightness])))


def boundary_2d(
    model: keras.Model,
    x: object,
    y: object = None,
    *,
    n_pairs: int = 200,
    seed: int = 0,
    class_names: Sequence[object] | None = None,
    from_logits: bool | None = None,
    threshold: float | None = None,
    output: int | str | None = None,
    task: str = "auto",
    ax: Axes | None = None,
) -> Axes:
    """The predicted regions of a model with two features, its data and its boundary points."""
    checks.integer("n_pairs", n_pairs, 1, MAX_PAIRS)
    reading = ModelOptions(None, from_logits, threshold, output, task)
    dataset, options = _loaded(model, x, y, reading, seed)
    dataset.task.require_known()
    if not dataset.task.has_one_class:
        raise ValueError(
            "y holds tags or numbers, which have no regions. Pass a class for each row."
        )
    if len(dataset.columns) > 1 or dataset.n_features != 2:
        raise ValueError(f"x has {dataset.n_features} features. Pass one array with exactly two.")
    found = _Crossings(model, dataset, n_pairs, options)
    names = class_labels(class_names, found.head.n_classes)
    labels, extent = _predict_on_grid(found.engine, dataset, len(names))

    ax = axes(ax, (6.8, 4.8))
    colors = [_color_of(label) for label in range(len(names))]
    regions = np.ma.masked_less(labels, 0)  # The label is −1 where the model gives NaN.
    cmap = ListedColormap(colors)
    image = ax.imshow(regions, cmap, extent=extent, alpha=0.18, origin="lower", aspect="auto")
    image.set(clim=(-0.5, len(names) - 0.5), interpolation="nearest")

    entries = []
    for label, members in dataset.members.items():
        marker = _MARKERS[label // 10 % len(_MARKERS)]
        points = dataset.flat(members)
        dots = ax.scatter(points[:, 0], points[:, 1], s=9, color=colors[label], marker=marker)
        entries.append((dots, names[label]))
    crossings = ax.scatter(found.points[:, 0], found.points[:, 1], s=7, color="black")
    entries = [*entries[:_MAX_LEGEND], (crossings, "boundary points")]
    legend(ax, entries, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def _predict_on_grid(
    engine: Engine, dataset: Dataset, n_classes: int
) -> tuple[np.ndarray, _Extent]:
    """The predicted classes on a grid that reaches a little past the data, and its extent."""
    rows = dataset.flat(dataset.order)
    pad = 0.08 * np.ptp(rows, axis=0)
    xs, ys = np.linspace(rows.min(axis=0) - pad, rows.max(axis=0) + pad, _GRID).T
    row_shape = dataset.columns[0].shape[1:]
    grid = np.stack(np.meshgrid(xs, ys), axis=-1).reshape(-1, *row_shape)

    def predict(part: slice) -> np.ndarray:
        return predicted(engine.logits_of([grid[part]]))

    labels = np.concatenate(list(in_steps(predict, len(grid), n_classes)))
    return labels.reshape(_GRID, _GRID), (xs[0], xs[-1], ys[0], ys[-1])


def boundary_gallery(
    model: keras.Model,
    x: object,
    y: object = None,
    *,
    n_pairs: int = 6,
    seed: int = 0,
    class_names: Sequence[object] | None = None,
    from_logits: bool | None = None,
    threshold: float | None = None,
    output: int | str | None = None,
    task: str = "auto",
    ax: Axes | None = None,
) -> Axes:
    """Boundary images, each between the two training images that it blends."""
    checks.integer("n_pairs", n_pairs, 1, _MAX_GALLERY)
    reading = ModelOptions(None, from_logits, threshold, output, task)
    dataset, options = _loaded(model, x, y, reading, seed)
    shape = dataset.image_shape
    if shape is None:
        raise ValueError(
            f"Rows of x have shape {dataset.columns[0].shape[1:]}. Pass images of shape (height, "
            "width, channels), with 1, 3 or 4 channels and at least 8 pixels a side."
        )
    found = _Crossings(model, dataset, _TRIED_PER_PAIR * n_pairs, options)
    names = class_labels(class_names, found.head.n_classes)
    count = min(n_pairs, len(found.t))
    if not count:
        raise ValueError("No pair of images straddles the boundary. Pass a trained model.")
    images = np.stack([found.a, found.points, found.b])[:, :count].reshape(3, count, *shape)
    images = (images - images.min()) / np.ptp(images)
    ax = axes(ax, (1.3 * count + 1, 4.6))
    for row, column in np.ndindex(3, count):
        box = (column - 0.47, column + 0.47, row + 0.47, row - 0.47)
        ax.imshow(images[row, column].squeeze(), extent=box, cmap="gray", vmin=0, vmax=1)
    shown = zip(found.classes[:count], found.t, strict=False)
    captions = [f"{names[a]} →\n{names[b]}\nt = {t:.2f}" for (a, b), t in shown]
    ax.set(xlim=(-0.5, count - 0.5), ylim=(2.5, -0.5), frame_on=False)
    ax.set_xticks(range(count), captions, parse_math=False)
    ax.set_yticks(range(3), ["from", "boundary", "into"])
    ax.tick_params(length=0)
    return ax
