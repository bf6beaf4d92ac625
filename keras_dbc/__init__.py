"""See whether a Keras classifier is overfitting, from training data alone.

`__init__.pyi` lists the public API, for type checkers and for `lazy_loader`. Each name loads on
first use, because TensorBoard imports this package for its plugin and has no need of Keras.
"""

import lazy_loader

from keras_dbc.legacy.names import register_old_modules

__version__ = "0.5.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
# It needs Matplotlib, which is slow to import, so `from keras_dbc import *` leaves it out.
__all__.remove("plots")

register_old_modules()
