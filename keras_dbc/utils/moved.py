"""The module paths that earlier releases' pickles name, and where their contents are now."""

import importlib
import sys
import types
from typing import Any

_MOVED = {
    "analysis.rules": {"DecisionRule": "DecisionRule"},
    "callbacks.findings": {"Findings": "callbacks.migration.Attributes"},
    "callbacks.monitoring": {"Display": "callbacks.measurer.Display"},
    "checks": {"DBCWarning": "DBCWarning"},
    "classifier.classifier": {"Reading": "classifier.options.ModelOptions"},
    "comparison": {"Comparison": "Comparison", "compare": "compare"},
    "keras_internals": {"_SkipNan": "callbacks.migration.SkipNanOfRelease1"},
    "measures": {},
    "measures.functions": {name: name for name in ("boundary_points", "global_dbc", "local_dbc")},
    "measures.results": {"GlobalDBC": "GlobalDBC", "LocalDBC": "LocalDBC"},
    "risk.rule": {"Curve": "callbacks.migration.Attributes", "Point": "stopping.history.Point"},
    "rules": {"DecisionRule": "DecisionRule", "decision_rule": "decision_rule"},
    "spectrum": {"dbc_score": "dbc_score"},
}


class _OldModule(types.ModuleType):
    def __getattr__(self, name: str) -> Any:
        target = _MOVED[self.__name__.removeprefix("keras_dbc.")].get(name)
        if target is None:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        module, _, attribute = f"keras_dbc.{target}".rpartition(".")
        return getattr(importlib.import_module(module), attribute)


def register_old_modules() -> None:
    """Make the old paths importable. Nothing behind them loads until a pickle asks for it."""
    for path in _MOVED:
        sys.modules[f"keras_dbc.{path}"] = _OldModule(f"keras_dbc.{path}")
