"""Targets whose meaning we do not know."""

from keras_dbc.tasks.base import Evidence, Predictions, Suspects, Task
from keras_dbc.utils.errors import TargetsError


class Opaque(Task):
    """They get the compiled loss and metrics, and nothing that assumes more.

    Args:
        why: Sentences on why they were not recognised.
    """

    output = 0

    def __init__(self, why: str) -> None:
        self.why = why

    def constant(self, predictions: Predictions) -> None:
        return None

    def suspects(self, predictions: Predictions, evidence: Evidence) -> Suspects:
        raise self.error()

    def require_known(self) -> None:
        raise self.error()

    def error(self) -> TargetsError:
        return TargetsError(f"The targets are opaque. {self.why}")
