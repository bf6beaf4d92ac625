"""Records the operations that a function runs on PyTorch, so that they can run without its Python.

`make_fx` does the same, but takes as long as a hundred of Keras's steps, and a model needs a
recording for each shape of batch.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import torch
from torch import fx
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from keras_dbc.backends.arrays import Tensor
from keras_dbc.backends.base import Tensors
from keras_dbc.utils.aliases import Nested
from keras_dbc.utils.errors import NoFoldsError

Function = Callable[[Tensors], Tensors]
Operator = Callable[..., Nested]

_READS_VALUES = "A recording would repeat what Python has made of this step's values."


def _tensors_in(values: Nested) -> list[Tensor]:
    if isinstance(values, list | tuple):
        return [tensor for value in values for tensor in _tensors_in(value)]
    return [values] if isinstance(values, torch.Tensor) else []


def _memory_of(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _view_of(tensor: Tensor) -> Hashable:
    """Equal for tensors that show the same memory in the same way."""
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype


def _written_by(operator: Nested, args: Sequence[Nested], kwargs: dict[str, Nested]) -> set[int]:
    written = []
    for index, argument in enumerate(operator._schema.arguments):
        if argument.is_write:
            written.append(args[index] if index < len(args) else kwargs.get(argument.name))
    return set(map(_memory_of, _tensors_in(written)))


def _is_random(operator: Nested) -> bool:
    return torch.Tag.nondeterministic_seeded in operator.tags


class SameNoise(TorchDispatchMode):
    """Each random operation starts from one seed, so a batch's first rows always get the same."""

    def __torch_dispatch__(
        self, operator: Operator, types: Nested, args: Nested = (), kwargs: Nested = None
    ) -> Nested:
        if _is_random(operator):
            seed_generators(0)
        return operator(*args, **kwargs or {})


def seed_generators(seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(seed)


class OwnWritesOnly(TorchDispatchMode):
    """Raises before anything is written to a tensor that is neither one of these nor new."""

    def __init__(self, tensors: Tensors) -> None:
        super().__init__()
        self._own = set(map(_memory_of, tensors))

    def __torch_dispatch__(
        self, operator: Operator, types: Nested, args: Nested = (), kwargs: Nested = None
    ) -> Nested:
        kwargs = kwargs or {}
        if not _written_by(operator, args, kwargs) <= self._own:
            raise NoFoldsError(
                "a training step changes a tensor that its copies would not get. Make it with "
                "`add_weight`"
            )
        result = operator(*args, **kwargs)
        made = set(map(_memory_of, _tensors_in(result)))
        if operator is not torch.ops.aten.lift_fresh.default:
            made -= set(map(_memory_of, _tensors_in([*args, *kwargs.values()])))
        self._own |= made
        return result


class _Value:
    """A tensor of the recorded run, which is kept so that no other gets its memory."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor
        self.memory = _memory_of(tensor)


class _Call(NamedTuple):
    """Its arguments have a `_Value` in place of each tensor."""

    operator: Operator
    args: Nested
    kwargs: Nested
    inputs: list[_Value]
    outputs: dict[int | None, _Value]  # the new ones, by their index if there are several
    written: set[int]


class _Recorder(TorchDispatchMode):
    def __init__(self, inputs: Tensors) -> None:
        super().__init__()
        self._values: dict[Hashable, _Value] = {}
        self.inputs = [self._new(tensor) for tensor in inputs]
        self.literals: set[_Value] = set()
        self.calls: list[_Call] = []

    def _new(self, tensor: Tensor) -> _Value:
        self._values[_view_of(tensor)] = _Value(tensor)
        return self._values[_view_of(tensor)]

    def value_of(self, tensor: Tensor) -> _Value:
        """One from outside, such as a frozen weight, is read anew in each run."""
        return self._values.get(_view_of(tensor)) or self._new(tensor)

    def __torch_dispatch__(
        self, operator: Operator, types: Nested, args: Nested = (), kwargs: Nested = None
    ) -> Nested:
        kwargs = kwargs or {}
        if operator is torch.ops.aten.lift_fresh.default:
            literal = _Value(args[0].clone())
            self.literals.add(literal)
            outputs: dict[int | None, _Value] = {None: self._new(args[0])}
            self.calls.append(_Call(torch.clone, (literal,), {}, [literal], outputs, set()))
            return args[0]
        if _reads_values(operator, args) or kwargs.get("generator") is not None:
            raise ValueError(_READS_VALUES)
        inputs: list[_Value] = []

        def noted(argument: Nested) -> Nested:
            if not isinstance(argument, torch.Tensor):
                return argument
            inputs.append(self.value_of(argument))
            return inputs[-1]

        own_args = _mapped(noted, args)
        own_kwargs = {name: _mapped(noted, value) for name, value in kwargs.items()}
        result = operator(*args, **kwargs)
        results = enumerate(result) if isinstance(result, list | tuple) else [(None, result)]
        outputs = {
            index: self._new(tensor)
            for index, tensor in results
            if isinstance(tensor, torch.Tensor) and _view_of(tensor) not in self._values
        }
        written = _written_by(operator, args, kwargs)
        self.calls.append(_Call(operator, own_args, own_kwargs, inputs, outputs, written))
        return result


def _mapped(function: Callable[[Nested], Nested], values: Nested) -> Nested:
    if isinstance(values, list | tuple):
        return [_mapped(function, value) for value in values]
    return function(values)


def _reads_values(operator: Nested, args: Nested) -> bool:
    """Whether it gives Python a value, or a tensor whose shape depends on values."""
    if operator is torch.ops.aten.index.Tensor:
        return any(index.dtype == torch.bool for index in _tensors_in(args[1]))
    return bool(
        {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*operator.tags}
    )


class _Recordable(TorchFunctionMode):
    """Refuses what leaves PyTorch, and rewrites what a recording or `vmap` would reject."""

    def __torch_function__(
        self, function: Operator, types: Nested, args: Nested = (), kwargs: Nested = None
    ) -> Nested:
        kwargs = kwargs or {}
        name = getattr(function, "__name__", "")
        if name in ("numpy", "__array__", "tolist"):
            raise ValueError(_READS_VALUES)
        if name.startswith("_foreach_"):
            return _one_at_a_time(name.removeprefix("_foreach_"), args, kwargs)
        if name == "one_hot":
            return _one_hot(*args, **kwargs)
        return function(*args, **kwargs)


def _one_at_a_time(name: str, args: Sequence[Nested], kwargs: dict[str, Nested]) -> Tensors:
    """Keras's optimizers update lists of tensors."""
    results = []
    for index in range(len(args[0])):
        first, *rest = (arg[index] if isinstance(arg, list | tuple) else arg for arg in args)
        if "alpha" in kwargs:
            rest[0] = rest[0] * kwargs["alpha"]
        if name == "maximum_":
            results.append(first.copy_(first.maximum(*rest)))
        else:
            results.append(getattr(first, name)(*rest))
    return results


def _one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """PyTorch's own reads the smallest and the largest class."""
    if num_classes < 0:
        raise ValueError(_READS_VALUES)
    return (tensor[..., None] == torch.arange(num_classes, device=tensor.device)).long()


class Recording:
    """Runs `function` once. Call it with other tensors of the same shapes, without gradients.

    It gives the same outputs, and changes its inputs as the function would. With `any_layout`, it
    assumes nothing of how tensors lie in memory, which `vmap` changes.

    Attributes:
        is_random: Whether it draws random numbers.
    """

    def __init__(self, function: Function, inputs: Tensors, any_layout: bool = False) -> None:
        recorder = _Recorder(inputs)
        with _Recordable(), recorder:
            results = function(inputs)
        outputs = [recorder.value_of(result) for result in results]
        calls = _needed(_unfolded(recorder.calls, recorder.literals), recorder.inputs, outputs)
        if any_layout:
            calls = _for_any_layout(calls)
        self.is_random = any(_draws(call) for call in calls)
        made = {*recorder.inputs, *(value for call in calls for value in call.outputs.values())}
        used = [*(value for call in calls for value in call.inputs), *outputs]
        constants = [value for value in dict.fromkeys(used) if value not in made]
        self._constants = [value.tensor for value in constants]
        self._run = _compiled(calls, [*recorder.inputs, *constants], outputs)

    def __call__(self, inputs: Tensors) -> Tensors:
        return self._run(*inputs, *self._constants)


def _draws(call: _Call) -> bool:
    return call.operator not in (torch.clone, torch.reshape) and _is_random(call.operator)


def _unfolded(calls: list[_Call], literals: set[_Value]) -> list[_Call]:
    """All but those that always give the same."""
    written = set().union(*(call.written for call in calls))
    constants = set(literals)
    rest = []
    for call in calls:
        is_changed = call.written or any(each.memory in written for each in call.outputs.values())
        if is_changed or _draws(call) or not constants.issuperset(call.inputs):
            rest.append(call)
        else:
            constants.update(call.outputs.values())
    return rest


def _needed(calls: list[_Call], inputs: list[_Value], outputs: list[_Value]) -> list[_Call]:
    """Those that the outputs, or changes to the inputs, depend on."""
    values = set(outputs)
    memories = {value.memory for value in (*inputs, *outputs)}
    needed = []
    for call in reversed(calls):
        if call.written & memories or not values.isdisjoint(call.outputs.values()):
            needed.append(call)
            values.update(call.inputs)
            memories.update(value.memory for value in call.inputs)
    return needed[::-1]


def _for_any_layout(calls: list[_Call]) -> list[_Call]:
    views = torch.ops.aten.view.default, torch.ops.aten._unsafe_view.default
    written_later: set[int] = set()
    changed = []
    for call in reversed(calls):
        written_later |= call.written
        is_only_read = call.operator in views and call.inputs[0].memory not in written_later
        operator = torch.reshape if is_only_read else call.operator
        kwargs = dict(call.kwargs)
        if kwargs.get("memory_format") is torch.channels_last:
            del kwargs["memory_format"]
        changed.append(call._replace(operator=operator, kwargs=kwargs))
    return changed[::-1]


def of_all_copies(function: Function, inputs: Tensors) -> Recording:
    """`function` for each entry of its inputs' first axis. All draw the same random numbers."""
    of_one = Recording(function, [tensor[0].clone() for tensor in inputs], any_layout=True)
    # An operation that `vmap` must loop over is no concern of the user, and warns from C++.
    torch._C._functorch._set_vmap_fallback_warning_enabled(False)
    try:
        return Recording(torch.vmap(of_one, randomness="same"), inputs)
    finally:
        torch._C._functorch._set_vmap_fallback_warning_enabled(True)


def _compiled(calls: list[_Call], inputs: list[_Value], outputs: list[_Value]) -> Operator:
    graph = fx.Graph()
    nodes = {value: graph.placeholder(f"input_{index}") for index, value in enumerate(inputs)}

    def node_for(argument: Nested) -> Nested:
        return nodes[argument] if isinstance(argument, _Value) else argument

    for call in calls:
        kwargs = {name: _mapped(node_for, value) for name, value in call.kwargs.items()}
        node = graph.call_function(call.operator, tuple(_mapped(node_for, call.args)), kwargs)
        for index, value in call.outputs.items():
            nodes[value] = node if index is None else fx.Proxy(node)[index].node
    graph.output([nodes[value] for value in outputs])
    return fx.GraphModule(torch.nn.Module(), graph).forward
