"""What the DBC tab shows of a few epochs only: pictures, confused classes and suspect rows."""

import base64
import math
from collections.abc import Callable

import numpy as np

from keras_dbc.boundary.meter import Boundary, BoundaryMeter
from keras_dbc.boundary.picture import Absent, Picture, pair_pictures, set_picture
from keras_dbc.data import Dataset
from keras_dbc.held_out.suspects import NO_EVIDENCE
from keras_dbc.stopping.curves import Confusions
from keras_dbc.tasks import Suspects
from keras_dbc.tensorboard import schema
from keras_dbc.tensorboard.encoding import rounded
from keras_dbc.tensorboard.pairs import most_complex
from keras_dbc.tensorboard.writing.suspect_files import files_of
from keras_dbc.utils.aliases import Stream

_CONFUSIONS = 3
_LISTED = 1000  # suspects
_THUMBNAILS = 24
_THUMBNAIL_PIXELS = 32
_TEXT_LENGTH = 200


def confusions(found: Confusions | None, meter: BoundaryMeter | None) -> list[schema.Confusion]:
    """With two classes there is nothing to rank. `meter` draws each pair's boundary."""
    if found is None or len(found.pairs) < 2:
        return []
    pairs = [(a, b) for a, b in found.pairs[:_CONFUSIONS].tolist()]
    pictures = pair_pictures(meter, pairs) if meter else [Absent()] * len(pairs)
    return [
        {
            "pair": list(pair),
            "rate": round(float(rate), 5),
            "plane": _plane(picture),
            "unpredicted": picture.unpredicted if isinstance(picture, Absent) else None,
        }
        for pair, rate, picture in zip(pairs, found.rates, pictures, strict=False)
    ]


def complex_pairs(meter: BoundaryMeter, boundary: Boundary) -> list[schema.ComplexPair]:
    """Those of the most complex that have a picture. With two classes there is nothing to rank."""
    if meter.engine.classifier.head.n_classes < 3:
        return []
    anchor_classes, neighbor_classes = boundary.classes.tolist()
    listed = most_complex(anchor_classes, neighbor_classes, boundary.scores.tolist())
    pictures = pair_pictures(meter, [(each["pair"][0], each["pair"][1]) for each in listed])
    for pair, picture in zip(listed, pictures, strict=True):
        pair["plane"] = _plane(picture)
    return [pair for pair in listed if pair["plane"]]


def plane(meter: BoundaryMeter, boundary: Boundary | None) -> schema.Plane | None:
    """A local set's, if `boundary` has one to show, or else one between the first set's classes."""
    if boundary is not None:
        index, picture = set_picture(meter, boundary)
        found = _plane(picture)
        if found is not None:
            found["set"] = index
            found["crossings"] = rounded(boundary.bend_crossings[index], 4)
            return found
    first, second = meter.sets.classes[:, 0].tolist()
    (picture,) = pair_pictures(meter, [(first, second)])
    found = _plane(picture)
    if found is not None:
        found["pair"] = [first, second]
    return found


def _plane(picture: Picture | Absent) -> schema.Plane | None:
    if isinstance(picture, Absent):
        return None
    margins = np.rint(schema.MARGIN_SCALE * picture.margins / (picture.margins.max() or 1))
    return {
        "classes": picture.classes.tolist(),
        "margins": margins.astype(int).tolist(),
        "at_rows": picture.at_rows.tolist(),
        "labels": picture.labels.tolist(),
    }


def suspects(
    found: Suspects, data: Dataset | None, indices: np.ndarray | None, is_numbered: bool
) -> schema.Diagnostics:
    """As many as look wrong. Their rows are shown from `data`, at any `indices` by id."""
    if found.n_wrong is None or found.n_wrong_in_all is None:
        return {"suspects": [], "no_suspects": NO_EVIDENCE}
    listed: list[schema.Suspect] = []
    for rank, entry in enumerate(_worst(found)):
        row = int(found.rows[entry])
        first_class = 0 if found.tags is None else 2 * int(found.tags[entry])
        index = row if indices is None else indices[row]
        pictured = data if rank < _THUMBNAILS else None
        suspect: schema.Suspect = {
            "row": row if is_numbered else None,
            "given": first_class + found.given[entry].item(),
            "suggested": first_class + found.suggested[entry].item(),
            "score": round(float(found.scores[entry]), 3),
            "text": _text(data, index) if data else None,
            "image": images(pictured, np.array([index]), _THUMBNAIL_PIXELS) if pictured else None,
        }
        if found.positions is not None:
            suspect["position"] = np.ravel(found.positions[entry]).tolist()
        listed.append(suspect)
    low, n_wrong, high = found.n_wrong_in_all
    return {
        "suspects": listed,
        "n_measured": round(len(found.scores) / found.coverage),
        "n_wrong": n_wrong,
        "n_wrong_range": [low, high],
        "no_suspects": None,
    }


def _worst(found: Suspects) -> np.ndarray:
    n_listed = min(found.n_wrong[1], _LISTED) if found.n_wrong else 0
    return np.argsort(-found.scores, kind="stable")[:n_listed]


def add_files(
    listed: list[schema.Suspect],
    found: Suspects,
    stream: Stream,
    hashes_of: Callable[[np.ndarray], list[int]],
    with_images: bool,
) -> None:
    """Name the files of the `listed` suspects. `hashes_of` gives the `row_hashes` of some ids."""
    worst = _worst(found)
    classes = found.given[worst].tolist()
    n_pictured = _THUMBNAILS if with_images else 0
    for rank, file in files_of(stream, hashes_of(found.rows[worst]), classes, n_pictured).items():
        listed[rank]["file"] = file.path
        if file.inputs is not None and file.inputs.ndim == 3 and file.inputs.shape[2] in (1, 3, 4):
            listed[rank]["image"] = _thumbnails(file.inputs[None], _THUMBNAIL_PIXELS)


def remove_labels(listed: list[schema.Suspect]) -> None:
    """Of two classes, the suggested one tells the given one too."""
    for suspect in listed:
        suspect["given"] = None
        suspect["suggested"] = None


def _text(data: Dataset, row: int) -> str | None:
    cells = [cell for c in data.columns if c.is_text for cell in c.take(np.array([row])).flat]
    texts = (cell.decode(errors="replace") if isinstance(cell, bytes) else cell for cell in cells)
    return ", ".join(texts)[:_TEXT_LENGTH] or None


def images(data: Dataset, rows: np.ndarray, most_pixels: int) -> schema.Images | None:
    """Thumbnails of at most so many pixels a side, if the rows are images."""
    shape = data.image_shape
    if shape is None:
        return None
    return _thumbnails(data.flat(rows).reshape(-1, *shape), most_pixels)


def _thumbnails(photos: np.ndarray, most_pixels: int) -> schema.Images:
    stride = math.ceil(max(photos.shape[1:3]) / most_pixels)
    small = np.nan_to_num(photos[:, ::stride, ::stride, :3].astype(float))
    pixels = np.rint(255 * (small - small.min()) / (np.ptp(small) or 1)).astype(np.uint8)
    return {"shape": list(pixels.shape[1:]), "pixels": base64.b64encode(pixels.tobytes()).decode()}
