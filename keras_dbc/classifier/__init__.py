"""A Keras model as logits at any point of a space."""

from keras_dbc.classifier.classifier import Classifier, Reading

__all__ = ["Classifier", "Reading"]
