"""Takes held-out predictions from Keras's own pass over validation data, at no further cost."""
