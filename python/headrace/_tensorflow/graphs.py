"""Helpers for GraphDefs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import tensorflow as tf

PYTHON_OPS = frozenset({"EagerPyFunc", "PyFunc", "PyFuncStateless"})
# The ops that put optional, ragged and sparse values into variants, and those that take them out.
VARIANT_MAKERS = frozenset(
    "OptionalFromValue OptionalNone RaggedTensorToVariant SerializeSparse"
    " SerializeManySparse".split()
)
VARIANT_READERS = frozenset(
    "OptionalHasValue OptionalGetValue RaggedTensorFromVariant DeserializeSparse".split()
)


def all_nodes(graph_def: Any) -> Iterator[Any]:
    """The nodes of a GraphDef and of its functions."""
    yield from graph_def.node
    for function in graph_def.library.function:
        yield from function.node_def


def is_table_op(op: str) -> bool:
    """Whether an op makes, fills or reads a lookup table or a tokeniser's vocabulary."""
    prefixes = "LookupTable", "InitializeTable", "WordpieceTokenize", "Sentencepiece"
    return op.startswith(prefixes) or "HashTable" in op


def draws_variants(node: Any) -> bool:
    """Whether a node takes an optional, or a ragged or sparse element, from an iterator."""
    if "IteratorGetNext" not in node.op:
        return False
    datatypes = node.attr["output_types"].list.type
    return node.op.endswith("AsOptional") or tf.variant.as_datatype_enum in datatypes


def embed_table(graph_def: Any, name: str, key_type: int, value_type: int) -> str:
    """Turns a placeholder into a table, and names the node that fills it.

    That node reads two new placeholders, `NAME/table/keys` and `NAME/table/values`.
    """
    table = next(node for node in graph_def.node if node.name == name)
    table.op = "HashTableV2"
    table.ClearField("attr")
    table.attr["shared_name"].s = name.encode()
    fill = graph_def.node.add(name=f"{name}/table/fill", op="LookupTableImportV2", input=[name])
    for part, declared, given, datatype in [
        ("keys", "key_dtype", "Tin", key_type),
        ("values", "value_dtype", "Tout", value_type),
    ]:
        source = graph_def.node.add(name=f"{name}/table/{part}", op="Placeholder")
        source.attr["dtype"].type = table.attr[declared].type = fill.attr[given].type = datatype
        fill.input.append(source.name)
    return str(fill.name)


def embed_sentencepiece(graph_def: Any, name: str, model: bytes) -> None:
    """Turns a placeholder into the node that holds a SentencePiece model."""
    node = next(node for node in graph_def.node if node.name == name)
    node.op = "SentencepieceOp"
    node.ClearField("attr")
    node.attr["model"].s = model


def function_references(attributes: Any) -> Iterator[Any]:
    """The NameAttrLists in a map of attributes, at any depth."""
    for value in attributes.values():
        for reference in [value.func] if value.HasField("func") else value.list.func:
            yield reference
            yield from function_references(reference.attr)
