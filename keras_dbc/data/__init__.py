"""Reads what users pass into rows and labels, and finds out what those rows are like."""

from keras_dbc.data.dataset import Dataset
from keras_dbc.data.loading import load

__all__ = ["Dataset", "load"]
