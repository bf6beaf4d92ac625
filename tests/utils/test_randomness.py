import random
import threading

import numpy as np
import pytest

from keras_dbc.utils.randomness import preserved
from tests.helpers import only_on


@pytest.mark.any_backend
@pytest.mark.parametrize("daemon", [False, True])
@pytest.mark.parametrize("draw", [np.random.random, random.random])
def test_another_thread_never_gets_a_number_twice_however_seldom_it_draws(draw, daemon):
    draws, turn = [], threading.Barrier(2)

    def other_trial():
        for _ in range(2):
            turn.wait(), draws.append(draw()), turn.wait()

    (thread := threading.Thread(target=other_trial, daemon=daemon)).start()
    for _ in range(2):
        with preserved():
            turn.wait(), turn.wait()
    thread.join()
    assert len(set(draws)) == 2


@pytest.mark.any_backend
def test_an_idle_library_thread_does_not_keep_the_generators_from_being_rewound():
    (thread := threading.Thread(target=(done := threading.Event()).wait)).start()
    with preserved():
        first = np.random.random()
    done.set(), thread.join()
    assert np.random.random() == first


@only_on("torch")
def test_a_devices_generator_is_rewound_too(monkeypatch):
    import torch

    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "default_generators", [generator := torch.Generator()])
    with preserved():
        first = torch.rand(1, generator=generator)
    assert torch.rand(1, generator=generator) == first
