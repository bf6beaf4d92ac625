"""Train a head on a frozen backbone, then fine-tune it, on a folder with a subfolder per class."""

import argparse
from pathlib import Path

import keras
from keras import layers

from keras_dbc import DBCCallback, DBCEarlyStopping


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--backbone", help="a .keras file; by default, MobileNetV3 from ImageNet")
    parser.add_argument("--size", type=int, default=160)
    parser.add_argument("--epochs", type=int, default=10, help="of each of the two phases")
    args = parser.parse_args()

    shape = (args.size, args.size, 3)
    photos = keras.utils.image_dataset_from_directory(args.folder, image_size=shape[:2])
    if args.backbone:
        backbone = keras.saving.load_model(args.backbone)
    else:
        backbone = keras.applications.MobileNetV3Small(shape, include_top=False)
    backbone.trainable = False
    inputs = keras.Input(shape)
    x = backbone(layers.RandomFlip("horizontal")(inputs), training=False)
    x = layers.Dropout(0.2)(layers.GlobalAveragePooling2D()(x))
    model = keras.Model(inputs, layers.Dense(len(photos.class_names), activation="softmax")(x))
    callbacks = [DBCCallback(), DBCEarlyStopping()]  # the one line
    options = {"epochs": args.epochs, "shuffle": False, "callbacks": callbacks, "verbose": 2}

    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(photos, **options)
    print(f"Head: {callbacks[0].report()}")

    backbone.trainable = True
    model.compile(
        keras.optimizers.Adam(1e-5), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    model.fit(photos, **options)
    print(f"Fine-tuning: {callbacks[0].report()}")


if __name__ == "__main__":
    main()
