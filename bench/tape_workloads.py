"""Eager training loops with their own GradientTape, as Keras's guide to custom loops has them.

Nothing is in a tf.function. The script is the same for every engine, but for `hr.accelerate`.
"""

from collections.abc import Callable

import keras
import tensorflow as tf
from keras import layers

import workloads

STEPS = 10


def _normalized_cnn() -> tuple:
    workloads._rng()
    stack = []
    for filters in 32, 64, 64:
        stack += [layers.Conv2D(filters, 3, padding="same", use_bias=False)]
        stack += [layers.BatchNormalization(), layers.ReLU(), layers.MaxPooling2D()]
    return workloads._classifier([*stack, layers.Flatten(), layers.Dropout(0.3)], 64)


MODELS = {"tape_cnn": workloads.mnist_cnn, "tape_batch_norm": _normalized_cnn}


def load(name: str, engine: str) -> Callable[[], list]:
    """A function that trains on the next batches, and returns their losses."""
    model, images, labels, size = MODELS[name]()
    if engine.startswith("headrace"):
        import headrace

        headrace.accelerate(model)
    loss_of = keras.losses.SparseCategoricalCrossentropy()
    optimizer = keras.optimizers.Adam()
    accuracy = keras.metrics.SparseCategoricalAccuracy()
    batches = iter(tf.data.Dataset.from_tensor_slices((images, labels)).repeat().batch(size))

    def train() -> list:
        losses = []
        for _ in range(STEPS):
            x, y = next(batches)
            with tf.GradientTape() as tape:
                predictions = model(x, training=True)
                loss = loss_of(y, predictions)
            gradients = tape.gradient(loss, model.trainable_weights)
            optimizer.apply_gradients(zip(gradients, model.trainable_weights))
            accuracy.update_state(y, predictions)
            losses.append(float(loss))
        return [losses]

    return train
