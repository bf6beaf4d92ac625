"""What releases 1 to 3 pickled of their callbacks, as the state of format 4."""

from typing import Any

from keras_dbc.data.groups import group_numbers
from keras_dbc.legacy.classes import CopiedLayer, Display, History, Point, Yardstick
from keras_dbc.legacy.reports import stored_report
from keras_dbc.legacy.verdicts import FIRST_CLEAR_RISE, basis_before_release_3

State = dict[str, Any]


def stopper_in_format_4(state: State) -> State:
    del state["wait"]
    return {"_infers_mode": False, **state}


def callback_in_format_4(state: State, version: int) -> State:
    """What a subclass added to the state stays as it is."""
    results = state["results"]
    if version == 1:
        options = {**vars(state.pop("_reading")), "method": state.pop("_method")}
        display = Display(state.pop("_class_names"), state.pop("_pictures"))
    else:
        options = dict(vars(state.pop("_options")))
        options |= vars(options.pop("model"))
        display = state.pop("_display")
    # These three were held twice, and the attributes were the ones that counted.
    for name in ("n_pairs", "n_neighbors", "seed"):
        options[name] = state.pop(name)
    if isinstance(options["layer"], CopiedLayer):
        options["layer"] = {"name": options["layer"].name}
    if options.get("groups") is not None:
        options["groups"] = group_numbers(options["groups"])

    history, class_names = _pop_history(state, version)
    stand_ins = results[-1].stand_ins if results else ()
    yardstick = state.pop("_yardstick", None) or Yardstick(stand_ins, "it was not measured")
    return state | {
        "_options": options,
        "_display": {**display._asdict(), "log_rows": False},
        "_history": history and history.in_format_4(),
        "_report": history and stored_report(history, class_names, yardstick),
    }


def _pop_history(state: State, version: int) -> tuple[History | None, list[str] | None]:
    """The run, if there was one, and its class names."""
    if version == 1:
        return _history_from_results(state["results"]), None
    if version == 3:
        run = state.pop("_run")
        return run and run.history, state.pop("_class_names")
    findings = state.pop("_findings")
    if findings is None:
        return None, None
    curve = findings.curve
    history = History(
        basis_before_release_3(curve.points, curve.learned_error, curve.clear_rise, curve.can_tell),
        every=state["every"],
        points=curve.points,
        confusions=findings.confusions,
        logs=findings.accuracies,
    )
    return history, findings.class_names


def _history_from_results(results: list[Any]) -> History | None:
    """Release 1 stored its results and nothing else."""
    if not results:
        return None
    points = {r.epoch: Point(r.risk, r.risk_fit, has_diverged=True) for r in results}
    chance = 1 - 1 / results[0].n_classes
    basis = basis_before_release_3(points, chance, FIRST_CLEAR_RISE, results[0].risk_applies)
    return History(basis, points=points)
