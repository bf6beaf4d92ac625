"""Every use of tf.data's private state. Each name has a test that fails if TensorFlow moves it."""

from typing import Any

_SKIPPED = "Shuffle", "Prefetch", "Options", "Cache"


def unshuffled(dataset: Any) -> Any:
    """A pipeline over arrays without its shuffling, or None if it has a step that is not known."""
    step, source = type(dataset).__name__.strip("_").removesuffix("Dataset"), None
    if not type(dataset).__module__.startswith("tensorflow."):
        return None
    if step == "TensorSlice":
        return dataset
    if step == "Zip":
        import tensorflow as tf

        parts = tf.nest.map_structure(unshuffled, dataset._datasets)
        is_known = all(part is not None for part in tf.nest.flatten(parts))
        return tf.data.Dataset.zip(parts) if is_known else None
    if hasattr(dataset, "_input_dataset"):
        source = unshuffled(dataset._input_dataset)
    if source is None or step in _SKIPPED:
        return source
    if step in ("Batch", "ParallelBatch"):
        return source.batch(dataset._batch_size)
    if step in ("Map", "ParallelMap"):
        return source.map(dataset._map_func._func)
    return None
