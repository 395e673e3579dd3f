"""Trains a small image classifier, and shows what each precision gains and loses on it.

It needs Debian's package dataset-fashion-mnist.
"""

import argparse
import tempfile
import time

import keras
from train_fashion_mnist import read

import headrace as hr


def trained_classifier(epochs):
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input((28, 28), name="images"),
            keras.layers.Rescaling(1 / 255),
            keras.layers.Reshape((28, 28, 1)),
            keras.layers.Conv2D(32, 3, activation="relu"),
            keras.layers.MaxPool2D(),
            keras.layers.Conv2D(64, 3, activation="relu"),
            keras.layers.MaxPool2D(),
            keras.layers.Flatten(),
            keras.layers.Dense(128, "relu"),
            keras.layers.Dense(10, "softmax"),
        ]
    )
    model.compile("adam", "sparse_categorical_crossentropy")
    hr.accelerate(model).fit(*read("train"), batch_size=64, epochs=epochs, verbose=0)
    return model


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    classifier = trained_classifier(parser.parse_args().epochs)
    images, labels = read("t10k")
    batches = images.astype("float32").reshape(-1, 100, 28, 28)

    with tempfile.TemporaryDirectory() as folder:
        classifier.export(folder, verbose=False)
        for precision in None, "bfloat16", "int8", "int8-weights", "int4-weights":
            model = hr.load(folder, precision=precision)
            model(images=batches[0])  # The first call compiles.
            start = time.perf_counter()
            answers = [model(images=batch)["output_0"].argmax(1) for batch in batches]
            seconds = time.perf_counter() - start
            accuracy = (labels.reshape(-1, 100) == answers).mean()
            print(
                f"{precision or 'float32':12}  {accuracy:.2%} right  {1e3 * seconds:4.0f} ms"
                f"  {len(model.reduced_layers)} layers reduced"
            )


if __name__ == "__main__":
    main()
