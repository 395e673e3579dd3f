"""Compares headrace with TensorFlow on one GraphDef.

    check(lambda x, y: tf.matmul(x, y), normal(3, 4), normal(4, 5))
    check_op("Cumsum", x=normal(3, 4), axis=1, reverse=True)
    check_error(tf.gather, normal(3), np.int32([7]), match="7")
    check_op_error("Div", x=np.int32(1), y=np.int32(0), match="division by zero")

NumPy arrays and scalars are fed at run time, so nothing about their values can be folded. Python
numbers and lists become constants or attributes. A function may return any nest of tensors, and
many results in one call cost less than many calls.
"""

import os
import tempfile
import zlib
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import headrace as hr
from resizing import check_resized

bfloat16 = tf.bfloat16.as_numpy_dtype
TF_VERSION = tuple(map(int, tf.__version__.split(".")[:2]))

# The error allowed, as a share of each value plus the same share of a typical value.
TOLERANCE = {"bfloat16": 3e-2, "float16": 4e-3, "float32": 2e-5, "float64": 1e-11}
TOLERANCE |= {"complex64": TOLERANCE["float32"], "complex128": TOLERANCE["float64"]}


def _generator(*key):
    return np.random.default_rng(zlib.crc32(repr(key).encode()))


def normal(*shape, dtype=np.float32, seed=0):
    """Standard normal values, the same for the same arguments."""
    real, imaginary = _generator(shape, seed).normal(size=(2, *shape))
    return np.asarray(real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def uniform(*shape, low=0.0, high=1.0, dtype=np.float32, seed=0):
    return np.asarray(_generator(shape, seed).uniform(low, high, shape)).astype(dtype)


def integers(*shape, low=0, high=10, dtype=np.int32, seed=0):
    """Whole numbers in [low, high), of any dtype."""
    return np.asarray(_generator(shape, seed).integers(low, high, shape)).astype(dtype)


def strings(*shape, seed=0):
    words = np.array(
        [b"", b"a", b"bc", b"a word too long to be stored inline", b"\xc3\xa9"], object
    )
    return np.asarray(words[integers(*shape, high=len(words), seed=seed)], object)


def convolution_axes(image, kernel, result):
    """The fields of XLA's dimension numbers, from names such as "NHWC" and "HWIO"."""
    spatial = [letter for letter in "DHW" if letter in image]
    return {
        "input_batch_dimension": image.index("N"),
        "input_feature_dimension": image.index("C"),
        "input_spatial_dimensions": map(image.index, spatial),
        "kernel_input_feature_dimension": kernel.index("I"),
        "kernel_output_feature_dimension": kernel.index("O"),
        "kernel_spatial_dimensions": map(kernel.index, spatial),
        "output_batch_dimension": result.index("N"),
        "output_feature_dimension": result.index("C"),
        "output_spatial_dimensions": map(result.index, spatial),
    }


def gradients(y, *xs):
    """The gradients of `xs` for a fixed, uneven gradient arriving at `y`."""
    arriving = normal(*y.shape, dtype=y.dtype.as_numpy_dtype, seed=99)
    return [tf.convert_to_tensor(g) for g in tf.gradients(y, xs, arriving)]


def updated(update, *initial, reference=False):
    """The values of variables that start as `initial`, after `update(*handles)`."""
    raw = tf.raw_ops
    if reference:
        handles = [raw.VariableV2(shape=x.shape, dtype=x.dtype) for x in initial]
        starts = [raw.Assign(ref=h, value=x) for h, x in zip(handles, initial, strict=True)]
    else:
        graph = tf.compat.v1.get_default_graph()
        handles = [
            raw.VarHandleOp(shape=x.shape, dtype=x.dtype, shared_name=graph.unique_name("v"))
            for x in initial
        ]
        starts = [
            raw.AssignVariableOp(resource=h, value=x) for h, x in zip(handles, initial, strict=True)
        ]
    with tf.control_dependencies(starts):
        step = update(*handles)
    with tf.control_dependencies([step]):
        if reference:
            return [raw.Identity(input=h) for h in handles]
        return [
            raw.ReadVariableOp(resource=h, dtype=x.dtype)
            for h, x in zip(handles, initial, strict=True)
        ]


def assert_same(got, want, tolerance=None, label="result"):
    """Dtype and shape must agree; floats within `tolerance` (0 is exact), the rest exactly."""
    if isinstance(want, bytes) or np.asarray(want).dtype.kind in "OS":
        got, want = np.asarray(got, object), np.asarray(want, object)
    got, want = np.asarray(got), np.asarray(want)
    assert (got.dtype, got.shape) == (want.dtype, want.shape), label
    if want.dtype.name not in TOLERANCE:
        np.testing.assert_array_equal(got, want, err_msg=label)
        return
    share = TOLERANCE[want.dtype.name] if tolerance is None else tolerance
    wide = complex if want.dtype.kind == "c" else float
    got, want = got.astype(wide), want.astype(wide)
    sizes = np.abs(want[np.isfinite(want) & (want != 0)])
    typical = np.median(sizes) if sizes.size else 1.0
    np.testing.assert_allclose(got, want, rtol=share, atol=share * typical, err_msg=label)


def _is_fed(value):
    return isinstance(value, (np.ndarray, np.generic))


class Program:
    """`function` traced into a graph, with a placeholder for each NumPy value in `arguments`."""

    def __init__(self, function, *arguments):
        self.graph = tf.Graph()
        self.feeds = {}
        with self.graph.as_default():
            results = function(*(self._feed(argument) for argument in arguments))
            tensors = [r for r in tf.nest.flatten(results, expand_composites=True) if r is not None]
            tensors = [tf.convert_to_tensor(tensor) for tensor in tensors]
            self.labels = [f"result {i} ({tensor.name})" for i, tensor in enumerate(tensors)]
            self.outputs = [tf.identity(tensor, name="result").name for tensor in tensors]
        assert self.outputs, "the function returned no tensor"

    def _feed(self, value):
        if isinstance(value, dict):
            return {key: self._feed(item) for key, item in value.items()}
        if isinstance(value, (list, tuple)):
            return [self._feed(item) for item in value]
        if not _is_fed(value):
            return value
        value = np.asarray(value, object if value.dtype.kind in "SU" else None)
        placeholder = tf.compat.v1.placeholder(tf.as_dtype(value.dtype), self._declared(value))
        self.feeds[placeholder.name] = value
        return placeholder

    def _declared(self, value):
        return value.shape

    def session(self):
        """A session that runs each op's own kernel, with no graph rewrites."""
        config = tf.compat.v1.ConfigProto()
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
        return tf.compat.v1.Session(graph=self.graph, config=config)

    def model(self):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "graph.pb")
            path.write_bytes(self.graph.as_graph_def().SerializeToString())
            return hr.load(path, inputs=list(self.feeds), outputs=self.outputs)


class _ShapelessProgram(Program):
    """Hides shapes, so that TensorFlow refuses bad ones when it runs, not when it traces."""

    def _declared(self, value):
        return None


class FlexibleProgram(Program):
    """Declares each input's rank, and none of its extents."""

    def _declared(self, value):
        return [None] * value.ndim


class _MaskedProgram(FlexibleProgram):
    """Keeps the slices of each input that a fed mask picks, so that their number depends on data.

    Each of `extents` has one mask, which serves every axis of that extent.
    """

    def __init__(self, extents, function, *arguments):
        self.masks = dict.fromkeys(sorted(extents))
        self._kept = {}
        super().__init__(function, *arguments)

    def _feed(self, value):
        tensor = super()._feed(value)
        for axis, extent in enumerate(value.shape if _is_fed(value) else ()):
            if extent not in self.masks:
                continue
            if extent not in self._kept:
                mask = super()._feed(np.ones(extent, bool))
                self.masks[extent] = mask.name
                self._kept[extent] = tf.where(mask)[:, 0]
            tensor = tf.gather(tensor, self._kept[extent], axis=axis)
        return tensor


def _check_other_sizes(function, arguments, tolerance):
    def compare(results, expected):
        for got, want, label in zip(results, expected, program.labels, strict=True):
            assert_same(got, want, tolerance, f"{label}, at other sizes")

    try:
        program = FlexibleProgram(function, *arguments)
    except (TypeError, ValueError, NotImplementedError):
        return  # The test's own code needs the extents while it is traced.
    check_resized(program, compare, lambda masks: _MaskedProgram(masks, function, *arguments))


def check(function, *arguments, tolerance=None, like=None, calls=1):
    """Asserts that headrace and TensorFlow agree on `function`, over `calls` successive calls.

    `like` is an equivalent function for TensorFlow to run, where it has no CPU kernel for this one.
    """
    program = Program(function, *arguments)
    reference = Program(like, *arguments) if like else program
    model = program.model()
    with reference.session() as session:
        for _ in range(calls):
            expected = session.run(reference.outputs, reference.feeds)
            results = model.run(program.feeds)
            for name, want, label in zip(program.outputs, expected, program.labels, strict=True):
                assert_same(results[name], want, tolerance, label)
    if os.environ.get("HEADRACE_TEST_RESIZES") and not like and calls == 1:
        _check_other_sizes(function, arguments, tolerance)


def check_error(function, *arguments, match=None):
    """Asserts that both refuse `function`, and that headrace's message fits the regex `match`."""
    program = _ShapelessProgram(function, *arguments)
    # TensorFlow fails to decode its own message if that quotes bytes.
    with program.session() as session, pytest.raises((tf.errors.OpError, UnicodeDecodeError)):
        session.run(program.outputs, program.feeds)
    with pytest.raises(hr.Error, match=match) as raised:
        program.model().run(program.feeds)
    assert "bug" not in str(raised.value), "a bad input must not be reported as an internal error"


def _raw(name):
    return lambda arguments: getattr(tf.raw_ops, name)(**arguments)


def check_op(name, /, *, tolerance=None, calls=1, **arguments):
    """`check` of `tf.raw_ops.NAME(**arguments)`."""
    check(_raw(name), arguments, tolerance=tolerance, calls=calls)


def check_op_error(name, /, *, match=None, **arguments):
    check_error(_raw(name), arguments, match=match)
