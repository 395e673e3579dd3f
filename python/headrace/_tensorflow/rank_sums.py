"""Sums over the ranks of a distributed run, as nodes of a trace.

TensorFlow has no op for them, so a trace holds a marked call of Python. headrace turns that into
its own op, SumOverRanks. If TensorFlow has to run the trace, the call still gives the right sums.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework import attr_value_pb2

from headrace._tensorflow.graphs import all_nodes

_MARK = "_headrace_sums_over_ranks"
# Each bucket is one message. A limit keeps small the copies that the transport makes of one.
_BUCKET_BYTES = 64 << 20


def sum_over_ranks(tensors: Sequence[Any], add_up: Callable[..., None]) -> list[Any]:
    """Sums each tensor, whose shape all ranks share. `add_up` is as in `_core.sum_through`."""
    if not tensors:
        return []

    def in_python(*terms: Any) -> list[Any]:
        sums = [np.empty_like(term) for term in terms]
        add_up(list(terms), sums)
        return sums

    buckets = _buckets(tensors)
    flat = [tf.concat([_flat(tensors[i]) for i in bucket], 0) for bucket in buckets]
    sums = tf.numpy_function(in_python, flat, [x.dtype for x in flat], name="sum_over_ranks")
    sums = tf.nest.flatten(sums)
    sums[0].op._set_attr(_MARK, attr_value_pb2.AttrValue(b=True))
    results = list(tensors)
    for bucket, total in zip(buckets, sums):
        sizes = [_size(tensors[i]) for i in bucket]
        for i, part in zip(bucket, tf.split(tf.reshape(total, [sum(sizes)]), sizes)):
            results[i] = tf.cast(tf.reshape(part, tf.shape(tensors[i])), tensors[i].dtype)
            results[i].set_shape(tensors[i].shape)
    return results


def claim_sums(graph_def: Any) -> None:
    """Gives the marked calls of a GraphDef to the engine."""
    for node in all_nodes(graph_def):
        if node.op == "PyFunc" and _MARK in node.attr:
            node.op = "SumOverRanks"


def _carrier(dtype: Any) -> Any:
    """MPI cannot add 16-bit floats, and the engine sums no narrow integers."""
    if dtype.is_integer and dtype != tf.int64:
        return tf.int64 if dtype.is_unsigned else tf.int32
    return tf.float32 if dtype in (tf.float16, tf.bfloat16) else dtype


def _size(tensor: Any) -> Any:
    return tensor.shape.num_elements() if tensor.shape.is_fully_defined() else tf.size(tensor)


def _flat(tensor: Any) -> Any:
    return tf.cast(tf.reshape(tensor, [-1]), _carrier(tensor.dtype))


def _buckets(tensors: Sequence[Any]) -> list[list[int]]:
    """The tensors' positions, in groups of one dtype that fit a bucket."""
    buckets: list[list[int]] = []
    filling: dict[Any, tuple[list[int], int]] = {}
    for i, tensor in enumerate(tensors):
        dtype = _carrier(tensor.dtype)
        size = (tensor.shape.num_elements() or 0) * dtype.size
        bucket, used = filling.get(dtype, ([], 0))
        if not bucket or used + size > _BUCKET_BYTES:
            bucket, used = [], 0
            buckets.append(bucket)
        bucket.append(i)
        filling[dtype] = bucket, used + size
    return buckets
