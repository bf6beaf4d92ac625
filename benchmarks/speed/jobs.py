"""The jobs of the speed benchmark. Each prints its own figures."""

import functools
import warnings
from argparse import Namespace
from typing import Any

import keras

from benchmarks.datasets import images, text
from benchmarks.minilm import as_word_pieces
from benchmarks.resnet import resnet18
from benchmarks.speed import baselines, cases, costs, small
from benchmarks.speed.clock import PeakMemory
from benchmarks.speed.fits import fit_cost
from benchmarks.speed.networks import small_vit
from benchmarks.stopping import cases as stopping_cases
from benchmarks.stopping import models as stopping_models
from keras_dbc import DBCWarning, local_dbc


def _logged_fit(model: keras.Model, x: Any, y: Any, epochs: int, batch_size: int = 32) -> None:
    print(fit_cost(model, x, y, epochs=epochs, batch_size=batch_size))


def callback_cost(name: str, args: Namespace) -> None:
    case, (x, y), model = cases.CASES[name], cases.load(name, args.data), cases.build(name)
    _logged_fit(model, x, y, args.epochs or case.epochs, case.batch_size)


def fashion_with_validation(args: Namespace) -> None:
    case = cases.CASES["fashion"]
    split = images.fashion(0)
    options = {"epochs": args.epochs or case.epochs, "batch_size": case.batch_size}
    held_out = split.x_test, split.y_test
    print(fit_cost(cases.build("fashion"), split.x, split.y, validation_data=held_out, **options))


def text_model(args: Namespace) -> None:
    """The stopping benchmark's convolutional model, on all of sst2."""
    case = stopping_cases.Case(stopping_cases.TEXT, "sst2", "textcnn", 0, args.epochs or 15)
    split = text.as_tokens(text.texts(case.data, args.data, 0, None))
    _logged_fit(stopping_models.build(case, split, 0), split.x, split.y, case.epochs)


def fine_tuning(args: Namespace) -> None:
    """The first three layers of MiniLM, on 1,000 texts of sst2."""
    case = stopping_cases.Case(stopping_cases.TUNED, "sst2", "minilm", 0, args.epochs or 4)
    split = as_word_pieces(text.texts(case.data, args.data, 0, 1000))
    _logged_fit(stopping_models.build(case, split, 0), split.x, split.y, case.epochs)


def vision_transformer(args: Namespace) -> None:
    """From scratch, on 2,000 photos of CIFAR-10."""
    split = images.cifar10n(args.data)
    keras.utils.set_random_seed(0)
    _logged_fit(small_vit(), split.x[:2000], split.y[:2000], args.epochs or 6, 64)


def analysis_cost(name: str, args: Namespace) -> None:
    """`local_dbc` against the baselines."""
    case, (x, y) = cases.CASES[name], cases.load(name, args.data)
    model = cases.trained(name, x, y, args.cache)
    sizes = {"n_pairs": case.n_pairs, "n_neighbors": case.n_neighbors}

    def show(title: str, cost: costs.AnalysisCost) -> None:
        print(f"{title}: {cost}")
        for label, seconds in baselines.estimates(model, x, cost.result).items():
            print(f"  faster than {label}: {seconds / cost.seconds:.1f}×")

    show("a whole call", costs.analysis_cost(model, x, y, **sizes))
    weights = cases.weights(name, x, y, args.cache)
    model.set_weights(weights.halfway)
    show("in mid-training", costs.next_epochs_cost(model, x, y, weights.an_epoch_later, **sizes))


def photo_memory(args: Namespace) -> None:
    """All 6,000 sets of the paper's photo experiment."""
    x, y = cases.load("photos", args.data)
    model = cases.trained("photos", x, y, args.cache)
    memory = PeakMemory()
    result = local_dbc(model, x, y, n_pairs=6000, verbose=False)
    print(f"{result}\npeak memory {memory.rise():.0f} MB beyond the model and data")


def frozen_backbone(args: Namespace) -> None:
    """A head on a frozen ResNet-18, with 600 photos and 20 epochs."""
    split = images.photos(args.data / "cats_dogs", 0, size := 96)
    head = [keras.layers.Dropout(0.2), keras.layers.Dense(1, "sigmoid")]
    model = keras.Sequential([keras.Input((size, size, 3)), resnet18(size), *head])
    model.compile("adam", "binary_crossentropy")
    _logged_fit(model, split.x[:600], split.y[:600], args.epochs or 20)


JOBS = {
    "callback-frozen": frozen_backbone,
    "small-fits": small.small_fits,
    "search": small.search,
    "callback-text": text_model,
    "callback-minilm": fine_tuning,
    "callback-vit": vision_transformer,
    "callback-fashion": functools.partial(callback_cost, "fashion"),
    "validation-fashion": fashion_with_validation,
    "callback-photos": functools.partial(callback_cost, "photos"),
    "analysis-cancer": functools.partial(analysis_cost, "cancer"),
    "analysis-fashion": functools.partial(analysis_cost, "fashion"),
    "analysis-photos": functools.partial(analysis_cost, "photos"),
    "memory-photos": photo_memory,
}


def run(name: str, args: Namespace) -> None:
    warnings.filterwarnings("ignore", "In every measured epoch|The risk signal", DBCWarning)
    print(f"\n{name} on {keras.backend.backend()}")
    JOBS[name](args)
