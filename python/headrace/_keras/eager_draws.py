"""Lets a trace draw the random numbers that eager ops would, such as tf-keras's dropout masks.

An eager random op without a seed takes a new one from TensorFlow's global generator at each call,
and starts that seed's stream. In a graph, the op keeps one seed and continues its stream. So the
trace gets stateless ops instead, and each call feeds them the seeds that eager ops would take.
"""

from __future__ import annotations

import contextlib
import secrets
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_callbacks, random_seed

_STATELESS = {
    "RandomUniform": tf.raw_ops.StatelessRandomUniformV2,
    "RandomStandardNormal": tf.raw_ops.StatelessRandomNormalV2,
}
_PHILOX = 1


def count_unseeded(graph: Any) -> int:
    """How many random ops a graph has at its top level, or 0 if any of them was given a seed."""
    draws = [op for op in graph.get_operations() if op.type in _STATELESS]
    if graph.seed is None:
        is_seeded = any(op.get_attr("seed") or op.get_attr("seed2") for op in draws)
    else:
        is_seeded = random_seed._graph_to_seed_dict.get(graph, 0) != len(draws)
    return 0 if is_seeded else len(draws)


def next_seeds(count: int) -> Any:
    """A row for each of the next `count` eager random ops, with Philox's key and counter."""
    rows = []
    for _ in range(count):
        first, second = random_seed.get_seed(None)
        if first is None:
            first, second = secrets.randbits(64), secrets.randbits(64)
        rows.append((first, 0, second))
    return np.array(rows, np.uint64)


@contextlib.contextmanager
def drawing_from(seeds: Any) -> Iterator[None]:
    """Meanwhile, each random op of the graph that holds `seeds` takes the next row of it."""
    rows = iter(tf.unstack(seeds))

    def replace(op: str, inputs: Any, attrs: Any, outputs: Any, graph: Any = None, **_: Any) -> Any:
        if op not in _STATELESS or graph is not seeds.graph:
            return None
        row, (drawn,) = next(rows), outputs
        result = _STATELESS[op](
            shape=inputs[0], key=row[:1], counter=row[1:], alg=_PHILOX, dtype=drawn.dtype
        )
        result.set_shape(drawn.shape)
        return [result]

    op_callbacks.add_op_callback(replace)
    try:
        yield
    finally:
        op_callbacks.remove_op_callback(replace)
