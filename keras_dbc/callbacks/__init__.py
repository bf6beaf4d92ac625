"""The Keras callbacks, and all that they do during `fit`.

`dbc_callback.py` and `early_stopping.py` are the public ones, and they share a `state.py`. The
first hands each hook to `recorder.py`, which runs the `measurements/` and has `publisher.py` pass
on their results. `callback_list.py` deals with the other callbacks.
"""
