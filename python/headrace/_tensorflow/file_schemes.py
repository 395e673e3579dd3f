"""Leaves file names such as `gs://a/b` or `ram://a` to TensorFlow, which has their file systems.

The engine reads plain paths only, and a name may not be known before the call. So each op that
takes one becomes a branch on the name, between the engine's op and TensorFlow's.
"""

from __future__ import annotations

from typing import Any

import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from headrace._tensorflow import bridge
from headrace._types import Error, ErrorCode

# A prefix for an op's type. The engine knows no such op, so it hands the node to TensorFlow.
IN_TENSORFLOW = "InTensorFlow>"

# The engine's ops whose inputs are all strings, the first of them the name of a file.
_READ_FILES = frozenset({"ReadFile", "Restore", "RestoreSlice", "RestoreV2"})
_HAS_SCHEME = rb"[a-zA-Z][0-9a-zA-Z.]*://(?s:.*)"


def route_file_schemes(graph_def: Any) -> None:
    """Rewrites the nodes of a GraphDef, and of its functions, that take the name of a file."""
    for function in [None, *graph_def.library.function]:
        nodes = graph_def.node if function is None else function.node_def
        for node in list(nodes):
            if node.op in _READ_FILES:
                _branch_on_scheme(node, nodes, function, graph_def.library)
            elif node.op == "PrintV2" and b"://" in _output_stream(node):
                node.op = IN_TENSORFLOW + node.op


def met_a_scheme(error: Error) -> bool:
    """Whether the engine took a name with a scheme for a path.

    An op that fills one of the engine's tables from a file can do so, as TensorFlow cannot stand in
    for that op alone.
    """
    return error.code == ErrorCode.NOT_FOUND and "://" in str(error)


def _output_stream(node: Any) -> bytes:
    return bytes(node.attr["output_stream"].s) if "output_stream" in node.attr else b""


def _branch_on_scheme(node: Any, nodes: Any, function: Any, library: Any) -> None:
    """`function` is the FunctionDef that holds `nodes`, or None."""
    definition = op_def_registry.get(node.op)
    (result,) = definition.output_arg
    input_types = [tf.string.as_datatype_enum] * len(definition.input_arg)
    output_types = bridge.types_of(result, node)
    branches = {}
    for key, op in ("then_branch", IN_TENSORFLOW + node.op), ("else_branch", node.op):
        branch = bridge.new_function(node.op, input_types)
        body = branch.node_def.add(name=node.name, op=op, attr=node.attr)
        body.input.extend(arg.name for arg in branch.signature.input_arg)
        for i, datatype in enumerate(output_types):
            branch.signature.output_arg.add(name=f"output_{i}", type=datatype)
            branch.ret[f"output_{i}"] = f"{node.name}:{result.name}:{i}"
        bridge.run_always(branch, node.name)
        library.function.append(branch)
        branches[key] = branch.signature.name

    def add(op: str, *inputs: str) -> tuple[Any, str]:
        added = nodes.add(name=f"{node.name}/{bridge.unique_name(op)}", op=op, input=inputs)
        return added, added.name if function is None else f"{added.name}:output:0"

    # The ops of checkpoints take a name of any rank, so long as there is one.
    shape, scalar = add("Const")
    shape.attr["dtype"].type = tf.int32.as_datatype_enum
    shape.attr["value"].tensor.CopyFrom(tf.make_tensor_proto([], tf.int32))
    match, matches = add("StaticRegexFullMatch", node.input[0])
    match.attr["pattern"].s = _HAS_SCHEME
    reshape, has_scheme = add("Reshape", matches, scalar)
    reshape.attr["T"].type = tf.bool.as_datatype_enum
    reshape.attr["Tshape"].type = tf.int32.as_datatype_enum

    node.op = "If"
    node.input.insert(0, has_scheme)
    node.ClearField("attr")
    node.attr["Tcond"].type = tf.bool.as_datatype_enum
    node.attr["Tin"].list.type.extend(input_types)
    node.attr["Tout"].list.type.extend(output_types)
    node.attr["output_shapes"].list.SetInParent()
    for key, name in branches.items():
        node.attr[key].func.name = name
    if function is not None:
        _rename_sources(function, f"{node.name}:{result.name}:", f"{node.name}:output:")


def _rename_sources(function: Any, old: str, new: str) -> None:
    """Within a function, a tensor's name includes what its op calls that output."""

    def renamed(source: str) -> str:
        return new + source.removeprefix(old) if source.startswith(old) else source

    for node in function.node_def:
        node.input[:] = [renamed(source) for source in node.input]
    function.ret.update({key: renamed(source) for key, source in function.ret.items()})
