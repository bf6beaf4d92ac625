"""Prints which of the models in a folder `compare` recommends. Release 3 must lead the path."""

import sys
from pathlib import Path

import keras
import numpy as np

from benchmarks.minilm import Positions
from keras_dbc import compare


def main() -> None:
    folder = Path(sys.argv[1])
    rows = np.load(folder / "rows.npz")
    models = {
        file.stem: keras.saving.load_model(file, {"Positions": Positions})
        for file in sorted(folder.glob("*.keras"))
    }
    print(compare(models, rows["x"], rows["y"], n_pairs=0, verbose=False).recommended)


if __name__ == "__main__":
    main()
