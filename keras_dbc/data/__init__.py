"""What users pass, as rows and labels."""

from keras_dbc.data.dataset import Dataset
from keras_dbc.data.loading import load

__all__ = ["Dataset", "load"]
