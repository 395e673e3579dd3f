"""Trains the models that the arguments name, and saves their weights and logs as results.npz.

It knows nothing of ranks. Usage: train_cases.py PACKAGE CASE...
"""

import importlib
import sys

import numpy as np
import tensorflow as tf

keras = importlib.import_module(sys.argv[1])
layers = keras.layers
random = np.random.default_rng(0)
# Ten steps in two epochs. The last batch has 3 rows, so one of four ranks gets none.
ROWS, BATCH = 59, 14
X = random.normal(size=(ROWS, 6)).astype("float32")
LABELS = random.integers(0, 3, ROWS)
FIT = {"epochs": 2, "verbose": 0}


def dense(*extra, **options):
    hidden = layers.Dense(8, "tanh", **options)
    return keras.Sequential([keras.Input((6,)), hidden, *extra, layers.Dense(3, "softmax")])


def arrays():
    """One shuffled epoch of ten steps. Validation ends with a batch of 5 rows too."""
    model = dense(kernel_regularizer="l2")
    optimizer = keras.optimizers.Adam(0.01, global_clipnorm=0.1)
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    weights = np.linspace(0.5, 2, ROWS)
    validation = X[:17], LABELS[:17]
    model.fit(X, LABELS, 6, sample_weight=weights, validation_data=validation, verbose=0)
    return model


def summed_loss_on_a_dataset():
    model = dense()
    loss = keras.losses.SparseCategoricalCrossentropy(reduction="sum")
    model.compile(keras.optimizers.SGD(0.01, momentum=0.9), loss, steps_per_execution=2)
    model.fit(tf.data.Dataset.from_tensor_slices((X, LABELS)).shuffle(ROWS).batch(BATCH), **FIT)
    return model


def masked_tokens():
    tokens = np.random.default_rng(1).integers(0, 3, (ROWS, 4))
    tokens[:7, 1:] = 0
    embedding = layers.Embedding(3, 4, mask_zero=True)
    model = keras.Sequential([keras.Input((4,)), embedding, layers.Dense(3, "softmax")])
    model.compile(keras.optimizers.SGD(0.5), "sparse_categorical_crossentropy")
    model.fit(tokens, tokens[:, ::-1], BATCH, shuffle=False, **FIT)
    return model


def own_step():
    class Manual(keras.Sequential):
        def train_step(self, data):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(self(data[0]) ** 2)
            first, *rest = self.trainable_weights
            gradient, *gradients = tape.gradient(loss, self.trainable_weights)
            first.assign_sub(0.1 * gradient)
            self.optimizer.apply_gradients(zip(gradients, rest))
            return {"square": loss}

    model = Manual([keras.Input((6,)), layers.Dense(2)])
    model.compile(keras.mixed_precision.LossScaleOptimizer(keras.optimizers.SGD(0.1)))
    model.fit(X, LABELS, BATCH, shuffle=False, **FIT)
    return model


def generated_batches():
    """Dicts from a generator, for a model that its first batch builds."""

    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.head = layers.Dense(1, "sigmoid")

        def call(self, inputs):
            return self.head(inputs["left"] * inputs["right"])

    def batches():
        for first in range(0, ROWS, 6):
            x = X[first : first + 6]
            yield {"left": x, "right": x[:, ::-1]}, np.float32(x[:, :1] > 0)

    model = Net()
    model.compile("rmsprop", "binary_crossentropy", metrics=[keras.metrics.AUC(name="area")])
    model.fit(batches(), steps_per_epoch=10, verbose=0)
    return model


def single_batches():
    model = dense()
    model.compile("adam", "sparse_categorical_crossentropy")
    losses = [model.train_on_batch(X[:rows], LABELS[:rows]) for rows in (9, 1, 2, 9)]
    tested = model.test_on_batch(X, LABELS)
    return {"losses": losses, "tested": tested, "predicted": model.predict(X, verbose=0)}


def convolutions():
    images = np.random.default_rng(2).normal(size=(ROWS, 12, 12, 16)).astype("float32")
    stack = [layers.Conv2D(32, 3, activation="tanh") for _ in range(2)]
    head = [layers.GlobalAveragePooling2D(), layers.Dense(3, "softmax")]
    model = keras.Sequential([keras.Input((12, 12, 16)), *stack, *head])
    model.compile(keras.optimizers.SGD(0.1), "sparse_categorical_crossentropy")
    model.fit(images, LABELS, BATCH, shuffle=False, class_weight={0: 1, 1: 2, 2: 3}, **FIT)
    return model


def normalised():
    """The moving mean is linear in the batches, so it too equals the single process's."""
    norm = layers.BatchNormalization(center=False, scale=False, momentum=0.5)
    model = keras.Sequential([keras.Input((6,)), norm, layers.Dropout(0.5), layers.Dense(1)])
    model.compile("sgd", "mse")
    model.fit(X, LABELS, BATCH, shuffle=False, **FIT)
    return {"mean": norm.moving_mean.numpy()}


results = {}
for case in sys.argv[2:]:
    keras.utils.set_random_seed(1)
    found = globals()[case]()
    if not isinstance(found, dict):
        found = dict(enumerate(found.get_weights())) | found.history.history
    results |= {f"{case}/{key}": value for key, value in found.items()}
np.savez("results.npz", **results)
print("trained")
