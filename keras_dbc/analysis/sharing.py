"""One set of stand-ins for several models."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from keras_dbc import data
from keras_dbc.models.features import Features
from keras_dbc.models.model_options import check_model, preprocessing_of
from keras_dbc.models.options import Options
from keras_dbc.risk.meter import RiskMeter
from keras_dbc.risk.preparing import Shared, prepare_risk
from keras_dbc.utils.errors import describe

Meters = Iterator[tuple[Any, RiskMeter]]
"""By name, and one at a time, since each holds a table."""


@contextlib.contextmanager
def naming(name: Any) -> Iterator[None]:
    try:
        yield
    except (ValueError, ArithmeticError) as error:
        raise ValueError(f"Cannot measure the model {name!r}: {error}") from error


def meters_for(
    models: Mapping[Any, Any], x: Any, y: Any, options: Options
) -> tuple[dict[Any, Features], Meters, str | None]:
    """Also each model's features, and why the stand-ins differ, if they must.

    They are drawn among the features if all the models have the same, and else among the inputs.
    """
    loaded: dict[Any, data.Dataset] = {}

    def load(model: Any, preprocess: Any) -> data.Dataset:
        labels = options.model.label_format(model)
        # A stream may give other rows on each pass, so it is read no more often than it must be.
        key = labels.ignore_class, labels.ignores_zeros, preprocess and id(model)
        if key not in loaded:
            more = {"label_format": labels, "preprocess": preprocess, "groups": options.groups}
            loaded[key] = data.load(x, y, **more)
        return loaded[key]

    features: dict[Any, Features] = {}
    for name, model in models.items():
        with naming(name):
            check_model(model)
            inputs = load(model, preprocessing_of(model))
            features[name] = Features(model, inputs, options.model, options.seed)
            for other in features.values():  # equal features are held once
                if other.inputs is inputs and _content(other) == _content(features[name]):
                    features[name].data = other.data
                    break

    def each(prepare: Any) -> Meters:
        for name in models:
            with naming(name):
                meter = prepare(name)
            yield name, meter

    first = next(iter(features.values()))
    if len({_content(own) for own in features.values()}) == 1:
        with naming(next(iter(models))):
            made = prepare_risk(first, options)
        same = made.stand_ins, made.risk_id, first.input_rows
        return features, each(lambda n: RiskMeter(features[n].classifier, *same)), None
    try:
        raw = {load(model, None) for model in models.values()}
        if len({rows.fingerprint for rows in raw}) > 1:
            raise ValueError("their losses leave out different rows")
        shared = Shared.draw(raw.pop(), list(features.values()), options)
        for name, model in models.items():
            shared.check(features[name], preprocessing_of(model))
    except Exception as error:
        why = f"they cannot share stand-ins ({describe(error)}), so their risks do not compare"
        return features, each(lambda name: prepare_risk(features[name], options)), why

    def through_own(name: Any) -> RiskMeter:
        return shared.meter(features[name], options.seed, preprocessing_of(models[name]))

    return features, each(through_own), None


def _content(features: Features) -> tuple[Any, ...]:
    shapes = (column.shape for column in features.data.columns)
    reading = features.mask_value, *features.classifier.discrete
    return features.data.fingerprint, *shapes, *reading
