"""`hr.function` stands wherever `tf.function` does."""

import collections
import copy
import dataclasses
import os
import pickle
import signal
import threading
from functools import partial

import numpy as np
import pytest
import tensorflow as tf

import headrace as hr

# AutoGraph would take most of these tests' time.
function = partial(hr.function, autograph=False)
Pair = collections.namedtuple("Pair", "first second")


def assert_same(got, expected):
    tf.nest.assert_same_structure(got, expected, expand_composites=True)
    flatten = partial(tf.nest.flatten, expand_composites=True)
    for ours, theirs in zip(flatten(got), flatten(expected)):
        assert type(ours) is type(theirs)
        if theirs is not None:
            np.testing.assert_array_equal(ours.numpy(), theirs.numpy(), strict=True)


def assert_calls_agree(body, *calls, **options):
    """Each call is made twice, because the second takes the short path."""
    ours, theirs = function(body, **options), tf.function(body, autograph=False, **options)
    for args, kwargs in calls * 2:
        assert_same(ours(*args, **kwargs), theirs(*args, **kwargs))
    assert ours.experimental_get_tracing_count() == theirs.experimental_get_tracing_count()


def call(*args, **kwargs):
    return args, kwargs


def test_structures_in_and_out():
    def body(pair, table, *rest, scale=2, **extra):
        total = (pair.first - pair.second[0]) * scale
        return {"z": [total, None, table["b"] - table["a"]], "a": Pair(rest, extra), "n": 3}

    one, two, three = (tf.constant([float(n)]) for n in (1, 2, 3))
    assert_calls_agree(
        body,
        call(Pair(one, [two]), {"b": one, "a": three}),
        call(Pair(two, [one]), {"a": one, "b": three}, two, np.int64(4)),
        call(Pair(one, [one]), collections.OrderedDict(b=two, a=one), scale=5, y=one, x=two),
        call(table={"b": two, "a": one}, pair=Pair(three, (one,))),
    )


def test_keywords_in_any_order():
    (a, b, c), seven = np.float32([1, 10, 100]), tf.constant(7.0)
    assert_calls_agree(
        lambda z, y, *, x, w=seven: z + 2 * y + 3 * x + w,
        call(a, b, x=c),
        call(a, x=b, y=c),
        call(x=a, y=b, z=c),
        call(y=a, z=b, w=a, x=c),
    )


def test_python_values_are_built_in():
    x = tf.constant(3.0)
    assert_calls_agree(
        lambda x, n: x * len(repr(n)), *(call(x, n) for n in (1, 1.0, True, None, "1", (1,), [1]))
    )


def test_objects_as_arguments():
    @dataclasses.dataclass(frozen=True)
    class Settings:
        rate: float

    low, high, x = Settings(0.5), Settings(4.0), tf.constant(3.0)
    assert_calls_agree(lambda settings, x: settings.rate * x, call(low, x), call(high, x))


def test_composite_tensors():
    ragged = tf.ragged.constant([[1.0, 2.0], [], [3.0]])
    sparse = tf.SparseTensor([[0, 1]], [4.0], [2, 2])
    assert_calls_agree(lambda r, s: (r * 2, s.with_values(s.values + 1)), call(ragged, sparse))


@pytest.mark.parametrize(
    "dtype", [tf.bool, tf.uint8, tf.int64, tf.half, tf.bfloat16, tf.float64, tf.complex64]
)
def test_dtypes(dtype):
    values = [tf.cast(tf.ones(shape), dtype) for shape in ([], [0, 2], [3, 2])]
    assert_calls_agree(lambda xs: [tf.reshape(x, [-1]) for x in xs], call(values))


def test_strings():
    assert_calls_agree(
        lambda text: tf.stack([text, text]), call(tf.constant(b"a\0")), call(np.array(["é", ""]))
    )


def test_input_signature_converts():
    signature = [tf.TensorSpec([None]), tf.TensorSpec([], tf.int32)]
    body = lambda x, n: x * tf.cast(n, tf.float32)
    assert_calls_agree(
        body,
        call([1.0], 2),
        call([3.0, 4.0], n=5),
        call(np.arange(3.0), 6),
        call(np.arange(3.0), 7),
        input_signature=signature,
    )
    with pytest.raises(TypeError):
        function(body, input_signature=signature)(tf.ones([2, 2]), 1)


def outcome(traced, value):
    try:
        result = traced(value)
    except Exception as error:
        return type(error)
    return result.dtype, repr(result.numpy())


SCALARS = [1, -1, 300, 2**40, 2**63, 2**70, 1.0, 1.5, 1e300, float("nan"), True, "é", b"a\0"]
ARRAYS = [
    *(np.array([value]) for value in SCALARS),
    *(np.array([value], object) for value in SCALARS),
    *(np.array([2], dtype) for dtype in ("u1", "i4", "f2", "f4", ">f4", "c8", "g")),
    *(np.zeros(1, dtype.as_numpy_dtype) for dtype in (tf.bfloat16, tf.qint8, tf.quint8)),
    *(np.float64(2.5), np.int64(2**40), np.bool_(True), np.str_("a"), np.zeros(0), [1], [1.5]),
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "dtype", [None, "bool", "uint8", "int32", "uint64", "half", "float32", "complex64", "string"]
)
def test_every_call_converts_as_tensorflow_does(dtype):
    options = {"input_signature": dtype and [tf.TensorSpec(None, dtype)], "autograph": False}
    ours, theirs = (
        wrap(lambda x: tf.identity(x), **options) for wrap in (hr.function, tf.function)
    )
    for value in 2 * (ARRAYS + SCALARS if dtype else ARRAYS):
        assert outcome(ours, value) == outcome(theirs, value), repr(value)


@pytest.mark.parametrize("dtype", [tf.qint8, tf.quint8, tf.qint16, tf.quint16, tf.qint32])
def test_quantised_dtypes(dtype):
    quantise = lambda x: tf.quantization.quantize(x, -3.0, 3.0, dtype, mode="SCALED")[0]
    x = tf.constant([0.0, 0.75, 1.5])
    values = quantise(x)
    assert_calls_agree(quantise, call(x))
    restore = lambda q: (q, values, tf.quantization.dequantize(q, -3.0, 3.0, mode="SCALED"))
    assert_calls_agree(restore, call(values))


def test_plain_paths_need_no_fallback(tmp_path):
    (tmp_path / "a:b").write_text("text")
    read = function(lambda name: tf.io.read_file(name))
    assert read(tf.constant(f"{tmp_path}/a:b")) == b"text"
    with pytest.raises(tf.errors.NotFoundError):
        read(tf.constant(f"{tmp_path}/missing"))
    with pytest.raises(hr.Error, match="scheme"):
        read(tf.constant(f"file://{tmp_path}/a:b"))


@pytest.mark.parametrize("jit_compile", [None, False, True])
def test_it_has_the_attributes_of_a_tf_function(jit_compile):
    def scale(x, factor=2.0):
        """Scales."""
        return x * factor

    def attributes(wrap):
        f = wrap(scale, [tf.TensorSpec([2])], autograph=False, jit_compile=jit_compile)
        f(tf.ones([2]))
        return [
            (f.name, f.__name__, f.__doc__, f.python_function, f.input_signature, f.function_type),
            (f.function_spec.jit_compile, f.function_spec.fullargspec),
            (f.pretty_printed_concrete_signatures(), f.experimental_get_tracing_count()),
            outcome(lambda x: tf.size(f.experimental_get_compiler_ir(x)("hlo")), tf.ones([2])),
            copy.copy(f)(tf.ones([2])).numpy().tolist(),
        ]

    assert attributes(hr.function) == attributes(tf.function)


def test_compiler_ir_of_a_method_that_makes_a_variable():
    class Layer:
        weight = None

        @function(jit_compile=True)
        def apply(self, x):
            if self.weight is None:
                self.weight = tf.Variable(3.0)
            return x * self.weight

    layer = Layer()
    for argument in tf.ones([2]), tf.TensorSpec([2]):
        assert "f32[2]{0} multiply(" in layer.apply.experimental_get_compiler_ir(argument)("hlo")
    assert layer.apply(tf.ones([2]))[0] == 3


def test_get_initialization_function():
    made = []

    @function
    def scale(x):
        if not made:
            made.append(tf.Variable(3.0))
        return x * made[0]

    scale.get_initialization_function(tf.ones([]))()
    assert scale(tf.constant(2.0)) == 6


def test_reduce_retracing():
    calls = [call(tf.ones([n])) for n in range(1, 5)]
    assert_calls_agree(tf.reduce_sum, *calls, reduce_retracing=True)


def test_autograph_and_jit_compile():
    @hr.function(jit_compile=True)
    def collatz(n):
        """Counts steps."""
        steps = 0
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            steps += 1
        return steps

    assert collatz(tf.constant(27)) == 111
    assert (collatz.__name__, collatz.__doc__) == ("collatz", "Counts steps.")


def test_results_outlive_later_calls():
    double = function(lambda x: x * 2)
    x = np.ones(1000, "float32")
    first, echoed = double(x), function(lambda x: x)(x)
    x[:] = 5
    assert (double(x)[0], first[0], echoed[0]) == (10, 2, 1)


class Scaler(tf.Module):
    def __init__(self, factor):
        self.factor = tf.Variable(factor)
        self.offset = tf.constant([1.0, 2.0])

    @function
    def __call__(self, x):
        return {"scaled": x * self.factor + self.offset}


def test_methods_belong_to_their_objects():
    two, three = Scaler(2.0), Scaler(3.0)
    assert two(tf.ones([2]))["scaled"].numpy().tolist() == [3, 4]
    assert three(tf.ones([2]))["scaled"].numpy().tolist() == [4, 5]


def test_a_module_saves_as_with_tf_function(tmp_path):
    scaler = Scaler(2.0)
    scaler(tf.ones([2]))
    signature = scaler.__call__.get_concrete_function(tf.TensorSpec([2]))
    tf.saved_model.save(scaler, tmp_path, signatures=signature)
    assert tf.saved_model.load(tmp_path)(tf.ones([2]))["scaled"].numpy().tolist() == [3, 4]


def test_to_model_is_a_snapshot():
    scaler = Scaler(2.0)
    model = scaler.__call__.to_model(tf.TensorSpec([None, 2]))
    scaler.factor.assign(9.0)
    assert model.inputs == {"x": (np.float32, (None, 2))}
    for twin in model, pickle.loads(pickle.dumps(model)):
        assert twin(x=[[1, 1], [0, 0]])["scaled"].tolist() == [[3, 4], [1, 2]]


def test_to_model_has_variables_of_its_own():
    total = tf.Variable(1.0)
    add = function(lambda total, Step, times: (total.assign_add(Step * times), Step))
    model = add.to_model(total, np.float32(0), 10)
    assert [model(Step=1)["output_0"] for _ in range(2)] == [11, 21]
    assert (list(model.outputs), total.numpy()) == (["output_0", "output_1"], 1)


def test_static_tables_are_copied():
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "b"], [1, 2]), -1)
    look_up = function(lambda words: table.lookup(words))
    words = tf.constant(["b", "?", "a"])
    assert look_up(words).numpy().tolist() == [2, -1, 1]
    model = pickle.loads(pickle.dumps(look_up.to_model(words)))
    assert model(words=["a", "a", "b"])["output_0"].tolist() == [1, 1, 2]


def test_nested_functions_are_compiled_together():
    inner, plain = function(lambda x: x + 1), tf.function(lambda x: x * 3, jit_compile=True)
    assert function(lambda x: plain(inner(x)))(tf.constant(1.0)) == 6


def test_set_seed_rewinds_a_traced_function():
    draw = lambda: tf.random.uniform([3], seed=4)
    streams = []
    for traced in function(draw), tf.function(draw, autograph=False):
        draws = []
        for _ in range(2):
            tf.random.set_seed(7)
            draws += [traced(), traced()]
        streams.append(draws)
    tf.random.set_seed(None)
    assert_same(*streams)


def test_errors_are_tensorflows():
    @function
    def pick(values, index):
        tf.debugging.assert_positive(values, message="prices must be positive")
        return tf.gather(values, index)

    with pytest.raises(tf.errors.InvalidArgumentError, match="prices must be positive") as caught:
        pick(tf.constant([-1.0]), tf.constant(0))
    assert isinstance(caught.value, hr.Error)
    assert type(pickle.loads(pickle.dumps(caught.value))) is tf.errors.InvalidArgumentError
    with pytest.raises(tf.errors.InvalidArgumentError):
        pick(tf.constant([1.0]), tf.constant(1))
    assert pick(tf.constant([1.0]), tf.constant(0)) == 1


def test_ctrl_c_ends_an_endless_loop():
    calls = tf.Variable(0)

    @function
    def spin(x):
        calls.assign_add(1)
        return tf.while_loop(lambda x: x[0] < 2.0, lambda x: [tf.sin(x)], [x])[0]

    spin(tf.fill([4096], 3.0))
    threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        spin(tf.ones([4096]))
    spin(tf.fill([4096], 3.0))
    assert calls.numpy() == 2


def test_run_functions_eagerly():
    tf.config.run_functions_eagerly(True)
    try:
        assert function(lambda x: x.numpy() + 1)(tf.constant(1)) == 2
    finally:
        tf.config.run_functions_eagerly(False)


@pytest.mark.parametrize(
    "texts", [b"", b"a\0b", [], [[b"x" * 100, b""], [b"\xff\0", b"y" * 23], [b"z" * 22, b"w"]]]
)
def test_strings_cross_to_and_from_tensorflow_whole(texts):
    function = lambda x: (x + "!", tf.transpose(x))
    x = tf.constant(texts, tf.string)
    for got, want in zip(hr.function(function)(x), function(x), strict=True):
        assert (got.shape, got.dtype, got.device) == (want.shape, want.dtype, want.device)
        assert np.array_equal(got.numpy(), want.numpy())
        assert np.array_equal((got + got).numpy(), (want + want).numpy())
