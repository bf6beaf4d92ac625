import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# Compiling the tests' tiny models takes far longer than running them.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
os.environ.setdefault("MPLBACKEND", "agg")
