"""NaN and infinities stand where TensorFlow's kernels put them, each by its own rule."""

import itertools

import numpy as np
import pytest
import tensorflow as tf

from oracle import check, check_error, check_op, gradients, integers, updated

raw = tf.raw_ops
nan, inf = np.nan, np.inf
FLOATS = [np.float16, np.float32, np.float64]


def triples(dtype=np.float32):
    """Every run of three values from five, one a row."""
    return np.array(list(itertools.product([nan, -inf, inf, 1, 2], repeat=3)), dtype)


def sprinkled(*shape, dtype=np.float32):
    """Small whole numbers, with NaN and infinities in half of the places."""
    values = np.array([nan, nan, -inf, -inf, inf, -2, -1, 0, 1, 2], dtype)
    return values[integers(*shape, high=len(values))]


@pytest.mark.parametrize("dtype", FLOATS)
def test_reductions_and_positions(dtype):
    def everything(x):
        return [f(x, 1) for f in (tf.reduce_max, tf.reduce_min, tf.argmax, tf.argmin)]

    limits = np.finfo(dtype)
    ends = np.array([[-inf, limits.min, nan], [inf, limits.max, nan]], dtype)
    check(everything, np.concatenate([triples(dtype), ends]), tolerance=0)


def test_the_top_one_skips_nan():
    x = np.float32([[nan, 1, 2], [nan, 2, 1], [1, nan, 3], [nan, nan, nan]])
    check(lambda x: tf.math.top_k(x, 1), x, tolerance=0)


def test_clip_ignores_a_bound_of_nan():
    x, low, high = triples().T
    check_op("ClipByValue", t=x, clip_value_min=low, clip_value_max=high, tolerance=0)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("columns", [1, 3, 35])
def test_segments(dtype, columns):
    ids = np.repeat(np.arange(40), np.arange(40) % 5).astype(np.int32)

    def everything(x, ids, mixed):
        return [
            [f(x, ids) for f in (tf.math.segment_max, tf.math.segment_min)],
            tf.math.unsorted_segment_max(x, mixed, 31),
            tf.math.unsorted_segment_min(x, mixed, 31),
        ]

    mixed = integers(len(ids), low=-1, high=30)
    check(everything, sprinkled(len(ids), columns, dtype=dtype), ids, mixed, tolerance=0)


def test_sparse_maxima():
    def everything(x, y):
        places = np.argwhere(np.ones((125, 3)))
        a, b = (tf.SparseTensor(places, v, [125, 3]) for v in (x, y))
        return tf.sparse.reduce_max(a, 1), tf.sparse.maximum(a, b), tf.sparse.minimum(a, b)

    check(everything, triples().ravel(), sprinkled(375), tolerance=0)


@pytest.mark.parametrize("kind", ["Max", "Min"])
@pytest.mark.parametrize("columns", [1, 35])
def test_scatters(kind, columns):
    def everything(x, indices, updates):
        on_tensor = getattr(raw, f"TensorScatter{kind}")
        by_row = getattr(raw, f"ResourceScatter{kind}")
        by_place = getattr(raw, f"ResourceScatterNd{kind}")
        return [
            on_tensor(tensor=x, indices=indices[:, None], updates=updates),
            updated(lambda v: by_row(resource=v, indices=indices, updates=updates), x),
            updated(lambda v: by_place(ref=v, indices=indices[:, None], updates=updates), x),
        ]

    arguments = sprinkled(30, columns), integers(60, high=30), sprinkled(60, columns)
    check(everything, *arguments, tolerance=0)


@pytest.mark.parametrize(("window", "stride", "padding"), [(2, 2, "VALID"), (3, 2, "SAME")])
def test_max_pools(window, stride, padding):
    def everything(x, ddx):
        options = {"ksize": [1, window, window, 1], "strides": [1, stride, stride, 1]}
        y = raw.MaxPool(input=x, padding=padding, **options)
        picked, places = raw.MaxPoolWithArgmax(input=x, padding=padding, **options)
        return [
            [y, picked, places, gradients(y, x), gradients(picked, x)],
            raw.MaxPoolGradGrad(orig_input=x, orig_output=y, grad=ddx, padding=padding, **options),
        ]

    check(everything, sprinkled(3, 9, 7, 11), integers(3, 9, 7, 11, low=1, dtype=np.float32))


@pytest.mark.parametrize("padding", ["VALID", "SAME"])
@pytest.mark.parametrize("channels", [1, 3, 16])
def test_max_pools_of_volumes(channels, padding):
    def everything(x):
        y = tf.nn.max_pool3d(x, [2, 1, 2], 1, padding)
        return y, gradients(y, x), tf.nn.max_pool3d(x, 1, 1, padding)

    check(everything, sprinkled(2, 4, 3, 5, channels))


def test_other_pools():
    def everything(x):
        across = [1, 1, 1, 3]
        return [
            raw.MaxPool(input=x, ksize=across, strides=across, padding="VALID"),
            tf.nn.fractional_max_pool(x, [1, 1.5, 1.5, 1], seed=1),
            tf.nn.dilation2d(x, tf.ones([2, 2, 6]), [1] * 4, "SAME", "NHWC", [1] * 4),
        ]

    check(everything, sprinkled(2, 7, 6, 6), tolerance=0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_scans(dtype):
    def everything(x):
        scans = tf.cumsum, tf.math.cumprod, tf.math.cumulative_logsumexp
        return [
            scan(x, 1, exclusive=flag, reverse=flag) for scan in scans for flag in (False, True)
        ]

    check(everything, triples(dtype))


def test_determinants():
    matrices = np.float32(list(itertools.product([nan, inf, 0, -2], repeat=4))).reshape(-1, 2, 2)
    check(lambda x: [tf.linalg.det(x), tf.linalg.slogdet(x)], matrices)


def test_inverses():
    matrices = np.float32([[[1, nan], [0, 1]], [[2, 1], [1, nan]], [[inf, 0], [0, 1]]])
    check(lambda x: [tf.linalg.inv(x), tf.linalg.lu(x)], matrices)
    for matrix in ([[nan, 0], [0, 1]], [[2, 0], [nan, 1]]):
        check_error(tf.linalg.inv, np.float32(matrix), match="not invertible.*NaN")


@pytest.mark.parametrize("fast", [True, False])
def test_least_squares(fast):
    matrices = np.float32([[[2, nan], [0, 1], [1, 1]], [[2, 1], [0, 1], [1, 1]]])
    right = np.ones((2, 3, 1), np.float32)
    check_op("MatrixSolveLs", matrix=matrices, rhs=right, l2_regularizer=0.0, fast=fast)


def test_ranges_that_other_ops_measure():
    def everything(x):
        return tf.image.rgb_to_hsv(x), tf.quantization.quantize_and_dequantize_v2(x, 0, 0)

    check(everything, np.float32([[nan, 1, 0.5], [4, nan, 0.5], [1, 3, nan], [0.5, 0.25, 2]]))
