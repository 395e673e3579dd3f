"""Lists the ops that a trace can run."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any


def reachable_ops(graph: Any) -> Iterator[str]:
    """The op of each node of a graph, and of the functions that it calls.

    A graph's library may hold more: tf-keras puts a GPU's version of each recurrent layer there.
    """
    graph_def = graph.as_graph_def()
    unvisited = {function.signature.name: function for function in graph_def.library.function}
    function_names = set(unvisited)
    waiting = list(graph_def.node)
    while waiting:
        node = waiting.pop()
        callees = [node.op]
        for attr in node.attr.values() if unvisited else ():
            callees += [attr.func.name, *(function.name for function in attr.list.func)]
        for name in unvisited.keys() & callees:
            waiting += unvisited.pop(name).node_def
        if node.op not in function_names:
            yield node.op
