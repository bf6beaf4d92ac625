"""What releases 1 and 2 pickled of their callbacks, in today's terms."""

from types import SimpleNamespace
from typing import Any

from keras_dbc.callbacks.measurer import Display
from keras_dbc.callbacks.run import Run
from keras_dbc.measurement.options import Options
from keras_dbc.stopping.history import History, Point
from keras_dbc.stopping.migration import FIRST_CLEAR_RISE, earlier_basis

Attributes = SimpleNamespace  # in place of classes that no longer exist


def migrate_callback(state: dict[str, Any], version: int) -> dict[str, Any]:
    history, names, results = None, None, state["results"]
    if version == 1:  # which stored its results and nothing else
        sizes = state["n_pairs"], state["n_neighbors"], state["seed"]
        state["_options"] = Options(state.pop("_reading"), *sizes, state.pop("_method"))
        state["_display"] = Display(state.pop("_class_names"), state.pop("_pictures"))
        if results:
            chance, can_tell = 1 - 1 / results[0].n_classes, results[0].risk_applies
            points = {r.epoch: Point(r.risk, r.risk_fit, has_diverged=True) for r in results}
            basis = earlier_basis(points, chance, FIRST_CLEAR_RISE, can_tell)
            history = History(basis, points=points)
    elif old := state.pop("_findings"):
        curve, names = old.curve, old.class_names
        basis = earlier_basis(curve.points, curve.learned_error, curve.clear_rise, curve.can_tell)
        history = History(basis, None, state["every"], curve.points, old.confusions, old.accuracies)
    return state | {"_run": history and Run(history), "_class_names": names}


class SkipNanOfRelease1:
    """Release 1 left one of these on each of Keras's monitors, so their pickles name it."""

    monitor: Any

    def __call__(self, epoch: int, logs: dict[str, float] | None = None) -> None:
        type(self.monitor).on_epoch_end(self.monitor, epoch, logs)
