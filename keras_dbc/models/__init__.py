"""Splits a Keras model into its fixed part and its trained part, and predicts with them."""
