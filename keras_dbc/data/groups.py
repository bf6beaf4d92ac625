"""The user's group ids, such as patients, as numbers that say only which rows belong together."""

import numpy as np

from keras_dbc.utils.aliases import UserArray
from keras_dbc.utils.convert import to_numpy
from keras_dbc.utils.sorting import numbered_as_they_occur

_MISSING = {"nan", "None", "<NA>", "NaT"}


def group_numbers(groups: UserArray) -> np.ndarray:
    """(N,) numbers from 0. An id may have several parts, such as (site, patient)."""
    try:
        ids = to_numpy(groups)
        if ids.dtype.kind == "O":
            ids = np.array(ids.tolist())  # This spreads tuples over columns.
    except ValueError as error:
        raise ValueError(
            "The ids in `groups` differ in their number of parts. Pass one value for each row, or "
            "tuples of one length."
        ) from error
    if ids.ndim not in (1, 2) or not ids.size:
        raise ValueError(f"`groups` has shape {ids.shape}. Pass an id for each row.")
    parts = ids.reshape(len(ids), -1).astype(str)
    _, first_rows, sorted_numbers = np.unique(parts, return_index=True, return_inverse=True, axis=0)
    missing = _MISSING.intersection(parts[first_rows].ravel().tolist())
    if missing:
        raise ValueError(
            f"`groups` holds {missing.pop()}. Give each row without a group an id of its own."
        )
    return numbered_as_they_occur(sorted_numbers.ravel())
