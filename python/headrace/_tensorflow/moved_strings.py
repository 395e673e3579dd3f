"""Leaves strings in TensorFlow's memory if a trace only moves them.

The engine has strings of its own, and copying one there and back costs more than a gather or a
concatenation does. So where no op looks inside some strings, the trace gets a number for each
instead, and moves those in generated code. Only the strings that it returns are copied.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from headrace import _core

# These treat an element of any dtype alike. Where one makes up elements, it makes zeros or empty
# strings, and 0 is the number of the empty string.
_MOVERS = frozenset(
    "BroadcastTo Concat ConcatV2 DynamicPartition DynamicStitch EnsureShape ExpandDims Fill Gather"
    " GatherNd GatherV2 Identity MirrorPad OneHot Pack Pad PadV2 ParallelDynamicStitch"
    " RaggedFillEmptyRows RaggedGather RaggedTensorToSparse RaggedTensorToTensor RandomShuffle Rank"
    " Reshape ReverseV2 Roll Select SelectV2 Shape ShapeN Size Slice SparseConcat"
    " SparseFillEmptyRows SparseReorder SparseSlice SparseSplit SparseToDense Split SplitV Squeeze"
    " StatelessShuffle StopGradient StridedSlice TensorScatterUpdate Tile Transpose Unpack"
    " ZerosLike".split()
)
_SOURCES = frozenset({"Const", "Placeholder"})


def _joined_by_strings(first: Any) -> set[Any]:
    """The ops that can be reached from one along tensors of strings, in either direction."""
    found, pending = {first}, [first]
    while pending:
        op = pending.pop()
        neighbours = {x.op for x in op.inputs if x.dtype == tf.string}
        neighbours.update(*(y.consumers() for y in op.outputs if y.dtype == tf.string))
        pending += neighbours - found
        found |= neighbours
    return found


def ops_that_only_move(graph: Any) -> set[str]:
    """The names of the ops behind those results of strings that no op looks inside."""
    if not _core.StringPool.is_available():
        return set()
    names: set[str] = set()
    seen: set[Any] = set()
    for output in graph.outputs:
        if output.dtype == tf.string and output.op not in seen:
            ops = _joined_by_strings(output.op)
            seen |= ops
            if all(op.type in _MOVERS or op.type in _SOURCES for op in ops):
                names.update(op.name for op in ops)
    return names


class MovedStrings:
    """Turns some strings of a trace into numbers, and translates for each call of it."""

    def __init__(
        self,
        names: set[str],
        graph: Any,
        graph_def: Any,
        fed: list[str],
        captured: dict[str, Any],
    ) -> None:
        """Rewrites the nodes of `graph_def` with those `names`, and their entries in `captured`.

        `fed` and the keys of `captured` are the names of placeholders.
        """
        self._inputs = [i for i, name in enumerate(fed) if name in names]
        self._outputs = [
            i for i, y in enumerate(graph.outputs) if y.dtype == tf.string and y.op.name in names
        ]
        nodes = [node for node in graph_def.node if node.name in names]
        literals = [node.attr["value"].tensor for node in nodes if node.op == "Const"]
        held = [name for name in captured if name in names]
        # The constants come first, so they have the same numbers in every call.
        self._constants = [tf.constant(tf.make_ndarray(value), tf.string) for value in literals]
        self._constants += [captured[name] for name in held]
        pool = _core.StringPool(self._constants)
        for i, value in enumerate(literals):
            value.CopyFrom(tf.make_tensor_proto(pool.numbers(i).numpy()))
        for i, name in enumerate(held, len(literals)):
            captured[name] = pool.numbers(i)
        for node in nodes:
            for attribute in node.attr.values():
                if attribute.type == tf.string.as_datatype_enum:
                    attribute.type = tf.int64.as_datatype_enum

    def call(self, run: Callable[[list[Any]], list[Any]], inputs: list[Any]) -> list[Any]:
        """Runs the rewritten trace as if it were the original."""
        given = [tf.convert_to_tensor(inputs[i], tf.string) for i in self._inputs]
        pool = _core.StringPool(self._constants + given)
        inputs = list(inputs)
        for position, i in enumerate(self._inputs, len(self._constants)):
            inputs[i] = pool.numbers(position)
        outputs = run(inputs)
        for i in self._outputs:
            outputs[i] = pool.strings(outputs[i])
        return outputs
