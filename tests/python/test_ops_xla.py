"""The ops that only XLA runs."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.compiler.xla import xla_data_pb2

import headrace as hr
from oracle import Program, check, convolution_axes, integers, normal


def check_with_xla(function, *arguments):
    check(function, *arguments, like=tf.function(function, jit_compile=True, autograph=False))


@pytest.mark.parametrize("starts", [[1, 2, 3], [-3, 0, 99]])
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_dynamic_slices_clamp_their_starts(starts, dtype):
    def everything(x, update, fed):
        return [
            [
                [xla.dynamic_slice(x, at, sizes) for sizes in ([2, 3, 4], [4, 1, 19], [0, 5, 1])],
                [xla.dynamic_update_slice(x, u, at) for u in (update, x[:, :1] + 1, x + 1, x[:0])],
            ]
            for at in (fed, starts, [1, fed[1], 0])
        ]

    x, update = integers(4, 5, 19, dtype=dtype), integers(2, 3, 4, low=-9, dtype=dtype)
    check_with_xla(everything, x, update, np.int32(starts))


def test_a_cache_that_a_loop_fills():
    def fill(cache):
        def step(i, cache):
            last = xla.dynamic_slice(cache, [0, i - 1, 0], [2, 1, 3])
            return i + 1, xla.dynamic_update_slice(cache, 2 * last, [0, i, 0])

        return tf.while_loop(lambda i, _: i < 8, step, [1, cache])[1]

    check_with_xla(fill, normal(2, 6, 3))


def test_their_relatives():
    def everything(x, row):
        return [
            xla.pad(x, 7.0, [1, -2], [-1, 3], [2, 1]),
            gen_xla_ops.xla_einsum(x, x, "ab,cb->ac"),
            gen_xla_ops.xla_broadcast_helper(row, x, [0]),
            gen_xla_ops.xla_optimization_barrier([x, row]),
            gen_xla_ops.xla_set_bound(tf.size(x), 99),
            gen_xla_ops.xla_sharding(x),
        ]

    check_with_xla(everything, normal(3, 4), normal(3))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, at: xla.dynamic_slice(x, at, [4, 1]), "cannot take 4"),
        (lambda x, at: xla.dynamic_slice(x, at[:1], [1, 1]), "start indices"),
        (lambda x, at: xla.dynamic_update_slice(x[:2], x, at), "cannot take 3"),
    ],
)
def test_slices_that_do_not_fit(function, message):
    program = Program(function, normal(3, 4), np.int32([0, 0]))
    with pytest.raises(hr.Error, match=message):
        program.model().run(program.feeds)


def whole_range(*shape, dtype=np.int8, seed=0):
    """Values of an 8-bit dtype, of which many lie at its ends."""
    limits = np.iinfo(dtype)
    values = integers(*shape, low=limits.min - 60, high=limits.max + 60, seed=seed)
    return values.clip(limits.min, limits.max).astype(dtype)


def dot(a, b, summed, batch=((), ()), dtype=None):
    """`summed` and `batch` are each a pair: the axes of `a`, and those of `b`."""
    axes = xla_data_pb2.DotDimensionNumbers(
        lhs_contracting_dimensions=summed[0],
        rhs_contracting_dimensions=summed[1],
        lhs_batch_dimensions=batch[0],
        rhs_batch_dimensions=batch[1],
    ).SerializeToString()
    if dtype is None:
        return gen_xla_ops.xla_dot(a, b, axes, "")
    return gen_xla_ops.xla_dot_v2(a, b, axes, "", dtype)


@pytest.mark.parametrize("dtype", [None, tf.int32])
def test_dot_takes_its_axes_in_any_order(dtype):
    make = whole_range if dtype else normal

    def everything(a, b):
        return [
            dot(a, b, ([2], [0]), dtype=dtype),
            dot(a, b, ([2, 0], [0, 3]), ([1], [2]), dtype),
            dot(a, b, ([], []), ([2, 0], [0, 3]), dtype),
            dot(a[0, 0], b[:, 0, 0, 0], ([0], [0]), dtype=dtype),
            dot(a[:, :, :0], b[:0], ([2], [0]), dtype=dtype),
            dot(tf.constant(make(3, 5, 19)), a, ([2], [2]), ([0], [1]), dtype),
        ]

    check_with_xla(everything, make(2, 3, 19), make(19, 4, 3, 2))


def test_dot_of_mixed_dtypes():
    def everything(signed, unsigned, floats):
        pairs = [(signed, signed, tf.int32), (unsigned, signed, tf.int32), (signed, signed, None)]
        pairs += [(unsigned, unsigned, tf.int64), (floats, signed, tf.float32)]
        pairs += [(tf.cast(floats, tf.bfloat16), tf.cast(floats, tf.bfloat16), tf.float32)]
        return [dot(a, b, ([1], [1]), dtype=dtype) for a, b, dtype in pairs]

    signed, unsigned = whole_range(5, 1031), whole_range(5, 1031, dtype=np.uint8)
    signed[0], signed[1], unsigned[0] = -128, 127, 255
    check_with_xla(everything, signed, unsigned, integers(5, 1031, low=-9, dtype=np.float32))


def conv(x, w, names=("NHWC", "HWIO", "NHWC"), dtype=None, batch_groups=1, **changes):
    axes = xla_data_pb2.ConvolutionDimensionNumbers(**convolution_axes(*names))
    spatial = axes.input_spatial_dimensions
    ones = tf.ones(len(spatial), tf.int32)
    options = {"window_strides": ones, "lhs_dilation": ones, "rhs_dilation": ones}
    options |= {"padding": tf.zeros([len(spatial), 2], tf.int32), "feature_group_count": 1}
    options |= {"dimension_numbers": axes.SerializeToString(), "precision_config": ""} | changes
    if dtype is None:
        return gen_xla_ops.xla_conv(x, w, **options)
    options |= {"preferred_element_type": dtype, "batch_group_count": batch_groups}
    return gen_xla_ops.xla_conv_v2(x, w, **options)


@pytest.mark.parametrize("dtype", [tf.float32, tf.int32])
def test_conv(dtype):
    def everything(x, w):
        def typed(x, w, *names, **options):
            return conv(x, w, *names, dtype=dtype, **options)

        return [
            conv(x, w),
            typed(x, w, window_strides=[2, 3], padding=[[1, 2], [0, 3]]),
            typed(x, w, padding=[[-1, 2], [3, -2]], lhs_dilation=[2, 3], rhs_dilation=[3, 1]),
            # XLA reads outside an image of floats that is cropped like this.
            typed(x, w, padding=[[-1, 1], [0, -1]]) if dtype.is_integer else None,
            typed(x, w, rhs_dilation=[9, 1]),
            typed(x, w[:, :, :1], feature_group_count=4, padding=[[1, 1], [1, 1]]),
            typed(x, w[:, :, :2], feature_group_count=2),
            typed(x, w, batch_groups=2),
            typed(x, w, ("CWNH", "WOIH", "HCWN"), padding=[[3, 3], [0, 1]]),
            typed(x[:, 0], w[0], ("NWC", "WIO", "CNW")),
        ]

    make = whole_range if dtype == tf.int32 else normal
    check_with_xla(everything, make(4, 6, 7, 4), make(3, 2, 4, 8))


def gather(x, starts, sizes, offsets, collapsed, indexed, along, **batching):
    axes = xla_data_pb2.GatherDimensionNumbers(
        offset_dims=offsets,
        collapsed_slice_dims=collapsed,
        start_index_map=indexed,
        index_vector_dim=along,
        **batching,
    )
    return gen_xla_ops.xla_gather(x, starts, sizes, axes.SerializeToString(), False)


@pytest.mark.parametrize(("dtype", "index_dtype"), [(np.int8, np.int32), (np.float32, np.int64)])
def test_gather_clamps_its_starts(dtype, index_dtype):
    def everything(x, starts):
        paired = {"operand_batching_dims": [1], "start_indices_batching_dims": [1]}
        return [
            gather(x, starts, [1, 5, 19], [3, 4], [0], [0], 3),
            gather(x, starts, [2, 3, 4], [0, 2, 4], [], [2, 0], 2),
            gather(x, starts, [3, 1, 1], [1], [1, 2], [1, 2, 0], 0),
            gather(x, starts[0, 0], [1, 2, 7], [0, 1], [0], [1, 2], 0),
            gather(x, starts, [4, 0, 1], [2, 3], [2], [1, 2], 2),
            gather(x, starts, [2, 1, 1], [1], [2], [2, 0], 2, **paired),
        ]

    starts = integers(3, 5, 2, low=-2, high=21, dtype=index_dtype)
    starts[0, :2, 0] = np.iinfo(index_dtype).min, np.iinfo(index_dtype).max
    check_with_xla(everything, integers(4, 5, 19, high=99, dtype=dtype), starts)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: dot(x, x, ([4], [0])), "axis 4"),
        (lambda x: dot(x, x, ([0], [0]), ([0], [0])), "axis 0 twice"),
        (lambda x: dot(x, x, ([0], [1])), "contracting axes"),
        (lambda x: dot(x, x, ([0], [0]), ([1], [])), "batch axes"),
        (lambda x: gen_xla_ops.xla_dot(x, x, b"\x0a\x09", ""), "dimension_numbers"),
        (lambda x: conv(x, x), "5 channels"),
        (lambda x: conv(x, x, ("NWC", "WIO", "NWC")), "name 3 axes"),
        (lambda x: conv(x, x, window_strides=[0, 1]), "window_strides"),
        (lambda x: conv(x, x, lhs_dilation=[1]), "lhs_dilation"),
        (lambda x: conv(x, x, feature_group_count=-1), "feature_group_count"),
        (lambda x: conv(x[..., :4], x, padding=[[0, 0]]), "padding"),
        (lambda x: conv(x[..., :4], x, dtype=tf.float32, batch_groups=5), "batch_group_count"),
        (lambda x: gather(x, [0], [1, 3, 4, 6], [0, 1, 2], [0], [0], 0), "slice_sizes"),
        (lambda x: gather(x, [0], [2, 3, 4, 5], [0, 1, 2], [0], [0], 0), "must be 1"),
        (lambda x: gather(x, [0], [1, 3, 4, 5], [0, 2, 1], [0], [0], 0), "offset_dims"),
        (lambda x: gather(x, [0], [1, 3, 4, 5], [0, 1, 3], [0], [0], 0), "axis 3"),
        (lambda x: gather(x, [0], [1, 3, 4, 5], [0, 1, 2], [0], [0, 1], 0), "start_index_map"),
        (lambda x: gather(x, [0], [1, 3, 4, 5], [0, 1, 2], [0], [0], 2), "index_vector_dim"),
    ],
)
def test_dimension_numbers_and_windows_that_do_not_fit(function, message):
    def unchecked(x):
        # If TensorFlow knows the rank, it refuses these while it traces, or crashes.
        return function(tf.compat.v1.placeholder_with_default(x, None))

    program = Program(unchecked, normal(2, 3, 4, 5))
    with pytest.raises(hr.Error, match=message):
        program.model().run(program.feeds)
