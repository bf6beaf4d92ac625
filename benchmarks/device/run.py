"""Trains one model of the device benchmark, and prints its figures."""

import keras

from benchmarks.device import agreement, cases, fits
from benchmarks.speed.costs import analysis_cost
from keras_dbc import backends


def run(name: str) -> bool:
    """Whether the results agree with the CPU's."""
    on_accelerator = backends.runtime_for(keras.Sequential()).on_accelerator
    case = (cases.ON_ACCELERATOR if on_accelerator else cases.ON_CPU)[name]
    keras.utils.set_random_seed(0)
    model = case.build()
    x, y = cases.images(case.n_rows, model.input_shape[1:])
    device = "an accelerator" if on_accelerator else "the CPU, as no accelerator was found"
    print(f"\n{name}: {model.count_params():,} weights, {x.shape} images")
    print(f"Keras {keras.version()} with {keras.backend.backend()}, on {device}")
    model, costs = fits.costs(case, x, y)
    print(costs)
    print(analysis_cost(model, x, y, n_pairs=case.n_pairs))
    found = agreement.differences(model, x, y, case.n_checked)
    print(f"{'agrees with' if found.are_small else 'DIFFERS from'} the CPU's loop: {found}")
    return found.are_small
