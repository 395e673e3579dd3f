"""Finds out what a graph does with a variable."""

from __future__ import annotations

import collections
from collections.abc import Iterator
from typing import Any, NamedTuple

from headrace import _core
from headrace._tensorflow.graphs import PYTHON_OPS, all_nodes, function_references

_CALLS = frozenset({"PartitionedCall", "StatefulPartitionedCall"})
_LOOPS = frozenset({"While", "StatelessWhile"})
# The first input of these picks a function, and the rest are its arguments.
_BRANCHES = frozenset({"If", "StatelessIf", "Case", "StatelessCase"})
_READS = frozenset(
    "ReadVariableOp ResourceGather ResourceGatherNd VariableShape VarIsInitializedOp"
    " DisableCopyOnRead".split()
)
_ADDS = frozenset(
    "AssignAddVariableOp AssignSubVariableOp ResourceScatterAdd ResourceScatterSub"
    " ResourceScatterNdAdd ResourceScatterNdSub ResourceApplyGradientDescent".split()
)


class Uses(NamedTuple):
    """The types of the ops that get a variable's handle."""

    ops: set[str]
    # Those of `ops` that run in every call, because they are in no loop and no branch.
    certain: set[str]

    @property
    def update(self) -> _core.Update:
        """How they write the variable."""
        writes = self.ops - _READS
        if "AssignVariableOp" in self.certain:
            return _core.Update.ASSIGNS
        if writes == {"AssignVariableOp"}:
            return _core.Update.MAY_ASSIGN
        return _core.Update.ADDS if writes and writes <= _ADDS else _core.Update.OTHER


def op_around_python(graph_def: Any) -> str | None:
    """An op with Python code in its functions that is no call, loop or branch, such as a dataset's.

    TensorFlow runs such an op whole, so the engine cannot hand over the variables around the code.
    """
    functions = {function.signature.name: function for function in graph_def.library.function}
    for owner in all_nodes(graph_def):
        if owner.op in _CALLS | _LOOPS | _BRANCHES:
            continue
        seen, waiting = set(), [reference.name for reference in function_references(owner.attr)]
        while waiting:
            name = waiting.pop()
            if name in PYTHON_OPS:
                return str(owner.op)
            if name in functions and name not in seen:
                seen.add(name)
                for node in functions[name].node_def:
                    waiting += [node.op, *(f.name for f in function_references(node.attr))]
    return None


class VariableOps:
    """Follows the handles of a GraphDef through its calls, loops and branches."""

    def __init__(self, graph_def: Any) -> None:
        self._bodies = {"": graph_def.node}
        self._arguments: dict[str, list[str]] = {}
        for function in graph_def.library.function:
            self._bodies[function.signature.name] = function.node_def
            self._arguments[function.signature.name] = [
                arg.name for arg in function.signature.input_arg
            ]
        self._users: dict[str, dict[str, list[tuple[Any, int]]]] = {}

    def of(self, placeholder: str) -> Uses:
        """What is done with the handle that a placeholder holds."""
        uses = Uses(set(), set())
        seen, waiting = set(), [("", placeholder, True)]
        while waiting:
            place = waiting.pop()
            if place in seen:
                continue
            seen.add(place)
            body, name, is_certain = place
            for node, position in self._users_in(body)[name]:
                if node.op == "Identity":
                    waiting.append((body, node.name, is_certain))
                elif arguments := list(self._passed_to(node, position)):
                    runs_once = node.op not in _LOOPS and node.op not in _BRANCHES
                    waiting += [(*argument, is_certain and runs_once) for argument in arguments]
                else:
                    uses.ops.add(node.op)
                    if is_certain:
                        uses.certain.add(node.op)
        return uses

    def _passed_to(self, node: Any, position: int) -> Iterator[tuple[str, str]]:
        """The functions that get one of a node's inputs, and their names for it."""
        if node.op in self._arguments:
            yield node.op, self._arguments[node.op][position]
        elif node.op in _CALLS | _LOOPS | _BRANCHES:
            for function in function_references(node.attr):
                if arguments := self._arguments.get(function.name):
                    yield function.name, arguments[position - (node.op in _BRANCHES)]

    def _users_in(self, body: str) -> dict[str, list[tuple[Any, int]]]:
        if body not in self._users:
            users = self._users[body] = collections.defaultdict(list)
            for node in self._bodies[body]:
                for position, source in enumerate(node.input):
                    users[source.partition(":")[0]].append((node, position))
        return self._users[body]
