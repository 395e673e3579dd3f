"""The compiler's shortcuts are taken where they are safe, and nowhere else."""

import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import headrace as hr
from oracle import assert_same, integers, normal


def agree(function, *arguments, tolerance=0):
    arguments = [tf.constant(x) for x in arguments]
    got, want = (wrap(function, autograph=False)(*arguments) for wrap in (hr.function, tf.function))
    for ours, theirs in zip(tf.nest.flatten(got), tf.nest.flatten(want), strict=True):
        assert_same(ours.numpy(), theirs.numpy(), tolerance)


def repeat(trips, step, *state):
    body = lambda i, *state: (i + 1, *step(*state))
    return tf.while_loop(lambda i, *_: i < trips, body, (0, *state))[1:]


@pytest.mark.parametrize("positions, rate", [(5000, 1.05), (2048, 1.0), (100_003, 1.0)])
@pytest.mark.parametrize("is_fed", [False, True])
def test_a_running_total_of_zeros_stays_zero(positions, rate, is_fed):
    def balance(x, fed):
        step = lambda x, debt: (-x, debt * rate + (tf.reduce_sum(tf.abs(x)) - positions))
        return repeat(fed if is_fed else 700, step, x, 0.0)[1]

    agree(balance, np.ones(positions, "f"), np.int32(700))


@pytest.mark.parametrize("trips", [0, 1, 256, 257])
def test_any_scalar_may_follow_from_totals(trips):
    def follow(x, trips):
        def step(x, peak, count):
            x = (x * 3 + 1) % 11
            return x, (peak + tf.reduce_max(x[:, 0])) % 17, (count + tf.reduce_sum(x, 0)) % 13

        return repeat(trips, step, x, 0.0, tf.zeros(2))

    agree(follow, integers(1031, 2, dtype=np.float32), np.int32(trips))


def test_tiles_of_a_16_bit_total_do_not_overflow():
    x = np.repeat(np.float16([500, -500]), 1024)
    total = hr.function(lambda x: repeat(3, lambda x, t: (-x, t + tf.reduce_sum(x)), x, x[0])[1])
    assert float(total(x)) == 500


def test_a_loop_over_many_positions_prints_once_a_step(capfd):
    def step(x):
        tf.print("step")
        return (x + 1,)

    hr.function(lambda x: repeat(3, step, x), autograph=False)(tf.ones(4096))
    assert capfd.readouterr().err.count("step") == 3


SPARSE_IMAGE = (integers(1, 12, 12, 32, high=40) == 0).astype("f")
TAPS = integers(3, 3, 32, 32, high=3, dtype=np.float32)
WHOLE_MATRIX = integers(32, 32, high=2, dtype=np.float32)
CLIFFS = {
    "root": tf.sqrt,
    "logarithm": lambda y: tf.math.log(y + 1e-7),
    "logarithm of a relu": lambda y: tf.math.log(tf.nn.relu(y) + 1e-7),
    "unit length": lambda y: tf.math.l2_normalize(y[..., :2], -1),
    "reciprocal": lambda y: 1 / y,
    "cast": lambda y: tf.cast(y, tf.int32),
    "threshold": lambda y: tf.where(y > 2, y, 0.0),
    "top_k": lambda y: tf.math.top_k(y, 2).indices,
    "argmax": lambda y: tf.argmax(tf.nn.softmax(y), -1),
    "exact product": lambda y: tf.floor(y @ WHOLE_MATRIX),
    "averaging product": lambda y: tf.sqrt(y @ (WHOLE_MATRIX * 0.1)) > 0,
    "loop": lambda y: repeat(2, lambda y: (tf.floor(y),), y),
    "branch": lambda y: tf.cond(y[0, 0, 0, 0] > -9, lambda: tf.floor(y), lambda: y),
    "later stage": lambda y: tf.floor(y[tf.reduce_sum(tf.constant(SPARSE_IMAGE), -1) >= 0]),
}


@pytest.mark.parametrize("cliff", CLIFFS)
def test_no_noise_reaches(cliff):
    agree(lambda x: CLIFFS[cliff](tf.nn.conv2d(x, TAPS, 1, "SAME")), SPARSE_IMAGE, tolerance=1e-6)


def test_no_noise_leaves_a_loop_or_a_stage():
    convolved = lambda x: tf.nn.conv2d(x, TAPS, 1, "SAME")
    agree(lambda x: tf.floor(repeat(2, lambda x: (convolved(x),), x)[0]), SPARSE_IMAGE)
    masked = lambda x: tf.floor(convolved(x)[tf.reduce_sum(x, -1) >= 0])
    agree(masked, SPARSE_IMAGE)


KEEPS_WINOGRAD = """
import keras, numpy as np, tensorflow as tf, headrace as hr
from keras import layers

def fired():
    with open(log, "r+") as file:
        names = file.read().split()
        file.truncate(0)
    return "winograd" in names

x = np.ones((8, 12, 12, 32), "f")
def net(activation, *middle):
    stack = [layers.Conv2D(32, 3, padding="same", activation=activation), *middle]
    return keras.Sequential([keras.Input(x.shape[1:]), *stack, layers.Flatten(), layers.Dense(5)])

for activation in "relu", "leaky_relu", "elu", "gelu", "swish":
    model = net(activation, layers.LayerNormalization())
    hr.function(lambda x: tf.nn.softmax(model(x)))(x)
    assert fired(), activation

model = net("relu", layers.BatchNormalization())
classify = hr.function(lambda x: tf.argmax(model(x), -1))
classify(x)
assert fired(), "argmax, with variables"
classify.to_model(x)(x=x)
assert fired(), "argmax, with constants"

model = net("relu")
model.compile("adam", "mse")
hr.accelerate(model).fit(np.ones((64, 12, 12, 32), "f"), np.ones((64, 5)), 64, verbose=0)
assert fired(), "a filter's gradient under Adam"
"""


def test_usual_networks_keep_winograd(tmp_path, monkeypatch):
    log = tmp_path / "passes"
    monkeypatch.setenv("HEADRACE_PASS_LOG", str(log))
    subprocess.run([sys.executable, "-c", f"log = {str(log)!r}\n{KEEPS_WINOGRAD}"], check=True)


@pytest.mark.parametrize("factors", [(32, 1), (1, 32), (8, 3)])
def test_slices_share_no_kernel_that_assumes_an_offset(factors):
    def slices(a, b, i):
        return [tf.slice(x, [i * factor], [32]) for x, factor in zip((a, b), factors)]

    agree(slices, normal(128), normal(128, seed=1), np.int64(1))


def test_a_stored_view_of_a_weight_shares_no_packed_kernel():
    weight = normal(40, 24)

    def products(x, y):
        turned = tf.transpose(weight)
        return turned, x @ turned, x @ y

    agree(products, normal(7, 24), normal(24, 40), tolerance=None)


def test_a_constant_that_cannot_be_computed_fails_only_if_it_is_needed():
    singular = tf.zeros((70, 70))
    choose = lambda x: tf.cond(x > 0, lambda: tf.linalg.inv(singular) + x, lambda: singular - x)
    agree(choose, np.float32(-1))
    with pytest.raises((hr.Error, tf.errors.InvalidArgumentError), match="invertible|singular"):
        hr.function(choose, autograph=False)(tf.constant(1.0))
