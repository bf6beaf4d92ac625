"""What a model's output predicts. Other code asks the task, by its methods and its three flags.

A new kind of target is a new `Task` here, and a reader in `data/labels.py` that picks it. If its
labels look like those of another task, `ModelOptions._targets` tells them apart by the loss.
"""

from keras_dbc.tasks.base import Evidence, Predictions, Suspects, Task
from keras_dbc.tasks.classes import Classes
from keras_dbc.tasks.numbers import Number, Numbers
from keras_dbc.tasks.positions import Positions
from keras_dbc.tasks.several import SeveralOutputs
from keras_dbc.tasks.tags import Tags

__all__ = [
    "Classes",
    "Evidence",
    "Number",
    "Numbers",
    "Positions",
    "Predictions",
    "SeveralOutputs",
    "Suspects",
    "Tags",
    "Task",
]
