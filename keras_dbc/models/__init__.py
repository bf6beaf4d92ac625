"""A Keras model as its frozen prefix and its trained part, and batched predictions from it."""
