"""What a fit's curves show, in words."""

import math
import re
import textwrap
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

from keras_dbc.held_out.calibration import is_overconfident
from keras_dbc.results.assessment import Assessment
from keras_dbc.results.dbc_sentence import dbc_sentence
from keras_dbc.results.findings import Findings, shown_epoch
from keras_dbc.stopping.curves import (
    DBC,
    DBC_FLAT,
    DBC_STDERR,
    HELD_OUT_ERROR,
    RISK,
    START,
    MetricHistory,
    is_ours,
)
from keras_dbc.stopping.decision import decide
from keras_dbc.utils import printing
from keras_dbc.utils.formats import FrozenResult, public

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SHOWN_PAIRS = 3
_RATES = {"Risk": ("Risk", ".3f"), "Share": ("Share of all labels", ".1%")}
_TITLE_CHARACTERS_PER_INCH = 11


@public
@dataclass(frozen=True, eq=False, repr=False)
class Report(FrozenResult):
    """What `DBCCallback.report()` found. It prints in a terminal and in a notebook.

    Attributes:
        status: "not learning", "improving", "levelled off", "overfitting", "getting worse",
            "failed" or "cannot tell".
        sentence: Why. Epochs count from 1 here, as Keras prints them.
        best_epoch: The epoch to keep, from 0. None if none was measured with a model that learned,
            or none beat the weights that the fit began with.
        confusions: Pairs of class numbers, most confused first, at `best_epoch`. With multi-label
            data, tag t is the pair (2t, 2t + 1).
        confusion_rates: For each pair, the share of held-out labels that were taken for the other
            of the two. With no held-out samples, the part of the risk that comes from that.
        class_names: As they are printed.
        stand_ins: The names of the ways in which the stand-ins were made.
        curves: {key: {epoch: value}} of the model's metrics, the risk, the training error, and
            `dbc` with its standard error and flat reference.
        assessment: As `assess` gives it, at `best_epoch` or else the last. Its training accuracy
            is that of up to 1,024 samples. It is that of the folds, or else `validation`. None for
            a named callback, and in a report that an early release stored.
        validation: The same of the validation data, or None.
        dbc_sentence: Whether DBC and bend changed by more than their noise, and what that means.
    """

    format_version = 3

    status: str
    sentence: str
    best_epoch: int | None
    confusions: list[tuple[int, int]]
    confusion_rates: list[float]
    class_names: list[str] | None
    stand_ins: tuple[str, ...]
    curves: dict[str, dict[int, float]]
    assessment: Assessment | None = None
    validation: Assessment | None = None
    dbc_sentence: str = ""
    _rate_name: str = "Risk"

    def plot(self) -> "Figure":
        """The curves, under the verdict."""
        from keras_dbc.utils.figures import draw_curves  # Matplotlib is slow to import.

        figure = cast("Figure", draw_curves(self.curves, self.best_epoch).get_figure())
        width = int(_TITLE_CHARACTERS_PER_INCH * figure.get_figwidth())
        figure.suptitle(textwrap.fill(self._headline(), width), size=10)
        return figure

    def _headline(self) -> str:
        keep = "" if self.best_epoch is None else f" Keep epoch {self.best_epoch + 1}."
        return f"{self.status.capitalize()}. {self.sentence}{keep}"

    def _paragraphs(self) -> list[str]:
        assessment = self.assessment.sentence if self.assessment else None
        paragraphs = self._headline(), assessment, self._on_confidence(), self._on_dbc()
        return [text for text in paragraphs if text]

    def _on_confidence(self) -> str | None:
        calibration = self.assessment.calibration if self.assessment else None
        if calibration is None or not is_overconfident(calibration):
            return None
        confidence = calibration["confidence"]
        accuracy = calibration["accuracy"]
        return (
            f"The model is overconfident by {100 * (confidence - accuracy):.0f} points: its "
            f"held-out answers are {confidence:.0%} sure on average, and {accuracy:.0%} right. "
            "`predictor(model)` gives calibrated probabilities."
        )

    def _on_dbc(self) -> str | None:
        """DBC at the epoch to keep, or at the nearest that has a value."""
        values = self.curves.get(DBC, {})
        known = [epoch for epoch in sorted(values, reverse=True) if math.isfinite(values[epoch])]
        if not known:
            return None
        kept = known[0] if self.best_epoch is None else self.best_epoch
        epoch = min(known, key=lambda epoch: abs(epoch - kept))
        stderr = self.curves.get(DBC_STDERR, {}).get(epoch, math.nan)
        flat = self.curves.get(DBC_FLAT, {}).get(epoch, math.nan)
        sentence = f"At epoch {epoch + 1}, the boundary's complexity (DBC) is {values[epoch]:.3f}"
        if math.isfinite(stderr):
            sentence += f" ± {stderr:.3f}"
        if math.isfinite(flat):
            sentence += f", where a flat boundary would score {flat:.3f}"
        return f"{sentence}. {self.dbc_sentence}".strip()

    def _table(self) -> list[list[str]]:
        def name(label: int) -> str:
            return printing.printable(self.class_names[label] if self.class_names else label)

        shown = zip(self.confusions[:_SHOWN_PAIRS], self.confusion_rates, strict=False)
        head, style = _RATES[self._rate_name]
        rows = [[f"{name(a)} and {name(b)}", format(rate, style)] for (a, b), rate in shown if rate]
        return [["Most confused", head], *rows] if len(rows) > 1 else []

    def __repr__(self) -> str:
        lines = [textwrap.fill(text, printing.LINE_LENGTH) for text in self._paragraphs()]
        table = self._table()
        if table:
            lines.append(printing.as_text(table))
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return printing.as_html(self._table(), before=self._paragraphs())


def report_on(history: MetricHistory, names: list[str] | None, findings: Findings) -> Report:
    """The report on a run, whose classes have these `names`."""
    decision = decide(history)
    epoch = shown_epoch(history)
    held_out = findings.confusions(epoch)
    pairs, rates = held_out or history.confusions.get(epoch) or ((), ())
    assessment, validation = findings.assessments(history)
    return Report(
        status=decision.status,
        sentence=decision.sentence,
        best_epoch=decision.trained_epoch,
        confusions=[(int(first), int(second)) for first, second in pairs],
        confusion_rates=[float(rate) for rate in rates],
        class_names=names,
        stand_ins=findings.stand_ins,
        curves=_curves(history),
        assessment=assessment,
        validation=validation,
        dbc_sentence=dbc_sentence(history),
        _rate_name="Share" if held_out else "Risk",
    )


def _metric_keys(history: MetricHistory) -> list[str]:
    """The model's own keys. Beside risk and a metric, a loss shows only if it is monitored."""
    keys = [key for key in history.logs if not is_ours(key)]
    has_metric = any(not key.endswith(("loss", HELD_OUT_ERROR)) for key in keys)
    if not (has_metric and history.basis.has_risk):
        return keys
    monitor = history.rule.monitor if history.rule else None
    return [key for key in keys if key == monitor or not re.fullmatch("(val_|cv_)?loss", key)]


def _curves(history: MetricHistory) -> dict[str, dict[int, float]]:
    curves = {key: dict(sorted(history.logs[key].items())) for key in _metric_keys(history)}
    if history.basis.has_risk:
        trained = sorted(history.points.keys() - {START, history.start})
        curves[RISK] = {epoch: history.values(RISK)[epoch] for epoch in trained}
        curves["dbc_risk_fit"] = {epoch: history.points[epoch].error for epoch in trained}
    for key in (DBC, DBC_STDERR, DBC_FLAT):
        values = sorted(history.values(key).items())
        known = {epoch: value for epoch, value in values if math.isfinite(value)}
        if known:
            curves[key] = known
    return curves
