"""See whether a Keras classifier is overfitting, from training data alone.

The names below and `keras_dbc.plots` are the public API. They load on first use, because
TensorBoard imports this package for its plugin and must not have to import Keras.
"""

import importlib
from typing import TYPE_CHECKING, Any

from keras_dbc.legacy.names import register_old_modules

if TYPE_CHECKING:
    from keras_dbc.analysis.assessment import Assessment, assess
    from keras_dbc.analysis.comparison import Comparison, compare
    from keras_dbc.analysis.dbc import boundary_points, global_dbc, local_dbc
    from keras_dbc.analysis.decision_rule import DecisionRule, decision_rule
    from keras_dbc.analysis.report import Report
    from keras_dbc.analysis.results import GlobalDBC, LocalDBC
    from keras_dbc.analysis.suspects import SuspectLabels, suspect_labels
    from keras_dbc.boundary.score import dbc_score
    from keras_dbc.callbacks.dbc_callback import DBCCallback
    from keras_dbc.callbacks.early_stopping import DBCEarlyStopping
    from keras_dbc.utils.errors import DBCWarning

__version__ = "0.4.0"

__all__ = [
    "Assessment",
    "Comparison",
    "DBCCallback",
    "DBCEarlyStopping",
    "DBCWarning",
    "DecisionRule",
    "GlobalDBC",
    "LocalDBC",
    "Report",
    "SuspectLabels",
    "assess",
    "boundary_points",
    "compare",
    "dbc_score",
    "decision_rule",
    "global_dbc",
    "local_dbc",
    "suspect_labels",
]

_MODULES = {
    "analysis.assessment": ("Assessment", "assess"),
    "analysis.comparison": ("Comparison", "compare"),
    "analysis.dbc": ("boundary_points", "global_dbc", "local_dbc"),
    "analysis.report": ("Report",),
    "analysis.decision_rule": ("DecisionRule", "decision_rule"),
    "analysis.suspects": ("SuspectLabels", "suspect_labels"),
    "boundary.score": ("dbc_score",),
    "callbacks.dbc_callback": ("DBCCallback",),
    "callbacks.early_stopping": ("DBCEarlyStopping",),
    "analysis.results": ("GlobalDBC", "LocalDBC"),
    "utils.errors": ("DBCWarning",),
}


def __getattr__(name: str) -> Any:
    if name == "plots":
        return importlib.import_module(f"{__name__}.plots")
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)


register_old_modules()
