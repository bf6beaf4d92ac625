"""Targets, each made from the inputs `x` or from the four hidden causes of each row."""

import numpy as np

from tests.programs.losses import UNKNOWN_NUMBER


def classes(x, causes):
    return causes[:, :3].argmax(axis=1)


def class_column(x, causes):
    return classes(x, causes)[:, None].astype("float32")


def one_hot(x, causes):
    return np.eye(3, dtype="float32")[classes(x, causes)]


def smoothed(x, causes):
    return 0.85 * one_hot(x, causes) + 0.05


def booleans(x, causes):
    return causes[:, 0] > 0


def binary(x, causes):
    return booleans(x, causes).astype("int32")


def signs(x, causes):
    return np.sign(causes[:, :1])


def one_class(x, causes):
    return np.zeros(len(causes), "int64")


def lone_row(x, causes):
    labels = binary(x, causes)
    labels[3] = 2
    return labels


def tags(x, causes):
    return (causes[:, :3] > 0.3).astype("float32")


def number(x, causes):
    return causes[:, 0] + causes[:, 1] / 2


def numbers(x, causes):
    return causes[:, :3].copy()


def counts(x, causes):
    return np.floor(np.exp(causes[:, 0] / 2))


def grades(x, causes):
    return np.digitize(causes[:, 0], [-0.7, 0, 0.7])


def survival(x, causes):
    return np.stack([np.exp(causes[:, 0]), causes[:, 3] < 0.7], axis=1).astype("float32")


def token_classes(x, causes):
    return np.where(x == 0, 0, 1 + x % 2)


def pixel_classes(x, causes):
    return np.digitize(x[..., 0] / x.max(), [0.4, 0.6])


def one_hot_pixels(x, causes):
    return np.eye(3, dtype="float32")[pixel_classes(x, causes)]


def inputs(x, causes):
    return x.copy()


def clean_inputs(x, causes):
    """The inputs are these plus noise of up to an eighth."""
    return np.round(x * 4) / 4


def class_and_number(x, causes):
    return classes(x, causes), number(x, causes)


def named_class_and_number(x, causes):
    return {"kind": classes(x, causes), "size": number(x, causes)}


def named_class(x, causes):
    return {"kind": classes(x, causes)}


def nothing(x, causes):
    return None


def partly(make, code):
    """Targets of which every fifth is unknown, and holds `code`."""

    def with_unknowns(x, causes):
        y = make(x, causes)
        y.flat[::5] = code
        return y

    return with_unknowns


classes_or_minus_one = partly(classes, -1)
classes_or_255 = partly(classes, 255)
tags_or_minus_one = partly(tags, -1)
number_or_nan = partly(number, np.nan)
number_or_code = partly(number, UNKNOWN_NUMBER)
