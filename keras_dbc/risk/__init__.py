"""The stopping signal. TensorBoard reads `rule`, so importing this loads no Keras."""
