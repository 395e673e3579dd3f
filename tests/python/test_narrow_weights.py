"""Models that come in integers or in 16 bits give TensorFlow's answers on their narrow weights."""

import re

import keras
import numpy as np
import pytest
import tensorflow as tf

import headrace as hr
from oracle import Program, assert_same, check, integers, normal
from staging import dumped

fake_quant = tf.quantization.fake_quant_with_min_max_args
per_channel = tf.quantization.fake_quant_with_min_max_vars_per_channel


def operands_of_products(graphs):
    """The dtypes of each product's right operand and of its sums, in dumps of the IR."""
    found = set()
    for graph in graphs:
        dtypes = dict(re.findall(r"^ *(%\d+) = .* : (\w+)\[", graph, re.M))
        products = re.findall(r"(%\d+) = (?:dot|conv) %\d+ (%\d+)", graph)
        found |= {(dtypes[right], dtypes[sums]) for sums, right in products}
    return found


def check_narrow(function, x, expected, **options):
    with dumped("keep_weights_narrow") as graphs:
        check(function, x, **options)
    assert expected in operands_of_products(graphs)


@pytest.mark.parametrize(("mode", "stored"), [("int8", "int8"), ("int4", "uint32")])
def test_keras_quantize(tmp_path, mode, stored):
    keras.utils.set_random_seed(0)
    layers = [
        keras.layers.Embedding(50, 128),
        keras.layers.Dense(256, "relu"),
        keras.layers.EinsumDense("abc,cde->abde", (5, 4, 32)),
    ]
    model = keras.Sequential([keras.Input((5,), dtype="int32", name="ids"), *layers])
    model.quantize(mode)
    model.export(tmp_path, verbose=False)
    ids = integers(3, 5, high=50)
    with dumped("keep_weights_narrow") as graphs:
        (got,) = hr.load(tmp_path)(ids=ids).values()
    assert stored in {right for right, _ in operands_of_products(graphs)}
    # Keras rounds the activations, so a last bit may move one of them by a whole level.
    assert_same(got, model(ids).numpy(), 5e-3)
    assert_same(hr.function(lambda ids: model(ids))(ids).numpy(), model(ids).numpy(), 5e-3)


def test_mixed_bfloat16(tmp_path):
    keras.utils.set_random_seed(0)
    layer = keras.layers.Dense(96, dtype="mixed_bfloat16")
    model = keras.Sequential([keras.Input((128,), name="x"), layer])
    model.export(tmp_path, verbose=False)
    x = normal(7, 128)
    for run in lambda: hr.load(tmp_path)(x=x)["output_0"], lambda: hr.function(model)(x).numpy():
        with dumped("keep_weights_narrow") as graphs:
            assert_same(run(), model(x).numpy())
        assert ("bfloat16", "float32") in operands_of_products(graphs)


@pytest.mark.parametrize("low", [0.0, -1.0, -3.0])
def test_quantisation_aware_layers_multiply_integers(low):
    taps, matrix = normal(3, 3, 30, 48), normal(192, 130)
    limits = np.abs(taps).max((0, 1, 2))

    def convolve(x):
        rounded = per_channel(tf.constant(taps), -limits, limits, narrow_range=True)
        return tf.nn.conv2d(fake_quant(x, low, 3), rounded, 2, "SAME")

    # These weights have an offset.
    dense = lambda x: fake_quant(x, low, 3) @ fake_quant(tf.constant(matrix), -2, 4)
    check_narrow(convolve, 2 * normal(2, 7, 8, 30), ("int8", "int32"))
    x = 2 * normal(9, 192)
    x[2, 0], x[3, 1] = np.inf, -np.inf
    check_narrow(dense, x, ("int8", "int32"))


def test_a_nan_passes_through_a_product_of_integers():
    levels = integers(192, 130, low=-128, high=128, dtype=np.int8)
    layer = lambda x: tf.round(tf.clip_by_value(x, -128, 127)) @ tf.cast(levels, tf.float32)
    x = 100 * normal(9, 192)
    x[4, 100] = np.nan
    check_narrow(layer, x, ("int8", "int32"), tolerance=0)


def test_weights_that_only_seem_to_lie_on_a_grid():
    levels = integers(192, 130, low=-100, high=100, dtype=np.int8)
    shifts, steps = normal(192, 130), normal(192, 1)
    widened = lambda: tf.cast(levels, tf.float32)
    check(lambda x: (x @ (widened() + shifts), x @ (widened() * steps)), normal(9, 192))


@pytest.mark.parametrize("dtype", [tf.bfloat16, tf.float16])
def test_float32_weights_that_fit_16_bits_are_read_as_such(dtype):
    exact = tf.cast(tf.cast(normal(512, 1030), dtype), tf.float32).numpy()
    spoilt = exact.copy()
    spoilt[-1, -1] += 1e-5
    x = normal(1, 512)
    for matrix, is_shortened in (exact, True), (spoilt, False):
        program = Program(lambda x, matrix=matrix: x @ tf.constant(matrix), x)
        with dumped("shorten_exact_weights") as graphs:
            (got,) = program.model().run(program.feeds).values()
        assert_same(got, x @ matrix)
        assert bool(graphs) == is_shortened
