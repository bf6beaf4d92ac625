"""The modules that old pickles name and that no longer exist, and what stands in for each class."""

import pkgutil
import sys
import types
from typing import Any

_ATTRIBUTES = "types:SimpleNamespace"  # for a class whose pickles hold its fields by name
_CLASSES = "keras_dbc.legacy.classes"

OLD_NAMES = {
    "analysis.report": {"Report": "keras_dbc:Report"},
    "analysis.rules": {"DecisionRule": "keras_dbc:DecisionRule"},
    "callbacks.findings": {"Findings": _ATTRIBUTES},
    "callbacks.measurer": {"Display": f"{_CLASSES}:Display"},
    "callbacks.monitoring": {"Display": f"{_CLASSES}:Display"},
    "callbacks.run": {"Run": _ATTRIBUTES},
    "classifier": {},
    "classifier.classifier": {"Reading": _ATTRIBUTES},
    "classifier.options": {"ModelOptions": _ATTRIBUTES, "CopiedLayer": f"{_CLASSES}:CopiedLayer"},
    "comparison": {"Comparison": "keras_dbc:Comparison"},
    "keras_internals": {"_SkipNan": f"{_CLASSES}:SkipNan"},
    "measurement": {},
    "measurement.options": {"Options": _ATTRIBUTES},
    "measurement.results": {"GlobalDBC": "keras_dbc:GlobalDBC", "LocalDBC": "keras_dbc:LocalDBC"},
    "measures": {},
    "measures.results": {"GlobalDBC": "keras_dbc:GlobalDBC", "LocalDBC": "keras_dbc:LocalDBC"},
    "risk.estimate": {"Yardstick": f"{_CLASSES}:Yardstick"},
    "risk.rule": {"Curve": _ATTRIBUTES, "Point": f"{_CLASSES}:Point"},
    "risk.score": {"Confusions": f"{_CLASSES}:Confusions"},
    "rules": {"DecisionRule": "keras_dbc:DecisionRule"},
    "stopping.history": {
        "Basis": f"{_CLASSES}:Basis",
        "Confusions": f"{_CLASSES}:Confusions",
        "History": f"{_CLASSES}:History",
        "Point": f"{_CLASSES}:Point",
        "Rule": f"{_CLASSES}:Rule",
    },
}


class _OldModule(types.ModuleType):
    def __getattr__(self, name: str) -> Any:
        target = OLD_NAMES[self.__name__.removeprefix("keras_dbc.")].get(name)
        if target is None:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return pkgutil.resolve_name(target)


def register_old_modules() -> None:
    """Make the old paths importable. Nothing behind them loads until a pickle asks for it."""
    for path in OLD_NAMES:
        sys.modules[f"keras_dbc.{path}"] = _OldModule(f"keras_dbc.{path}")
