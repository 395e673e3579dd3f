"""Variables are shared between `hr.function` and TensorFlow."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import headrace as hr

function = partial(hr.function, autograph=False)

# Variables of the larger size are updated in place; the smaller are copied.
SIZES = [5, 70_000]


def procedure(body):
    """Returns nothing, so no result holds on to a variable's buffer."""

    @function
    def run(*args):
        body(*args)

    return run


def address(variable):
    return np.frombuffer(memoryview(variable.value()), np.uint8).ctypes.data


@pytest.mark.parametrize("size", SIZES)
def test_any_order_of_accesses_from_both_sides(size):
    v = tf.Variable(tf.zeros([size]))
    add = procedure(lambda: v.assign_add(tf.ones([size])))
    poke = procedure(lambda: v.scatter_add(tf.IndexedSlices([10.0], [1])))
    put = procedure(lambda x: v.assign(x))
    read = function(lambda: v + 0.0)
    passed = procedure(lambda w: w.assign_add(tf.ones([size])))
    ones, bump = np.ones(size, "float32"), 10 * np.eye(1, size, 1, "float32")[0]
    given_value = tf.constant(ones)
    writes = {
        "add": (add, lambda x: x + 1),
        "poke": (poke, lambda x: x + bump),
        "put": (lambda: put(given_value), lambda x: ones),
        "passed": (lambda: passed(v), lambda x: x + 1),
        "their add": (lambda: v.assign_add(ones), lambda x: x + 1),
        "their poke": (lambda: v.scatter_add(tf.IndexedSlices([10.0], [1])), lambda x: x + bump),
        "their put": (lambda: v.assign(given_value), lambda x: ones),
        "their gather": (lambda: v.sparse_read([0]), lambda x: x),
    }

    @settings(max_examples=25, deadline=None, derandomize=True, database=None)
    @given(st.lists(st.sampled_from([*writes, "read", "their read"]), min_size=4, max_size=12))
    def check(actions):
        expected, held = v.numpy(), []
        for action in actions:
            if action in writes:
                write, model = writes[action]
                write()
                expected = model(expected)
            else:
                held.append((read() if action == "read" else v.value(), expected))
        for tensor, value in [*held, (v, expected), (read(), expected), (given_value, ones)]:
            assert np.array_equal(tensor.numpy(), value)

    check()


def test_large_variables_are_not_copied():
    table, frozen = tf.Variable(tf.zeros([70_000])), tf.Variable(tf.ones([70_000]))
    step = procedure(lambda: table.assign_add(frozen))
    step()
    places = address(table), address(frozen)
    for _ in range(3):
        step()
        assert (address(table), address(frozen)) == places
    assert table[0] == 4


@pytest.mark.parametrize("size", SIZES)
def test_variables_that_share_a_buffer_part(size):
    start = tf.zeros([size])
    variables = [tf.Variable(start) for _ in range(5)]
    step = function(lambda: [v.assign_add(start + i) for i, v in enumerate(variables[1:], 1)])
    first = step()
    step()
    assert [v[0] for v in variables] == [0, 2, 4, 6, 8]
    assert [x[0] for x in (start, *first)] == [0, 1, 2, 3, 4]


def test_variables_as_arguments():
    a, b = tf.Variable(1.0), tf.Variable(10.0)

    @function
    def move(source, target):
        target.assign_add(source)
        return source + 0.0

    assert [move(a, b), move(b, a), move(a, a), move(b, a)] == [1, 11, 24, 11]
    assert (a.numpy(), b.numpy()) == (35, 11)


def test_a_variable_may_change_its_shape():
    v = tf.Variable([1.0], shape=tf.TensorShape(None))
    grow = function(lambda: v.assign(tf.concat([v, v], 0)))
    grow()
    v.assign(tf.reshape(v, [1, 2]))
    assert grow().shape == v.numpy().shape == (2, 2)


@pytest.mark.parametrize("start", [lambda x: tf.ones([]), lambda x: x], ids=["fixed", "from input"])
def test_the_first_call_may_make_variables(start):
    made = []

    @function
    def accumulate(x):
        if not made:
            made.append(tf.Variable(start(x)))
        return made[0].assign_add(x)

    assert [accumulate(tf.constant(1.0)) for _ in range(3)] == [2, 3, 4]


@pytest.mark.parametrize("size", SIZES)
def test_an_error_leaves_the_variables(size):
    v = tf.Variable(tf.zeros([size]))

    @function
    def step(index):
        v.assign_add(tf.ones([size]))
        return tf.gather(v * 2, index)

    step(tf.constant(0))
    with pytest.raises(tf.errors.InvalidArgumentError):
        step(tf.constant(size))
    assert v[0] == 1
    assert step(tf.constant(0)) == 4


@pytest.mark.parametrize("size", SIZES)
def test_threads_lose_no_update(size):
    v = tf.Variable(tf.zeros([size]))
    up = procedure(lambda: v.assign_add(tf.ones([size])))
    down = procedure(lambda: v.assign_sub(tf.fill([size], 3.0)))
    spread = function(lambda: tf.reduce_max(v) - tf.reduce_min(v))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda f: f(), [up, spread, down] * 40))
    assert set(v.numpy()) == {-80}
    assert {float(x) for x in results[1::3]} == {0}


def test_a_generator_keeps_its_state_in_tensorflow():
    ours, theirs = tf.random.Generator.from_seed(3), tf.random.Generator.from_seed(3)
    draw = function(lambda: ours.uniform([5]))
    for make in draw, lambda: ours.uniform([5]), draw:
        np.testing.assert_array_equal(make(), theirs.uniform([5]))


def test_a_custom_training_loop():
    x = np.random.default_rng(0).normal(size=(16, 3)).astype("float32")
    y = x @ np.float32([[1], [-2], [3]])

    def train(compile_step):
        w = tf.Variable(tf.zeros([3, 1]))
        optimizer = tf.keras.optimizers.Adam(0.1)

        @compile_step(autograph=False)
        def step(x, y):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((x @ w - y) ** 2)
            optimizer.apply_gradients([(tape.gradient(loss, w), w)])
            return loss

        losses = [step(x, y) for _ in range(5)]
        optimizer.learning_rate = 0.5
        return np.array([*losses, step(x, y), *w[:, 0], optimizer.iterations.numpy()])

    np.testing.assert_allclose(train(hr.function), train(tf.function), rtol=1e-4)
