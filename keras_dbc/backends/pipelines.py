"""Every use of tf.data's private state. Each name has a test that fails if TensorFlow moves it."""

from keras_dbc.utils.aliases import Nested, Stream

_SKIPPED_STEPS = ("Shuffle", "Prefetch", "Options", "Cache")


def _step_name(dataset: Stream) -> str:
    """The kind of a pipeline's last step, such as "Batch" for a `_BatchDataset`."""
    return type(dataset).__name__.strip("_").removesuffix("Dataset")


def _steps(dataset: Stream) -> list[Stream]:
    """A pipeline and all those that feed it."""
    steps = [dataset]
    for source in dataset._inputs():
        steps += _steps(source)
    return steps


def has_generator(dataset: Stream) -> bool:
    """Whether it is a pipeline that draws from `from_generator`, at any depth."""
    if not hasattr(dataset, "_functions"):
        return False
    for step in _steps(dataset):
        for function in step._functions():
            graph = function.function.graph.as_graph_def()
            nodes = list(graph.node)
            for inner_function in graph.library.function:
                nodes.extend(inner_function.node_def)
            if any(node.op == "GeneratorDataset" for node in nodes):
                return True
    return False


def unshuffled(dataset: Stream, fills_batches: bool = False) -> Stream | None:
    """A pipeline over arrays without its shuffling, or None if it has a step that is not known.

    Args:
        dataset: Any stream.
        fills_batches: Whether a later map was traced for the batches' size. A short last batch
            that `dataset` would drop is then filled up with the first rows.
    """
    if not type(dataset).__module__.startswith("tensorflow."):
        return None
    step = _step_name(dataset)
    if step == "TensorSlice":
        return dataset
    if step == "Zip":
        return _unshuffled_zip(dataset, fills_batches)
    if not hasattr(dataset, "_input_dataset"):
        return None
    is_map = step in ("Map", "ParallelMap")
    source = unshuffled(dataset._input_dataset, fills_batches or is_map)
    if source is None:
        return None
    if step == "Cache" and not any(_step_name(each) == "Shuffle" for each in _steps(dataset)):
        return dataset  # What the cache holds may not be what its maps would give now.
    if step in _SKIPPED_STEPS:
        return source
    if step in ("Batch", "ParallelBatch"):
        return _batched_like(dataset, source, fills_batches)
    if is_map:
        return _mapped_like(dataset, source)
    return None


def _unshuffled_zip(dataset: Stream, fills_batches: bool) -> Stream | None:
    import tensorflow as tf

    parts = tf.nest.map_structure(lambda part: unshuffled(part, fills_batches), dataset._datasets)
    if any(part is None for part in tf.nest.flatten(parts)):
        return None
    return tf.data.Dataset.zip(parts)


def _batched_like(dataset: Stream, source: Stream, fills_batches: bool) -> Stream:
    """`source` in batches of the size that `dataset` has."""
    batch_size = dataset._batch_size
    if fills_batches and dataset._drop_remainder:
        n_batches = source.batch(batch_size).cardinality()
        return source.repeat().batch(batch_size, drop_remainder=True).take(n_batches)
    return source.batch(batch_size)


def _mapped_like(dataset: Stream, source: Stream) -> Stream:
    """`source`, mapped by the function of `dataset` as that was traced.

    Tracing the user's function again would read what its variables hold by now.
    """
    from tensorflow.python.data.util import structure

    mapper = dataset._map_func

    def traced(*element: Nested) -> Nested:
        taken = element if type(source.element_spec) is tuple else element[0]
        given = mapper.function(*structure.to_tensor_list(mapper._input_structure, taken))
        return structure.from_compatible_tensor_list(mapper.output_structure, given)

    return source.map(traced)
