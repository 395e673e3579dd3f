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


def root_mean_square(y_true, y_pred):
    return tf.sqrt(tf.reduce_mean((y_true - y_pred) ** 2))


class Worst(keras.metrics.Metric):
    def __init__(self, name="worst"):
        super().__init__(name=name)
        self.worst = self.add_weight(name="worst", shape=(), initializer="zeros")

    def update_state(self, errors, y_pred=0.0, sample_weight=None):
        self.worst.assign(tf.maximum(self.worst, tf.reduce_max(tf.abs(errors - y_pred))))

    def result(self):
        return tf.identity(self.worst)


def own_metrics_and_loss():
    """None of these is a sum over the rows, except R2Score's state."""
    model = dense()
    metrics = [Worst(), root_mean_square, keras.metrics.R2Score(), keras.losses.Huber(name="hub")]
    metrics.append(keras.metrics.CosineSimilarity(axis=0))
    model.compile(keras.optimizers.SGD(0.5), root_mean_square, metrics=metrics)
    model.fit(X, X[:, :3], BATCH, shuffle=False, validation_split=0.2, **FIT)
    return model


def own_masked_loss():
    class Squares(keras.losses.Loss):
        def call(self, y_true, y_pred):
            return (tf.cast(y_true, "float32") - y_pred[..., 0]) ** 2

    tokens = np.random.default_rng(1).integers(0, 3, (ROWS, 4))
    embedding = layers.Embedding(3, 4, mask_zero=True)
    model = keras.Sequential([keras.Input((4,)), embedding, layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.1), Squares())
    batches = tf.data.Dataset.from_tensor_slices((tokens, tokens[:, ::-1], abs(X[:, :4])))
    model.fit(batches.batch(BATCH, drop_remainder=True), **FIT)
    return model


def added_losses():
    class Penalty(layers.Layer):
        def call(self, x):
            self.add_loss(0.01 * tf.reduce_sum(x**2) + tf.reduce_mean(x))
            return x

    results = {}
    for drops in False, True:  # The trace knows the number of rows only if all batches are full.
        model = dense(Penalty(), activity_regularizer="l2", kernel_regularizer="l1")
        model.compile(keras.optimizers.SGD(0.1), "sparse_categorical_crossentropy")
        model.fit(tf.data.Dataset.from_tensor_slices((X, LABELS)).batch(BATCH, drops), **FIT)
        results |= {f"loss{drops}": model.history.history["loss"]}
        results |= {f"kernel{drops}": model.get_weights()[0]}
    return results


def unreduced_loss():
    model = dense()
    loss = keras.losses.SparseCategoricalCrossentropy(reduction="none")
    model.compile(keras.optimizers.SGD(0.01), loss)
    model.fit(X, LABELS, BATCH, shuffle=False, **FIT)
    return model


def two_outputs():
    x = keras.Input((6,))
    outputs = {"kind": layers.Dense(3, "softmax", name="kind")(x)}
    outputs["size"] = layers.Dense(1, name="size")(x)
    model = keras.Model(x, outputs)
    losses = {"kind": "sparse_categorical_crossentropy", "size": "mse"}
    model.compile("sgd", losses, weighted_metrics={"kind": ["accuracy"], "size": ["mae"]})
    targets = {"kind": LABELS, "size": X[:, 0]}
    model.fit(X, targets, BATCH, shuffle=False, sample_weight=abs(X[:, 1]), **FIT)
    return model


def tracked_step(decorate=lambda step: step):
    """A step in the style of Keras's guides, with a tracker that the model does not hold."""
    outside = keras.metrics.Mean()

    class Tracked(keras.Sequential):
        @decorate
        def train_step(self, data):
            x, labels = data
            with tf.GradientTape() as tape:
                errors = tf.reduce_sum((self(x) - x[:, :2]) ** 2, 1)
                kept = tf.cast(labels >= 0, "float32") * (1 + tf.abs(x[:, 0]))
                loss = tf.reduce_sum(errors * kept) / tf.reduce_sum(kept)
                loss += tf.nn.compute_average_loss(errors, global_batch_size=BATCH)
                loss += tf.reduce_sum(errors) / tf.cast(tf.shape(x)[0], "float32")
            weights = self.trainable_weights
            self.optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))
            self.tracker.update_state(loss)
            self.largest.update_state(tf.boolean_mask(errors, labels >= 0))
            outside.update_state(errors)
            found = {"mean": self.tracker.result(), "largest": self.largest.result()}
            return found | {"outside": outside.result()}

    model = Tracked([keras.Input((6,)), layers.Dense(2)])
    model.tracker, model.largest = keras.metrics.Mean("tracker"), Worst()
    model.compile(keras.optimizers.SGD(0.05))
    for _ in range(2):
        model.make_train_function(force=True)
        model.fit(X, LABELS, BATCH, shuffle=False, **FIT)
    return model


def step_in_a_function():
    return tracked_step(tf.function)


def adversaries():
    """Two models and two optimisers, with labels that the step makes and a gradient penalty."""

    class Pair(keras.Model):
        def call(self, x):
            return self.maker(x)

        def train_step(self, real):
            rows = tf.shape(real)[0]
            labels = tf.concat([tf.ones((rows, 1)), tf.zeros((rows, 1))], 0)
            with tf.GradientTape(persistent=True) as tape:
                made = self.maker(real[:, ::-1])
                with tf.GradientTape() as inner:
                    inner.watch(made)
                    score = tf.reduce_sum(self.judge(made))
                penalty = tf.reduce_mean(inner.gradient(score, made) ** 2)
                judged = crossentropy(labels, self.judge(tf.concat([real, made], 0))) + penalty
                fooled = distance(tf.ones((rows, 1)), self.judge(made))
            for net, loss, optimizer in zip((self.judge, self.maker), (judged, fooled), optimizers):
                weights = net.trainable_weights
                optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))
            for tracker, loss in zip(self.trackers, (judged, fooled)):
                tracker.update_state(loss)
            return {tracker.name: tracker.result() for tracker in self.trackers}

    class Distance(keras.losses.Loss):
        def call(self, y_true, y_pred):
            return root_mean_square(y_true, y_pred)

    crossentropy, distance = keras.losses.BinaryCrossentropy(from_logits=True), Distance()
    optimizers = keras.optimizers.SGD(0.1), keras.optimizers.SGD(0.1, clipvalue=0.01)
    model = Pair()
    model.maker, model.judge = (
        keras.Sequential([keras.Input((6,)), layers.Dense(n, "tanh")]) for n in (6, 1)
    )
    model.trackers = [keras.metrics.Mean(name) for name in ("judged", "fooled")]
    model(X)
    model.compile()
    model.fit(X, batch_size=BATCH, shuffle=False, **FIT)
    return model


def rare_tokens():
    """These optimisers treat a row that a sparse gradient lacks otherwise than one of zeros."""
    tokens = np.random.default_rng(1).permutation(ROWS)[:, None]
    legacy = sys.argv[1] == "tf_keras"
    optimizers = keras.optimizers.legacy if legacy else keras.optimizers
    results = {}
    for optimizer in optimizers.SGD(0.1, momentum=0.9), optimizers.Adadelta(1.0):
        model = keras.Sequential([keras.Input((1,)), layers.Embedding(ROWS, 2), layers.Flatten()])
        model.compile(optimizer, "mse")
        model.fit(tokens, X[:, :2], BATCH, shuffle=False, **FIT)
        results[type(optimizer).__name__] = model.get_weights()[0]
    return results


def callbacks():
    model = dense()
    model.compile(keras.optimizers.SGD(3.0), "sparse_categorical_crossentropy")
    chosen = [
        keras.callbacks.ReduceLROnPlateau(patience=1),
        keras.callbacks.EarlyStopping(patience=2, restore_best_weights=True),
        keras.callbacks.ModelCheckpoint(
            "best.weights.h5", save_best_only=True, save_weights_only=True
        ),
        keras.callbacks.CSVLogger("log.csv"),
    ]
    model.fit(X, LABELS, BATCH, 6, 0, chosen, validation_split=0.3, shuffle=False)
    model.load_weights("best.weights.h5")
    with open("log.csv") as log:
        model.history.history["lines"] = len(log.readlines())
    model.history.history["tested"] = model.evaluate(X, LABELS, verbose=0)
    return model


results = {}
for case in sys.argv[2:]:
    keras.utils.set_random_seed(1)
    found = globals()[case]()
    if not isinstance(found, dict):
        found = dict(enumerate(found.get_weights())) | found.history.history
    results |= {f"{case}/{key}": value for key, value in found.items()}
np.savez("results.npz", **results)
print("trained")
