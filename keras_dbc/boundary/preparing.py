"""Sets up the measurement of the boundary: finds its feature space, and draws the local sets."""

import contextlib
from typing import NamedTuple

import keras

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
    """The space in which segments are straight, and so the boundary is measured.

    Attributes:
        classifier: The model, as a function of points in this space.
        data: The rows that `classifier` takes.
        layers: The layers whose outputs make up the space. There are none at the inputs.
        cost: The work that it takes to run and to train the model.
    """

    classifier: Classifier
    data: Dataset
    layers: list[keras.Layer]
    cost: Cost


def find_feature_space(features: Features, options: ModelOptions) -> FeatureSpace:
    """By default it is the inputs, as in the paper, wherever segments can be drawn there."""
    features.inputs.task.require_known()
    if not features.inputs.task.has_boundary:
        raise ValueError(
            "The model predicts several numbers, a class at each position, or has several outputs, "
            "so it has no single boundary. If one output is a class or a number, pass `output=`."
        )
    is_auto = isinstance(options.layer, str) and options.layer == AUTO
    layer = None if is_auto else options.layer
    backbone = features.backbone if is_auto else None
    trained = features.trained
    if trained and backbone is None and features.inputs.holds_only_numbers:
        # The fixed part is measured with the rest, unless no segment can be drawn before it.
        with contextlib.suppress(NoSpaceError):
            whole = Classifier.for_data(features.caller, features.inputs, options)
            whole = whole.in_space_of(layer)
            layers = list(whole.space.steps)
            return FeatureSpace(whole, features.inputs, layers, features.cost(whole))

    classifier = features.classifier.in_space_of(layer)
    if classifier.space.steps:
        layers = list(classifier.space.steps)
    elif backbone is not None:
        layers = [backbone]
    else:
        layers = trained.fixed_layers[-1:] if trained else []
    return FeatureSpace(classifier, features.data, layers, features.cost(classifier))


def plan_sets(space: FeatureSpace, options: Options) -> SetPlan:
    """How many sets to measure, and how often."""
    if not isinstance(options.n_pairs, str):
        return SetPlan(options.n_pairs)
    n_class_pairs = space.data.task.n_class_pairs(len(space.data.members))
    return BUDGET.local_sets(space.cost, n_class_pairs, options.n_neighbors)


def prepare_boundary(
    space: FeatureSpace, options: Options, sets: LocalSets | None = None
) -> BoundaryMeter:
    """The meter for this space. Any `sets` are reused if they were drawn from the same rows."""
    if sets is None or sets.data != space.data.fingerprint:
        n_sets = plan_sets(space, options).n_sets
        with_spares = options.n_pairs == AUTO
        sets = draw_sets(space.data, n_sets, options.n_neighbors, options.seed, with_spares)
    return BoundaryMeter(space.classifier, space.data, sets, options.method)
