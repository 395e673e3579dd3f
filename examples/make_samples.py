"""Writes the small models and inputs that the manual's examples use.

    python examples/make_samples.py build/samples

model/                 y = x @ weights + bias, with a second signature that trains it
encoder/               a sentence encoder with BERT's inputs and random weights
x.npy, tokens.npz      inputs for those two
train.py               an ordinary Keras script
step.pb, session.pb    TensorFlow 1 graphs that learn the slope of a line
"""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

TRAINING_SCRIPT = """\
import keras
import numpy as np

x = np.random.default_rng(0).normal(size=(2000, 20))
model = keras.Sequential([keras.layers.Dense(64, "relu"), keras.layers.Dense(1)])
model.compile("adam", "mse")
model.fit(x, x.sum(axis=1), epochs=3, verbose=2)
"""


def save_linear_model(folder: Path) -> None:
    module = tf.Module()
    module.weights = tf.Variable([[0.5, 2.0], [-1.0, 1.0], [2.0, 1.0]])
    module.bias = tf.Variable([0.25, -1.0])
    rows, targets = tf.TensorSpec([None, 3]), tf.TensorSpec([None, 2])

    @tf.function(input_signature=[rows])
    def predict(x: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"y": x @ module.weights + module.bias}

    @tf.function(input_signature=[rows, targets])
    def train(x: tf.Tensor, y: tf.Tensor) -> dict[str, tf.Tensor]:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((predict(x)["y"] - y) ** 2)
        variables = [module.weights, module.bias]
        for variable, gradient in zip(variables, tape.gradient(loss, variables), strict=True):
            variable.assign_sub(0.01 * gradient)
        return {"loss": loss}

    signatures = {"serving_default": predict, "train": train}
    tf.saved_model.save(module, str(folder), signatures=signatures)


def save_encoder(folder: Path) -> None:
    random = np.random.default_rng(0)
    shapes = {"words": (1000, 256), "hidden": (256, 256), "pooler": (256, 256)}
    module = tf.Module()
    module.weights = {
        name: tf.Variable(random.normal(0, 0.1, shape).astype("float32"))
        for name, shape in shapes.items()
    }

    @tf.function(input_signature=[tf.TensorSpec([None, None], tf.int32)] * 2)
    def encode(input_ids: tf.Tensor, attention_mask: tf.Tensor) -> dict[str, tf.Tensor]:
        words = tf.gather(module.weights["words"], input_ids)
        with tf.name_scope("hidden"):
            words = tf.nn.relu(words @ module.weights["hidden"])
        total = tf.reduce_sum(words * tf.cast(attention_mask[..., None], tf.float32), axis=1)
        with tf.name_scope("pooler"):
            return {"embedding": tf.tanh(total @ module.weights["pooler"])}

    tf.saved_model.save(module, str(folder), signatures=encode)


def step_graph() -> bytes:
    """One training step. Its variable is the placeholder "w", which the caller binds."""
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [None, 3], "x")
        handle = tf.compat.v1.placeholder(tf.resource, [], "w")
        slope = tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32)
        loss = tf.reduce_mean((slope * x - 3 * x) ** 2, name="loss")
        change = 0.1 * tf.gradients(loss, slope)[0]
        tf.raw_ops.AssignSubVariableOp(resource=handle, value=change, name="update")
    return bytes(graph.as_graph_def().SerializeToString())


def session_graph() -> bytes:
    """The same step with a variable of its own, an initialiser and a Saver."""
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [None, 3], "x")
        slope = tf.Variable(0.0, name="slope")
        loss = tf.reduce_mean((slope * x - 3 * x) ** 2, name="loss")
        tf.compat.v1.train.GradientDescentOptimizer(0.1).minimize(loss, name="train")
        tf.compat.v1.global_variables_initializer()
        tf.compat.v1.train.Saver()
    return bytes(graph.as_graph_def().SerializeToString())


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    save_linear_model(folder / "model")
    save_encoder(folder / "encoder")
    np.save(folder / "x.npy", np.float32([[1, 2, 3], [0, 0, 0]]))
    ids = np.random.default_rng(1).integers(1000, size=(8, 16), dtype=np.int32)
    np.savez(folder / "tokens.npz", input_ids=ids, attention_mask=np.ones_like(ids))
    (folder / "train.py").write_text(TRAINING_SCRIPT)
    (folder / "step.pb").write_bytes(step_graph())
    (folder / "session.pb").write_bytes(session_graph())


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
