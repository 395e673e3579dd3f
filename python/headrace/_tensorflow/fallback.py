"""Runs single ops in TensorFlow, between headrace's stages."""

from __future__ import annotations

import contextlib
import importlib
import re
import weakref
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.core.framework import graph_pb2, node_def_pb2
from tensorflow.python.eager import context
from tensorflow.python.framework import op_def_registry

from headrace._notices import report_fallback
from headrace._tensorflow import bridge
from headrace._tensorflow.file_schemes import IN_TENSORFLOW
from headrace._tensorflow.graphs import PYTHON_OPS, all_nodes, function_references
from headrace._types import Error, ErrorCode

# Ops that can touch files, other processes or the interpreter.
_REACHES_OUTSIDE = re.compile(
    "File|Save|Restore|Checkpoint|Reader|Writer|^Write|Dataset|Iterator|Snapshot|DataService"
    "|Debug(?!Gradient)|Print|Abort|PyFunc|Rpc|Send|Recv|Remote|Collective|Nccl|TPU|Xla|TRT"
    "|ImmutableConst|Remap|RecordInput|ImportEvent|^IO>|^TFText>.*Load"
)
# Ops that take something out of a resource, which a second try would not find there.
_CONSUMES = re.compile("IteratorGetNext|Dequeue|ReaderRead|Unstage")


class _Wrapped(NamedTuple):
    """A node as a function of TensorFlow's runtime."""

    name: bytes
    input_dtypes: list[Any]
    output_count: int
    is_stateful: bool
    consumes: bool


class OpRunner:
    """The fallback of one model. Each node becomes a function, so it has its own random state.

    A `confined` runner serves a file that may be hostile: it refuses ops that reach outside the
    graph, and turns TensorFlow's errors into `headrace.Error`.

    Attributes:
        has_effects: Whether an op with state has run.
        consumed: How many times an op has drawn from an iterator, a queue or the like.
        python_calls: How many times an op has run Python code.
    """

    def __init__(self, confined: bool, title: str = "a model") -> None:
        bridge.connect()
        self.has_effects = False
        self.consumed = 0
        self.python_calls = 0
        self._python_nodes: set[bytes] = set()
        self._title = title
        self._reported: set[str] = set()
        self._confined = confined
        self._functions: dict[bytes, _Wrapped] = {}
        self._registered: list[str] = []
        weakref.finalize(self, _unregister, self._registered).atexit = False

    def describe(self, serialized: bytes) -> tuple[list[tuple[str, int]], bool]:
        """The names and lengths of a node's outputs, and whether it has state."""
        node, definition = self._parse(serialized)
        if node.op in PYTHON_OPS and definition.is_stateful:
            self._python_nodes.add(serialized)
        outputs = [(arg.name, len(bridge.types_of(arg, node))) for arg in definition.output_arg]
        return outputs, definition.is_stateful

    def runs_python(self, node: bytes) -> bool:
        """Whether a node runs Python code, before which a call gives up its variables."""
        return node in self._python_nodes

    def run(self, node: bytes, library: bytes, inputs: list[Any]) -> list[Any]:
        """Runs a node. `library` is a GraphDef with the functions that it names."""
        try:
            # A Model may be called while TensorFlow traces or records something else.
            with context.eager_mode():
                if node not in self._functions:
                    self._functions[node] = self._wrap(node, library)
                wrapped = self._functions[node]
                self.has_effects |= wrapped.is_stateful
                self.consumed += wrapped.consumes
                self.python_calls += node in self._python_nodes
                inputs = list(map(bridge.with_dtype, inputs, wrapped.input_dtypes))
                call = context.context().call_function
                return list(call(wrapped.name, inputs, wrapped.output_count) or ())
        except tf.errors.OpError as error:
            if not self._confined:
                raise
            raise bridge.tensorflow_error(error.message, error.error_code) from None

    def _parse(self, serialized: bytes) -> tuple[Any, Any]:
        node = node_def_pb2.NodeDef.FromString(serialized)
        node.op = node.op.removeprefix(IN_TENSORFLOW)
        self._admit(node)
        definition = op_def_registry.get(node.op) or _text_op(node.op)
        if definition is None:
            raise Error(
                f'neither headrace nor TensorFlow has the op {node.op} of node "{node.name}"; if it'
                " is a custom op, import the package that defines it first",
                ErrorCode.UNIMPLEMENTED,
            )
        if any(arg.is_ref for arg in (*definition.input_arg, *definition.output_arg)):
            raise Error(
                f"{node.op} takes or returns a reference, so TensorFlow cannot run it alone",
                ErrorCode.UNIMPLEMENTED,
            )
        declared = {attribute.name: attribute for attribute in definition.attr}
        for name in set(node.attr) - set(declared):
            del node.attr[name]
        for name, attribute in declared.items():
            if name not in node.attr and attribute.HasField("default_value"):
                node.attr[name].CopyFrom(attribute.default_value)
        return node, definition

    def _admit(self, node: Any) -> None:
        if not self._confined:
            return
        source = node.attr["descriptor_source"].s if "descriptor_source" in node.attr else b""
        reads_descriptor = source != b"" and not source.startswith((b"local://", b"bytes://"))
        # A function reference may name an op directly.
        for op in (node.op, *(reference.name for reference in function_references(node.attr))):
            if op_def_registry.get(op) and (reads_descriptor or _REACHES_OUTSIDE.search(op)):
                raise Error(
                    f'node "{node.name}" runs {op}, which can reach outside the model; headrace'
                    " does not run such ops, even with fallback=True",
                    ErrorCode.PERMISSION_DENIED,
                )

    def _wrap(self, serialized: bytes, library: bytes) -> _Wrapped:
        self._report_scheme(node_def_pb2.NodeDef.FromString(serialized).op)
        node, definition = self._parse(serialized)
        self._add_library(graph_pb2.GraphDef.FromString(library), node)
        datatypes = [t for arg in definition.input_arg for t in bridge.types_of(arg, node)]
        function = bridge.new_function(node.op, datatypes)
        body = function.node_def.add(name="node", op=node.op, attr=node.attr)
        body.input.extend(arg.name for arg in function.signature.input_arg)
        for arg in definition.output_arg:
            for i, datatype in enumerate(bridge.types_of(arg, node)):
                name = f"output_{len(function.ret)}"
                function.signature.output_arg.add(name=name, type=datatype)
                function.ret[name] = f"node:{arg.name}:{i}"
        bridge.run_always(function, "node")
        self._register(function)
        return _Wrapped(
            function.signature.name.encode(),
            [tf.as_dtype(datatype) for datatype in datatypes],
            len(function.ret),
            definition.is_stateful,
            consumes=bool(_CONSUMES.search(node.op)),
        )

    def _report_scheme(self, op: str) -> None:
        """Reports a file op when it first runs in TensorFlow.

        Other ops are reported for the whole trace. A file op comes here only if the name that it
        is given has a scheme (see file_schemes.py), which may never happen.
        """
        if op.startswith(IN_TENSORFLOW) and op not in self._reported:
            what = f"{op.removeprefix(IN_TENSORFLOW)} in {self._title}"
            report_fallback(what, "the name of its file has a scheme, such as file:// or gs://")
            self._reported.add(op)

    def _add_library(self, graph_def: Any, caller: Any) -> None:
        """Registers functions under new names, since another model may use the same ones."""
        functions = graph_def.library.function
        names = {f.signature.name: bridge.unique_name(f.signature.name) for f in functions}
        for node in (caller, *all_nodes(graph_def)):
            node.op = node.op.removeprefix(IN_TENSORFLOW)
            self._admit(node)
            node.op = names.get(node.op, node.op)
            node.device = ""
            for reference in function_references(node.attr):
                reference.name = names.get(reference.name, reference.name)
        for function in functions:
            function.signature.name = names[function.signature.name]
            self._register(function)

    def _register(self, function: Any) -> None:
        context.context().add_function_def(function)
        self._registered.append(function.signature.name)


def _text_op(op: str) -> Any:
    """The definition of an op of TensorFlow Text, if that package is installed and has it."""
    # Its import raises NotFoundError beside a build of TensorFlow that it was not made for.
    with contextlib.suppress(ImportError, tf.errors.NotFoundError):
        importlib.import_module("tensorflow_text")
    return op_def_registry.get(op)


def _unregister(names: list[str]) -> None:
    for name in names:
        context.context().remove_function(name)
