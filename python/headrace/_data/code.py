"""The function of a `map`, a `filter` or the like, and how the engine runs it."""

from __future__ import annotations

import functools
import re
import secrets
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.core.framework import graph_pb2, node_def_pb2
from tensorflow.python.eager import context
from tensorflow.python.framework import op_def_registry

from headrace import _core
from headrace._data import function_defs as defs
from headrace._data import random_ops
from headrace._notices import Owner, note_input_in_tensorflow, report_fallback
from headrace._precision import PrecisionChoice
from headrace._tensorflow import bridge
from headrace._tensorflow.fallback import OpRunner
from headrace._tensorflow.graphs import PYTHON_OPS
from headrace._tensorflow.program import Program
from headrace._tensorflow.trace import embed_fixed, is_fixed, is_variable_handle, standalone_model
from headrace._types import Error, ErrorCode

# Ops that TensorFlow calls stateful, though a call of them leaves nothing behind for the next.
_ONLY_READ = frozenset({"ReadFile", "LookupTableFindV2", "LookupTableSizeV2"})
_STRING = tf.string.as_datatype_enum
# The parts of TensorFlow's messages that would name functions which headrace has made.
_PLACES = re.compile(r"\s*\[\[\{\{.*?\]\]|\{\{function_node [^}]*\}\}|\[Op:[^\]]*\]")
_OWNER = "the function of an input pipeline"
SCHEME = "the names of its files have a scheme, such as file:// or gs://"


def is_dense(datatype: int) -> bool:
    """Whether the engine and TensorFlow can pass each other tensors of a dtype as they are."""
    dtype = tf.as_dtype(datatype)
    if dtype.is_quantized or dtype.name.startswith("float8") or dtype.name.endswith("int4"):
        return False
    return bool(dtype.is_numeric or dtype.is_bool or dtype == tf.string)


def is_passable(datatype: int) -> bool:
    """Whether the engine's steps can pass each other tensors of a dtype. See packed.py."""
    return is_dense(datatype) or datatype == tf.variant.as_datatype_enum


def _has_state(node: Any) -> bool:
    definition = op_def_registry.get(node.op)
    is_plain = node.op in defs.CONTROL_OPS or node.op == "Assert"
    return bool(definition and definition.is_stateful and not is_plain) or node.op in PYTHON_OPS


class Code:
    """A FunctionDef. Its last arguments may be `fixed`, as those that a trace has captured are."""

    def __init__(
        self, function: Any, library: defs.Library, fixed: Sequence[Any] = (), concrete: Any = None
    ) -> None:
        """`concrete` is the trace that the function comes from, if that is known."""
        self.function = function
        self.library = library
        self.fixed = list(fixed)
        self._concrete = concrete
        nodes = list(defs.nodes_within(function, library))
        self.ops = {node.op for node in nodes}
        self.stateful_ops = {node.op for node in nodes if _has_state(node)}
        self.has_seeded_ops = any(random_ops.is_seeded(n) for n in nodes if _has_state(n))
        self.variables = [value for value in self.fixed if is_variable_handle(value)]
        # The status code that all of its errors get, if they do not keep their own.
        self.error_code: int | None = None
        self._has_failed: str | None = None

    @classmethod
    def of_trace(cls, concrete: Any) -> Code:
        library = defs.library_of(concrete.graph.as_graph_def())
        return cls(concrete.function_def, library, concrete.captured_inputs, concrete)

    @property
    def has_effects(self) -> bool:
        """Whether one call can change what another gives, or show in some other way."""
        return not self.stateful_ops <= _ONLY_READ

    @functools.cached_property
    def is_identity(self) -> bool:
        signature = self.function.signature
        nodes = {node.name: node for node in self.function.node_def}
        results = [self.function.ret[arg.name] for arg in signature.output_arg]
        if self.stateful_ops or "Assert" in self.ops or self.fixed:
            return False
        sources = [defs.behind_identities(result, nodes) for result in results]
        return sources == [arg.name for arg in signature.input_arg]

    @functools.cached_property
    def has_scheme(self) -> bool:
        """Whether a constant of it could be part of a name such as gs://a/b."""
        nodes = defs.nodes_within(self.function, self.library)
        return any(
            b"://" in node.attr["value"].SerializeToString()
            for node in nodes
            if node.op == "Const" and node.attr["dtype"].type == _STRING
        ) or any(map(starts_with_a_scheme, self.fixed))

    @property
    def refusal(self) -> str | None:
        """Why TensorFlow must run the function, or None if headrace can."""
        return self._has_failed or self._refusal_at_load

    def start(self, captures: list[_core.DataArgument]) -> _core.DataFunction:
        """The function for one iterator, whose random ops start from their seeds."""
        if self.variables:
            return _core.DataFunction(None, captures, None, True, 0, self._through_python())
        compiled = self._compiled
        nonce = secrets.randbits(63) if compiled.numbers_calls else None
        names = len(compiled.file_names)
        return _core.DataFunction(
            compiled.model(), captures, nonce, compiled.is_serial, names, self._settle_failure
        )

    @functools.cached_property
    def _refusal_at_load(self) -> str | None:
        if not self.ops.isdisjoint(PYTHON_OPS):
            return "its function runs Python code"
        given = defs.input_types(self.function)[: -len(self.fixed) or None]
        allows = is_dense if self.variables else is_passable
        if not all(map(allows, given + defs.output_types(self.function))) or not all(
            is_dense(value.dtype) for value in self.fixed if value.dtype != tf.resource
        ):
            return "its function takes or gives something other than dense tensors"
        resources = [value for value in self.fixed if value.dtype == tf.resource]
        if not all(is_variable_handle(value) or is_fixed(value) for value in resources):
            return "its function uses a mutable table or another resource of TensorFlow's"
        try:
            if not self.variables:
                self._compiled.model()
            elif self._concrete is None:
                return "its function uses variables"
            else:
                arguments = [None] * (len(self._concrete.inputs) - len(self.fixed))
                standalone_model(self._concrete, arguments, PrecisionChoice())
        except Error as error:
            return str(error)
        return None

    @functools.cached_property
    def _compiled(self) -> _Compiled:
        return _Compiled(self)

    def _through_python(self) -> Callable[..., list[Any]]:
        """Variables are shared with TensorFlow in the way that those of `hr.function` are."""
        program = self._new_program() if self.has_seeded_ops else self._shared_program

        def run(inputs: list[Any], _: None, whence: str) -> list[Any]:
            if _core.visiting():
                note_input_in_tensorflow(_OWNER, "it uses variables within another function's call")
            try:
                with context.eager_mode():
                    return list(tf.nest.flatten(program(inputs)))
            except tf.errors.OpError as error:
                raise self._element_error(error, whence) from None

        return run

    def _new_program(self) -> Program:
        owner = Owner("function", _OWNER, id(self))
        return Program(self._concrete, owner, False, PrecisionChoice())

    @functools.cached_property
    def _shared_program(self) -> Program:
        return self._new_program()

    def _settle_failure(self, inputs: list[Any], failure: Error, whence: str) -> list[Any]:
        """TensorFlow repeats a call that failed, so that the error or the result is its own."""
        compiled, reason = self._compiled, str(failure)
        if any(value is None for value in inputs):  # Those are variants of the engine's.
            raise self._own_error(failure, whence)
        try:
            outputs = compiled.run_in_tensorflow(compiled.function, inputs)
        except tf.errors.OpError as error:
            raise self._element_error(error, compiled.files_read(inputs) or whence) from None
        if any(output.dtype == tf.variant for output in outputs):
            raise self._own_error(failure, whence)
        if "://" in reason:
            note_input_in_tensorflow(_OWNER, SCHEME)
        elif not self._has_failed:
            report_fallback(_OWNER, reason)
        self._has_failed = reason
        return outputs

    def _own_error(self, failure: Error, whence: str) -> Error:
        if failure.code in (ErrorCode.UNIMPLEMENTED, ErrorCode.INTERNAL):
            self._has_failed = str(failure)
            whence += "; TensorFlow will run later passes over this dataset"
        return bridge.tensorflow_error(f"{failure}{whence}", self.error_code or failure.code)

    def _element_error(self, error: Any, whence: str) -> Error:
        code = self.error_code or error.error_code
        # OutOfRangeError would pass for the end of the data, so tf.data changes it too.
        code = tf.errors.INVALID_ARGUMENT if code == tf.errors.OUT_OF_RANGE else code
        return bridge.tensorflow_error(_PLACES.sub("", error.message).strip() + whence, code)


def starts_with_a_scheme(tensor: Any) -> bool:
    """Whether an eager tensor holds strings, of which the first could be a name like gs://a/b."""
    if tensor.dtype != tf.string or not tensor.shape.num_elements():
        return False
    return b"://" in tf.reshape(tensor, [-1])[0].numpy()[:32]


class _Compiled:
    """A function that has no variables, in the form in which the engine runs it.

    Attributes:
        numbers_calls: Whether it has the further argument of `random_ops.number_calls`.
        file_names: The names of the files that it reads, which are further results.
    """

    def __init__(self, code: Code) -> None:
        self._fixed, self._library = code.fixed, code.library
        self.function = defs.inlined(code.function, code.library)
        self._first_fixed = len(self.function.signature.input_arg) - len(code.fixed)
        self.numbers_calls = random_ops.number_calls(self.function)
        reads = [node for node in self.function.node_def if node.op == "ReadFile"]
        self.file_names = [(node.input[0], _STRING) for node in reads]
        for source, datatype in self.file_names:
            defs.add_result(self.function, source, datatype)
        nodes = defs.nodes_within(self.function, code.library)
        stateful = [node for node in nodes if _has_state(node) and node.op not in _ONLY_READ]
        self.is_serial = bool(stateful)
        self._keeps_streams = any(map(random_ops.is_seeded, stateful))
        self._model: _core.Model | None = None

    def model(self) -> _core.Model:
        if self._model is None or self._keeps_streams:
            self._model = self._load()
        return self._model

    def run_in_tensorflow(self, function: Any, inputs: list[Any]) -> list[Any]:
        node = node_def_pb2.NodeDef(
            name="call", op="StatefulPartitionedCall", attr=defs.call_attributes(function)
        )
        library = self._graph_with(function).SerializeToString()
        values = [*inputs[: self._first_fixed], *self._fixed, *inputs[self._first_fixed :]]
        return self._runner.run(node.SerializeToString(deterministic=True), library, values)

    def files_read(self, inputs: list[Any]) -> str:
        """Words for the end of an error's message that name a call's files, if it has any."""
        try:
            names = self.run_in_tensorflow(self._naming, inputs) if self.file_names else []
        except tf.errors.OpError:
            return ""
        texts = [name.numpy().decode(errors="backslashreplace") for name in names if not name.ndim]
        return f" (from the file {' or '.join(texts)})" if texts else ""

    @functools.cached_property
    def _naming(self) -> Any:
        return defs.pruned_to(self.function, self.file_names)

    @functools.cached_property
    def _runner(self) -> OpRunner:
        return OpRunner(confined=False)

    def _graph_with(self, function: Any) -> Any:
        used = defs.functions_used(function.node_def, self._library)
        graph = graph_pb2.GraphDef(library={"function": [function, *used.values()]})
        graph.versions.producer = tf.version.GRAPH_DEF_VERSION
        return graph

    def _load(self) -> _core.Model:
        function = self.function
        graph = self._graph_with(function)
        names = [f"argument_{i}" for i in range(len(function.signature.input_arg))]
        for i, (name, datatype) in enumerate(zip(names, defs.input_types(function))):
            node = graph.node.add(name=name, op="Placeholder", attr={"dtype": defs.dtype(datatype)})
            node.attr["shape"].shape.CopyFrom(defs.input_shape(function, i))
        attributes = defs.call_attributes(function)
        graph.node.add(name="dataset", op="StatefulPartitionedCall", input=names, attr=attributes)
        fixed = dict(zip(names[self._first_fixed :], self._fixed))
        constants = {name: value for name, value in fixed.items() if value.dtype != tf.resource}
        initializers = []
        for name in fixed.keys() - constants.keys():
            initializers += embed_fixed(graph, name, fixed[name], constants)
        count = len(function.signature.output_arg)
        return _core.from_graph_def(
            graph.SerializeToString(),
            inputs=[f"{name}:0" for name in names if name not in fixed],
            outputs=[f"dataset:{i}" for i in range(count)],
            targets=["dataset"],
            input_keys=[],
            output_keys=[f"output_{i}" for i in range(count)],
            initializers=initializers,
            constants=constants,
            variables={},
            runner=None,
            forced_ops=[],
            precision=PrecisionChoice().name,
            keep=[],
        )
