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

    with warns_once("EagerPyFunc in body()"):
        assert [body(), body()] == [21, 211]


def test_mutable_tables_stay_in_tensorflow():
    numbers = iter(tf.data.Dataset.range(3))
    table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, -1.0)
    ours = function(lambda: table.lookup(next(numbers)) * 2)
    with warns_once("LookupTableFind"):
        assert ours() == -2
        table.insert(tf.constant(1, tf.int64), 4.0)
        assert [ours(), ours()] == [8, -2]
    with pytest.raises(tf.errors.OutOfRangeError):
        ours()


quietly = pytest.mark.filterwarnings("ignore::headrace.FallbackWarning")


@quietly
@pytest.mark.parametrize("size", [5, 70_000])
@pytest.mark.parametrize("form", ["loop", "unrolled", "nested"])
def test_steps_before_the_end_of_an_iterator_stay_applied(form, size):
    total, steps = tf.Variable(tf.zeros([size])), tf.Variable(0)
    numbers = iter(tf.data.Dataset.range(1, 6, output_type=tf.float32))

    def step(i):
        total.assign_add(tf.fill([size], next(numbers)))
        steps.assign(tf.cast(total[0] > 0, tf.int32) + steps)
        return [i + 1]

    @function
    def three_steps():
        if form == "unrolled":
            step(0), step(1), step(2)
        else:
            body = step if form == "loop" else tf.function(step, autograph=False)
            tf.while_loop(lambda i: i < 3, body, [0])

    three_steps()
    for _ in range(2):
        with pytest.raises(tf.errors.OutOfRangeError, match="End of sequence"):
            three_steps()
        assert (set(total.numpy()), steps.numpy()) == ({15}, 5)


def test_a_loop_over_an_iterator_skips_no_element():
    total = tf.Variable(0, dtype=tf.int64)

    @hr.function
    def add_all(numbers):
        for number in numbers:
            total.assign_add(number)

    add_all(iter(tf.data.Dataset.range(1, 5)))
    assert total.numpy() == 10


@quietly
@pytest.mark.parametrize("convert", [lambda rows: rows, tf.RaggedTensor.to_sparse])
def test_ragged_and_sparse_elements_are_not_skipped(convert):
    rows = convert(tf.ragged.constant([[1, 2], [3], [4, 5]]))
    batches = iter(tf.data.Dataset.from_tensor_slices(rows).batch(2))
    total = function(lambda: tf.reduce_sum(next(batches).values))
    assert [total(), total()] == [6, 9]


def meddling_iterator(meddle):
    """An iterator of ones that calls `meddle` for each, in the middle of the call that draws it."""

    def ones():
        while True:
            meddle()
            yield 1.0

    dataset = tf.data.Dataset.from_generator(ones, output_signature=tf.TensorSpec([]))
    options = tf.data.Options()
    options.autotune.enabled = False
    return iter(dataset.with_options(options))


@quietly
@pytest.mark.parametrize("size", [5, 70_000])
def test_an_input_pipeline_may_read_the_variables(size):
    v, seen = tf.Variable(tf.zeros([size])), []
    first = function(lambda: v[0])
    first()
    ones = meddling_iterator(lambda: seen.append((v.read_value(), first())))
    step = function(lambda: v.assign_add(tf.fill([size], next(ones)))[0])
    assert [step() for _ in range(3)] == [1, 2, 3]
    assert [(set(a.numpy()), b) for a, b in seen] == [({0}, 0), ({1}, 1), ({2}, 2)]


@quietly
def test_an_iterator_costs_no_copy_of_a_variable():
    v = tf.Variable(tf.zeros([70_000]))
    ones = iter(tf.data.Dataset.from_tensors(1.0).repeat())
    step = function(lambda: v.assign_add(tf.fill(v.shape, next(ones)))[0])
    places = set()
    for count in range(1, 5):
        assert step() == count
        places.add(np.frombuffer(memoryview(v.value()), np.uint8).ctypes.data)
    assert len(places) == 1


@quietly
@pytest.mark.parametrize(
    "update",
    [
        lambda v, x: v.assign_add([x, x]),
        lambda v, x: tf.while_loop(
            lambda i: i < 2, lambda i: [i + v.assign_sub([x, x])[0] ** 0], [x]
        ),
        lambda v, x: v.assign([x, 2 * x]),
        lambda v, x: tf.cond(x > 5, lambda: v.assign([x, x]), lambda: tf.zeros([2])),
        lambda v, x: v.scatter_update(tf.IndexedSlices([x], [1])),
    ],
    ids=["adds", "subtracts in a loop", "assigns", "does not assign", "writes another element"],
)
def test_a_write_while_tensorflow_runs_an_op_is_kept(update):
    def outcome(wrap):
        v = tf.Variable([5.0, 7.0])
        ones = meddling_iterator(lambda: v.assign_add([100.0, 0.0]))
        step = wrap(lambda: update(v, next(ones)), autograph=False)
        step(), step()
        return v.numpy().tolist()

    assert outcome(hr.function) == outcome(tf.function)


@quietly
def test_writes_that_cannot_be_merged_are_an_error():
    v = tf.Variable([5.0])
    ones = meddling_iterator(lambda: v.assign_add([100.0]))
    step = function(lambda: v.scatter_mul(tf.IndexedSlices([2 * next(ones)], [0])))
    with pytest.raises(tf.errors.FailedPreconditionError, match="cannot be merged"):
        step()
    assert v[0] == 105


def test_no_batch_is_skipped_when_the_whole_function_falls_back():
    v = tf.Variable(0, dtype=tf.int64)
    numbers = iter(tf.data.Dataset.range(1, 9))
    add = lambda x: v.assign_add(x)
    step = function(
        lambda: tf.data.Dataset.from_tensors(next(numbers)).map(add).get_single_element()
    )
    with warns_once("lambda"):
        assert [step(), step()] == [1, 3]


def test_quantised_tensors_reach_tensorflows_ops():
    def relu(x):
        values, low, high = tf.quantization.quantize(x, -3.0, 3.0, tf.quint8)
        return tf.raw_ops.QuantizedRelu(features=values, min_features=low, max_features=high)[0]

    with warns_once("QuantizedRelu"):
        got = function(relu)(X)
    assert (got.dtype, got.numpy().tolist()) == (tf.quint8, relu(X).numpy().tolist())


@pytest.mark.parametrize("scheme", ["file://", "ram://"])
@pytest.mark.parametrize("plain_first", [True, False])
@pytest.mark.parametrize("in_loop", [True, False])
def test_file_names_with_schemes(tmp_path, scheme, plain_first, in_loop):
    files = [(f"{tmp_path}/plain", b"plain"), (f"{scheme}{tmp_path}/other", b"other")]
    for name, text in files:
        tf.io.write_file(name, text)
    read = function(
        lambda name: tf.map_fn(tf.io.read_file, name[None])[0] if in_loop else tf.io.read_file(name)
    )
    with warns_once("ReadFile"):
        for name, text in 2 * (files if plain_first else files[::-1]):
            assert read(tf.constant(name)) == text
    with pytest.raises(tf.errors.NotFoundError):
        read(tf.constant(f"{scheme}{tmp_path}/missing"))


def test_checkpoints_with_schemes(tmp_path):
    keys = dict(tensor_names=["x", "n"], shape_and_slices=["", ""])
    prefixes = [f"{tmp_path}/plain", f"file://{tmp_path}/other"]
    for i, prefix in enumerate(prefixes):
        tf.raw_ops.SaveV2(prefix=prefix, tensors=[X * i, i], **keys)
    restore = function(lambda p: tf.raw_ops.RestoreV2(prefix=p, dtypes=[X.dtype, tf.int32], **keys))
    with warns_once("RestoreV2"):
        for i, prefix in enumerate(prefixes):
            x, n = restore(tf.constant(prefix))
            assert (x.numpy().tolist(), n) == ((X * i).numpy().tolist(), i)


@quietly
def test_an_input_pipeline_reads_its_own_files(tmp_path):
    (tmp_path / "text").write_text("text")
    texts = lambda name: tf.data.Dataset.from_tensors(name).map(tf.io.read_file)
    read = function(lambda name: texts(name).get_single_element())
    for scheme in "", "file://":
        assert read(tf.constant(f"{scheme}{tmp_path}/text")) == b"text"


def test_a_table_that_is_filled_from_a_name_with_a_scheme(tmp_path):
    (tmp_path / "words").write_text("a\nb\n")

    @function
    def look_up(name):
        table = tf.raw_ops.AnonymousHashTable(key_dtype=tf.string, value_dtype=tf.int64)
        fill = tf.raw_ops.InitializeTableFromTextFileV2
        fill(table_handle=table, filename=name, key_index=-2, value_index=-1)
        return tf.raw_ops.LookupTableFindV2(
            table_handle=table, keys="b", default_value=np.int64(-1)
        )

    with warns_once("look_up"):
        assert look_up(tf.constant(f"file://{tmp_path}/words")) == 1


def test_printing_to_a_file(tmp_path):
    numbers = iter(tf.data.Dataset.range(3))
    log = function(lambda: tf.print(next(numbers), output_stream=f"file://{tmp_path}/log") and None)
    with pytest.warns(hr.FallbackWarning):
        log(), log()
    assert (tmp_path / "log").read_text() == "0\n1\n"


def test_an_op_that_calls_a_function():
    squares = lambda n: tf.data.Dataset.range(n).map(tf.square).batch(n).get_single_element()
    total = lambda n: tf.reduce_sum(squares(n)) + 1
    with warns_once("DatasetToSingleElement"):
        assert function(total)(tf.constant(4, tf.int64)) == 15


def test_a_graph_that_cannot_be_split_runs_whole():
    v = tf.Variable(0, dtype=tf.int64)

    @function
    def consume(dataset):
        return dataset.map(v.assign_add).reduce(np.int64(0), lambda _, x: x)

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


def test_a_gradient_through_a_loop_that_draws_stays_right():
    v = tf.Variable(3.0)

    @function
    def scaled():
        step = lambda i, y: (i + 1, y * tf.random.uniform([], 1, 2))
        return tf.while_loop(lambda i, _: i < 3, step, (0, v + 0))[1]

    with warns_once("RandomUniform cannot be repeated"):
        for _ in range(2):
            with tf.GradientTape() as tape:
                y = scaled()
            np.testing.assert_allclose(3 * tape.gradient(y, v), y, rtol=1e-6)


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
    with pytest.raises(hr.Error, match="variant"):
        function(lambda optional: optional.has_value())(tf.experimental.Optional.from_value(2))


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
