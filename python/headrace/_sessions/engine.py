"""The engine's side of a session: the part of the graph that runs have needed, and its state."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.core.framework import graph_pb2, node_def_pb2
from tensorflow.python.framework import op_def_registry

from headrace import _core
from headrace._sessions.graph import VARIABLE_OPS, Spec, ancestors, is_table, roots_of
from headrace._tensorflow import bridge
from headrace._tensorflow.fallback import OpRunner
from headrace._tensorflow.graphs import function_references
from headrace._types import Error, ErrorCode

TITLE = "Session.run"


class _LazyRunner:
    """Starts TensorFlow's eager runtime only if an op needs it."""

    def __init__(self) -> None:
        self._runner: OpRunner | None = None
        self.effects = 0

    def describe(self, serialized: bytes) -> tuple[list[tuple[str, int]], bool]:
        """Unlike an OpRunner, it accepts any op, so that a plan can list all that are missing."""
        node = node_def_pb2.NodeDef.FromString(serialized)
        if (definition := op_def_registry.get(node.op)) is None:
            raise Error(f"the op {node.op} is unknown", ErrorCode.UNIMPLEMENTED)
        bridge.connect()
        outputs = [(arg.name, len(bridge.types_of(arg, node))) for arg in definition.output_arg]
        return outputs, definition.is_stateful

    def runs_python(self, node: bytes) -> bool:
        """No variable of a session is on loan from TensorFlow, so there is none to give up."""
        return False

    def run(self, node: bytes, library: bytes, inputs: list[Any]) -> list[Any]:
        if self._runner is None:
            self._runner = OpRunner(confined=False, title=TITLE)
        try:
            return self._runner.run(node, library, inputs)
        finally:
            self.effects += self._runner.has_effects


class Engine:
    """One store of variables and tables, under a program for each Spec."""

    def __init__(self, graph: Any, threads: int) -> None:
        self._graph = graph
        self._runner = _LazyRunner()
        self._session = _core.Session(threads, self._runner)
        self._sent: set[str] = set()
        self._states: list[Any] = []
        # The names of the variables and tables that now live in TensorFlow's session.
        self.given_up: set[str] = set()
        # For each variable and table, what reads it here and what writes it in TensorFlow.
        self._copiers: dict[str, tuple[_core.SessionRun, list[str], str]] = {}

    @property
    def effects(self) -> int:
        """Grows when TensorFlow runs an op between stages, and that may have had an effect."""
        return self._runner.effects

    def prepare(self, spec: Spec) -> _core.SessionRun:
        fed = [self._graph.get_tensor_by_name(name).op for name in spec.feeds]
        self._send(ancestors(roots_of(self._graph, spec) + fed, known=self._sent))
        return self._session.prepare(list(spec.feeds), list(spec.fetches), list(spec.targets))

    def copy_state(
        self, run_in_tensorflow: Callable[[Spec, list[Any]], Any], ops: list[Any] | None = None
    ) -> None:
        """Gives TensorFlow's session the values of some variables and tables, or else of all."""
        feeds, values, targets = [], [], []
        for op in ops or self._states:
            if op.name in self.given_up:
                continue
            if op.name not in self._copiers:
                self._copiers[op.name] = self._add_copier(op)
            read, placeholders, write = self._copiers[op.name]
            try:
                values += read([])
            except Error as error:
                if error.code != ErrorCode.FAILED_PRECONDITION:  # It has no value yet.
                    raise
            else:
                feeds += placeholders
                targets.append(write)
        if targets:
            run_in_tensorflow(Spec(tuple(feeds), (), tuple(targets)), values)

    def _send(self, ops: list[Any]) -> None:
        if not ops:
            return
        more = graph_pb2.GraphDef(versions=self._graph.graph_def_versions)
        more.node.extend(op.node_def for op in ops)
        if any(map(_names_a_function, more.node)):
            more.library.CopyFrom(self._graph.as_graph_def().library)
        self._session.extend(more.SerializeToString())
        self._sent.update(op.name for op in ops)
        self._states += (op for op in ops if op.type in VARIABLE_OPS or is_table(op))

    def _add_copier(self, op: Any) -> tuple[_core.SessionRun, list[str], str]:
        """Adds ops to the script's graph, since only its own ops reach a session's variables."""
        graph = self._graph
        is_finalized, graph._finalized = graph.finalized, False
        try:
            with (
                graph.as_default(),
                graph.control_dependencies(None),
                graph.name_scope("headrace/"),
            ):
                values, placeholders, write = _copier_ops(op)
        finally:
            graph._finalized = is_finalized
        read = self.prepare(Spec((), tuple(value.name for value in values), ()))
        return read, [placeholder.name for placeholder in placeholders], write.name


def _names_a_function(node: Any) -> bool:
    return op_def_registry.get(node.op) is None or any(True for _ in function_references(node.attr))


def _copier_ops(op: Any) -> tuple[list[Any], list[Any], Any]:
    """The contents of a variable or a table, placeholders for others, and what sets them."""
    handle, raw = op.outputs[0], tf.raw_ops
    if is_table(op):
        is_resource = handle.dtype == tf.resource
        export = raw.LookupTableExportV2 if is_resource else raw.LookupTableExport
        fill = raw.LookupTableImportV2 if is_resource else raw.LookupTableImport
        dtypes = op.get_attr("key_dtype"), op.get_attr("value_dtype")
        keys, values = (raw.Placeholder(dtype=dtype) for dtype in dtypes)
        contents = export(table_handle=handle, Tkeys=dtypes[0], Tvalues=dtypes[1])
        return list(contents), [keys, values], fill(table_handle=handle, keys=keys, values=values)
    dtype = op.get_attr("dtype")
    value = raw.Placeholder(dtype=dtype)
    if handle.dtype == tf.resource:
        read = raw.ReadVariableOp(resource=handle, dtype=dtype)
        return [read], [value], raw.AssignVariableOp(resource=handle, value=value)
    write = raw.Assign(ref=handle, value=value, validate_shape=False)
    return [raw.Identity(input=handle)], [value], write.op
