"""Softmax, normalisation, convolution and pooling, with their gradients, and the optimisers."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from oracle import (
    Program,
    check,
    check_error,
    check_op,
    check_op_error,
    gradients,
    integers,
    normal,
    uniform,
    updated,
)

raw = tf.raw_ops
slow = pytest.mark.slow


def with_gradients(function):
    def both(*xs):
        y = function(*xs)
        return y, gradients(y, *xs)

    return both


def channels_first(x):
    rank = x.shape.rank
    return tf.transpose(x, [0, rank - 1, *range(1, rank - 1)])


def channels_last(x):
    return tf.transpose(x, [0, *range(2, x.shape.rank), 1])


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16])
def test_softmax_and_cross_entropy(dtype):
    def losses(x, p, labels):
        dense = raw.SoftmaxCrossEntropyWithLogits(features=x, labels=p)
        sparse = raw.SparseSoftmaxCrossEntropyWithLogits(features=x, labels=labels)
        return tf.nn.softmax(x), tf.nn.log_softmax(x), dense, sparse

    operands = normal(35, 70, dtype=dtype), uniform(1, 70, dtype=dtype), integers(35, high=70)
    check(tf.function(losses), *operands, tolerance=1e-2 if dtype == np.float16 else None)


def test_softmax_edges():
    x = np.float32([[-np.inf, -np.inf], [-np.inf, 0], [1000, -1000]])
    check(lambda x: [tf.nn.softmax(x), tf.nn.log_softmax(x), tf.nn.softmax(x[:0])], x)
    name = "SparseSoftmaxCrossEntropyWithLogits"
    check_op(name, features=x[1:], labels=np.int64([1, 1]))
    check_op_error(name, features=x, labels=np.int64([0, 2, 0]), match=r"2 is not in \[0, 2\)")


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_bias(layout):
    add = with_gradients(lambda x, b: raw.BiasAdd(value=x, bias=b, data_format=layout))
    check(
        lambda x, y, b: [add(x, b), add(y, b)], normal(3, 19, 40, 19), normal(5, 19, 19), normal(19)
    )
    check_op_error("BiasAdd", value=normal(2, 3), bias=normal(1), data_format=layout, match="bias")


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("layout", ["NHWC", "NCHW", pytest.param("NDHWC", marks=slow)])
def test_batch_norm(layout, training):
    def norm(x, scale, offset, mean, variance):
        results = raw.FusedBatchNormV3(
            x=x,
            scale=scale,
            offset=offset,
            mean=mean,
            variance=variance,
            epsilon=0.01,
            exponential_avg_factor=0.25,
            data_format=layout,
            is_training=training,
        )
        return results[: 5 if training else 3], gradients(results[0], x, scale, offset)

    x = normal(*[3, 19, 7, 2, 19][: len(layout) - 1], 19) + 2
    check(tf.function(norm), x, *uniform(4, 19, low=0.5, high=2), tolerance=1e-4)


def test_older_batch_norms():
    def norms(x, scale):
        rest = {"scale": scale, "offset": -scale, "mean": [], "variance": []}
        return raw.FusedBatchNorm(x=x, **rest), raw.FusedBatchNormV2(x=tf.cast(x, tf.half), **rest)

    check(tf.function(norms), normal(2, 3, 4, 5), normal(5))


@pytest.mark.parametrize(("radius", "beta"), [(2, 0.75), (9, 0.5), (0, 0.3)])
def test_local_response_norm(radius, beta):
    lrn = with_gradients(lambda x: tf.nn.local_response_normalization(x, radius, 2.0, 0.3, beta))
    check(lrn, normal(2, 5, 6, 21))


@pytest.mark.parametrize(
    ("image", "filter_", "strides", "padding"),
    [
        ((2, 19, 21, 17), (3, 3, 17, 35), (1, 1), "SAME"),
        ((2, 12, 13, 3), (5, 3, 3, 8), (2, 2), "SAME"),
        ((1, 11, 12, 4), (3, 2, 4, 5), (2, 3), "VALID"),
        ((3, 9, 8, 20), (1, 1, 20, 33), (1, 1), "VALID"),
        ((1, 9, 8, 5), (1, 1, 5, 6), (2, 2), "SAME"),
        ((2, 7, 10, 3), (2, 3, 3, 4), (2, 3), "SAME"),
        ((1, 1, 50, 6), (1, 7, 6, 9), (1, 4), "VALID"),
        ((1, 6, 7, 2), (3, 3, 2, 3), (1, 2), [[0, 0], [4, 0], [1, 3], [0, 0]]),
        ((1, 2, 3, 2), (5, 5, 2, 3), (7, 7), "SAME"),
        ((0, 4, 4, 2), (3, 3, 2, 3), (1, 1), "VALID"),
        ((2, 6, 7, 8, 3), (2, 3, 3, 3, 5), (1, 1, 1), "VALID"),
        pytest.param((1, 6, 7, 8, 3), (3, 2, 3, 3, 5), (2, 3, 2), "SAME", marks=slow),
    ],
    ids=str,
)
def test_convolution(image, filter_, strides, padding):
    convolve = tf.nn.conv2d if len(strides) == 2 else tf.nn.conv3d
    weights = normal(*filter_, seed=1)

    def both(x, w):
        fed = with_gradients(lambda x, w: convolve(x, w, [1, *strides, 1], padding))(x, w)
        return fed, convolve(x, weights, [1, *strides, 1], padding)

    check(both, normal(*image), normal(*filter_), tolerance=1e-4)


def spread(w, rate):
    """The 2-D filter that acts as `w` does under a dilation."""
    height, width = w.shape[:2]
    cells = tf.pad(w[:, None, :, None], [[0, 0], [0, rate - 1]] * 2 + [[0, 0]] * 2)
    return tf.reshape(cells, [height * rate, width * rate, *w.shape[2:]])[: 1 - rate, : 1 - rate]


@pytest.mark.parametrize(("stride", "rate"), [(1, 2), (2, 2), (2, 3)])
def test_dilated_convolution(stride, rate):
    check(
        with_gradients(lambda x, w: tf.nn.conv2d(x, w, stride, "SAME", dilations=rate)),
        normal(2, 11, 12, 3),
        normal(3, 2, 3, 4),
        like=with_gradients(lambda x, w: tf.nn.conv2d(x, spread(w, rate), stride, "SAME")),
    )


def test_grouped_convolution():
    def by_group(x, w):
        pairs = zip(tf.split(x, 3, -1), tf.split(w, 3, -1), strict=True)
        return tf.concat([tf.nn.conv2d(a, b, 2, "SAME") for a, b in pairs], -1)

    grouped = with_gradients(lambda x, w: tf.nn.conv2d(x, w, 2, "SAME"))
    check(grouped, normal(2, 7, 8, 6), normal(3, 3, 2, 12), like=with_gradients(by_group))


@pytest.mark.parametrize(
    ("multiplier", "stride", "padding"), [(1, 1, "SAME"), (1, 2, "SAME"), (3, 2, "VALID")]
)
def test_depthwise_convolution(multiplier, stride, padding):
    depthwise = with_gradients(
        lambda x, w: tf.nn.depthwise_conv2d(x, w, [1, stride, stride, 1], padding)
    )
    check(depthwise, normal(2, 13, 14, 21), normal(3, 3, 21, multiplier), tolerance=1e-4)


@pytest.mark.parametrize(("stride", "dilation", "side"), [(1, 2, 9), (3, 1, 11), (1, 4, 3)])
def test_depthwise_filter_gradient_far_into_the_padding(stride, dilation, side):
    def gradient(x, dy, height=3, width=5, spacing=dilation):
        return tf.raw_ops.DepthwiseConv2dNativeBackpropFilter(
            input=x,
            filter_sizes=[height, width, 7, 1],
            out_backprop=dy,
            strides=[1, stride, stride, 1],
            dilations=[1, spacing, spacing, 1],
            padding="SAME",
        )

    # TensorFlow's kernel ignores dilations.
    def with_gaps(x, dy):
        return gradient(x, dy, 2 * dilation + 1, 4 * dilation + 1, 1)[::dilation, ::dilation]

    x = normal(3, side, side, 7)
    check(gradient, x, x[:, ::stride, ::stride] + 1, like=with_gaps, tolerance=1e-4)


def test_channels_first():
    def layers(x, w, layout):
        margins = [[0, 0], [1, 0], [0, 1]]
        margins.insert(1 if layout == "NCHW" else 3, [0, 0])
        y = tf.nn.conv2d(x, w, [1, 2], margins, layout)
        return tf.nn.avg_pool2d(
            tf.nn.max_pool2d(y, [2, 3], 1, "SAME", layout), 2, [2, 1], "SAME", layout
        )

    check(
        with_gradients(lambda x, w: layers(x, w, "NCHW")),
        normal(2, 3, 9, 10),
        normal(3, 2, 3, 4),
        like=with_gradients(lambda x, w: channels_first(layers(channels_last(x), w, "NHWC"))),
    )


def test_other_convolutions():
    x, w = normal(2, 6, 7, 3), normal(3, 3, 3, 4)
    same = {"strides": [1, 1, 1, 1], "padding": "SAME"}
    check_op("Conv", input=x[None], filter=w, batch_dims=2, **same)
    check_op(
        "FusedPadConv2D",
        input=x[:1],
        filter=w,
        paddings=[[0, 0], [1, 2], [2, 1], [0, 0]],
        mode="REFLECT",
        **same,
    )
    check_op(
        "Conv2DBackpropInput", input_sizes=[6, 7], filter=w, out_backprop=normal(2, 6, 7, 4), **same
    )
    for dtype in (np.float64, np.int32):
        check_op("Conv2D", input=(9 * x).astype(dtype), filter=(9 * w).astype(dtype), **same)
    check_op_error("Conv2D", input=x, filter=normal(3, 3, 2, 4), match="3 channels", **same)
    check_error(lambda x, w: tf.nn.conv2d(x, w, 1, "VALID"), x, normal(9, 9, 3, 1), match="not fit")
    check_error(
        lambda x, w: tf.nn.conv2d_transpose(x, w, [2, 9, 9, 3], 2, "SAME"),
        x,
        w[..., :3],
        match="gradient",
    )


@pytest.mark.parametrize(
    ("image", "window", "strides", "padding"),
    [
        ((2, 13, 12, 35), (2, 2), (2, 2), "VALID"),
        ((2, 13, 12, 19), (3, 3), (2, 2), "SAME"),
        ((1, 7, 8, 3), (3, 2), (1, 1), "SAME"),
        ((1, 9, 10, 3), (2, 1), (3, 4), "SAME"),
        ((2, 5, 4, 3), (5, 30), (9, 1), "SAME"),
        ((2, 1, 1, 3), (2, 2), (2, 2), "SAME"),
        ((1, 5, 6, 7, 3), (2, 3, 2), (2, 2, 1), "SAME"),
        ((2, 5, 7, 4, 3), (2, 2, 2), (2, 3, 2), "VALID"),
    ],
    ids=str,
)
def test_pooling(image, window, strides, padding):
    def pools(x):
        largest = tf.nn.max_pool(x, window, strides, padding)
        average = with_gradients(lambda x: tf.nn.avg_pool(x, window, strides, padding))(x)
        return largest, gradients(largest, x), average

    check(pools, integers(*image, high=4, dtype=np.float32))


def test_second_gradient_of_3d_max_pool():
    def second(x, ddx):
        spec = {"ksize": [1, 2, 3, 2, 1], "strides": [1, 2, 1, 2, 1], "padding": "SAME"}
        y = raw.MaxPool3D(input=x, **spec)
        return raw.MaxPool3DGradGrad(orig_input=x, orig_output=y, grad=ddx, **spec)

    check(second, integers(1, 4, 5, 3, 2, high=4, dtype=np.float32), normal(1, 4, 5, 3, 2))


def test_max_pool_variants():
    spec = {"ksize": [1, 3, 2, 1], "strides": [1, 2, 2, 1], "padding": "SAME"}

    def variants(x):
        y = raw.MaxPoolV2(input=x, **spec)
        dx = raw.MaxPoolGradV2(orig_input=x, orig_output=y, grad=y, **spec)
        results = [y, dx, raw.MaxPoolGradGrad(orig_input=x, orig_output=y, grad=x * x, **spec)]
        for batch in (False, True):
            found = raw.MaxPoolWithArgmax(input=x, include_batch_in_index=batch, **spec)
            where = {"argmax": found.argmax, "include_batch_in_index": batch}
            results += [found, raw.MaxPoolGradWithArgmax(input=x, grad=y, **where, **spec)]
        across = raw.MaxPool(input=x, ksize=[1, 1, 1, 3], strides=[1, 1, 1, 3], padding="VALID")
        return results, across, tf.nn.max_pool2d(x, 3, 2, [[0, 0], [2, 0], [1, 2], [0, 0]])

    check(tf.function(variants), normal(2, 7, 8, 6))
    odd = np.float32([1, np.nan, np.nan, np.nan, -np.inf, -np.inf, np.nan, 2]).reshape(1, 4, 2, 1)
    check(lambda x: tf.nn.max_pool2d(x, [1, 2], 1, "VALID"), odd)
    check(lambda x: tf.nn.max_pool2d(x, 2, 1, "SAME"), integers(1, 4, 4, 2, low=-9, dtype=np.int8))


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_dilation_and_patches(padding):
    strides, rates = [1, 2, 1, 1], [1, 1, 2, 1]
    dilate = with_gradients(lambda x, w: tf.nn.dilation2d(x, w, strides, padding, "NHWC", rates))

    def both(x, w):
        volumes = tf.extract_volume_patches(x[None], [1, 2, 2, 3, 1], [1, 1, 2, 2, 1], padding)
        return (
            dilate(x, w),
            tf.image.extract_patches(x, [1, 3, 2, 1], strides, rates, padding),
            volumes,
        )

    check(both, normal(2, 9, 10, 5), normal(3, 2, 5))


@pytest.mark.parametrize("pool", [tf.nn.fractional_avg_pool, tf.nn.fractional_max_pool])
@pytest.mark.parametrize(("pseudo_random", "overlapping"), [(False, True), (True, False)])
def test_fractional_pooling(pool, pseudo_random, overlapping):
    def pooled(x):
        results = pool(x, [1, 1.44, 2.3, 1], pseudo_random, overlapping, seed=5)
        return results, gradients(results[0], x)

    check(pooled, normal(2, 17, 23, 5), calls=2)


def test_unseeded_fractional_pooling_draws_anew():
    program = Program(lambda x: tf.nn.fractional_max_pool(x, 1.5)[1], normal(1, 99, 3, 1))
    model = program.model()
    first, second = (model.run(program.feeds)[program.outputs[0]] for _ in range(2))
    assert set(np.diff(first)) == set(np.diff(second)) == {1, 2}
    assert (first != second).any()


def fused_op(name, inputs, steps, **attrs):
    """A node of an op that TensorFlow's optimiser writes, for which Python has no function."""
    extra = len(inputs) - 2
    values = {"T": tf.compat.v1.AttrValue(type=1), "num_args": tf.compat.v1.AttrValue(i=extra)}
    values["fused_ops"] = tf.compat.v1.AttrValue(list={"s": [step.encode() for step in steps]})
    values |= {key: tf.compat.v1.AttrValue(**value) for key, value in attrs.items()}
    return inputs[0].graph.create_op(name, inputs, name="fused", attrs=values).outputs[0]


def test_fused_ops():
    def products(x, w, vectors):
        spec = {"strides": {"list": {"i": [1, 2, 1, 1]}}, "padding": {"s": b"SAME"}}
        spec["num_host_args"] = {"i": 0}
        results = []
        for first, extra in (("BiasAdd", vectors[:1]), ("FusedBatchNorm", vectors)):
            for steps in ([first], [first, "Relu6"], [first, "Elu"]):
                types = {"list": {"type": [1] * len(extra)}}
                results.append(fused_op("_FusedConv2D", [x, w, *extra], steps, TArgs=types, **spec))
        for last in ("Relu", "LeakyRelu", "Tanh", "Sigmoid"):
            inputs = [x[0, 0], w[0, 0], vectors[0]]
            results.append(fused_op("_FusedMatMul", inputs, ["BiasAdd", last]))
        return results

    check(products, normal(2, 6, 7, 3), normal(3, 3, 3, 5), list(uniform(4, 5, low=0.5)))


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(s, marks=slow) for s in range(2, 30))])
def test_random_geometry(seed):
    rng = np.random.default_rng(seed)
    window, strides = rng.integers(1, 6, 2).tolist(), rng.integers(1, 5, 2).tolist()
    image = [2, *(int(k + rng.integers(0, 9)) for k in window), int(rng.choice([1, 3, 17]))]
    margins = [[0, 0], *(rng.integers(0, k, 2).tolist() for k in window), [0, 0]]
    named = str(rng.choice(["SAME", "VALID"]))
    padding = margins if seed % 3 == 0 else named

    def layers(x, w):
        return (
            with_gradients(lambda x, w: tf.nn.conv2d(x, w, strides, padding))(x, w),
            with_gradients(lambda x: tf.nn.max_pool2d(x, window, strides, padding))(x),
            with_gradients(lambda x: tf.nn.avg_pool2d(x, window, strides, named))(x),
        )

    filter_ = normal(*window, image[-1], int(rng.choice([1, 5, 18])))
    check(layers, normal(*image), filter_, tolerance=1e-4)


OPTIMIZERS = sorted(name for name in dir(raw) if "Apply" in name and "Accumulator" not in name)
FLAGS = {"use_nesterov": True, "update_slots": False, "multiply_linear_by_lr": True}
FLOAT_SCALARS = {"lr_power": -0.4, "l1": 0.2, "epsilon": 0.01, "rho": 0.8}


def optimizer_step(name, indices, flags):
    """A function of slots and a gradient that applies the op once, and the number of slots."""
    inputs = op_def_registry.get(name).input_arg
    slots = [arg.name for arg in inputs if arg.is_ref or arg.type == tf.resource.as_datatype_enum]

    def step(values, gradient):
        given = {
            "grad": gradient,
            "delta": gradient,
            "indices": indices,
            "global_step": np.int64(3),
        }
        given |= FLOAT_SCALARS
        others = {arg.name: given.get(arg.name, 0.3 + 0.05 * i) for i, arg in enumerate(inputs)}

        def apply(*handles):
            return getattr(raw, name)(**others | dict(zip(slots, handles, strict=True)), **flags)

        return updated(apply, *values, reference=not name.startswith("Resource"))

    return step, slots


@pytest.mark.parametrize(
    "name", [n if n.startswith("Resource") else pytest.param(n, marks=slow) for n in OPTIMIZERS]
)
def test_optimizer(name):
    flags = {a.name: FLAGS[a.name] for a in op_def_registry.get(name).attr if a.name in FLAGS}
    cases = [([4, 0, 2, 6], {}), ([4, 1, 4, 4], flags)] if "Sparse" in name else [(None, {})]
    cases += [(None, flags)] if flags and "Sparse" not in name else []
    for indices, attrs in cases:
        step, slots = optimizer_step(name, indices, attrs)
        values = [
            uniform(7, 37, low=0.5, seed=i) / (9 if s == "mg" else 1) for i, s in enumerate(slots)
        ]
        check(step, values, normal(4 if indices else 7, 37))


def test_optimizer_errors():
    step, _ = optimizer_step("ResourceSparseApplyAdagrad", [7], {})
    check_error(step, [normal(7, 2), uniform(7, 2)], normal(1, 2), match="7 is not in")
    step, _ = optimizer_step("ResourceApplyMomentum", None, {})
    check_error(step, [normal(3), normal(3)], normal(1), match="gradient")
