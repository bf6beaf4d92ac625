"""The Keras callbacks, and all that they do during `fit`.

`dbc_callback.py` and `early_stopping.py` are the public ones, and they share a `state.py`. The
first hands each hook to `recorder.py`, which has `folds.py` train the folds, `evaluator.py` measure
the model, and `writer.py` write for TensorBoard. `callback_list.py` deals with the other callbacks.
"""
