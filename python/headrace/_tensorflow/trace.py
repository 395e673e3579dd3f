"""Takes a concrete function apart into what the engine needs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import tensorflow as tf
from tensorflow.python.framework import auto_control_deps_utils
from tensorflow.python.ops import resource_variable_ops

from headrace import _core
from headrace._data.loops import PUBLISH, rewrite_datasets
from headrace._precision import PrecisionChoice
from headrace._tensorflow import bridge
from headrace._tensorflow.file_schemes import route_file_schemes
from headrace._tensorflow.graphs import (
    PYTHON_OPS,
    VARIANT_MAKERS,
    VARIANT_READERS,
    all_nodes,
    draws_variants,
    embed_sentencepiece,
    embed_table,
    is_table_op,
)
from headrace._tensorflow.moved_strings import MovedStrings, ops_that_only_move
from headrace._tensorflow.rank_sums import claim_sums
from headrace._tensorflow.variable_ops import VariableOps, op_around_python
from headrace._types import Error, ErrorCode


def _unimplemented(reason: str) -> Error:
    return Error(reason, ErrorCode.UNIMPLEMENTED)


def is_variable_handle(value: Any) -> bool:
    """Whether an eager tensor is the handle of a variable, rather than of a table or the like."""
    return bool(value.dtype == tf.resource and "tensorflow::Var" in value._summarize_value())


def variable_dtype(handle: Any) -> Any:
    """The dtype of the variable behind a handle."""
    described = resource_variable_ops.get_eager_safe_handle_data(handle).shape_and_type
    if not described:
        raise _unimplemented("it uses a variable whose dtype is not known")
    return tf.as_dtype(described[0].dtype)


def read_variable(handle: Any) -> Any:
    """The value of the variable behind a handle, without a copy."""
    return tf.raw_ops.ReadVariableOp(resource=handle, dtype=variable_dtype(handle))


def static_table(handle: Any) -> Any:
    """The table behind a handle if it can never change, or else None."""
    table = getattr(handle, "_parent_trackable", lambda: None)()
    return table if isinstance(table, tf.lookup.StaticHashTable) else None


def outputs_of(concrete: Any) -> list[Any]:
    """A trace's flat outputs. TensorFlow adds others to its graph when it builds a gradient."""
    return list(concrete.graph.outputs[: len(concrete._output_shapes)])


def _sentencepiece_model(handle: Any) -> bytes | None:
    """The model of the TensorFlow Text tokeniser behind a handle, or else None."""
    resource: Any = getattr(handle, "_parent_trackable", lambda: None)()
    if type(resource).__name__ != "_SentencepieceModelResource":
        return None
    return bytes(tf.compat.as_bytes(resource._model))


def is_fixed(handle: Any) -> bool:
    """Whether the resource behind a handle can never change, so that the engine may have a copy."""
    return bool(static_table(handle) or _sentencepiece_model(handle))


def embed_fixed(graph_def: Any, name: str, handle: Any, constants: dict[str, Any]) -> list[str]:
    """Turns a placeholder into such a copy. Adds its constants, and returns its initialisers."""
    if model := _sentencepiece_model(handle):
        embed_sentencepiece(graph_def, name, model)
        return []
    keys, values = static_table(handle).export()
    constants |= {f"{name}/table/keys": keys, f"{name}/table/values": values}
    datatypes = keys.dtype.as_datatype_enum, values.dtype.as_datatype_enum
    return [embed_table(graph_def, name, *datatypes)]


def _holds(value: Any, kind: str) -> bool:
    """Whether an eager resource or variant is a "Dataset" or an "Iterator"."""
    return value is not None and kind in value._summarize_value()


class Trace:
    """A concrete function's graph, with its placeholders sorted by what stands behind them.

    Positions count through the arguments and then the captures.

    Attributes:
        fed: The positions that get a tensor at each call.
        constants: The positions of captured tensors.
        tables: The positions of captured tables that the engine has a copy of.
        variables: The positions of variables, captured or passed.
        written: Those of `variables` that the function may write.
        uses: For each of `variables`, what is done with it.
    """

    # Wraps a runner so that it also runs a trace's datasets. Their functions are traces in turn, so
    # function.py supplies it.
    data_runner: ClassVar[Callable[[Any, Any, list[Any]], object]]

    def __init__(self, concrete: Any, arguments: list[Any], saved: Sequence[Any] = ()) -> None:
        """`arguments` is one call's flat inputs, with None allowed for a plain tensor.

        `saved` has tensors of the graph to return after its own outputs.
        """
        bridge.connect()
        self._graph = concrete.graph
        self._outputs = [*outputs_of(concrete), *saved]
        self._own_output_count = len(self._outputs) - len(saved)
        self.values: list[Any] = [*arguments, *concrete.captured_inputs]
        self.argument_count = len(arguments)
        self.captures_vary = any(callable(capture) for capture in concrete._captured_inputs)
        self._graph_def = self._graph.as_graph_def()
        self._makes_variable = any(n.op == "VarHandleOp" for n in all_nodes(self._graph_def))
        self._data_library = rewrite_datasets(self._graph_def)
        claim_sums(self._graph_def)
        self.ops = {node.op for node in all_nodes(self._graph_def)}
        self._draws_variants = any(map(draws_variants, all_nodes(self._graph_def)))

        self.fed: list[int] = []
        self.constants: list[int] = []
        self.variables: list[int] = []
        for i, value in enumerate(self.values):
            if value is not None and not isinstance(value, bridge.EagerTensor):
                raise _unimplemented("it captures a tensor of another graph")
            if value is not None and is_variable_handle(value):
                self.variables.append(i)
            elif value is None or self.varies(i) or value.dtype in (tf.resource, tf.variant):
                self.fed.append(i)
            else:
                self.constants.append(i)
        # The table ops run either all in the engine or all in TensorFlow.
        others = [i for i in self.fed if self._graph.inputs[i].dtype == tf.resource]
        others = [i for i in others if not _holds(self.values[i], "Iterator")]
        copied = all(not self.varies(i) and is_fixed(self.values[i]) for i in others)
        self.tables = others if copied else []
        self._has_foreign_tables = not copied
        self.fed = [i for i in self.fed if i not in self.tables]
        read_only = auto_control_deps_utils.get_read_only_resource_input_indices_graph(self._graph)
        self.written = set(self.variables) - set(read_only)
        ops = VariableOps(self._graph_def)
        self.uses = {i: ops.of(self._graph.inputs[i].op.name) for i in self.variables}
        self._check()

    def varies(self, position: int) -> bool:
        """Whether each call may bring another value for a position."""
        return position < self.argument_count or self.captures_vary

    @property
    def has_foreign_resources(self) -> bool:
        """Whether it is given an iterator, a mutable table or the like of TensorFlow's."""
        return any(self._graph.inputs[i].dtype == tf.resource for i in self.fed)

    @property
    def runs_python(self) -> bool:
        """Whether it has a `tf.py_function` or the like, or a loop whose dataset might."""
        return not self.ops.isdisjoint(PYTHON_OPS) or PUBLISH in self.ops

    def number_moved_strings(self) -> MovedStrings | None:
        """Makes `load` give a model that has numbers for the strings that it only moves."""
        is_as_traced = len(self._outputs) == len(self._graph.outputs) == self._own_output_count
        if not (is_as_traced and (moving := ops_that_only_move(self._graph))):
            return None
        names = [placeholder.op.name for placeholder in self._graph.inputs]
        captured = {names[i]: self.values[i] for i in self.constants}
        fed = [names[i] for i in self.fed]
        moved = MovedStrings(moving, self._graph, self._graph_def, fed, captured)
        for i in self.constants:
            self.values[i] = captured[names[i]]
        return moved

    def load(
        self,
        variables: list[Any],
        runner: object,
        precision: PrecisionChoice,
        input_keys: list[str] | None = None,
        output_keys: list[str] | None = None,
    ) -> _core.Model:
        """The engine's model, given a mirror or else a first value for each variable."""
        placeholders = self._graph.inputs
        if runner is not None:
            route_file_schemes(self._graph_def)
        if self.variables and "PyFuncStateless" in self.ops:
            # Code that has no effects may still read a variable, so it must keep its place too.
            for node in all_nodes(self._graph_def):
                node.op = "PyFunc" if node.op == "PyFuncStateless" else node.op
        constants = {placeholders[i].op.name: self.values[i] for i in self.constants}
        initializers = []
        for i in self.tables:
            name = placeholders[i].op.name
            initializers += embed_fixed(self._graph_def, name, self.values[i], constants)
        if self._data_library is not None:
            written = [self.values[i] for i in self.written]
            runner = Trace.data_runner(runner, self._data_library, written)
        return _core.from_graph_def(
            self._graph_def.SerializeToString(),
            inputs=[placeholders[i].name for i in self.fed],
            outputs=[output.name for output in self._outputs],
            targets=[op.name for op in self._graph.control_outputs],
            input_keys=input_keys or [],
            output_keys=output_keys or [f"output_{i}" for i in range(len(self._outputs))],
            initializers=initializers,
            constants=constants,
            variables={placeholders[i].op.name: v for i, v in zip(self.variables, variables)},
            runner=runner,
            forced_ops=self._forced_ops(),
            precision=precision.name,
            keep=list(precision.keep),
        )

    def _forced_ops(self) -> list[str]:
        """The ops that the engine has, but must leave to TensorFlow because of what they get."""
        forced = set(filter(is_table_op, self.ops)) if self._has_foreign_tables else set()
        return sorted(forced | (self.ops & VARIANT_READERS if self._draws_variants else set()))

    def _check(self) -> None:
        if self._draws_variants and self.ops & VARIANT_MAKERS:
            raise _unimplemented("it makes variants of its own besides those of an iterator")
        variants = [x for x, p in zip(self.values, self._graph.inputs) if p.dtype == tf.variant]
        if not all(_holds(variant, "Dataset") for variant in variants):
            raise _unimplemented("it takes or captures a list, an optional or another variant")
        if any(output.dtype in (tf.variant, tf.resource) for output in self._outputs):
            raise _unimplemented("it returns a resource or a variant")
        for i in self.variables:
            dtype = variable_dtype(self.values[i])
            if not (dtype.is_numeric or dtype.is_bool) or dtype.is_quantized:
                raise _unimplemented(f"it uses a variable of dtype {dtype.name}")
            if "CPU" not in self.values[i].device:
                raise _unimplemented("it uses a variable on a device other than the CPU")
        if self.variables and self.runs_python and (op := op_around_python(self._graph_def)):
            raise _unimplemented(f"{op} runs Python code, which could use its variables")
        collectives = [x for x in all_nodes(self._graph_def) if x.op.startswith("Collective")]
        if len({node.device for node in collectives}) > 1:
            raise _unimplemented("its collective ops on several devices must run at the same time")
        if self._makes_variable:
            raise _unimplemented("it makes a variable of its own")


def standalone_model(
    concrete: Any, arguments: list[Any], precision: PrecisionChoice
) -> _core.Model:
    """A Model of a trace, with variables of its own that start from the current values."""
    trace = Trace(concrete, arguments)
    placeholders = concrete.graph.inputs
    if trace.has_foreign_resources or trace._data_library is not None:
        raise _unimplemented(
            "a Model cannot hold TensorFlow's datasets, iterators or mutable tables"
        )
    trace.constants += [i for i in trace.fed if i >= trace.argument_count]
    trace.fed = [i for i in trace.fed if i < trace.argument_count]
    values = [read_variable(trace.values[i]) for i in trace.variables]
    inputs = _input_keys([placeholders[i].op for i in trace.fed])
    return trace.load(values, None, precision, inputs, _output_keys(concrete))


def _input_keys(placeholders: list[Any]) -> list[str]:
    """The parameters' own spelling, unless a structure makes it ambiguous."""
    names = [op.node_def.attr["_user_specified_name"].s.decode() or op.name for op in placeholders]
    return names if len(set(names)) == len(names) else [op.name for op in placeholders]


def _output_keys(concrete: Any) -> list[str] | None:
    outputs = concrete.structured_outputs
    if isinstance(outputs, dict) and all(
        isinstance(key, str) and isinstance(value, tf.Tensor) for key, value in outputs.items()
    ):
        return sorted(outputs)
    return None
