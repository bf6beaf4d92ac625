"""A recording against the function that it was made of."""

import numpy as np
import pytest

from tests.helpers import only_on

pytestmark = only_on("torch")


def step(inputs):
    import torch

    weights, x = inputs
    leaf = weights.detach().requires_grad_()
    total = torch.tensor(1.0)
    with torch.enable_grad():
        total += (x @ leaf).tanh().view(-1).square().sum().detach()
        (x @ leaf).tanh().square().sum().backward()
    torch._foreach_add_([weights], [leaf.grad], alpha=-0.1)
    return [total]


@pytest.mark.parametrize("seed", range(3))
def test_it_gives_and_changes_what_the_function_would(seed):
    import torch

    from keras_dbc.backends.torch_recording import Recording

    rng = np.random.default_rng(seed)
    first, second = ([torch.tensor(rng.normal(size=(3, 3))) for _ in "wx"] for _ in "12")
    recording = Recording(step, first)
    own = [tensor.clone() for tensor in second]
    for _ in range(2):
        torch.testing.assert_close(recording(own), step(second))
        torch.testing.assert_close(own, second)


@pytest.mark.parametrize("read", [float, lambda x: x.numpy(), lambda x: x[x > 0], np.asarray])
def test_a_function_that_reads_values_in_python_is_refused(read):
    import torch

    from keras_dbc.backends.torch_recording import Recording

    with pytest.raises(ValueError, match="would repeat"):
        Recording(lambda inputs: [read(inputs[0])], [torch.ones(1)])


def test_an_operation_that_vmap_loops_over_prints_nothing(capfd):
    import torch

    from keras_dbc.backends.torch_recording import of_all_copies

    x = torch.arange(24.0).reshape(2, 1, 1, 3, 4) / 24
    attend = torch.nn.functional.scaled_dot_product_attention
    recording = of_all_copies(lambda inputs: [attend(*inputs * 3)], [x])
    torch.testing.assert_close(recording([2 * x])[0][1], attend(*[2 * x[1]] * 3))
    assert not capfd.readouterr().err
