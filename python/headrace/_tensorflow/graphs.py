"""Helpers for GraphDefs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

PYTHON_OPS = frozenset({"EagerPyFunc", "PyFunc", "PyFuncStateless"})


def all_nodes(graph_def: Any) -> Iterator[Any]:
    """The nodes of a GraphDef and of its functions."""
    yield from graph_def.node
    for function in graph_def.library.function:
        yield from function.node_def


def is_table_op(op: str) -> bool:
    """Whether an op makes, fills or reads a lookup table."""
    return op.startswith(("LookupTable", "InitializeTable")) or "HashTable" in op


def function_references(attributes: Any) -> Iterator[Any]:
    """The NameAttrLists in a map of attributes, at any depth."""
    for value in attributes.values():
        for reference in [value.func] if value.HasField("func") else value.list.func:
            yield reference
            yield from function_references(reference.attr)
