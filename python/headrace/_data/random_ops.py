"""Makes the state of random ops explicit, where tf.data keeps it otherwise than a function does.

Each of these ops has a Philox stream, which moves on by 256 blocks for each value that it draws.
"""

from __future__ import annotations

import math
import secrets
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.core.framework import attr_value_pb2

from headrace._data import function_defs as defs
from headrace._tensorflow import bridge

_BLOCKS_PER_VALUE = 256
_PHILOX = 1


class _Forms(NamedTuple):
    """An op's relatives that are given a key and a counter, or a variable that holds them."""

    stateless: str
    generator: str


_FORMS = {
    "RandomUniform": _Forms("StatelessRandomUniformV2", "StatefulUniform"),
    "RandomUniformInt": _Forms("StatelessRandomUniformIntV2", "StatefulUniformInt"),
    "RandomStandardNormal": _Forms("StatelessRandomNormalV2", "StatefulStandardNormalV2"),
    "TruncatedNormal": _Forms("StatelessTruncatedNormalV2", "StatefulTruncatedNormal"),
}


def _seeds(node: Any) -> tuple[int, int]:
    first, second = (node.attr[name].i if name in node.attr else 0 for name in ("seed", "seed2"))
    return first, second


def is_seeded(node: Any) -> bool:
    return _seeds(node) != (0, 0)


def _dtypes(node: Any) -> tuple[Any, Any]:
    """Those of the values and of the shape."""
    values = node.attr["Tout" if node.op == "RandomUniformInt" else "dtype"]
    return defs.dtype(values.type), defs.dtype(node.attr["T"].type)


def number_calls(function: Any) -> bool:
    """Lets a function's calls draw in any order what they would draw one after another.

    The function gets a last argument, `[number of the call, nonce]`, from which each op computes
    its counter. That needs the op to draw equally many values in each call, unless it has no seed.
    Ops in branches and loops keep their state. Returns False if no op could be changed.
    """
    nodes = {node.name: node for node in function.node_def}
    argument = "headrace_call"
    words = defs.dtype(tf.uint64)

    def constant(*values: int) -> str:
        return defs.add_constant(function, np.array([v % 2**64 for v in values], "u8"), tf.uint64)

    changed = False
    for node in [node for node in nodes.values() if node.op in _FORMS]:
        shape, *bounds = defs.data_inputs(node)
        if not is_seeded(node):
            key = secrets.randbits(64)
            axis = defs.add_constant(function, [0], tf.int32)
            attributes = {"T": words, "Tidx": defs.dtype(tf.int32)}
            counter = defs.add_node(function, "ReverseV2", [argument, axis], **attributes)
            counter += ":output:0"
        elif (extents := defs.constant_behind(shape, nodes)) is not None:
            key, start = _seeds(node)
            stride = constant(_BLOCKS_PER_VALUE * math.prod(map(int, extents.flat)), 0)
            moved = defs.add_node(function, "Mul", [argument, stride], T=words) + ":z:0"
            counter = (
                defs.add_node(function, "AddV2", [moved, constant(0, start)], T=words) + ":z:0"
            )
        else:
            continue
        algorithm = defs.add_constant(function, _PHILOX, tf.int32)
        inputs = [shape, constant(key), counter, algorithm, *bounds]
        values, extents_type = _dtypes(node)
        defs.become(node, _FORMS[node.op].stateless, inputs, dtype=values, Tshape=extents_type)
        changed = True
    if changed:
        function.signature.input_arg.add(name=argument, type=words.type)
    return changed


class Stream(NamedTuple):
    """A variable of the engine's that holds an op's stream, and the state in which that starts."""

    name: str
    start: tuple[int, int, int]

    def add_handle(self, function: Any) -> str:
        attributes = {
            "dtype": defs.dtype(tf.int64),
            "shape": attr_value_pb2.AttrValue(shape=tf.TensorShape([3]).as_proto()),
            "shared_name": attr_value_pb2.AttrValue(s=self.name.encode()),
        }
        return defs.add_node(function, "VarHandleOp", [], **attributes) + ":resource:0"

    def rewind(self, script: defs.Script) -> None:
        start = defs.add_constant(script.function, self.start, tf.int64)
        inputs = [self.add_handle(script.function), start]
        script.step("AssignVariableOp", inputs, 0, dtype=defs.dtype(tf.int64))


def draw_from_variable(node: Any, function: Any) -> Stream | None:
    """Moves a seeded op's state into a variable, so that the graph can rewind it, if it can."""
    if node.op not in _FORMS:
        return None
    key, high = _seeds(node)
    stream = Stream(bridge.unique_name("stream"), (0, high, key))
    algorithm = defs.add_constant(function, _PHILOX, tf.int64)
    inputs = [stream.add_handle(function), algorithm, *defs.data_inputs(node)]
    values, extents = _dtypes(node)
    defs.become(node, _FORMS[node.op].generator, inputs, dtype=values, shape_dtype=extents)
    return stream
