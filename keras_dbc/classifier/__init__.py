"""A Keras model as its fixed part, and as logits at any point of a space."""
