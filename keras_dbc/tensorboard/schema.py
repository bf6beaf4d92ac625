"""The stored format, which docs/tensorboard.md describes. Raise the version when it changes."""

FORMAT_VERSION = 1
PLUGIN_NAME = "dbc"

# Curves are ordinary scalars, named as keras.callbacks.TensorBoard names them.
CURVE_PREFIX = "epoch_"
HISTOGRAM_TAG = "dbc_scores"

# JSON records. TensorBoard keeps as few as 10 steps of a plugin's tag, so each epoch has its own.
RUN_TAG = "dbc/run"
KEPT_TAG = "dbc/kept"
DETAIL_PREFIX = "dbc/epoch/"

# The picture's extent. The anchor is at (0, 0), and a bend pair's rows at (1, −1) and (1, 1).
PLANE_ALONG = (-0.15, 1.15)
PLANE_ACROSS = (-1.3, 1.3)
