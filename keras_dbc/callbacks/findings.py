"""What the measurements of one fit have shown so far. It outlives the fit, and can be pickled."""

import numbers
from dataclasses import dataclass, field
from typing import Any

from keras_dbc.analysis.report import Report
from keras_dbc.measurement.results import LocalDBC
from keras_dbc.risk.rule import Curve, Point, judge
from keras_dbc.risk.score import Confusions


@dataclass
class Findings:
    results: list[LocalDBC] = field(default_factory=list)
    curve: Curve = field(default_factory=Curve)  # since the fixed part last changed
    confusions: dict[int, Confusions | None] = field(default_factory=dict)  # by epoch
    accuracies: dict[str, dict[int, float]] = field(default_factory=dict)  # by key and epoch
    class_names: list[str] | None = None

    @classmethod
    def of_release_1(cls, results: list[LocalDBC]) -> "Findings":
        """Its callbacks stored their results and nothing else."""
        points = {r.epoch or 0: Point(r.risk, r.risk_fit, has_diverged=True) for r in results}
        chance = 1 - 1 / results[0].n_classes
        return cls(results, Curve(chance, can_tell=results[0].risk_applies, points=points))

    def note_logs(self, epoch: int, logs: dict[str, Any]) -> None:
        for key, value in logs.items():
            if "acc" in key and isinstance(value, numbers.Real):
                self.accuracies.setdefault(key, {})[epoch] = float(value)

    def report(self) -> Report:
        verdict, points = judge(self.curve), self.curve.points
        shown = max(points, default=0) if verdict.best_epoch is None else verdict.best_epoch
        pairs, rates = self.confusions.get(shown) or ((), ())
        return Report(
            status=verdict.status,
            sentence=verdict.sentence,
            best_epoch=verdict.best_epoch,
            confusions=[(int(first), int(second)) for first, second in pairs],
            confusion_rates=list(map(float, rates)),
            class_names=self.class_names,
            stand_ins=self.results[-1].stand_ins if self.results else (),
            curves={
                **{key: dict(values) for key, values in self.accuracies.items()},
                "dbc_risk": {epoch: point.risk for epoch, point in points.items()},
                "dbc_risk_fit": {epoch: point.fit for epoch, point in points.items()},
            },
        )
