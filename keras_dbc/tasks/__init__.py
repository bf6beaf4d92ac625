"""What a model's output predicts. Other code asks the task, by its methods and its three flags.

A new kind of target is a new `Task` here, and a reader in `data/readers.py`, and a line in
`data/recognising.py` that picks it.
"""

from keras_dbc.tasks.base import Evidence, Predictions, Suspects, Task
from keras_dbc.tasks.classes import Classes
from keras_dbc.tasks.numbers import Number, Numbers
from keras_dbc.tasks.opaque import Opaque
from keras_dbc.tasks.positions import Positions
from keras_dbc.tasks.several import SeveralOutputs
from keras_dbc.tasks.tags import Tags

__all__ = [
    "Classes",
    "Evidence",
    "Number",
    "Numbers",
    "Opaque",
    "Positions",
    "Predictions",
    "SeveralOutputs",
    "Suspects",
    "Tags",
    "Task",
]
