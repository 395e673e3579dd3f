"""What headrace lacks runs in TensorFlow, with one warning."""

import contextlib
import pickle
import warnings
from functools import partial

import numpy as np
import pytest
import tensorflow as tf

import headrace as hr

function = partial(hr.function, autograph=False)


@pytest.fixture(autouse=True)
def lenient(monkeypatch):
    monkeypatch.delenv("HEADRACE_STRICT")


@contextlib.contextmanager
def warns_once(text):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    ours = [warning for warning in caught if warning.category is hr.FallbackWarning]
    assert [text in str(warning.message) for warning in ours] == [True], ours
    assert ours[0].filename == __file__


def nearest(x):
    """Uses both results of an op that headrace does not implement."""
    points = tf.reshape(x, [-1, 1])
    index, distance = tf.raw_ops.NearestNeighbors(points=points, centers=[[0.0], [3.0]], k=2)
    return 10 * tf.cast(index, tf.float32) + distance


X = tf.constant([-1.0, 1.0, 2.5])


def test_a_missing_op_runs_between_stages():
    scale = tf.Variable(1.0)
    ours = function(lambda x: nearest(x * scale.assign_add(1.0)) + 1)
    with warns_once("NearestNeighbors"):
        for factor in 2, 3:
            np.testing.assert_array_equal(ours(X), nearest(X * factor) + 1)


def test_python_runs_in_a_loop():
    seen = []

    def note(x):
        seen.append(float(x))
        return np.float32(x + 1)

    def body(x):
        step = lambda x: [tf.reshape(tf.numpy_function(note, [x], tf.float32), []) * 2]
        return tf.while_loop(lambda x: x < 10, step, [x])[0]

    with warns_once("PyFunc"):
        assert function(body)(tf.constant(0.0)) == 14
    assert seen == [0, 2, 6]


def test_python_that_touches_variables_sees_them_current():
    v = tf.Variable(1.0)

    @function
    def body():
        done = tf.py_function(lambda _: v.assign(v * 10), [v.assign_add(1.0)], tf.float32)
        with tf.control_dependencies([done]):
            return v + 1

    with warns_once("EagerPyFunc"):
        assert [body(), body()] == [21, 211]


def test_iterators_and_mutable_tables_stay_in_tensorflow():
    numbers = iter(tf.data.Dataset.range(3))
    table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, -1.0)
    ours = function(lambda: table.lookup(next(numbers)) * 2)
    with warns_once("IteratorGetNext"):
        assert ours() == -2
        table.insert(tf.constant(1, tf.int64), 4.0)
        assert [ours(), ours()] == [8, -2]
    with pytest.raises(tf.errors.OutOfRangeError):
        ours()


def test_an_op_that_calls_a_function():
    total = lambda n: tf.data.Dataset.range(n).reduce(np.int64(0), lambda a, b: a + b * b) + 1
    with warns_once("ReduceDataset"):
        assert function(total)(tf.constant(4, tf.int64)) == 15


def test_a_graph_that_cannot_be_split_runs_whole():
    v = tf.Variable(0, dtype=tf.int64)

    @function
    def consume(dataset):
        return dataset.reduce(np.int64(0), lambda _, x: v.assign_add(x))

    with warns_once("consume()"):
        assert [consume(tf.data.Dataset.range(4)) for _ in range(2)] == [6, 12]


def test_a_variable_that_is_both_captured_and_passed():
    v, other = tf.Variable(1.0), tf.Variable(100.0)
    add = function(lambda w: v.assign_add(10 + 0 * w.assign_add(1.0)))
    with warns_once("also passed"):
        assert [add(other), add(v), add(v), add(other)] == [11, 22, 33, 43]


@pytest.mark.slow
def test_what_only_xla_can_run():
    draw = lambda seed: tf.random.stateless_uniform([4], seed, alg="threefry")
    seed = tf.constant([1, 2])
    with warns_once("lambda"):
        got = function(draw, jit_compile=True)(seed)
    np.testing.assert_array_equal(got, tf.function(draw, jit_compile=True)(seed))


def test_a_mistake_on_the_first_call_is_not_a_fallback():
    v = tf.Variable(0.0)
    pick = function(lambda i: tf.gather(X * v.assign_add(1.0), i))
    with warnings.catch_warnings():
        warnings.simplefilter("error", hr.FallbackWarning)
        with pytest.raises(tf.errors.InvalidArgumentError):
            pick(tf.constant(3))
        assert pick(tf.constant(1)) == 1


def test_gradients_stay_right_under_a_tape():
    v = tf.Variable(3.0)
    square = function(lambda: v * v)
    assert square() == 9
    with warns_once("GradientTape"):
        for _ in range(2):
            with tf.GradientTape() as tape:
                y = square()
            assert tape.gradient(y, v) == 6


def test_inside_another_trace():
    double = function(lambda x: x * 2)
    with warns_once("another trace"):
        assert tf.function(lambda x: double(double(x)), autograph=False)(tf.constant(1)) == 4


def test_strict_forbids_each_kind(monkeypatch):
    monkeypatch.setenv("HEADRACE_STRICT", "1")
    ours = function(nearest)
    for _ in range(2):
        with pytest.raises(hr.Error, match="NearestNeighbors.*HEADRACE_STRICT"):
            ours(X)
    with pytest.raises(hr.Error, match="dataset"):
        function(lambda dataset: dataset.cardinality())(tf.data.Dataset.range(2))
    with pytest.raises(hr.Error, match="GradientTape"), tf.GradientTape():
        function(tf.square)(X)


def graph_file(folder, body):
    with tf.Graph().as_default() as graph:
        tf.identity(body(tf.compat.v1.placeholder(tf.float32, None, "x")), "y")
    path = folder / "graph.pb"
    path.write_bytes(graph.as_graph_def().SerializeToString())
    return path


def test_load_falls_back_only_when_asked(tmp_path):
    path = graph_file(tmp_path, nearest)
    with pytest.raises(hr.Error, match="NearestNeighbors") as caught:
        hr.load(path, outputs="y")
    assert caught.value.code is hr.ErrorCode.UNIMPLEMENTED
    with warns_once("NearestNeighbors"):
        model = hr.load(path, outputs="y", fallback=True)
    for copy in model, pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(copy(x=X)["y"], nearest(X))


@pytest.mark.filterwarnings("ignore::headrace.FallbackWarning")
def test_tensorflows_errors_in_a_loaded_model_are_ours(tmp_path):
    distance = lambda x: tf.raw_ops.NearestNeighbors(points=x, centers=[[1.0, 2.0]], k=1)[1]
    model = hr.load(graph_file(tmp_path, distance), outputs="y", fallback=True)
    assert model(x=[[1.0, 4.0]])["y"] == 4
    with pytest.raises(hr.Error):
        model(x=[[1.0]])


@pytest.mark.filterwarnings("ignore::headrace.FallbackWarning")
def test_a_loaded_model_cannot_write_files_through_tensorflow(tmp_path):
    def write(x):
        with tf.control_dependencies([tf.io.write_file(str(tmp_path / "written"), "text")]):
            return x + 1

    with pytest.raises(hr.Error, match="WriteFile"):
        hr.load(graph_file(tmp_path, write), outputs="y", fallback=True)(x=1.0)
    assert not (tmp_path / "written").exists()
