"""Lists the ops that a trace can run, and finds those whose state is not in variables."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from tensorflow.python.framework import op_def_registry

from headrace._tensorflow.graphs import is_table_op

# Ops that TensorFlow calls stateful, and that give the same results from the same variables. A
# random op with hidden state is not among them.
_REPLAYABLE = frozenset(
    "Assert AssignAddVariableOp AssignSubVariableOp AssignVariableOp Case CheckNumerics If"
    " ReadVariableOp RngReadAndSkip StatefulPartitionedCall VariableShape While".split()
)
_ON_VARIABLES = ("ResourceGather", "ResourceScatter", "ResourceApply", "ResourceSparseApply")


def ops_behind(ops: Iterable[Any], only_values: bool = False) -> set[Any]:
    """These ops of a graph, and all that must run before them or whose values they need."""
    found = set(ops)
    waiting = list(found)
    while waiting:
        op = waiting.pop()
        for source in (*(x.op for x in op.inputs), *(() if only_values else op.control_inputs)):
            if source not in found:
                found.add(source)
                waiting.append(source)
    return found


def ops_after(tensors: Iterable[Any]) -> set[Any]:
    """The ops of a graph that depend on these tensors' values."""
    found: set[Any] = set()
    waiting = list(tensors)
    while waiting:
        for op in waiting.pop().consumers():
            if op not in found:
                found.add(op)
                waiting += op.outputs
    return found


def live_ops(graph: Any) -> set[Any]:
    """The ops of a function's graph that its outputs or its effects need."""
    return ops_behind([*(x.op for x in graph.outputs), *graph.control_outputs])


def reachable_ops(graph: Any, among: Iterable[Any] | None = None) -> Iterator[str]:
    """The op of each node of a graph, or of those `among` it, and of the functions that they call.

    A graph's library may hold more: tf-keras puts a GPU's version of each recurrent layer there.
    """
    ops = graph.get_operations() if among is None else among
    if not graph._functions:
        yield from (op.type for op in ops)
        return
    graph_def = graph.as_graph_def()
    unvisited = {function.signature.name: function for function in graph_def.library.function}
    function_names = set(unvisited)
    names = {op.name for op in ops}
    waiting = [node for node in graph_def.node if node.name in names]
    while waiting:
        node = waiting.pop()
        callees = [node.op]
        for attr in node.attr.values() if unvisited else ():
            callees += [attr.func.name, *(function.name for function in attr.list.func)]
        for name in unvisited.keys() & callees:
            waiting += unvisited.pop(name).node_def
        if node.op not in function_names:
            yield node.op


def hidden_state(graph: Any) -> str | None:
    """An op of a trace that has an effect or a state outside of variables and tables."""
    for op in sorted(set(reachable_ops(graph, live_ops(graph))) - _REPLAYABLE):
        definition = op_def_registry.get(op)
        is_stateful = definition is None or definition.is_stateful
        if is_stateful and not (is_table_op(op) or op.startswith(_ON_VARIABLES)):
            return op
    return None
