"""Images of many heights and widths share a few plans, and get TensorFlow's answers."""

import pytest
import tensorflow as tf

import headrace as hr
from oracle import assert_same, normal
from staging import compiled_stages, with_gradient

# Every remainder by 4 occurs on both axes.
SIZES = [(2, 37, 50), (3, 40, 41), (5, 43, 64), (4, 66, 39), (2, 45, 48), (3, 52, 47), (6, 71, 38)]
SIZES += [(2, 38, 53), (7, 49, 55), (3, 64, 42), (2, 35, 61), (4, 58, 36)]


def convolved(x, window, channels, stride, padding="SAME"):
    weights = normal(window, window, x.shape[-1], channels) / window
    return tf.nn.conv2d(x, weights, stride, padding)


def classifier(x):
    x = tf.nn.max_pool2d(tf.nn.relu(convolved(x, 7, 8, 2)), 3, 2, "SAME")
    x = convolved(x, 3, 8, 2) + convolved(x, 1, 8, 2)
    return tf.reduce_mean(tf.nn.avg_pool2d(x, 2, 2, "SAME"), [1, 2])


def separable(x):
    x = tf.nn.depthwise_conv2d(x, normal(3, 3, 3, 2), [1, 2, 2, 1], "SAME")
    return convolved(x, 5, 4, 3), tf.nn.max_pool2d(x, 2, 2, "VALID")


def segmenter(x):
    coarse = tf.nn.avg_pool2d(convolved(x, 3, 3, 2), 3, 2, "SAME")
    size = tf.shape(x)[1:3]
    smooth = tf.image.resize(coarse, size) + tf.image.resize(coarse, size, "nearest") + x
    return smooth, tf.image.resize(coarse, 2 * tf.shape(coarse)[1:3], "nearest")


def upsampler(x):
    shape = tf.shape(x)
    doubled = [shape[0], 2 * shape[1], 2 * shape[2], 4]
    y = tf.nn.conv2d_transpose(x, normal(3, 3, 4, 3), doubled, 2)
    return tf.nn.depth_to_space(y + tf.nn.conv2d_transpose(x, normal(2, 2, 4, 3), doubled, 2), 2)


def stages_for(program, shape, sizes):
    signature = [tf.TensorSpec(shape)]
    ours, theirs = hr.function(program, signature), tf.function(program, signature)
    with compiled_stages() as stages:
        for size in sizes:
            x = normal(*size, 3)
            for got, want in zip(tf.nest.flatten(ours(x)), tf.nest.flatten(theirs(x)), strict=True):
                assert_same(got.numpy(), want.numpy(), 2e-4, str(size))
    return stages


@pytest.mark.parametrize("program", [classifier, separable, segmenter, upsampler])
def test_heights_and_widths_share_plans(program):
    assert len(stages_for(program, [None, None, None, 3], SIZES)) <= 3


@pytest.mark.parametrize("program", [classifier, separable, segmenter])
def test_images_smaller_than_a_window(program):
    stages_for(program, [None, None, None, 3], [(2, 9, 12), (1, 3, 4), (2, 4, 7), (0, 5, 6)])


@pytest.mark.parametrize("program", [classifier, separable, segmenter, upsampler])
def test_gradients_share_plans_between_batches(program):
    sizes = [(batch, 13, 10) for batch in (2, 5, 4, 7, 6, 9)]
    assert len(stages_for(with_gradient(program), [None, 13, 10, 3], sizes)) <= 2


@pytest.mark.parametrize("program", [classifier, segmenter])
def test_gradients_of_open_images(program):
    stages_for(with_gradient(program), [None, None, None, 3], SIZES[:4])
