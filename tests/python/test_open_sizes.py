"""Once a size has varied, a new size compiles nothing and still gets TensorFlow's answer."""

import numpy as np
import pytest
import tensorflow as tf

import headrace as hr
from oracle import assert_same, normal
from staging import compiled_stages

WEIGHTS = normal(12, 20, seed=1)
FILTER = normal(3, 3, 3, 8, seed=2)


def dense(x):
    return tf.nn.softmax(tf.nn.relu(tf.tensordot(x, WEIGHTS, 1)) + 1)


def attention(x):
    return tf.nn.softmax(tf.matmul(x, x, transpose_b=True) / 12) @ x


def layer_norm(x):
    mean, variance = tf.nn.moments(x, [-1], keepdims=True)
    return (x - mean) * tf.math.rsqrt(variance + 1e-3)


def differences(x):
    return tf.concat([x[:, 1:] - x[:, :-1], tf.pad(x, [[0, 0], [2, 1], [0, 0]])], 1)


def positions(x):
    steps = tf.cast(tf.range(tf.shape(x)[1]), tf.float32)
    return tf.reshape(x * steps[:, None], [-1, 4]) / tf.cast(tf.size(x), tf.float32)


def masked(x):
    return tf.reduce_mean(tf.boolean_mask(x, x[..., 0] > -1), 0)


def grouped(x):
    rows = tf.reshape(x, [-1, 12])
    distinct, places = tf.unique(tf.cast(rows[:, 0] * 3, tf.int32))
    return tf.math.unsorted_segment_sum(rows, places, tf.size(distinct))


def resized(x):
    image = tf.reshape(x, [1, tf.shape(x)[0], -1, 3])
    return tf.nn.conv2d(tf.image.resize(image, [16, 16]), FILTER, 2, "SAME")


def recurrent(x):
    return tf.scan(lambda state, row: tf.tanh(state + row), tf.transpose(x, [1, 0, 2]))


def growing(x):
    def step(i, cache):
        return i + 1, tf.concat([cache, tf.reduce_mean(cache, 0, keepdims=True)], 0)

    shapes = tf.TensorShape([]), tf.TensorShape([None, 12])
    return tf.while_loop(lambda i, _: i < tf.shape(x)[0], step, (0, x[0]), shapes)[1]


PROGRAMS = [dense, attention, layer_norm, differences, positions, masked, grouped, resized]
PROGRAMS += [recurrent, growing]


def comparer(program):
    """Gives a function that compares the program's two runs on an input of a batch and a length."""
    signature = [tf.TensorSpec([None, None, 12])]
    ours, theirs = hr.function(program, signature), tf.function(program, signature)

    def compare(batch, length):
        x = normal(batch, length, 12, seed=batch + length)
        assert_same(ours(x).numpy(), theirs(x).numpy(), 1e-4, f"{batch} by {length}")

    return compare


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_new_size_compiles_nothing(program):
    compare = comparer(program)
    with compiled_stages() as first:
        for batch, length in (4, 9), (6, 7), (5, 11):
            compare(batch, length)
    with compiled_stages() as later:
        for batch, length in (3, 8), (7, 7), (2, 131), (40, 5), (17, 33):
            compare(batch, length)
    assert first
    assert later == []


@pytest.mark.parametrize("program", [dense, attention, differences, positions, masked, grouped])
def test_sizes_of_one_and_zero_follow_other_sizes(program):
    compare = comparer(program)
    for batch, length in (3, 3), (5, 5), (1, 4), (4, 1), (0, 3), (3, 0), (1, 1), (6, 2):
        compare(batch, length)


def test_a_broadcast_is_decided_for_each_call():
    add = hr.function(tf.add, [tf.TensorSpec([None])] * 2)
    for left, right in (3, 3), (4, 4), (5, 1), (1, 6), (7, 7), (1, 1), (8, 1):
        x, y = normal(left), normal(right, seed=1)
        np.testing.assert_array_equal(add(x, y), x + y)
    with pytest.raises((hr.Error, tf.errors.InvalidArgumentError), match=r"\[9\].*\[2\]"):
        add(normal(9), normal(2))


def test_a_slice_is_clipped_for_each_call():
    head = hr.function(lambda x: (x[:5], x[-3:], x[2:9:3]), [tf.TensorSpec([None])])
    for length in 12, 20, 5, 4, 2, 1, 0, 9, 8, 30:
        x = normal(length)
        for got, want in zip(head(x), (x[:5], x[-3:], x[2:9:3]), strict=True):
            np.testing.assert_array_equal(got, want)
