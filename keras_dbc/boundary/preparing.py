"""The way in to the boundary: where it lies, and the sets that measure it."""

import contextlib
from typing import Any, NamedTuple

from keras_dbc.boundary.meter import BoundaryMeter
from keras_dbc.boundary.sets import LocalSets, draw_sets
from keras_dbc.data import Dataset
from keras_dbc.models.features import Features
from keras_dbc.models.logits import Classifier
from keras_dbc.models.model_options import AUTO, ModelOptions
from keras_dbc.models.options import Options
from keras_dbc.models.space import NoSpaceError
from keras_dbc.utils.budget import BUDGET, Cost, SetPlan


class FeatureSpace(NamedTuple):
    """Where the boundary is measured."""

    classifier: Classifier
    data: Dataset  # the rows that it takes
    layers: list[Any]  # whose outputs are its space; none at the inputs
    cost: Cost


def find_feature_space(features: Features, options: ModelOptions) -> FeatureSpace:
    """At the inputs, as the paper defines it, wherever segments can be drawn there."""
    if not features.inputs.task.has_boundary:
        raise ValueError(
            "The model predicts several numbers, a class at each position, or has several outputs, "
            "so it has no single boundary. If one output is a class or a number, pass `output=`."
        )
    is_auto = isinstance(options.layer, str) and options.layer == AUTO
    layer, trained = None if is_auto else options.layer, features.trained
    backbones = [features.backbone] if is_auto and features.backbone is not None else []
    if trained and not backbones and features.inputs.holds_only_numbers:
        with contextlib.suppress(NoSpaceError):
            whole = Classifier.for_data(features.caller, features.inputs, options)
            whole = whole.in_space_of(layer)
            return FeatureSpace(
                whole, features.inputs, list(whole.space.steps), features.cost(whole)
            )
    classifier = features.classifier.in_space_of(layer)
    fixed_ends = backbones or (trained.fixed_layers[-1:] if trained else [])
    layers = list(classifier.space.steps) or fixed_ends
    return FeatureSpace(classifier, features.data, layers, features.cost(classifier))


def plan_sets(space: FeatureSpace, options: Options) -> SetPlan:
    if not isinstance(options.n_pairs, str):
        return SetPlan(options.n_pairs)
    return BUDGET.local_sets(space.cost, space.data.task.n_class_pairs(len(space.data.members)))


def prepare_boundary(
    space: FeatureSpace, options: Options, sets: LocalSets | None = None
) -> BoundaryMeter:
    """`sets` are reused if they fit the rows."""
    if sets is None or sets.data != space.data.fingerprint:
        n_sets = plan_sets(space, options).n_sets
        sets = draw_sets(space.data, n_sets, options.n_neighbors, options.seed)
    return BoundaryMeter(space.classifier, space.data, sets, options.method)
