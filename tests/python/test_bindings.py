"""`hr.load` and `Model`, as Python sees them."""

import gc
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf

import headrace as hr


def graph_file(folder, build):
    with tf.Graph().as_default() as graph:
        build()
    path = folder / "graph.pb"
    path.write_bytes(graph.as_graph_def().SerializeToString())
    return path


@pytest.fixture
def echo(tmp_path):
    def load(dtype, shape=None):
        build = lambda: tf.identity(tf.compat.v1.placeholder(dtype, shape, "x"), "y")
        return hr.load(graph_file(tmp_path, build), inputs="x", outputs="y")

    return load


class Counter(tf.Module):
    def __init__(self):
        self.weights = tf.Variable([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]])
        self.calls = tf.Variable(0)

    @tf.function(input_signature=[tf.TensorSpec([None, 3], name="x")], autograph=False)
    def serve(self, x):
        return {"y": x @ self.weights, "calls": self.calls.assign_add(1)}


@pytest.fixture(scope="module")
def counter(tmp_path_factory):
    module, folder = Counter(), tmp_path_factory.mktemp("counter")
    tf.saved_model.save(module, folder, signatures=module.serve)
    return folder


def test_describes_and_runs_a_signature(counter):
    model = hr.load(counter)
    assert isinstance(model, hr.Model)
    assert model.inputs == {"x": (np.float32, (None, 3))}
    assert model.outputs["calls"] == hr.TensorSpec(np.dtype("int32"), ())
    x = np.eye(3, dtype="float32")
    for calls, result in enumerate(
        [model.run({"x": x}), model(x=x), model.run(types.MappingProxyType({"x": x}))], 1
    ):
        assert result["y"].tolist() == [[1, 2], [3, 4], [5, 6]]
        assert result["calls"] == calls


@pytest.mark.parametrize(
    "dtype",
    "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64"
    " complex128".split()
    + [ml_dtypes.bfloat16],
)
def test_every_dtype_comes_back(echo, dtype):
    model = echo(tf.as_dtype(np.dtype(dtype)))
    assert model.inputs["x"] == (dtype if callable(dtype) else np.dtype(dtype), None)
    for shape in (), (0, 3), (5,), (40, 50):
        x = (np.arange(np.prod(shape)) % 7).reshape(shape).astype(dtype)
        np.testing.assert_array_equal(model(x=x)["y"], x, strict=True)


GRID = np.arange(12, dtype="float32").reshape(3, 4)


@pytest.mark.parametrize(
    "value",
    [
        GRID.T,
        GRID[::-1, ::2],
        GRID.astype(">f4"),
        GRID.astype("float64"),
        GRID.astype("longdouble"),
        GRID.astype("int64"),
        GRID.astype(object),
        GRID.tolist(),
        np.broadcast_to(np.float32(3), (2, 2)),
        np.frombuffer(b"\0" + GRID.tobytes(), "float32", offset=1),
        memoryview(GRID),
        2.5,
        7,
        np.float32(1.5),
        [],
    ],
    ids=lambda value: type(value).__name__,
)
def test_takes_what_numpy_can_read(echo, value):
    expected = np.asarray(value).astype("float32")
    np.testing.assert_array_equal(echo(tf.float32)(x=value)["y"], expected, strict=True)


def test_takes_eager_tensors_and_wider_integers(echo):
    model = echo(tf.int32)
    assert model(x=tf.constant([1, 2]))["y"].tolist() == [1, 2]
    assert model(x=np.int64([2**31 - 1]))["y"].dtype == np.int32
    for bad in [2**31], [1.5], [2**70], np.uint64([2**63]):
        with pytest.raises(hr.Error, match='"x"'):
            model(x=bad)


def test_text(echo):
    model = echo(tf.string)
    assert model(x=[["é", b"a\0"], ["", b"\xff"]])["y"].tolist() == [
        [b"\xc3\xa9", b"a\0"],
        [b"", b"\xff"],
    ]
    assert model(x=np.array(["ab", "c"]))["y"].tolist() == [b"ab", b"c"]
    assert model(x=np.array([b"ab"]))["y"].tolist() == [b"ab"]
    assert model(x="one")["y"].item() == b"one"
    assert model(x=[])["y"].shape == (0,)
    for bad in [1], np.ones(2), None, "\ud800":
        with pytest.raises(hr.Error, match='"x"'):
            model(x=bad)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, '"x"'),
        ({"z": [[1, 2, 3]]}, '"z".*"x"'),
        ({3: [[1, 2, 3]]}, "must be a str"),
        ({"x": [[1, 2]]}, r"\[1, 2\]"),
        ({"x": [[1, 2, 3], [4]]}, "not an array"),
        ({"x": None}, "NoneType"),
        ({"x": [["a", "b", "c"]]}, "string"),
        ({"x": np.zeros((1, 3), "datetime64[s]")}, "datetime"),
        (np.ones((1, 3)), r"by name.*'x'"),
    ],
)
def test_bad_inputs_name_the_cause(counter, inputs, message):
    with pytest.raises(hr.Error, match=message) as caught:
        hr.load(counter).run(inputs)
    assert caught.value.code is hr.ErrorCode.INVALID_ARGUMENT


def test_an_input_under_two_spellings_is_refused(echo):
    with pytest.raises(hr.Error, match="twice"):
        echo(tf.float32).run({"x": 1.0, "x:0": 2.0})


@pytest.mark.parametrize(
    "options",
    [{"threads": -1}, {"threads": "2"}, {"signature": None}, {"outputs": [1]}, {"tags": "other"}],
)
def test_bad_options(counter, options):
    with pytest.raises(hr.Error):
        hr.load(counter, **options)


def test_errors_keep_their_code_when_pickled(tmp_path):
    with pytest.raises(hr.Error, match="absent") as caught:
        hr.load(tmp_path / "absent")
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.code, str(copy)) == (hr.ErrorCode.NOT_FOUND, str(caught.value))


def test_results_are_the_callers_own(echo):
    model, x = echo(tf.float32), np.ones(5000, "float32")
    first, second = model(x=x)["y"], model(x=x)["y"]
    del model
    gc.collect()
    first += 1
    assert (first.min(), second.max(), x.max()) == (2, 1, 1)


def test_calls_leak_no_references(echo):
    model, x = echo(tf.float32), np.ones(5000, "float32")
    before = sys.getrefcount(x), sys.getrefcount(x.dtype)
    for _ in range(50):
        model(x=x)
        model(x=x[::2])
    assert (sys.getrefcount(x), sys.getrefcount(x.dtype)) == before


def test_pickles_with_its_variables_and_without_its_files(counter, tmp_path):
    model = hr.load(shutil.copytree(counter, tmp_path / "copy"))
    model(x=[[1, 0, 0]])
    pickled = pickle.dumps(model)
    shutil.rmtree(tmp_path / "copy")
    result = pickle.loads(pickled)(x=[[0, 1, 0]])
    assert (result["y"].tolist(), result["calls"]) == ([[3, 4]], 2)
    assert model(x=[[1, 0, 0]])["calls"] == 2


def test_tensorflow_restores_the_checkpoint(counter, tmp_path):
    model = hr.load(counter)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda rows: model(x=np.ones((rows % 3, 3))), range(40)))
    model.save_checkpoint(tmp_path / "state")
    module = Counter()
    tf.train.Checkpoint(module).read(str(tmp_path / "state")).assert_existing_objects_matched()
    assert module.calls.numpy() == 40


def endless_graph():
    start = tf.compat.v1.placeholder(tf.float32, [], "x")
    tf.identity(tf.while_loop(lambda x: x < 2.0, lambda x: [tf.sin(x)], [start])[0], "y")


def test_ctrl_c_ends_an_endless_call(tmp_path):
    model = hr.load(graph_file(tmp_path, endless_graph), inputs="x", outputs="y")
    assert model(x=3.0)["y"] == 3.0
    # The timer's thread can fire only because the call has let go of the GIL.
    threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        model(x=1.0)
    assert model(x=4.0)["y"] == 4.0


def python(program, *arguments):
    command = [sys.executable, "-c", program, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_exits_cleanly_while_a_daemon_thread_calls(counter):
    program = """
import sys, threading, headrace as hr
model, started = hr.load(sys.argv[1]), threading.Event()
def call():
    while True:
        model(x=[[1, 2, 3]])
        started.set()
threading.Thread(target=call, daemon=True).start()
started.wait()
print("tensorflow" in sys.modules)
"""
    assert python(program, counter) == ["False"]


@pytest.mark.parametrize(
    "imports",
    [
        "import headrace as hr, tensorflow as tf",
        pytest.param("import tensorflow as tf, headrace as hr", marks=pytest.mark.slow),
    ],
)
def test_lives_beside_tensorflows_own_llvm(imports):
    program = f"""
{imports}
tf.config.threading.set_intra_op_parallelism_threads(1)
double = lambda x: 2 * tf.exp(x)
x = tf.zeros([100])
for engine in hr, tf:
    print(int(sum(engine.function(double, autograph=False, jit_compile=True)(x).numpy())))
print(hr.threads())
"""
    assert python(program) == ["200", "200", "1"]


def test_exports_only_its_own_symbols():
    maps = Path("/proc/self/maps").read_text().splitlines()
    library = next(line.split(maxsplit=5)[5] for line in maps if "libheadrace" in line)

    def exported(path):
        command = ["nm", "--dynamic", "--defined-only", "--demangle", "--just-symbols", path]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    assert exported(hr._core.__file__).split() == ["PyInit__core"]
    symbols = exported(library)
    assert "headrace::Model" in symbols
    assert [s for s in symbols.splitlines() if s.lower().startswith(("llvm", "absl"))] == []


def test_set_threads():
    default = hr.threads()
    try:
        hr.set_threads(1)
        assert hr.threads() == 1
        with pytest.raises(hr.Error, match="-2"):
            hr.set_threads(-2)
    finally:
        hr.set_threads(None)
    assert hr.threads() == default
