"""Named options, and drawing among those that go with what was drawn before."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


def always(choices):
    return True


def given(*names):
    return lambda choices: choices.has(*names)


def unless(*names):
    return lambda choices: not choices.has(*names)


def both(first, second):
    return lambda choices: first(choices) and second(choices)


@dataclass(frozen=True)
class Option:
    name: str
    weight: float
    value: Any = None
    when: Callable = always


@dataclass(frozen=True)
class OneOf:
    """Exactly one option is drawn, in proportion to its weight."""

    name: str
    options: list

    def draw(self, choices, rng):
        allowed = [option for option in self.options if option.when(choices)]
        (chosen,) = rng.choices(allowed, [option.weight for option in allowed])
        for option in self.options:
            choices.drawn[option.name] = option is chosen
        return chosen


@dataclass(frozen=True)
class AnyOf:
    """Each option is drawn on its own, with its weight as the chance."""

    name: str
    options: list

    def draw(self, choices, rng):
        for option in self.options:
            choices.drawn[option.name] = rng.random() < option.weight and option.when(choices)
        return [option for option in self.options if choices.has(option.name)]


class Choices:
    """Has an attribute for each question: an option for `OneOf`, and a list for `AnyOf`."""

    def __init__(self, seed, backend, questions):
        self.seed = seed
        self.drawn = {name: name == backend for name in ("tensorflow", "jax", "torch")}
        for question in questions:
            # With a generator for each question, a new option leaves most other answers alone.
            rng = random.Random(f"{seed} {question.name}")
            setattr(self, question.name, question.draw(self, rng))

    def has(self, *names):
        """Whether any was drawn. A name that is misspelt or not yet decided is a KeyError."""
        answers = [self.drawn[name] for name in names]
        return any(answers)

    @property
    def names(self):
        return [name for name, drawn in self.drawn.items() if drawn]
