"""The library's warning, and errors that several places raise."""

import re
import warnings


class DBCWarning(UserWarning):
    """A measurement failed, or means less than it seems to."""


class DivergedError(ArithmeticError):
    def __init__(self, *_: object) -> None:
        super().__init__("the model's outputs are NaN or infinite: its weights may have diverged")


class TargetsError(ValueError):
    """The targets, or the model's outputs, are not of the kind that they were taken for."""


class LeftOutError(ValueError):
    """Something cannot be measured. The message says why, in words that can follow "because".

    Attributes:
        is_expected: Whether that is so usual that a fit need not be told.
    """

    is_expected = False


class NotWantedError(LeftOutError):
    """The user has turned it off, or it has no meaning for the task."""

    is_expected = True


class NoFoldsError(LeftOutError):
    """Its message also says what to pass."""


def warn(message: str) -> None:
    warnings.warn(message, DBCWarning, stacklevel=3)


def check_probability(threshold: float) -> None:
    if not 0 < threshold < 1:
        raise ValueError(
            f"For a classifier, `threshold` must be a probability between 0 and 1. Received: "
            f"{threshold=}"
        )


def describe(error: BaseException) -> str:
    """An exception in one line, for a message of ours that quotes it."""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:400]}"


def as_reason(error: BaseException) -> str:
    """An exception in one line of words that can follow "because"."""
    if not isinstance(error, ValueError) or is_out_of_memory(error):
        return f"of an error ({describe(error)})"
    words = " ".join(str(error).split())[:600].removesuffix(".")
    return re.sub(r"^[A-Z](?=[a-z]* )", lambda capital: capital[0].lower(), words)


def is_out_of_memory(error: BaseException) -> bool:
    """Each backend has its own classes and words for a lack of memory, so this reads the text."""
    text = f"{type(error).__name__} {error}".lower().replace("_", "").replace(" ", "")
    signs = "resourceexhausted|outofmemory|can'tallocate|allocfailed|dsttensorisnotinitialized"
    return isinstance(error, MemoryError) or bool(re.search(signs, text))
