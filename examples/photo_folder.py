"""Train on a folder of photos, with one subfolder per class."""

import argparse
from pathlib import Path

import keras
from keras import layers

from keras_dbc import DBCCallback, DBCEarlyStopping, plots


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--size", type=int, default=64)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--out", type=Path, default=Path("output/photo_folder"))
    args = parser.parse_args()

    keras.utils.set_random_seed(0)
    photos = keras.utils.image_dataset_from_directory(args.folder, image_size=(args.size,) * 2)
    names = photos.class_names
    model = keras.Sequential([keras.Input((args.size, args.size, 3)), layers.Rescaling(1 / 255)])
    for filters in (8, 16, 32):
        model.add(layers.Conv2D(filters, 3, padding="same", activation="relu"))
        model.add(layers.MaxPooling2D())
    model.add(layers.Flatten())
    model.add(layers.Dense(len(names), activation="softmax"))
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    measure = DBCCallback(log_dir=args.out / "logs", class_names=names)
    callbacks = [measure, DBCEarlyStopping()]
    model.fit(photos, epochs=args.epochs, shuffle=False, callbacks=callbacks, verbose=2)

    plots.boundary_gallery(model, photos, class_names=names).figure.savefig(
        args.out / "gallery.png"
    )
    print(f"Saved {args.out / 'gallery.png'}. Run: tensorboard --logdir {args.out / 'logs'}")


if __name__ == "__main__":
    main()
