"""A training or test step of which each rank does a part.

Every rank gets the whole batch and takes its own rows. With 10 rows on 4 ranks those are 3, 2, 3
and 2, and the ranks' gradients count with the shares 0.3, 0.2, 0.3 and 0.2. Their sum is then the
gradient of the whole batch's mean loss.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.eager.polymorphic_function import function_context
from tensorflow.python.framework import auto_control_deps_utils

from headrace._distributed.batches import fingerprint, has_rows, rows_of, slice_rows
from headrace._distributed.gather import Place, joined, padded
from headrace._distributed.group import Group
from headrace._distributed.origins import Origins
from headrace._tensorflow.rank_sums import sum_over_ranks
from headrace._types import Error

# Machines of different kinds may round a fingerprint differently.
_FINGERPRINT_TOLERANCE = 1e-5

current_part: contextvars.ContextVar[Part | None] = contextvars.ContextVar("part", default=None)


@contextlib.contextmanager
def undivided() -> Iterator[None]:
    """Within this, losses and metrics behave as in one process."""
    token = current_part.set(None)
    try:
        yield
    finally:
        current_part.reset(token)


@functools.cache
def trace_functions_for_each_part() -> None:
    """A `train_step` under @tf.function must not reuse a trace that belongs to another batch."""
    plain = function_context.make_function_context

    def make_function_context(scope_type: Any = None) -> Any:
        context, part = plain(scope_type), current_part.get()
        return context._replace(context=(context.context, part)) if part else context

    function_context.make_function_context = make_function_context


class Part:
    """This rank's part of the step that is being traced."""

    def __init__(self, group: Group, batch: Any, mismatches: Any) -> None:
        """`mismatches` is a variable that counts the steps in which the ranks' batches differ."""
        self._group = group
        self._graph = tf.compat.v1.get_default_graph()
        leaves = [leaf for leaf in tf.nest.flatten(batch) if has_rows(leaf)]
        if not leaves:
            raise Error("--distributed divides each batch by rows, but this batch has none")
        rows = rows_of(leaves[0])
        for leaf in leaves[1:]:
            message = "--distributed needs equally many rows in all the tensors of a batch"
            if not leaf.shape[:1].is_compatible_with(leaves[0].shape[:1]):
                raise Error(f"{message}, but has shapes {leaves[0].shape} and {leaf.shape}")
            if not (leaf.shape[:1].is_fully_defined() and isinstance(rows, int)):
                tf.debugging.Assert(tf.equal(rows_of(leaf), rows), [message])

        least, most = (min, max) if isinstance(rows, int) else (tf.minimum, tf.maximum)
        first, end = (
            (rows * n + group.size - 1) // group.size for n in (group.rank, group.rank + 1)
        )
        self._share = tf.cast(end - first, tf.float64) / tf.cast(most(rows, 1), tf.float64)
        self._place = Place(first, end - first, rows - end)
        # A rank that has no row must still take part. It repeats a row, which counts nothing.
        self._counts = tf.convert_to_tensor(end > first)
        first = least(first, most(rows - 1, 0))
        end = least(most(end, first + 1), rows)
        self.data = tf.nest.map_structure(lambda leaf: slice_rows(leaf, first, end), batch)
        self._known_rows = end - first if isinstance(rows, int) else None
        self.origins = Origins(self._graph, self.data, self._known_rows, rows)
        self._wholes: dict[Any, Any] = {}
        # The metrics' variables whose gains are not yet summed, with their values before those.
        self._unsettled: dict[int, tuple[Any, Any]] = {}
        self._optimised: set[int] = set()
        self._is_applying = False
        self._mismatches = mismatches
        # It travels with the step's first sum, and is then None.
        self._fingerprint = fingerprint(leaves)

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

    def as_mean(self, value: Any) -> Any:
        """Corrects a loss, so that its mean over the ranks is the whole batch's loss."""
        if not (tf.is_symbolic_tensor(value) and value.dtype.is_floating):
            return value
        if self.origins.has_rows(value):  # A tape takes the gradient of its sum.
            return value * self.loss_factor(None, value.dtype)
        if value.shape.num_elements() != 1:
            return value
        correction = self.origins.correction(value, self.loss_factor)
        return value if correction is None else self.origins.note_mean(value + correction)

    def is_count(self, weight: Any) -> bool:
        """Whether a scalar weight counts something of this rank's, such as its rows or tokens."""
        if weight is None or tf.is_tensor(weight):
            return weight is not None
        return self.origins.is_own_count(weight)

    def total(self, count: Any) -> Any:
        return self.origins.note_whole(
            self._sum([self._if_counted(tf.convert_to_tensor(count))])[0]
        )

    def whole(self, arguments: Any) -> Any:
        """What one process would have for each tensor of a structure, with its Keras mask."""
        leaves = [x for x in tf.nest.flatten(arguments) if tf.is_tensor(x)]
        leaves += [mask for x in leaves if (mask := getattr(x, "_keras_mask", None)) is not None]
        graph = tf.compat.v1.get_default_graph()

        def key(x: Any) -> Any:
            return graph, id(x)

        # Labels that the step makes, such as a GAN's ones, have rows but come from no input.
        varying = {key(x): x for x in leaves if self.origins.varies(x)}
        lengths = {x.shape[:1].num_elements() for x in varying.values() if x.shape.rank}
        varying |= {key(x): x for x in leaves if x.shape.rank and x.shape[0] in lengths}
        new = [x for name, x in varying.items() if name not in self._wholes]
        scalars, others = (
            [x for x in new if (x.shape.rank == 0) == wanted] for wanted in (True, False)
        )
        places = self._places(others)
        terms = [padded(x, place) for x, place in zip(others, places)]
        factor = functools.partial(self.loss_factor, None)
        wholes = [joined(*each, factor) for each in zip(others, self._sum(terms), places)]
        for x, whole in zip(others + scalars, wholes + self._whole_scalars(scalars)):
            self._wholes[key(x)] = x, self.origins.note_whole(whole)

        def whole_of(x: Any) -> Any:
            if key(x) not in varying:
                return x
            whole = self._wholes[key(x)][1]
            if (mask := getattr(x, "_keras_mask", None)) is not None:
                whole._keras_mask = whole_of(mask)
            return whole

        return tf.nest.map_structure(whole_of, arguments)

    def add_to(self, metric: Any, update: Callable[[], Any]) -> Any:
        """Runs an update that adds this rank's rows to a metric. `settle` adds the other ranks'."""
        # A function that the step calls cannot leave its tensors for later.
        is_nested = _outside_branches() is not self._graph
        if is_nested:
            self.settle()
        with contextlib.nullcontext() if is_nested else self._graph.as_default():
            starts = {id(v.handle): (v, tf.identity(v.read_value())) for v in _variables_of(metric)}
        result = update()
        for variable in _variables_of(metric):
            # Only a first trace can make a variable, and that trace is not the one that runs.
            made = variable, 0
            self._unsettled.setdefault(id(variable.handle), starts.get(id(variable.handle), made))
        if is_nested:
            self._add_gains()
        return result

    def settle(self, metric: Any = None) -> None:
        """Sums all the gains that `add_to` has left. Given a metric, only if that has any."""
        if metric and not any(id(v.handle) in self._unsettled for v in _variables_of(metric)):
            return
        graph = tf.compat.v1.get_default_graph()
        if graph is self._graph or _outside_branches() is not self._graph:
            with self._graph.as_default():
                self._add_gains()

    @contextlib.contextmanager
    def applying(self, gradients: Sequence[Any], variables: Sequence[Any]) -> Iterator[list[Any]]:
        """Gives the whole batch's gradients. An optimiser inside another finds them summed."""
        if self._is_applying:
            yield list(gradients)
            return
        self._optimised.update(id(backing(variable).handle) for variable in variables)
        terms = []
        for gradient, variable in zip(gradients, variables):
            if gradient is not None:
                dense = tf.ensure_shape(tf.convert_to_tensor(gradient), variable.shape)
                terms.append(self.weighted(dense))
            if isinstance(gradient, tf.IndexedSlices):
                ones = tf.ones_like(gradient.indices, tf.float32)
                terms.append(tf.math.unsorted_segment_sum(ones, gradient.indices, dense.shape[0]))
        sums = iter(self._sum(terms))

        def summed(gradient: Any) -> Any:
            if not isinstance(gradient, tf.IndexedSlices):
                return None if gradient is None else next(sums)
            # Some optimisers leave alone the rows that a sparse gradient lacks.
            dense, used = next(sums), tf.where(next(sums) > 0)[:, 0]
            used = tf.cast(used, gradient.indices.dtype)
            return tf.IndexedSlices(tf.gather(dense, used), used, gradient.dense_shape)

        self._is_applying = True
        try:
            yield [summed(gradient) for gradient in gradients]
        finally:
            self._is_applying = False

    def run(self, step: Callable[[Any], Any], model: Any) -> Any:
        """Runs a step on this rank's rows. All ranks end with equal metrics, weights and logs."""
        if self._graph.seed is not None:
            self._graph.seed += self._group.rank  # Each rank drops other units.
        token = current_part.set(self)
        try:
            logs = step(self.data)
        finally:
            current_part.reset(token)
        self.settle()

        counters = (v for metric in model.metrics for v in _variables_of(metric))
        settled = self._optimised | {id(v.handle) for v in counters}
        moved = [v for v in _written(self._graph, model.weights) if id(v.handle) not in settled]
        for variable, mean in zip(moved, self._sum([self.weighted(v.read_value()) for v in moved])):
            variable.assign(mean)
        if not isinstance(logs, dict):
            return logs
        own = [key for key, x in logs.items() if _is_scalar(x) and self.origins.varies(x)]
        return logs | dict(zip(own, self._whole_scalars([logs[key] for key in own])))

    def weighted(self, tensor: Any) -> Any:
        return tensor * tf.cast(self._share, tensor.dtype)

    def _add_gains(self) -> None:
        pairs, self._unsettled = list(self._unsettled.values()), {}
        gains = [self._if_counted(variable.read_value() - start) for variable, start in pairs]
        for (variable, start), gain in zip(pairs, self._sum(gains)):
            variable.assign(start + gain)

    def _places(self, tensors: list[Any]) -> list[Place]:
        """A tensor need not have a row for each of the batch's: it may have one for each token."""
        rows = self._known_rows
        if rows is not None and all(x.shape[:1] == [rows] for x in tensors):
            return [self._place] * len(tensors)
        rank = self._group.rank
        lengths = [self._if_counted(tf.shape(x)[0]) for x in tensors]
        tables = self._sum([self._at_own_place(length) for length in lengths])
        return [
            Place(tf.reduce_sum(table[:rank]), length, tf.reduce_sum(table[rank + 1 :]))
            for table, length in zip(tables, lengths)
        ]

    def _whole_scalars(self, scalars: list[Any]) -> list[Any]:
        """An extreme stays one. Any other integer is taken for a count, and a float for a loss."""
        extremes = list(map(self.origins.extreme_of, scalars))
        terms = []
        for x, extreme in zip(scalars, extremes):
            if extreme:
                terms.append(self._at_own_place(x))
            elif x.dtype.is_floating:
                terms.append(self.weighted(self.as_mean(x)))
            else:
                terms.append(self._if_counted(tf.cast(x, tf.int64)))
        reducers = {"Max": tf.reduce_max, "Min": tf.reduce_min, None: tf.identity}
        return [
            tf.cast(reducers[extreme](total), x.dtype)
            for x, extreme, total in zip(scalars, extremes, self._sum(terms))
        ]

    def _at_own_place(self, scalar: Any) -> Any:
        """A vector whose sum over the ranks lists their scalars."""
        rank = self._group.rank
        return tf.pad(scalar[None], [[rank, self._group.size - rank - 1]])

    def _sum(self, tensors: list[Any]) -> list[Any]:
        terms = [tf.stop_gradient(x) for x in tensors]
        is_outermost = tf.compat.v1.get_default_graph() is self._graph
        if self._fingerprint is not None and terms and is_outermost:
            self._compare_batches()
        return sum_over_ranks(terms, self._group.add_up)

    def _compare_batches(self) -> None:
        # The fingerprints get a sum of their own. Comparing a part of the gradients' sum would make
        # the compiler keep all of it exact, and so rule out Winograd's method.
        (prints,) = sum_over_ranks([self._at_own_place(self._fingerprint)], self._group.add_up)
        most, self._fingerprint = tf.reduce_max(prints), None
        differ = most - tf.reduce_min(prints) > _FINGERPRINT_TOLERANCE * most
        self._mismatches.assign_add(tf.cast(differ, tf.int64))

    def _if_counted(self, tensor: Any) -> Any:
        return tf.where(self._counts, tensor, tf.zeros_like(tensor))


def backing(variable: Any) -> Any:
    """The TensorFlow variable behind one of Keras 3, or that of tf-keras itself."""
    return variable if isinstance(variable, tf.Variable) else variable._value


def _variables_of(metric: Any) -> list[Any]:
    return [v for v in map(backing, metric.variables) if v.dtype.is_numeric]


def _outside_branches() -> Any:
    """The function that is being traced. The ranks need not take the same branches within it."""
    graph = tf.compat.v1.get_default_graph()
    while getattr(graph, "is_control_flow_graph", False):
        graph = graph.outer_graph
    return graph


def _is_scalar(x: Any) -> bool:
    return isinstance(x, tf.Tensor) and x.dtype.is_numeric and x.shape.rank == 0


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
