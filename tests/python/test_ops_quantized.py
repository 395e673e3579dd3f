"""The ops on uniformly quantised tensors. A level that is off by one is a fault, so all is exact.

TensorFlow reads a qint32 through a float32, so it is an oracle only for levels that one can hold.
"""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.util.quantization import uniform_quant_ops_attr_pb2 as attr_pb2

import headrace as hr
from oracle import (
    Program,
    assert_same,
    check,
    check_error,
    convolution_axes,
    integers,
    normal,
    uniform,
)

raw = tf.raw_ops
Axes = attr_pb2.UniformQuantizedConvolutionDimensionNumbersAttr
LOWEST, HIGHEST = -(2**31), 2**31 - 1
BYTE, WORD = (-128, 127), (LOWEST, HIGHEST)
# Scales and zero points that change nothing, for a whole tensor and for three channels.
ONE, THREE = [1.0, 0], [[1.0] * 3, [0] * 3]


def levels(*shape, seed=0):
    return integers(*shape, low=-128, high=128, dtype=np.int8, seed=seed)


def scales(*shape, seed=0):
    return uniform(*shape, low=0.01, high=0.2, seed=seed)


def zero_points(*shape, seed=0):
    return integers(*shape, low=-128, high=128, seed=seed)


def quantized(x):
    x = tf.convert_to_tensor(x)
    return tf.bitcast(x, {tf.int8: tf.qint8, tf.int32: tf.qint32}[x.dtype])


def plain(x):
    return tf.bitcast(x, {tf.qint8: tf.int8, tf.qint32: tf.int32}[x.dtype])


def described(prefix, scale, axis=-1, bounds=BYTE):
    """The arguments that say how a tensor is quantised. `scale` is (scales, zero points)."""
    names = ["scales", "zero_points", "quantization_axis"]
    names += ["quantization_min_val", "quantization_max_val"]
    return {prefix + n: value for n, value in zip(names, [*scale, axis, *bounds], strict=True)}


def axis_if_vector(scale, axis):
    return axis if tf.convert_to_tensor(scale[0]).shape.rank else -1


def scale_of(*shape, seed=0):
    return [scales(*shape, seed=seed), zero_points(*shape, seed=seed)]


@pytest.mark.parametrize(("dtype", "bounds"), [(tf.qint8, (-127, 127)), (tf.qint32, WORD)])
def test_quantize_and_dequantize(dtype, bounds):
    def round_trips(x, one, each):
        results = []
        for options in (described("", one, -1, bounds), described("", each, 1, bounds)):
            q = raw.UniformQuantize(input=x, Tout=dtype, **options)
            short = quantized(tf.clip_by_value(plain(q), -(2**24), 2**24)) if dtype.size > 1 else q
            results += [plain(q), raw.UniformDequantize(input=short, Tout=tf.float32, **options)]
        return results

    halves = np.arange(-16, 16, dtype=np.float32) / 4
    extremes = np.float32([1e7 + 1, -1e7 - 1, 1e9, -1e9, 3e38, np.inf, -np.inf, np.nan] * 4)
    x = np.stack([halves, extremes, 30 * normal(32)], axis=1)
    check(round_trips, x, [np.float32(0.5), np.int32(3)], scale_of(3), tolerance=0)


def requantize(x, source, target, axes=(-1, -1), bounds=BYTE):
    options = described("input_", source, axes[0]) | described("output_", target, axes[1], bounds)
    return plain(raw.UniformRequantize(input=quantized(x), Tout=tf.qint8, **options))


def test_requantize():
    def every_form(narrow, wide, one, other, each, each_other):
        return [
            requantize(x, source, target, axes, (-100, 127))
            for x in (narrow, wide)
            for source, target, axes in [
                (one, other, (-1, -1)),
                (each, other, (1, -1)),
                (one, each, (-1, 1)),
                (each, each_other, (1, 1)),
                ([0.5, 3], [0.5, -4], (-1, -1)),
            ]
        ]

    arguments = [scale_of(), scale_of(seed=1), scale_of(3), scale_of(3, seed=1)]
    check(every_form, levels(5, 3, 19), integers(5, 3, 19, low=-500, high=500), *arguments)


def add(x, y, left, right, result, axes=(-1, -1, -1), bounds=WORD):
    options = described("lhs_", left, axes[0]) | described("rhs_", right, axes[1])
    options |= described("output_", result, axes[2], bounds)
    return plain(raw.UniformQuantizedAdd(lhs=quantized(x), rhs=quantized(y), **options))


def test_rescaling_at_the_ends_of_its_range():
    # The factors lie on either side of 2^-32 and 2^30, where TensorFlow's fixed point gives out.
    powers = np.float32(2) ** np.float32([-90, -34, -33, -32, -31, -30, -1, 0, 1, 29, 30, 31, 90])
    source = np.concatenate([powers, np.nextafter(powers, np.float32(0)), powers * 1.37])
    ends = [LOWEST, LOWEST + 128, -3, -2, -1, 0, 1, 2, 3, HIGHEST - 127]
    x = np.concatenate([np.int32(ends), 128 * integers(21, low=-(2**24), high=2**24)])
    x = np.repeat(x[:, None], len(source), axis=1)

    def rescale(x, scale, result):
        # Requantising gives only 8 bits, so a sum with zero shows the longer results.
        factors = scale[0] / result[0]
        fitting = tf.where(abs(tf.cast(x, tf.float32)) * factors < 2**23, x, 0)
        wide = add(fitting, 0, [scale[0], 0 * scale[1]], ONE, result, (1, -1, -1))
        return wide, requantize(x, scale, result, (1, -1))

    scale = [source, np.zeros(len(source), np.int32)]
    check(rescale, x, scale, [np.float32(1), np.int32(0)])
    check(rescale, x, scale, [np.float32(0.3), np.int32(7)])


def test_add_and_clip():
    def everything(x, row, one, other, each, each_other, low, high):
        def clip(low, high, scale, axis):
            bounds = {"min": quantized(low), "max": quantized(high)}
            options = described("", scale, axis, WORD)
            return plain(raw.UniformQuantizedClipByValue(operand=quantized(x), **bounds, **options))

        return [
            add(x, row, one, other, one, bounds=(-900, 700)),
            add(row, x, each, each_other, other, (0, 1, -1)),
            add(row, x, each, each_other, each, (0, 1, 1)),
            add(x[:, :1], row, [0.25, 1], [0.25, 2], [0.25, 3]),
            clip(low, high, each, 1),
            clip(low[0], high[0], one, -1),
        ]

    x, row = integers(7, 3, low=-999, high=999), integers(3, low=-999, high=999)
    arguments = [scale_of(), scale_of(seed=1), scale_of(3), scale_of(3, seed=1)]
    check(everything, x, row, *arguments, np.int32([-5, 0, 90]), np.int32([300, 0, -90]))


def dot(x, w, left, right, result, bounds=WORD, **changes):
    options = described("lhs_", left) | described("rhs_", right, axis_if_vector(right, 1))
    options |= described("output_", result, axis_if_vector(result, 1), bounds) | changes
    return plain(
        raw.UniformQuantizedDot(lhs=quantized(x), rhs=quantized(w), Tout=tf.qint32, **options)
    )


def hybrid_dot(x, w, right):
    options = described("rhs_", right, axis_if_vector(right, 1))
    return raw.UniformQuantizedDotHybrid(lhs=x, rhs=quantized(w), Tout=tf.float32, **options)


@pytest.mark.parametrize(
    ("rows", "depth", "columns"), [(7, 37, 19), (1, 5, 1), (2, 0, 3), (0, 4, 3)]
)
def test_dot(rows, depth, columns):
    weights = levels(depth, columns)

    def every_form(x, w, one, other, each, each_other):
        return [
            dot(x, w, one, other, [0.001, 5]),
            dot(x, w, one, each, other, (-500, 900)),
            dot(x, w, one, each, each_other),
            dot(x, tf.constant(weights), [0.5, -7], [0.25, 0], [0.125, 0]),
            dot(x, tf.constant(weights), [0.3, 0], [0.2, 9], [0.07, 0]),
        ]

    arguments = [scale_of(), scale_of(seed=1), scale_of(columns), scale_of(columns, seed=1)]
    check(every_form, levels(rows, depth), weights, *arguments)


def test_the_largest_products_are_exact():
    x = np.repeat(np.int8([[-128], [127]]), 4099, axis=1)
    pairs = [(a, b) for a in (0, *BYTE) for b in (0, *BYTE)]

    def products(x, shape):
        w = tf.constant(np.repeat(np.int8([[-128, 127]]), 4099, axis=0))
        return [dot(x, w, [1.0, a], [tf.ones(shape), tf.fill(shape, b)], ONE) for a, b in pairs]

    # With one scale for all columns, TensorFlow sums in float32.
    check(lambda x: products(x, [2]), x)
    check(lambda x: products(x, []), x, like=lambda x: products(x, [2]))


def test_hybrid_dot_measures_each_row():
    x = normal(12, 37) * np.float32(10) ** integers(12, 1, low=-6, high=6, dtype=np.float32)
    x[0], x[1], x[2], x[3], x[4] = 0, abs(x[1]), -abs(x[2]), 5, 1e-37 * np.sign(x[4])
    x[5] = np.linspace(-1, 1, 37)
    weights = levels(37, 19)

    def every_form(x, w, one, each):
        known = hybrid_dot(x, tf.constant(weights), [0.1, 0])
        return hybrid_dot(x, w, one), hybrid_dot(x, w, each), known

    check(every_form, x, weights, scale_of(), scale_of(19), tolerance=0)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_spoils_its_row_alone(value):
    x = normal(3, 37)
    program = Program(lambda x: hybrid_dot(x, tf.constant(levels(37, 5)), [0.1, 0]), x.copy())
    with program.session() as session:
        (expected,) = session.run(program.outputs, program.feeds)
    x[1, 7] = value
    (got,) = program.model().run(dict.fromkeys(program.feeds, x)).values()
    assert not np.isfinite(got[1]).any()
    assert_same(got[::2], expected[::2], 0)


def layout(*names):
    return Axes(**convolution_axes(*names)).SerializeToString()


def convolution(x, w, left, right, result, axes=(-1, -1), **window):
    options = described("lhs_", left) | described("rhs_", right, axes[0])
    options |= described("output_", result, axes[1], WORD) | {"padding": "VALID"} | window
    x, w = quantized(x), quantized(w)
    return plain(raw.UniformQuantizedConvolution(lhs=x, rhs=w, Tout=tf.qint32, **options))


def hybrid_convolution(x, w, right, axis=-1, **window):
    options = described("rhs_", right, axis) | {"padding": "VALID"} | window
    return raw.UniformQuantizedConvolutionHybrid(
        lhs=x, rhs=quantized(w), Tout=tf.float32, **options
    )


USUAL = ("NHWC", "HWIO", "NHWC")
SAME = {"padding": "SAME"}
SPREAD = {"lhs_dilation": [2, 3], "rhs_dilation": [3, 1]}
CONVOLUTIONS = {
    "default layout": (None, (2, 3, 6, 7), (4, 3, 2, 3), {}),
    "strided": (USUAL, (2, 8, 7, 3), (3, 3, 3, 5), SAME | {"window_strides": [2, 3]}),
    "no images": (USUAL, (0, 4, 4, 3), (3, 3, 3, 5), SAME),
    "depthwise": (USUAL, (2, 5, 6, 4), (3, 3, 1, 8), SAME | {"feature_group_count": 4}),
    "dilated": (USUAL, (1, 5, 4, 6), (2, 3, 3, 4), SAME | SPREAD | {"feature_group_count": 2}),
    "batch groups": (USUAL, (6, 4, 4, 2), (2, 2, 2, 6), SAME | {"batch_group_count": 3}),
    "both groups": (
        ("NWC", "WIO", "NWC"),
        (4, 5, 6),
        (2, 2, 12),
        {"batch_group_count": 2, "feature_group_count": 3},
    ),
    "shuffled": (
        ("WCDNH", "OHIWD", "CHNDW"),
        (4, 3, 5, 2, 6),
        (4, 3, 3, 1, 2),
        {"padding": "EXPLICIT", "explicit_padding": [1, 0, 2, 3, 0, 1]},
    ),
}


@pytest.mark.parametrize("case", CONVOLUTIONS)
def test_convolution(case):
    names, image, kernel, window = CONVOLUTIONS[case]
    axes = (names[1].index("O"), names[2].index("C")) if names else (0, 1)
    window = window | {"dimension_numbers": layout(*names) if names else ""}
    weights, channels = levels(*kernel), kernel[axes[0]]

    def every_form(x, floats, w, one, each, each_other):
        known = tf.constant(weights)
        return [
            convolution(x, w, one, each, each_other, axes, **window),
            convolution(x, known, [0.3, -128], [0.2, 0], [0.05, 3], **window),
            hybrid_convolution(floats, w, each, axes[0], **window),
            hybrid_convolution(floats, known, [0.2, 0], **window),
        ]

    arguments = [scale_of(), scale_of(channels), scale_of(channels, seed=1)]
    check(every_form, levels(*image), normal(*image) + 1, weights, *arguments, tolerance=0)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: dot(x, x, ONE, ONE, ONE), "cannot multiply"),
        (lambda x: dot(x[0], x, ONE, ONE, ONE), "rank 2"),
        (lambda x: dot(x, tf.transpose(x), [0.0, 0], ONE, ONE), "positive"),
        (lambda x: dot(x, tf.transpose(x), [np.inf, 0], ONE, ONE), "finite"),
        (lambda x: dot(x, tf.transpose(x), ONE, THREE, ONE), "scales must have shape"),
        (lambda x: dot(tf.transpose(x), x, ONE, ONE, THREE), "only if rhs does"),
        (lambda x: dot(tf.transpose(x), x, ONE, ONE, ONE, rhs_quantization_axis=0), "-1 or 1"),
        (lambda x: dot(tf.transpose(x), x, ONE, ONE, ONE, lhs_quantization_axis=1), "must be -1"),
        (lambda x: hybrid_dot(tf.ones([1, 2]), x, [-1.0, 0]), "positive"),
        (lambda x: requantize(x, ONE, [np.nan, 0]), "positive"),
        (lambda x: requantize(x, THREE, ONE, (2, -1)), "axis 2"),
        (lambda x: requantize(x, THREE, [[1.0] * 2, [0] * 2], (1, 0)), "does not match"),
        (lambda x: add(tf.cast(x, tf.int32), [1, 2], ONE, ONE, ONE), "shapes"),
    ],
)
def test_bad_operands_and_scales(function, message):
    check_error(function, levels(2, 3), match=message)


@pytest.mark.parametrize(
    ("window", "message"),
    [
        ({"window_strides": [1, 0]}, "window_strides"),
        ({"lhs_dilation": [1]}, "lhs_dilation"),
        ({"rhs_dilation": [-1, 1]}, "rhs_dilation"),
        ({"rhs_dilation": [9, 1]}, "does not fit"),
        ({"padding": "FULL"}, "FULL"),
        ({"padding": "EXPLICIT", "explicit_padding": [0, 0, -1, 0]}, "explicit_padding"),
        ({"explicit_padding": [0, 0, 0, 0]}, "explicit_padding"),
        ({"feature_group_count": 0}, "feature_group_count"),
        ({"feature_group_count": 2}, "2 groups of 4"),
        ({"batch_group_count": 3}, "batch_group_count"),
        ({"dimension_numbers": b"\x1a\x09"}, "dimension_numbers"),
        ({"dimension_numbers": layout("NWC", "WIO", "NWC")}, "dimension_numbers"),
        ({"rhs_quantization_axis": 1}, "rhs_quantization_axis"),
    ],
)
def test_bad_convolutions(window, message):
    def function(x, w):
        return convolution(x, w, ONE, ONE, ONE, **window)

    check_error(function, levels(2, 4, 5, 5), levels(6, 4, 3, 3), match=message)


def test_quantised_inputs_variables_and_outputs(tmp_path):
    class Layer(tf.Module):
        def __init__(self):
            self.weights = tf.Variable(quantized(levels(5, 3)), trainable=False)

        @tf.function(input_signature=[tf.TensorSpec([None, 5], tf.qint8, "x")])
        def apply(self, x):
            sums = dot(plain(x), plain(self.weights.read_value()), [0.5, 3], ONE, ONE)
            return {"sums": quantized(sums)}

    layer = Layer()
    tf.saved_model.save(layer, str(tmp_path), signatures=layer.apply)
    model = hr.load(tmp_path)
    for x in (levels(4, 5), levels(7, 5)):
        expected = plain(layer.apply(quantized(x))["sums"]).numpy()
        assert_same(model(x=x)["sums"], expected)
        assert_same(model(x=quantized(x).numpy())["sums"], expected)
