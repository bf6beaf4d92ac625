"""Predictions for rows that did not train the predictor, and every answer that comes from them.

Folds give a `HeldOut`, and so does validation data. Nothing here needs Keras.
"""

from keras_dbc.held_out.rows import HeldOut, Metrics, Output, RowFacts, Scores

__all__ = ["HeldOut", "Metrics", "Output", "RowFacts", "Scores"]
