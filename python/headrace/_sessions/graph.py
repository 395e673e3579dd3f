"""Walks a session's tf.Graph, and decides which of its ops only TensorFlow's session can run."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import tensorflow as tf

from headrace._tensorflow.graphs import PYTHON_OPS
from headrace._types import Error, ErrorCode

VARIABLE_OPS = frozenset({"VarHandleOp", "Variable", "VariableV2"})
# These have effects, but keep nothing in the session.
_SELF_CONTAINED = PYTHON_OPS | {"Print", "PrintV2"}
_CONTROL_FLOW = frozenset({"Enter", "RefEnter", "Switch", "RefSwitch"})


class Spec(NamedTuple):
    """One run: the names of the tensors that it is given and gives, and of further ops to run."""

    feeds: tuple[str, ...]
    fetches: tuple[str, ...]
    targets: tuple[str, ...]


class Split(NamedTuple):
    """A run in two parts. TensorFlow's comes first, and its fetches are further feeds of ours."""

    theirs: Spec
    ours: Spec
    # The types of the ops for whose sake TensorFlow has a part.
    causes: set[str]


class NeedsState(Exception):
    """An input pipeline uses these tables or counters, which had best move to TensorFlow."""

    def __init__(self, ops: list[Any]) -> None:
        self.ops = ops


def unimplemented(reason: str) -> Error:
    return Error(reason, ErrorCode.UNIMPLEMENTED)


def is_table(op: Any) -> bool:
    return "HashTable" in op.type


def is_handle(tensor: Any) -> bool:
    """Whether a tensor stands for an object in its session, such as an iterator or a queue."""
    return tensor.dtype in (tf.resource, tf.variant) or tensor.dtype._is_ref_dtype


def ancestors(
    roots: Iterable[Any], fed: Collection[str] = (), known: Collection[str] = ()
) -> list[Any]:
    """The roots and the ops that they need, in the graph's order.

    The walk stops at the tensors that are named in `fed`, and at the ops that are in `known`.
    """
    found, waiting = {}, list(roots)
    while waiting:
        op = waiting.pop()
        if (name := op.name) not in found and name not in known:
            found[name] = op
            waiting += (tensor.op for tensor in op.inputs if not fed or tensor.name not in fed)
            waiting += op.control_inputs
    return sorted(found.values(), key=lambda op: op._id)


def roots_of(graph: Any, spec: Spec) -> list[Any]:
    fetched = [graph.get_tensor_by_name(name).op for name in spec.fetches if name not in spec.feeds]
    return fetched + [graph.get_operation_by_name(name) for name in spec.targets]


def split(
    graph: Any, spec: Spec, missing: Collection[str], given_up: Collection[str]
) -> Split | None:
    """Gives TensorFlow the ops that keep state in its session, such as iterators and queues.

    `missing` has the types of the ops that headrace lacks, and `given_up` the names of variables
    and tables that TensorFlow keeps. The result is None if the run needs no such state. It raises
    NeedsState if more must be given up, and Unimplemented if those ops cannot all run first.
    """
    needed = ancestors(roots_of(graph, spec), spec.feeds)
    foreign = _foreign_ops(needed, missing, given_up)
    if not foreign:
        return None
    causes = {op.type for op in foreign if op.type in missing}
    first = ancestors(foreign, spec.feeds)
    local = {variable.op.name for variable in graph.get_collection("local_variables")}
    states = [op for op in first if op.type in VARIABLE_OPS or is_table(op)]
    states = [op for op in states if op.name not in given_up]
    obstacles = ["a loop or a branch" for op in first if op.type in _CONTROL_FLOW]
    obstacles += (op.name for op in states if not (is_table(op) or op.name in local))
    if obstacles:
        lacking = f"headrace lacks {', '.join(sorted(causes))}"
        user = lacking if causes else f"an input pipeline shares {foreign[0].name}"
        raise unimplemented(f"{user}, which depends on {obstacles[0]}")
    if states:
        raise NeedsState(states)
    early = {op.name for op in first if op.type != "Const"}

    targets = _ungrouped([graph.get_operation_by_name(name) for name in spec.targets])
    late_roots = roots_of(graph, spec._replace(targets=())) + targets
    late = ancestors(late_roots, spec.feeds, known=early)
    if waiting := [op for op in late if any(x.name in early for x in op.control_inputs)]:
        raise unimplemented(f"{waiting[0].name} must follow an op that headrace lacks")
    used = [tensor for op in late for tensor in op.inputs]
    used += map(graph.get_tensor_by_name, spec.fetches)
    crossing = (x.name for x in used if x.op.name in early and x.name not in spec.feeds)
    passed = tuple(dict.fromkeys(crossing))
    their_targets = tuple(op.name for op in targets if op.name in early)
    our_targets = tuple(op.name for op in targets if op.name not in early)
    return Split(
        Spec(spec.feeds, passed, their_targets),
        Spec(spec.feeds + passed, spec.fetches, our_targets),
        causes,
    )


def _foreign_ops(ops: list[Any], missing: Collection[str], given_up: Collection[str]) -> list[Any]:
    """The missing ops that have state or make handles, and every op that gets such a handle."""
    foreign = {}
    for op in ops:
        has_state = op.op_def.is_stateful and op.type not in _SELF_CONTAINED
        is_source = op.type in missing and (has_state or any(map(is_handle, op.outputs)))
        is_source = is_source or op.name in given_up
        if is_source or any(x.op.name in foreign and is_handle(x) for x in op.inputs):
            foreign[op.name] = op
    return list(foreign.values())


def _ungrouped(targets: list[Any]) -> list[Any]:
    """Replaces each `tf.group` by its members, which may then run on different sides."""
    members, seen, waiting = [], set(), list(targets)
    while waiting:
        op = waiting.pop()
        if op.name not in seen:
            seen.add(op.name)
            if op.type == "NoOp":
                waiting += op.control_inputs
            else:
                members.append(op)
    return members
