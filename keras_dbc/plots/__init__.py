"""Matplotlib plots. Each draws on `ax`, or on a new figure, and returns the axes.

None of them blocks. Epochs are shown from 1, as Keras prints them.
"""

from keras_dbc.plots.boundaries import boundary_2d, boundary_gallery
from keras_dbc.plots.reliability import reliability
from keras_dbc.plots.results import (
    class_pair_matrix,
    score_histogram,
    scores_against_k,
    sorted_scores,
    training_curves,
)

__all__ = [
    "boundary_2d",
    "boundary_gallery",
    "class_pair_matrix",
    "reliability",
    "score_histogram",
    "scores_against_k",
    "sorted_scores",
    "training_curves",
]
