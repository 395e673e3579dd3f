"""Attention keeps no matrix of scores in memory, whatever lies between its products."""

import math
import re

import keras
import numpy as np
import pytest
import tensorflow as tf

import headrace as hr
from oracle import assert_same, integers, normal
from staging import dumped


def causal(scores):
    return tf.where(tf.linalg.band_part(tf.ones_like(scores, tf.bool), -1, 0), scores, -math.inf)


def window(scores):
    rows, columns = (tf.range(tf.shape(scores)[axis]) for axis in (-2, -1))
    return scores - 1e9 * tf.cast(tf.abs(rows[:, None] - columns) > 20, scores.dtype)


def dropout(scores):
    return tf.nn.experimental.stateless_dropout(tf.nn.softmax(scores), 0.1, [1, 2], "philox")


WEIGHTS = {
    "plain": tf.nn.softmax,
    "causal": lambda s: tf.nn.softmax(causal(s)),
    "window": lambda s: tf.nn.softmax(window(s)),
    "capped": lambda s: tf.nn.softmax(5 * tf.tanh(s / 5)),
    "squares": lambda s: s * s / tf.reduce_sum(s * s, -1, keepdims=True),
    "dropout": dropout,
}


def attention(weights, with_gradient=False):
    def run(q, k, v):
        y = weights(tf.matmul(q, k, transpose_b=True) / 4) @ v
        return [y, *(tf.gradients(tf.square(y), [q, k, v]) if with_gradient else [])]

    return run


def compare(function, *calls, signature=None, after="tile_scores"):
    """Gives the graphs that a pass has changed."""
    ours, theirs = (
        wrap(function, signature, autograph=False) for wrap in (hr.function, tf.function)
    )
    with dumped(after) as graphs:
        for arguments in calls:
            arguments = [tf.constant(x) for x in arguments]
            for got, want in zip(ours(*arguments), theirs(*arguments), strict=True):
                assert_same(got.numpy(), want.numpy())
    return graphs


def operands(*heads, queries, keys, dtype=np.float32):
    lengths = [queries, keys, keys]
    return [normal(*heads, rows, 8, dtype=dtype, seed=i) for i, rows in enumerate(lengths)]


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("heads, length", [((2, 4), 257), ((), 701)])
def test_any_mask_is_tiled(weights, heads, length):
    assert compare(attention(WEIGHTS[weights]), operands(*heads, queries=length, keys=length + 9))


@pytest.mark.parametrize("weights", ["causal", "dropout"])
@pytest.mark.parametrize("heads, length", [((8,), 601), ((), 1601)])
def test_the_gradient_is_tiled(weights, heads, length):
    function = attention(WEIGHTS[weights], with_gradient=True)
    assert compare(function, operands(*heads, queries=length, keys=length, dtype=np.float64))


@pytest.mark.parametrize("with_gradient", [False, True])
def test_open_extents(with_gradient):
    sizes = [(2, 300, 310), (3, 5, 7), (2, 601, 500), (5, 450, 97), (2, 2, 9000)]
    calls = [operands(batch, 4, queries=m, keys=n, dtype=np.float64) for batch, m, n in sizes]
    signature = [tf.TensorSpec([None, 4, None, 8], tf.float64)] * 3
    assert compare(attention(WEIGHTS["causal"], with_gradient), *calls, signature=signature)


def test_rows_that_are_all_masked_are_nan_as_in_tensorflow():
    hidden = integers(8, 300, 1, high=9) == 0
    weights = lambda scores: tf.nn.softmax(tf.where(hidden, -math.inf, scores))
    assert compare(attention(weights), operands(8, queries=300, keys=300))


def is_streamed(function, *calls, signature=None):
    graphs = compare(function, *calls, signature=signature, after="stream_softmax")
    return any("while" in graph for graph in graphs)


@pytest.mark.parametrize("weights", [name for name in WEIGHTS if name != "squares"])
@pytest.mark.parametrize("heads, queries, keys", [((), 1024, 2048), ((2,), 701, 1531)])
def test_long_rows_get_an_online_softmax(weights, heads, queries, keys):
    assert is_streamed(attention(WEIGHTS[weights]), operands(*heads, queries=queries, keys=keys))


def test_an_online_softmax_takes_open_extents():
    calls = [operands(2, queries=m, keys=n) for m, n in [(600, 1300), (3, 200_001), (900, 1024)]]
    signature = [tf.TensorSpec([None, None, 8])] * 3
    assert is_streamed(attention(WEIGHTS["causal"]), *calls, signature=signature)


def test_an_online_softmax_keeps_nan_and_infinity():
    def run(q, k, v, bias):
        return tf.nn.softmax(tf.matmul(q, k, transpose_b=True) + bias) @ v

    q, k, v = operands(queries=512, keys=2000)
    bias = np.zeros((512, 2000), np.float32)
    bias[:, 1000:] = -1e9
    bias[0] = -math.inf
    bias[1, :900] = -math.inf
    bias[2] = np.finfo(np.float32).min
    bias[200, 1700], bias[400, 1700] = math.nan, math.inf
    spoilt = v.copy()
    spoilt[1900, 0], spoilt[1480, 1], spoilt[950, 2], spoilt[490, 3] = math.nan, *[math.inf] * 3
    assert is_streamed(run, [q, k, v, bias], [q, k, spoilt, bias])


def test_scores_that_are_returned_are_stored():
    def run(q, k, v):
        weights = tf.nn.softmax(tf.matmul(q, k, transpose_b=True))
        return weights, weights @ v

    assert not compare(run, operands(8, queries=300, keys=300))


def largest_frame(function, *arguments):
    with dumped("plan") as plans:
        hr.function(function, autograph=False)(*arguments)
    return max(
        int(bytes_) for plan in plans for bytes_ in re.findall(r"frame of (\d+) bytes", plan)
    )


@pytest.mark.parametrize("with_gradient", [False, True])
@pytest.mark.parametrize("heads", [1, 8])
def test_keras_needs_memory_linear_in_the_length(heads, with_gradient):
    layer = keras.layers.MultiHeadAttention(heads, 16)
    layer.build((1, None, 16), (1, None, 16))

    def run(x, mask):
        y = layer(x, x, value_mask=mask, use_causal_mask=True)
        return tf.gradients(tf.square(y), x) if with_gradient else y

    length = 4096
    x, mask = tf.constant(normal(1, length, 16)), tf.constant(np.arange(length)[None] < 4000)
    # One head's scores would take four bytes for each pair of positions, and a mask one.
    assert largest_frame(run, x, mask) < length * length
