"""What a `DBCCallback` with a name may be given, and what may stand beside it in the list."""

import collections
import re

from keras_dbc.backends.keras_internals import monitored_by
from keras_dbc.callbacks.callback_list import CallbackListAdapter
from keras_dbc.callbacks.measurements.listed import FIXED_KEYS
from keras_dbc.models.options import Options
from keras_dbc.stopping.curves import AUTO, CV_PREFIX

ONLY_THE_BOUNDARY = (
    "A DBCCallback with a name measures only the boundary. One without a name judges the run."
)


def check_name(name: object, options: Options) -> None:
    if not isinstance(name, str) or not re.fullmatch("[A-Za-z][A-Za-z0-9_]{0,63}", name):
        raise ValueError(
            "`name` begins the callback's keys, as in val_dbc, so it must be a letter and then up "
            f"to 63 letters, digits or underscores. Received: name={name!r:.80}"
        )
    if "dbc" in name or f"{name}_".startswith(CV_PREFIX):
        raise ValueError(
            f"{name=} would log {name}_dbc, which reads as a key of the unnamed callback. Pass a "
            'name without "dbc" or a leading "cv", such as "val" or "hidden".'
        )
    unused = {
        "folds": options.folds not in ("auto", 0),
        "augment": options.augment is not None,
        "groups": options.groups is not None,
        "stand_ins": options.stand_ins is not None,
        "n_pairs=0": options.n_pairs == 0,
    }
    for option, is_given in unused.items():
        if is_given:
            raise ValueError(
                f"{name=} measures only the boundary, so it has no use for `{option}`. Pass that "
                "to a DBCCallback without a name."
            )


def check_list(callback_list: CallbackListAdapter) -> None:
    """Each key must be logged by exactly one callback."""
    names = [callback.name for callback in callback_list.measuring]
    name, count = collections.Counter(names).most_common(1)[0]
    if count > 1:
        which = "without a name" if name is None else f"with {name=}"
        raise ValueError(
            f"The callbacks list has more than one DBCCallback {which}, and they would overwrite "
            'each other\'s logs. Give each further one a name of its own, as in name="val".'
        )
    if None in names or callback_list.owner not in callback_list.callbacks:
        return
    for key in map(monitored_by, callback_list.callbacks):
        if key in (AUTO, *FIXED_KEYS, f"{CV_PREFIX}loss"):
            raise ValueError(
                f"A callback monitors {key!r}, which only a DBCCallback without a name logs. Add "
                "DBCCallback() to the list."
            )
