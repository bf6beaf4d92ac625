"""Where a callback's TensorBoard logs go."""

import os

import keras

from keras_dbc import backends
from keras_dbc.backends.keras_internals import SharedWriter, files
from keras_dbc.callbacks.callback_list import CallbackListAdapter


def destination(
    log_dir: str | None, callback_list: CallbackListAdapter
) -> str | SharedWriter | None:
    """A folder, or the run of a `keras.callbacks.TensorBoard` in the list, or nowhere.

    Of several workers, only the chief writes. Of several `DBCCallback`s with one folder, only the
    first does, and it takes the others' values from Keras's logs.
    """
    is_chief = backends.runtime_for(callback_list.owner.model).is_chief
    if not (is_chief and _is_first_in_its_folder(log_dir, callback_list)):
        return None
    folder = None if log_dir is None else os.path.expanduser(log_dir)
    trial = callback_list.trial
    board = _board_for(folder, callback_list)
    if board is not None:
        folder = os.fspath(board.log_dir)
    if folder and trial and not trial.has_own_folder(folder):
        return files.join(folder, f"trial_{trial.trial_id}")
    return folder if board is None else SharedWriter(board)


def _board_for(
    folder: str | None, callback_list: CallbackListAdapter
) -> keras.callbacks.TensorBoard | None:
    """The first of Keras's own callbacks that writes to `folder`, or with no folder to any."""
    for board in callback_list.of_type(keras.callbacks.TensorBoard):
        if folder is None or os.path.realpath(folder) == os.path.realpath(board.log_dir):
            return board
    return None


def _is_first_in_its_folder(log_dir: str | None, callback_list: CallbackListAdapter) -> bool:
    def real_folder(given: str | None) -> str | None:
        board = _board_for(None, callback_list)
        folder = board.log_dir if given is None and board else given
        return folder and os.path.realpath(os.path.expanduser(folder))

    own = real_folder(log_dir)
    first = next(each for each in callback_list.measuring if real_folder(each.log_dir) == own)
    return first is callback_list.owner
