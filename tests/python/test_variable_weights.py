"""Variables that a function only reads are packed once for each value that they have."""

import threading

import keras
import numpy as np
import pytest
import tensorflow as tf

import headrace as hr
from oracle import assert_same, integers, normal
from staging import compiled_stages, dumped


def whole(*shape, seed=0):
    return integers(*shape, low=-3, high=4, dtype=np.float32, seed=seed)


def agree(ours, function, *arguments, tolerance=0):
    got, want = ours(*arguments), tf.function(function, autograph=False)(*arguments)
    for a, b in zip(tf.nest.flatten(got), tf.nest.flatten(want), strict=True):
        assert_same(a.numpy(), b.numpy(), tolerance)


def packings(function, *arguments):
    """How many weights a call packs."""
    with hr.profile() as report:
        function(*arguments)
    return report.to_dict()["compile"]["packings"]["count"]


def repeat(trips, step, state):
    return tf.while_loop(lambda i, _: i < trips, lambda i, x: (i + 1, step(x)), (0, state))[1]


USES = {
    "product": lambda x, w: x @ w,
    "transposed": lambda x, w: tf.matmul(x, w, transpose_b=True),
    "slices": lambda x, w: (x @ w[:, :30], x @ w[:, 30:]),
    "tied": lambda x, w: tf.matmul(x + tf.gather(w, [3]), w, transpose_b=True) + w[0, 0],
    "loop": lambda x, w: repeat(3, lambda y: y @ w % 5, x),
    "branch": lambda x, w: tf.cond(x[0, 0] > -9, lambda: x @ w, lambda: x + tf.reduce_sum(w)),
    "convolution": lambda x, w: tf.nn.conv1d(x[None], tf.reshape(w, [2, 48, 24]), 1, "SAME"),
}
WRITES = [
    lambda w: w.assign(whole(48, 48, seed=1)),
    lambda w: w.assign_add(tf.ones_like(w)),
    lambda w: w.scatter_add(tf.IndexedSlices(tf.ones([1, 48]), [5])),
    lambda w: w.scatter_add(tf.IndexedSlices(tf.ones([1, 48]), [6])),
    lambda w: w[2, 3].assign(7.0),
    lambda w: hr.function(lambda: w.assign_sub(tf.ones_like(w)))(),
]


@pytest.mark.parametrize("use", USES)
def test_one_plan_sees_every_write(use):
    w, x = tf.Variable(whole(48, 48)), tf.constant(whole(20, 48))
    function = lambda x: USES[use](x, w)
    ours = hr.function(function, autograph=False)
    assert packings(ours, x) > 0
    agree(ours, function, x)
    for write in WRITES:
        write(w)
        with compiled_stages() as stages:
            agree(ours, function, x)
        assert not stages


def test_a_write_repacks_only_its_own_variable():
    first, second = tf.Variable(whole(48, 40)), tf.Variable(whole(40, 56))
    function = hr.function(lambda x: x @ first @ second)
    x = tf.constant(whole(20, 48))
    assert packings(function, x) == 2
    assert packings(function, x) == 0
    second.assign_add(tf.ones_like(second))
    assert packings(function, x) == 1


def test_weights_that_a_gradient_reads_both_ways_are_not_packed():
    w = tf.Variable(whole(48, 40))

    def gradient(x):
        return tf.gradients(tf.square(x @ w), x)

    assert packings(hr.function(gradient), tf.constant(whole(20, 48))) == 0


def test_a_variable_may_change_its_shape():
    w = tf.Variable(whole(48, 40), shape=[48, None])
    function = lambda x: x @ w
    ours = hr.function(function)
    for columns in 40, 17, 40:
        w.assign(whole(48, columns, seed=columns + int(w[0, 0]) + 3))
        agree(ours, function, tf.constant(whole(20, 48)))


def test_each_call_sees_one_value_while_another_thread_writes():
    w = tf.Variable(tf.zeros([256, 256]))
    function = hr.function(lambda x: x @ w)
    x, spreads = tf.ones([8, 256]), []
    calls = lambda: spreads.extend(np.ptp(function(x).numpy()) for _ in range(200))
    readers = [threading.Thread(target=calls) for _ in range(2)]
    for reader in readers:
        reader.start()
    while any(reader.is_alive() for reader in readers):
        w.assign((w + 1) % 100)
    assert spreads == [0] * 400
    assert_same(function(x).numpy(), (x @ w).numpy(), 0)


def test_one_signature_sees_what_another_writes(tmp_path):
    module = tf.Module()
    module.w = tf.Variable(whole(48, 40))
    spec = tf.TensorSpec([20, 48], name="x")
    serve = tf.function(lambda x: {"y": x @ module.w}).get_concrete_function(spec)
    train = tf.function(lambda: {"w": module.w.assign_add(tf.ones([48, 40]))[0, 0]})
    tf.saved_model.save(module, tmp_path, {"serve": serve, "train": train.get_concrete_function()})
    model, x = hr.load(tmp_path, signature="serve"), whole(20, 48)
    for _ in range(3):
        model.signatures["train"].run({})
        train()
        assert_same(model(x=x)["y"], serve(tf.constant(x))["y"].numpy(), 0)


def test_winograd_is_left_when_the_next_weights_become_exact():
    taps, mix = tf.Variable(whole(3, 3, 32, 32)), tf.Variable(normal(1, 1, 32, 32))
    convolve = lambda x, w: tf.nn.conv2d(x, w, 1, "SAME")
    function = lambda x: (tf.floor(y := convolve(convolve(x, taps), mix)), y)
    ours, x = hr.function(function, autograph=False), tf.constant(whole(1, 24, 24, 32))
    with dumped("expand_convolutions") as graphs:
        ours(x)
    assert "[36, " in graphs[0] or "[16, " in graphs[0]
    taps.assign(-taps)
    assert_same(ours(x)[1].numpy(), function(x)[1].numpy(), 1e-4)
    mix.assign(whole(1, 1, 32, 32))
    agree(ours, function, x)


def test_an_accelerated_model_predicts_with_what_it_has_learnt():
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((32,)), keras.layers.Dense(32), keras.layers.Dense(8)])
    model.compile("sgd", "mse")
    hr.accelerate(model)
    x = normal(64, 32)
    for _ in range(3):
        model.fit(x, normal(64, 8), verbose=0)
        a, b, c, d = model.get_weights()
        assert_same(model.predict(x, verbose=0), (x @ a + b) @ c + d)
