"""A Keras model as logits at any point of a space."""

from keras_dbc.classifier.logits import Classifier, ModelOptions

__all__ = ["Classifier", "ModelOptions"]
