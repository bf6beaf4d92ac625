"""The logits behind risk, stored so that they can be scored with the referee and without."""

from collections.abc import Mapping

import numpy as np

from benchmarks.datasets.split import Split
from keras_dbc.models.features import Features
from keras_dbc.models.options import Options
from keras_dbc.risk.error import Risk, Sample, learned_error, score
from keras_dbc.risk.meter import RiskMeter
from keras_dbc.risk.preparing import prepare_risk
from keras_dbc.stopping.curves import MeasurementConfig

Arrays = dict[str, np.ndarray]


def default_meter(model: object, split: Split) -> RiskMeter:
    """What `DBCCallback(folds=0)` prepares. It is told of no groups."""
    options = Options()
    data = options.model.load(model, split.x, split.y, split.class_weight)
    features = Features(model, data, options.model, options.seed)
    return prepare_risk(features, options, is_budgeted=True)


def sample_arrays(meter: RiskMeter) -> tuple[Arrays, Arrays]:
    """Those that change with the weights, and those that do not."""
    rows, refereed = meter.samples()
    made = meter.stand_ins
    fixed = {
        "row_targets": rows.targets,
        "row_counts": rows.counts,
        "stand_in_targets": refereed.targets,
        "stand_in_counts": refereed.counts,
        "own_counts": made.features.represented(made.rows),
        "is_blind": np.array(bool(made.blind_because)),
    }
    return {"at_rows": rows.logits, "at_stand_ins": refereed.logits}, fixed


def risks(
    stored: Mapping[str, np.ndarray], with_referee: bool
) -> tuple[MeasurementConfig, list[Risk]]:
    """Each epoch's, by the shipped formula."""
    counts = stored["stand_in_counts" if with_referee else "own_counts"]
    targets = stored["stand_in_targets"][: len(counts)]
    rows = [Sample(z, stored["row_targets"], stored["row_counts"]) for z in stored["at_rows"]]
    stand_ins = [Sample(z[: len(counts)], targets, counts) for z in stored["at_stand_ins"]]
    basis = MeasurementConfig(learned_error=learned_error(rows[0]), can_tell=not stored["is_blind"])
    return basis, list(map(score, rows, stand_ins))
