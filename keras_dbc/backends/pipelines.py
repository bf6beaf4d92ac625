"""Every use of tf.data's private state. Each name has a test that fails if TensorFlow moves it."""

from typing import Any

_SKIPPED = "Shuffle", "Prefetch", "Options", "Cache"


def _step(dataset: Any) -> str:
    return type(dataset).__name__.strip("_").removesuffix("Dataset")


def _steps(dataset: Any) -> list[Any]:
    """A pipeline and all those that feed it."""
    return [dataset, *(step for source in dataset._inputs() for step in _steps(source))]


def has_generator(dataset: Any) -> bool:
    """Whether it is a pipeline that draws from `from_generator`, at any depth."""
    if not hasattr(dataset, "_functions"):
        return False
    for step in _steps(dataset):
        for function in step._functions():
            graph = function.function.graph.as_graph_def()
            nested = (node for inner in graph.library.function for node in inner.node_def)
            if any(node.op == "GeneratorDataset" for node in (*graph.node, *nested)):
                return True
    return False


def unshuffled(dataset: Any, fills_batches: bool = False) -> Any:
    """A pipeline over arrays without its shuffling, or None if it has a step that is not known.

    Args:
        dataset: Any stream.
        fills_batches: Whether a later map was traced for the batches' size. A short last batch
            that `dataset` would drop is then filled up with the first rows.
    """
    if not type(dataset).__module__.startswith("tensorflow."):
        return None
    import tensorflow as tf

    step = _step(dataset)
    if step == "TensorSlice":
        return dataset
    if step == "Zip":
        parts = tf.nest.map_structure(lambda p: unshuffled(p, fills_batches), dataset._datasets)
        is_known = all(part is not None for part in tf.nest.flatten(parts))
        return tf.data.Dataset.zip(parts) if is_known else None
    if not hasattr(dataset, "_input_dataset"):
        return None
    is_map = step in ("Map", "ParallelMap")
    source = unshuffled(dataset._input_dataset, fills_batches or is_map)
    if source is None:
        return None
    if step == "Cache" and not any(_step(each) == "Shuffle" for each in _steps(dataset)):
        return dataset  # what it holds may not be what its maps would give now
    if step in _SKIPPED:
        return source
    if step in ("Batch", "ParallelBatch"):
        if fills_batches and dataset._drop_remainder:
            n_batches = source.batch(dataset._batch_size).cardinality()
            return source.repeat().batch(dataset._batch_size, drop_remainder=True).take(n_batches)
        return source.batch(dataset._batch_size)
    return _mapped_as_traced(source, dataset._map_func) if is_map else None


def _mapped_as_traced(source: Any, mapper: Any) -> Any:
    """Tracing the user's function again would read what its variables hold by now."""
    from tensorflow.python.data.util import structure

    def traced(*element: Any) -> Any:
        taken = element if type(source.element_spec) is tuple else element[0]
        given = mapper.function(*structure.to_tensor_list(mapper._input_structure, taken))
        return structure.from_compatible_tensor_list(mapper.output_structure, given)

    return source.map(traced)
