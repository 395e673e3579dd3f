"""Trains a classifier on the images of Debian's package dataset-fashion-mnist."""

import gzip
from pathlib import Path

import keras
import numpy as np

import headrace as hr

FOLDER = Path("/usr/share/datasets/fashion-mnist")


def read(part):
    def contents(name, header_bytes):
        data = gzip.decompress((FOLDER / f"{part}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(data, np.uint8, offset=header_bytes)

    return contents("images-idx3", 16).reshape(-1, 28, 28), contents("labels-idx1", 8)


def main():
    model = keras.Sequential(
        [
            keras.Input((28, 28)),
            keras.layers.Rescaling(1 / 255),
            keras.layers.Flatten(),
            keras.layers.Dense(128, "relu"),
            keras.layers.Dropout(0.2),
            keras.layers.Dense(10, "softmax"),
        ]
    )
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])

    hr.accelerate(model)  # The only line that differs from plain Keras.

    stop = keras.callbacks.EarlyStopping(patience=2, restore_best_weights=True)
    model.fit(*read("train"), epochs=10, validation_split=0.1, callbacks=[stop])
    _, accuracy = model.evaluate(*read("t10k"), verbose=0)
    print(f"test accuracy {accuracy:.3f}")


if __name__ == "__main__":
    main()
