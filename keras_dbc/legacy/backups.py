"""The backups of releases 1 to 3, as the history and the arrays of format 4.

In format 3, a file has a history and the weights of some epochs, or what `augment` made. The
stopper's file in format 1 has one epoch with its value and weights, and format 2 adds the risks.
"""

import json
from typing import Any

import numpy as np

from keras_dbc.legacy.classes import Basis, Confusions, History, Point

Arrays = dict[str, list[np.ndarray]]


def backup_in_format_4(
    stored: dict[str, np.ndarray], monitor: str
) -> tuple[dict[str, Any], Arrays]:
    """`monitor` is the key of the stopper whose file it is."""
    if stored["version"] == 3:
        history, arrays = _from_format_3(stored)
    else:
        history, arrays = _from_format_1_or_2(stored, monitor)
    return history.in_format_4(), arrays


def _from_format_3(stored: dict[str, np.ndarray]) -> tuple[History, Arrays]:
    lists: dict[str, Arrays] = {"confusions": {}, "arrays": {}}
    for key, array in stored.items():
        if "/" in key:
            kind, name, _ = key.split("/")
            lists[kind].setdefault(name, []).append(array)
    plain = json.loads(str(stored["history"]))
    history = History(
        basis=Basis(*plain["basis"]),
        every=plain["every"],
        points={int(epoch): Point(*point) for epoch, point in plain["points"].items()},
        confusions={int(at): Confusions(*parts) for at, parts in lists["confusions"].items()},
        logs=plain["logs"],
        start=plain["start"],
        patience_from=plain["patience_from"],
    )
    return history, lists["arrays"]


def _from_format_1_or_2(stored: dict[str, np.ndarray], monitor: str) -> tuple[History, Arrays]:
    best_epoch = int(stored["epoch"])
    best_value = float(stored["value"])
    history = History(
        Basis(str(stored.get("risk_id", ""))), logs={monitor: {best_epoch: best_value}}
    )
    if "points" in stored:
        history.points = {int(at): Point(*rest[:2]) for at, *rest in stored["points"].tolist()}
    elif monitor == "dbc_risk":
        history.points = {best_epoch: Point(best_value, 0.0)}
    for epoch, point in history.points.items():
        history.logs.setdefault("dbc_risk", {})[epoch] = point.risk
    weights = [array for key, array in stored.items() if key.startswith("arr_")]
    return history, {str(best_epoch): weights} if weights else {}
