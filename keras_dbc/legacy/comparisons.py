"""What a `Comparison` of releases 1 to 3 recommended and showed. They stored what that rests on."""

from typing import Any

import numpy as np

from keras_dbc.results.shared_sets import summary_of
from keras_dbc.utils.printing import printable

State = dict[str, Any]

_COLUMNS = {
    "Train acc": "{training_accuracy:.3f}",
    "Expected error": "{expected_error:.3f}",
    "Risk": "{dbc_risk:.3f}",
    "Mean DBC [95% CI]": "{dbc:.3f} [{dbc_low:.3f}, {dbc_high:.3f}]",
    "Median [95% CI]": "{dbc_median:.3f} [{dbc_median_low:.3f}, {dbc_median_high:.3f}]",
    "Valid": "{dbc_valid:.0%}",
    "Bend": "{dbc_bend:.4f}",
    "Fragility": "{fragility:.3f}",
}


def comparison_in_format_3(stored: State) -> State:
    defaults = {"recommended_by": "fragility", "errors": None, "too_close": (), "caveat": None}
    state: State = defaults | {"format_version": 1} | stored
    results = state["results"]
    errors = state["errors"]
    if errors is None:
        state["recommended"] = min(state["fragility"], key=state["fragility"].get)
    else:
        state["recommended"] = min(errors, key=lambda name: (errors[name], results[name].risk))
    has_sets = any(len(result.scores) for result in results.values())
    records = [_record(state, name) for name in results]
    return state | {
        "_scores": {name: result.scores for name, result in results.items()},
        "_records": records,
        "_table": _table(state, records, has_sets),
        "_notes": _notes(state, has_sets),
    }


def _record(state: State, name: Any) -> dict[str, Any]:
    result = state["results"][name]
    return {
        "model": name,
        "training_accuracy": state["training_accuracy"][name],
        **summary_of(result.scores),
        "dbc_valid": result.valid_fraction,
        "dbc_bend": result.bend,
        "dbc_risk": result.risk,
        "fragility": state["fragility"][name],
        "recommended": name == state["recommended"],
        "expected_error": state["errors"][name] if state["errors"] else np.nan,
        "too_close": name in state["too_close"],
    }


def _table(state: State, records: list[dict[str, Any]], has_sets: bool) -> list[list[str]]:
    hidden = [] if has_sets else list(_COLUMNS)[3:-1]
    if state["errors"] is None:
        hidden += ["Expected error", *(["Risk", "Fragility"] if state["caveat"] else [])]
    columns = {head: cell for head, cell in _COLUMNS.items() if head not in hidden}
    rows = [[printable(r["model"]), *(c.format(**r) for c in columns.values())] for r in records]
    return [["Model", *columns], *rows]


def _notes(state: State, has_sets: bool) -> list[str]:
    best = printable(state["recommended"])
    notes = [state["caveat"] or f"Recommended: {best}, by the lowest {state['recommended_by']}."]
    if state["too_close"] and not state["caveat"]:
        notes.append(f"Too close to tell from it: {', '.join(map(printable, state['too_close']))}.")
    if has_sets:
        low = min(state["training_accuracy"].values())
        high = max(state["training_accuracy"].values())
        premise = ""
        if low < 0.95 or high - low > 0.03:
            premise = (
                f" It is meant for models that fit equally well, and these fit {low:.1%} to "
                f"{high:.1%}."
            )
        notes.append(f"A lower DBC need not mean a better model.{premise}")
    return [*notes, "Tests and intervals cover the choice of rows, not training seeds."]
