"""TensorFlow 1 training scripts, after the four models of its MNIST tutorials."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow.compat.v1 as tf

from workloads import _images


def weights(*shape: int) -> Any:
    return tf.Variable(tf.truncated_normal(shape, stddev=0.1), use_resource=False)


def dense(x: Any, units: int) -> Any:
    return tf.matmul(x, weights(x.shape[1], units)) + weights(units)


def convolution(x: Any, filters: int) -> Any:
    convolved = tf.nn.conv2d(x, weights(5, 5, x.shape[3], filters), 1, "SAME")
    return tf.nn.max_pool(tf.nn.relu(convolved + weights(filters)), 2, 2, "SAME")


def softmax(images: Any, rate: Any) -> Any:
    return dense(images, 10)


def layers(images: Any, rate: Any) -> Any:
    return dense(tf.nn.relu(dense(tf.nn.relu(dense(images, 128)), 32)), 10)


def mlp(images: Any, rate: Any) -> Any:
    return dense(tf.nn.dropout(tf.nn.relu(dense(images, 500)), rate=rate), 10)


def cnn(images: Any, rate: Any) -> Any:
    features = convolution(convolution(tf.reshape(images, [-1, 28, 28, 1]), 32), 64)
    hidden = tf.nn.relu(dense(tf.reshape(features, [-1, 7 * 7 * 64]), 1024))
    return dense(tf.nn.dropout(hidden, rate=rate), 10)


class Script(NamedTuple):
    model: Callable[[Any, Any], Any]
    optimizer: Callable[[], Any]
    dropout: float
    batch: int
    steps: int


SCRIPTS = {
    "tf1_mnist_softmax": Script(
        softmax, lambda: tf.train.GradientDescentOptimizer(0.1), 0, 100, 500
    ),
    "tf1_mnist": Script(layers, lambda: tf.train.GradientDescentOptimizer(0.01), 0, 100, 300),
    "tf1_mnist_mlp": Script(mlp, lambda: tf.train.AdamOptimizer(1e-3), 0.1, 100, 100),
    "tf1_mnist_cnn": Script(cnn, lambda: tf.train.AdamOptimizer(1e-4), 0.5, 50, 10),
}


def load(name: str, engine: str) -> Callable[[], list]:
    """A function that trains on the next batches, and returns the loss on 100 other images.

    TensorFlow's "inline" engines run each step's ops on the caller's thread, which spares a small
    model the hand-over to a pool.
    """
    if engine.startswith("headrace"):
        from headrace._sessions.hooks import hook_sessions

        hook_sessions()
    script = SCRIPTS[name]
    pixels, classes = _images()
    pixels, classes = pixels.reshape(-1, 784), np.eye(10, dtype="float32")[classes]
    with tf.Graph().as_default() as graph:
        tf.set_random_seed(1)
        images = tf.placeholder(tf.float32, [None, 784])
        labels = tf.placeholder(tf.float32, [None, 10])
        rate = tf.placeholder(tf.float32, [])
        with tf.xla.experimental.jit_scope() if "xla" in engine else contextlib.nullcontext():
            logits = script.model(images, rate)
            loss = tf.losses.softmax_cross_entropy(labels, logits)
            train = script.optimizer().minimize(loss)
        start = tf.global_variables_initializer()
    config = tf.ConfigProto(inter_op_parallelism_threads=-1 if "inline" in engine else 0)
    session = tf.Session(graph=graph, config=config)
    session.run(start)
    first = 0

    def call() -> list:
        nonlocal first
        for _ in range(script.steps):
            rows = slice(first, first + script.batch)
            session.run(train, {images: pixels[rows], labels: classes[rows], rate: script.dropout})
            first = (first + script.batch) % 50_000
        return [session.run(loss, {images: pixels[-100:], labels: classes[-100:], rate: 0.0})]

    return call
