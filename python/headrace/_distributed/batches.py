"""Counts, slices and compares the rows of a batch, inside a trace."""

from __future__ import annotations

from typing import Any

import tensorflow as tf


def fingerprint(leaves: list[Any]) -> Any:
    """A number that depends on a batch's rows and their order, or None.

    It looks only at the smallest tensor. That is usually the labels, which no augmentation changes.
    """
    dense = [x for x in leaves if isinstance(x, tf.Tensor) and x.shape.rank]
    numbers = [x for x in dense if x.dtype.is_floating or x.dtype.is_integer or x.dtype.is_bool]
    if not numbers:
        return None
    smallest = min(reversed(numbers), key=lambda x: x.shape[1:].num_elements() or float("inf"))
    values = tf.abs(tf.cast(tf.reshape(smallest, [-1]), tf.float32))
    return tf.reduce_sum(values * tf.cast(tf.range(tf.size(values)) % 251 + 1, tf.float32))


def has_rows(leaf: Any) -> bool:
    return leaf is not None and leaf.shape.rank != 0


def rows_of(leaf: Any) -> Any:
    """An int if the trace knows it."""
    if leaf.shape[:1].is_fully_defined():
        return leaf.shape[0]
    return leaf.nrows(tf.int32) if isinstance(leaf, tf.RaggedTensor) else tf.shape(leaf)[0]


def slice_rows(leaf: Any, first: Any, end: Any) -> Any:
    if not has_rows(leaf):
        return leaf
    if not isinstance(leaf, tf.SparseTensor):
        return leaf[first:end]
    start = tf.one_hot(0, leaf.shape.rank, dtype=tf.int64) * tf.cast(first, tf.int64)
    size = tf.concat([[tf.cast(end - first, tf.int64)], leaf.dense_shape[1:]], 0)
    part = tf.sparse.slice(leaf, start, size)
    part.set_shape([None, *leaf.shape[1:]])
    return part
