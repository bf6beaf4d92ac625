"""Checks an accelerator's DBC, folds and validation figures against the CPU's, and their cost.

It needs no download. It runs on the backend that KERAS_BACKEND names, or else on the first that is
installed of JAX, PyTorch and TensorFlow. It exits with 1 if the results disagree.
"""

import argparse
import importlib.util
import os


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--models", nargs="+", choices=(models := ["cnn", "resnet"]), default=models
    )
    args = parser.parse_args()
    installed = filter(importlib.util.find_spec, ("jax", "torch"))
    os.environ.setdefault("KERAS_BACKEND", next(installed, "tensorflow"))
    from benchmarks.device.run import run  # Keras picks its backend when it is imported

    if not all([run(name) for name in args.models]):  # noqa: C419 (each one is run)
        raise SystemExit("The results differ from the CPU's.")


if __name__ == "__main__":
    main()
