"""Python code inside a function with variables runs between stages, on the current values.

TensorFlow's graph leaves the order of such code and of variable ops open, so the oracle is the same
function run eagerly.
"""

import threading
import warnings
from functools import partial

import numpy as np
import pytest
import tensorflow as tf

import headrace as hr

KINDS = [tf.py_function, tf.numpy_function]


@pytest.fixture(autouse=True)
def only_python_leaves_headrace(monkeypatch):
    monkeypatch.delenv("HEADRACE_STRICT")
    with warnings.catch_warnings():
        warnings.simplefilter("error", hr.FallbackWarning)
        warnings.filterwarnings("ignore", r"TensorFlow runs \w*PyFunc\w* in", hr.FallbackWarning)
        yield


def agree(build):
    """`build` takes a decorator and a list for notes, and returns a function and its variables."""
    records = []
    for decorate in (lambda function: function), hr.function:
        notes = []
        function, variables = build(decorate, notes)
        results = [function(tf.constant(x)) for x in (1.0, 2.0, -0.5)]
        records.append(tf.nest.flatten([results, notes, [v.numpy() for v in variables]]))
    for ours, theirs in zip(records[1], records[0], strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5)


@pytest.mark.parametrize("size", [3, pytest.param(100_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("python", KINDS)
@pytest.mark.parametrize("form", ["plain", "nested", "loop", "branch"])
def test_both_sides_see_each_others_writes(form, python, size):
    def build(decorate, notes):
        both, ours, theirs = (tf.Variable(tf.fill([size], x)) for x in (1.0, 2.0, 3.0))

        def code():
            notes.append([both.numpy(), ours.numpy()])
            both.assign(both * 0.5)
            theirs.assign_add(ours)

        def once(x):
            before = both.read_value(), theirs.read_value()
            both.assign_add(x * theirs)
            ours.scatter_nd_add([[1]], [x])
            python(code, [], [])
            ours.assign_sub(both * 0.01)
            return before[0] + 2 * before[1] + 3 * both + 4 * theirs

        inner = decorate(once)

        def body(x):
            total = tf.zeros([size])
            if form == "loop":
                for _ in tf.range(3):
                    total += once(x)
            elif form == "branch":
                if x > 0:
                    total += once(x)
            else:
                total += inner(x) if form == "nested" else once(x)
            return total + both + theirs

        return decorate(body), [both, ours, theirs]

    agree(build)


def test_stateless_code_reads_current_values():
    def build(decorate, notes):
        v = tf.Variable(1.0)
        read = partial(tf.numpy_function, lambda: v.numpy(), [], tf.float32, stateful=False)

        def body(x):
            v.assign_add(x)
            first = read()
            v.assign_add(x)
            return first, read()

        return decorate(body), [v]

    agree(build)


def test_packed_weights_follow_what_the_code_writes():
    def build(decorate, notes):
        w = tf.Variable(tf.reshape(tf.range(1024.0), [32, 32]) / 999)

        def body(x):
            before = tf.fill([8, 32], x) @ w
            tf.py_function(lambda: w.assign(w * 0.5 + 1), [], tf.float32)
            return before, tf.fill([8, 32], x) @ w

        return decorate(body), [w]

    agree(build)


def test_a_list_and_a_gradient_cross_the_code():
    def build(decorate, notes):
        v = tf.Variable(2.0)

        def body(x):
            kept = tf.TensorArray(tf.float32, 2).write(0, v * x)
            with tf.GradientTape() as tape:
                y = tf.py_function(lambda a: a * a, [v * x], tf.float32)
            v.assign_sub(0.01 * tape.gradient(y, v))
            return kept.write(1, v).stack()

        return decorate(body), [v]

    agree(build)


def test_the_code_may_call_functions_on_the_same_variables_and_its_own():
    def build(decorate, notes):
        v = tf.Variable(1.0)
        double = decorate(lambda: v.assign(v * 2))

        def code(x):
            double()
            if x > 1:
                body(x - 1)

        @decorate
        def body(x):
            v.assign_add(x)
            tf.py_function(code, [x], [])
            return v.assign_add(1.0) + 0

        return body, [v]

    agree(build)


def test_an_exception_keeps_the_writes_before_the_code():
    v = tf.Variable(0.0)

    def code(x):
        if x < 0:
            raise ValueError("negative")

    @hr.function
    def body(x):
        v.assign_add(1.0)
        tf.py_function(code, [x], [])
        v.assign_add(10.0)

    with pytest.raises(tf.errors.InvalidArgumentError, match="negative"):
        body(tf.constant(-1))
    body(tf.constant(1))
    assert v.numpy() == 12


def test_threads_lose_no_update():
    v = tf.Variable(0)

    @hr.function
    def body():
        v.assign_add(1)
        tf.py_function(lambda: v.assign_add(10), [], tf.int32)
        v.assign_add(100)

    body()
    threads = [threading.Thread(target=lambda: [body() for _ in range(30)]) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert v.numpy() == 91 * 111
