"""A run's history, and the verdict on it. TensorBoard reads both, so this loads no Keras."""
