"""A training or test step of which each rank does a part.

Every rank gets the whole batch and takes its own rows. With 10 rows on 4 ranks those are 3, 2, 3
and 2, and the ranks' gradients count with the shares 0.3, 0.2, 0.3 and 0.2. Their sum is then the
gradient of the whole batch's mean loss.
"""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import auto_control_deps_utils

from headrace._distributed.group import Group
from headrace._tensorflow.rank_sums import sum_over_ranks
from headrace._types import Error

current_part: contextvars.ContextVar[Part | None] = contextvars.ContextVar("part", default=None)


class Part:
    """This rank's part of the step that is being traced."""

    def __init__(self, group: Group, batch: Any) -> None:
        self._group = group
        leaves = [leaf for leaf in tf.nest.flatten(batch) if _has_rows(leaf)]
        if not leaves:
            raise Error("--distributed divides each batch by rows, but this batch has none")
        rows = _rows_of(leaves[0])
        for leaf in leaves[1:]:
            message = "--distributed needs equally many rows in all the tensors of a batch"
            if not leaf.shape[:1].is_compatible_with(leaves[0].shape[:1]):
                raise Error(f"{message}, but has shapes {leaves[0].shape} and {leaf.shape}")
            if not (leaf.shape[:1].is_fully_defined() and isinstance(rows, int)):
                tf.debugging.Assert(tf.equal(_rows_of(leaf), rows), [message])

        least, most = (min, max) if isinstance(rows, int) else (tf.minimum, tf.maximum)
        first, end = (
            (rows * n + group.size - 1) // group.size for n in (group.rank, group.rank + 1)
        )
        self._share = tf.cast(end - first, tf.float64) / tf.cast(most(rows, 1), tf.float64)
        # A rank that has no row must still take part. It repeats a row, which counts nothing.
        self._counts = tf.convert_to_tensor(end > first)
        first = least(first, most(rows - 1, 0))
        end = least(most(end, first + 1), rows)
        self.data = tf.nest.map_structure(lambda leaf: _slice(leaf, first, end), batch)
        self._optimised: set[int] = set()
        self._is_applying = False

    def loss_factor(self, divisor: Any, dtype: Any) -> Any:
        """What corrects this rank's loss if that is not a plain mean over its rows.

        `divisor` is what the loss was divided by, such as a count of unmasked tokens, or None if it
        is a sum. Times the factor and the share, the ranks' losses add up to the whole batch's.
        """
        factor = tf.math.divide_no_nan(tf.ones([], tf.float64), self._share)
        if divisor is not None:
            own = tf.stop_gradient(tf.reshape(tf.cast(divisor, tf.float64), []))
            (total,) = self._sum([self._if_counted(own)])
            factor *= tf.math.divide_no_nan(own, total)
        return tf.cast(factor, dtype)

    @contextlib.contextmanager
    def applying(self, gradients: Sequence[Any], variables: Sequence[Any]) -> Iterator[list[Any]]:
        """Gives the whole batch's gradients. An optimiser inside another finds them summed."""
        if self._is_applying:
            yield list(gradients)
            return
        self._optimised.update(id(backing(variable).handle) for variable in variables)
        terms = [
            self._weighted(tf.ensure_shape(tf.convert_to_tensor(gradient), variable.shape))
            for gradient, variable in zip(gradients, variables)
            if gradient is not None
        ]
        sums = iter(self._sum(terms))
        self._is_applying = True
        try:
            yield [None if gradient is None else next(sums) for gradient in gradients]
        finally:
            self._is_applying = False

    def run(self, step: Callable[[Any], Any], model: Any) -> Any:
        """Runs a step on this rank's rows. All ranks end with equal metrics, weights and logs."""
        graph = tf.compat.v1.get_default_graph()
        if graph.seed is not None:
            graph.seed += self._group.rank  # Each rank drops other units.
        before = {id(v.handle): tf.identity(v.read_value()) for v in _metric_variables(model)}
        token = current_part.set(self)
        try:
            logs = step(self.data)
        finally:
            current_part.reset(token)

        counters = _metric_variables(model)
        # Only a first trace can make a metric, and that trace is not the one that runs.
        starts = [before.get(id(v.handle), tf.zeros(v.shape, v.dtype)) for v in counters]
        gains = [self._if_counted(v.read_value() - start) for v, start in zip(counters, starts)]
        settled = self._optimised | {id(v.handle) for v in counters}
        moved = [v for v in _written(graph, model.weights) if id(v.handle) not in settled]
        named = _metric_results(model)
        scalars = [key for key in _scalar_keys(logs) if key not in named]
        means = [v.read_value() for v in moved] + [logs[key] for key in scalars]

        sums = iter(self._sum(gains + [self._weighted(value) for value in means]))
        for variable, start in zip(counters, starts):
            variable.assign(start + next(sums))
        for variable in moved:
            variable.assign(next(sums))
        if not isinstance(logs, dict):
            return logs
        whole = _metric_results(model) | dict(zip(scalars, sums))
        return {key: whole.get(key, value) for key, value in logs.items()}

    def _sum(self, tensors: list[Any]) -> list[Any]:
        return sum_over_ranks(tensors, self._group.add_up)

    def _weighted(self, tensor: Any) -> Any:
        return tensor * tf.cast(self._share, tensor.dtype)

    def _if_counted(self, tensor: Any) -> Any:
        return tf.where(self._counts, tensor, tf.zeros_like(tensor))


def backing(variable: Any) -> Any:
    """The TensorFlow variable behind one of Keras 3, or that of tf-keras itself."""
    return variable if isinstance(variable, tf.Variable) else variable._value


def _has_rows(leaf: Any) -> bool:
    return leaf is not None and leaf.shape.rank != 0


def _rows_of(leaf: Any) -> Any:
    """An int if the trace knows it."""
    if leaf.shape[:1].is_fully_defined():
        return leaf.shape[0]
    return leaf.nrows(tf.int32) if isinstance(leaf, tf.RaggedTensor) else tf.shape(leaf)[0]


def _slice(leaf: Any, first: Any, end: Any) -> Any:
    if not _has_rows(leaf):
        return leaf
    if not isinstance(leaf, tf.SparseTensor):
        return leaf[first:end]
    start = tf.one_hot(0, leaf.shape.rank, dtype=tf.int64) * tf.cast(first, tf.int64)
    size = tf.concat([[tf.cast(end - first, tf.int64)], leaf.dense_shape[1:]], 0)
    part = tf.sparse.slice(leaf, start, size)
    part.set_shape([None, *leaf.shape[1:]])
    return part


def _metric_variables(model: Any) -> list[Any]:
    variables = (backing(v) for metric in model.metrics for v in metric.variables)
    return list({id(v.handle): v for v in variables if v.dtype.is_numeric}.values())


def _metric_results(model: Any) -> dict[str, Any]:
    results: dict[str, Any] = {}
    for metric in model.metrics:
        # Keras 3 lists the compiled metrics as one, which has no result until a step has used it.
        if getattr(metric, "built", True):
            result = metric.result()
            results |= result if isinstance(result, dict) else {metric.name: result}
    return results


def _scalar_keys(logs: Any) -> list[str]:
    def is_scalar(x: Any) -> bool:
        return isinstance(x, tf.Tensor) and x.dtype.is_floating and x.shape.rank == 0

    return [key for key, x in logs.items() if is_scalar(x)] if isinstance(logs, dict) else []


def _written(graph: Any, weights: list[Any]) -> list[Any]:
    """The float weights that the trace has written so far, such as a batch norm's means."""
    handles = set()
    for op in graph.get_operations():
        if any(x.dtype == tf.resource for x in op.inputs):
            handles |= {
                x.name for x in auto_control_deps_utils.get_read_write_resource_inputs(op)[1]
            }
    written = {id(outer) for outer, inner in graph.captures if inner.name in handles}
    return [v for v in map(backing, weights) if id(v.handle) in written and v.dtype.is_floating]
