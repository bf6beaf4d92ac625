"""Refuses, before the first step, an argument that the user passed and that cannot be met.

With default arguments it raises nothing. What is in the way is then met again at the end of the
first epoch, where it only leaves a measurement out.
"""

from keras_dbc.callbacks.measured_fit import MeasuredFit
from keras_dbc.callbacks.measurements.group import Measurements
from keras_dbc.data.streams import is_stream
from keras_dbc.utils.errors import is_out_of_memory
from keras_dbc.utils.failures import tolerating


def check_arguments(fit: MeasuredFit, measurements: Measurements) -> None:
    data = fit.data
    options = fit.options
    describes_data = options.model.describes_targets or options.model.output is not None
    has_own_rows = data.is_given or options.groups is not None
    is_strict = describes_data or has_own_rows or measurements.are_asked_for
    if data.is_watched and not is_strict and fit.display.class_names is None:
        return

    features = None
    with tolerating(lambda error: not is_strict or is_out_of_memory(error)):
        features = fit.features_of(data.first_rows())
    if features is None:
        return
    if data.is_given and data.fit and not is_stream(data.fit.x) and options.model.task == "auto":
        features.inputs.task.require_known()  # Nothing at all could be measured on them.
    if data.is_watched:
        fit.class_names_for(features)
    else:
        fit.keep_features(features)
    measurements.check(features)
