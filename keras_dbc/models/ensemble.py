"""Several sets of a model's weights in one graph, in which what they share runs once."""

import functools
from collections.abc import Mapping

import keras

from keras_dbc.models.copier import Copier, Values, weights_of
from keras_dbc.models.examples import is_graph
from keras_dbc.models.graph import Graph, Step, graph_of
from keras_dbc.models.patches import Arguments
from keras_dbc.utils.aliases import Nested


class Ensemble:
    """Its members are the model and then its folds.

    Args:
        own, folds: The values that each has in place of the model's. The folds are by number.
        inputs: Symbolic ones, which all of them take.
    """

    def __init__(self, own: Values, folds: Mapping[int, Values], inputs: Nested) -> None:
        members = {"model": own} | {f"fold_{fold + 1}": values for fold, values in folds.items()}
        self._inputs = inputs
        self._names = {tensor.name for tensor in keras.tree.flatten(inputs)}
        self._shared = Copier({}, self.unique_name)
        self._members = [
            Copier(values, functools.partial(self._name_in, member))
            for member, values in members.items()
        ]
        self._trained = {key for values in members.values() for key in values}
        self._graphs: dict[int, Graph] = {}
        self._results: dict[tuple[int, ...], Nested] = {}

    def _name_in(self, member: str, name: str) -> str:
        return self.unique_name(f"{member}_{name}")

    def unique_name(self, wanted: str) -> str:
        name = wanted
        count = 1
        while name in self._names:
            count += 1
            name = f"{wanted}_{count}"
        self._names.add(name)
        return name

    def outputs(self, graph: Graph) -> list[Nested]:
        """Each member's."""
        outputs = [self._run(graph, self._inputs, member) for member in self._members]
        for copier in (self._shared, *self._members):
            copier.fill()
        return outputs

    def values(self) -> list[Values]:
        """Those that each member's own layers have now."""
        return [member.values() for member in self._members]

    def _run(self, graph: Graph, inputs: Nested, member: Copier) -> Nested:
        return graph.run(inputs, lambda step, arguments: self._call(step, arguments, member))

    def _call(self, step: Step, arguments: Arguments, member: Copier) -> Nested:
        operation = step.operation
        if self._trained.isdisjoint(map(id, weights_of(operation))):
            leaves = keras.tree.flatten(arguments)
            key = id(step), *(id(leaf) for leaf in leaves if isinstance(leaf, keras.KerasTensor))
            if key not in self._results:
                self._results[key] = self._shared.call(step, arguments)
            return self._results[key]
        if not _can_open(operation, arguments):
            return member.call(step, arguments)
        if id(operation) not in self._graphs:
            self._graphs[id(operation)] = graph_of(operation)
        args, _ = arguments
        return self._run(self._graphs[id(operation)], args[0], member)


def _can_open(operation: keras.Operation, arguments: Arguments) -> bool:
    """Whether it is a nested model whose layers can take the arguments as they are.

    Its first layers may be frozen, and can then be shared.
    """
    args, kwargs = arguments
    has_options = any(each is not None and each is not False for each in keras.tree.flatten(kwargs))
    if not is_graph(operation) or len(args) != 1 or has_options:
        return False
    own = operation.inputs[0] if isinstance(operation, keras.Sequential) else operation.input
    return _signature(args[0]) == _signature(own)


def _signature(tensors: Nested) -> list[tuple[object, ...]]:
    return [
        (path, getattr(tensor, "dtype", None), getattr(tensor, "ndim", None))
        for path, tensor in keras.tree.flatten_with_path(tensors)
    ]
