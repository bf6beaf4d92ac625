"""A fixed sample of programs. `python -m benchmarks.programs` runs hundreds more."""

import keras
import pytest

from tests.programs.checks import check, check_plain
from tests.programs.program import QUESTIONS, draw
from tests.programs.tasks import TRUTHS

FIRST_SEEDS = {"tensorflow": 0, "jax": 300, "torch": 600}
FIRST = FIRST_SEEDS[keras.backend.backend()]
# The others compile each program, and each of its folds' plain fits.
N_QUICK, N_ALL = (7, 14) if keras.backend.backend() == "torch" else (4, 4)
QUICK = range(FIRST, FIRST + N_QUICK)
SLOW = [pytest.param(seed, marks=pytest.mark.slow) for seed in range(QUICK.stop, FIRST + N_ALL)]


@pytest.mark.filterwarnings("ignore::keras_dbc.DBCWarning")
@pytest.mark.parametrize("seed", [*QUICK, *SLOW])
def test_our_callbacks_change_nothing_and_make_nothing_up(seed, tmp_path):
    program = draw(seed)
    print(program.description)
    check(program, tmp_path)


@pytest.mark.slow
@pytest.mark.any_backend
@pytest.mark.parametrize("seed", QUICK)
def test_plain_keras_repeats_itself(seed, tmp_path):
    check_plain(draw(seed), tmp_path)


@pytest.mark.any_backend
def test_2000_draws_reach_every_choice():
    programs = [draw(seed, backend) for seed in range(667) for backend in FIRST_SEEDS]
    names = [option.name for question in QUESTIONS for option in question.options]
    assert len(names) == len(set(names))
    assert not set(names) - {name for program in programs for name in program.choices.names}
    assert {program.truth for program in programs} == set(TRUTHS)


@pytest.mark.any_backend
def test_a_seed_always_gives_the_same_program():
    assert draw(5).description == draw(5).description
    assert draw(5).description != draw(6).description
