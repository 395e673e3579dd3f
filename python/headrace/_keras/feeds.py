"""Sources of batches that can run many steps in one call."""

from __future__ import annotations

import abc
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.data.ops.iterator_ops import OwnedIterator
from tensorflow.python.data.util.structure import NoneTensorSpec
from tensorflow.python.ops.op_selector import UnliftableError

from headrace import _core
from headrace._data.iterator import iterate
from headrace._tensorflow.bridge import EagerTensor
from headrace._tensorflow.function import Function
from headrace._tensorflow.graphs import PYTHON_OPS, all_nodes
from headrace._tensorflow.program import Program, is_mirrored

# How long steps may follow each other before Keras gets to move the progress bar.
_SECONDS_BETWEEN_UPDATES = 0.1


class Feed(abc.ABC):
    """An iterator of batches."""

    def __iter__(self) -> Feed:
        return self

    @abc.abstractmethod
    def __next__(self) -> Any: ...

    @abc.abstractmethod
    def run(self, step: Function, limit: int, keep_all: bool) -> tuple[int, Any]:
        """Runs `step` on at least one batch and at most `limit`, or raises StopIteration.

        Returns the count and the last step's outputs or, with `keep_all`, those of all the steps
        joined. TensorFlow's variables are current when it returns or raises.
        """

    @abc.abstractmethod
    def example(self, step: Function) -> tuple[Program, list[Any]] | None:
        """The program and the inputs of a step that has run, if there is one."""


def _can_loop(program: Program, keep_all: bool) -> bool:
    return program.can_loop and (not keep_all or program.outputs_concatenate)


class Arrays:
    """A structure of arrays with equally many rows, to be cut into batches."""

    def __init__(
        self, data: Any, batch_size: int, orders: Iterator[Any] | None, fixes_batch_size: bool
    ) -> None:
        """`orders` gives a permutation of the rows for each pass, if they are to be shuffled.

        `fixes_batch_size` matters when the last batch is short. If true, each size of batch gets a
        trace of its own; if false, one trace has None for the size. The choice must match Keras's,
        because some of its metrics give other results when the size is not known.
        """
        self._slots = [leaf is not None for leaf in tf.nest.flatten(data)]
        self._structure = tf.nest.map_structure(lambda _: None, data)
        self.leaves = [np.ascontiguousarray(x) for x in tf.nest.flatten(data) if x is not None]
        self.rows = len(self.leaves[0])
        self._leaves_size_open = not fixes_batch_size and self.rows % batch_size != 0
        self.batch_size = min(batch_size, self.rows)
        self.batch_count = -(-self.rows // self.batch_size)
        self.orders = orders
        self._programs: dict[tuple[Function, int | None], Program] = {}

    @staticmethod
    def can_hold(data: Any) -> bool:
        """Whether `data` is made of dense arrays of numbers with equally many rows, and some."""
        leaves = [leaf for leaf in tf.nest.flatten(data) if leaf is not None]
        if not all(map(_is_dense, leaves)):
            return False
        row_counts = {leaf.shape[0] for leaf in leaves}
        return len(row_counts) == 1 and 0 not in row_counts

    def __iter__(self) -> ArrayFeed:
        return ArrayFeed(self, passes=1)

    def pack(self, leaves: list[Any]) -> Any:
        """Puts one value for each array into the structure of the data."""
        values = iter(leaves)
        flat = [next(values) if used else None for used in self._slots]
        return tf.nest.pack_sequence_as(self._structure, flat)

    def program(self, step: Function, first: int) -> tuple[Program, int]:
        """The trace for batch `first`, and how many batches from there on it serves."""
        full_batches, rest = divmod(self.rows, self.batch_size)
        size: int | None = self.batch_size
        end = full_batches
        if self._leaves_size_open:
            size, end = None, self.batch_count
        elif first == full_batches:
            size, end = rest, self.batch_count
        if (step, size) not in self._programs:
            specs = [tf.TensorSpec((size, *x.shape[1:]), tf.as_dtype(x.dtype)) for x in self.leaves]
            concrete = step.get_concrete_function(self.pack(specs))
            self._programs[step, size] = step._program_of(concrete)
        return self._programs[step, size], end - first


def _is_dense(leaf: Any) -> bool:
    if isinstance(leaf, EagerTensor):
        return bool(leaf.shape.rank and (leaf.dtype.is_numeric or leaf.dtype.is_bool))
    if not isinstance(leaf, np.ndarray) or isinstance(leaf, np.ma.MaskedArray):
        return False
    return leaf.ndim > 0 and leaf.dtype.kind in "biufc" and leaf.dtype.isnative


def shuffled_orders(rows: int) -> Iterator[Any]:
    """The permutations that `tf.random.shuffle` gives in Keras's input pipeline."""
    orders = tf.data.Dataset.range(1).repeat()
    orders = orders.map(lambda _: tf.random.shuffle(tf.range(rows, dtype=tf.int64)))
    yield from OwnedIterator(orders)  # Under `headrace python`, `iter` would compile the map.


class ArrayFeed(Feed):
    """Goes through the arrays `passes` times. The extension gathers the rows of each batch."""

    def __init__(self, arrays: Arrays, passes: int) -> None:
        self._arrays = arrays
        self._passes_left = passes
        self._next = arrays.batch_count

    def __next__(self) -> Any:
        return self._arrays.pack([tf.convert_to_tensor(leaf) for leaf in self._take()])

    def run(self, step: Function, limit: int, keep_all: bool) -> tuple[int, Any]:
        self._start_pass_if_due()
        try:
            program, served = self._arrays.program(step, self._next)
        except UnliftableError:
            program, inputs = step._first_trace(step._bind((next(self),), {}))
            return 1, program(inputs)
        if _can_loop(program, keep_all):
            options = _core.StepOptions(min(limit, served), _SECONDS_BETWEEN_UPDATES, keep_all)
            count, outputs = program.run_batches(self._batches, self._next, options)
            if count:
                self._next += count
                return count, outputs
        return 1, program(self._take())

    def example(self, step: Function) -> tuple[Program, list[Any]] | None:
        arrays = self._arrays
        return arrays.program(step, 0)[0], [leaf[: arrays.batch_size] for leaf in arrays.leaves]

    def _start_pass_if_due(self) -> None:
        arrays = self._arrays
        if self._next < arrays.batch_count:
            return
        if self._passes_left == 0:
            raise StopIteration
        self._order = None if arrays.orders is None else np.asarray(_core.next_input(arrays.orders))
        self._batches = _core.Batches(arrays.leaves, self._order, arrays.batch_size)
        self._passes_left -= 1
        self._next = 0

    def _take(self) -> list[Any]:
        self._start_pass_if_due()
        size = self._arrays.batch_size
        span = slice(self._next * size, (self._next + 1) * size)
        rows = span if self._order is None else self._order[span]
        self._next += 1
        return [leaf[rows] for leaf in self._arrays.leaves]


class Pipeline:
    """A tf.data dataset, and whether its functions may read the variables that steps write."""

    def __init__(self, dataset: Any, traces_spec: bool, is_users: bool) -> None:
        """`traces_spec` says whether Keras traces one step for the dataset's `element_spec`.

        Otherwise it traces for the shapes of the batches. That must be as in Keras, because each
        trace has random streams of its own. `is_users` is false if Keras has made the dataset.
        """
        self.dataset = dataset
        self.traces_spec = traces_spec
        self.is_users = is_users
        self._handles: list[Any] = []
        self._is_opaque = False
        seen, waiting = set(), [dataset]
        while waiting:
            stage = waiting.pop()
            if id(stage) not in seen:
                seen.add(id(stage))
                waiting.extend(stage._inputs())
                for wrapper in stage._functions():
                    self._inspect(wrapper.function)

    def __iter__(self) -> PipelineFeed:
        return PipelineFeed(self)

    def may_see_variables(self) -> bool:
        """Whether variables must be current in TensorFlow each time that a batch is made."""
        return self._is_opaque or any(map(is_mirrored, self._handles))

    def _inspect(self, function: Any) -> None:
        captures = function.captured_inputs
        self._handles += [capture for capture in captures if capture.dtype == tf.resource]
        self._is_opaque |= any(capture.dtype == tf.variant for capture in captures)
        ops = {node.op for node in all_nodes(function.graph.as_graph_def())}
        self._is_opaque |= not ops.isdisjoint(PYTHON_OPS)


def without_optionals(batch: Any) -> Any:
    """Keras passes a missing input through tf.data as an Optional."""
    return tf.nest.map_structure(
        lambda leaf: None if isinstance(leaf, tf.experimental.Optional) else leaf, batch
    )


def _tensors_of(batch: Any) -> list[Any]:
    return [leaf for leaf in tf.nest.flatten(batch) if leaf is not None]


class PipelineFeed(Feed):
    """One pass over a tf.data dataset."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        # Keras's own datasets wrap a generator, or cut up arrays that `Arrays` cannot hold.
        self._iterator = (iterate if pipeline.is_users else OwnedIterator)(pipeline.dataset)
        specs = tf.nest.flatten(pipeline.dataset.element_spec)
        self._has_optionals = any(isinstance(spec, tf.OptionalSpec) for spec in specs)
        # A batch that was fetched and not yet run.
        self._waiting: list[Any] = []
        self._latest: tuple[Program, list[Any]] | None = None
        self._is_dense = all(isinstance(spec, tf.TensorSpec | NoneTensorSpec) for spec in specs)
        # For each step function, the one program that serves every batch. It is None where each
        # batch must look up its own: Keras traces by shape, or the batches are ragged or sparse.
        self._programs: dict[Function, Program | None] = {}

    def __next__(self) -> Any:
        if self._waiting:
            return self._waiting.pop()
        batch = _core.next_input(self._iterator)
        return without_optionals(batch) if self._has_optionals else batch

    def run(self, step: Function, limit: int, keep_all: bool) -> tuple[int, Any]:
        program, inputs = self._latest = self._resolve(step, next(self))
        if limit > 1 and _can_loop(program, keep_all) and not self._pipeline.may_see_variables():
            count, outputs = self._stream(step, program, inputs, limit, keep_all)
            if count:
                return count, outputs
        return 1, program(inputs)

    def example(self, step: Function) -> tuple[Program, list[Any]] | None:
        return self._latest

    def _resolve(self, step: Function, batch: Any) -> tuple[Program, list[Any]]:
        if step not in self._programs:
            self._programs[step] = self._trace_spec(step)
        if program := self._programs[step]:
            return program, _tensors_of(batch)
        return step._resolve((batch,), {})

    def _trace_spec(self, step: Function) -> Program | None:
        if not self._pipeline.traces_spec or self._has_optionals:
            return None
        spec = tf.nest.map_structure(
            lambda leaf: None if isinstance(leaf, NoneTensorSpec) else leaf,
            self._pipeline.dataset.element_spec,
        )
        try:
            concrete = step.get_concrete_function(spec)
        except UnliftableError:  # The step makes variables out of its first batch.
            return None
        # Ragged and sparse batches find this trace through TensorFlow's dispatch.
        return step._program_of(concrete) if self._is_dense else None

    def _stream(
        self, step: Function, program: Program, inputs: list[Any], limit: int, keep_all: bool
    ) -> tuple[int, Any]:
        fetched, batch = 1, None

        def next_inputs() -> list[Any] | None:
            nonlocal fetched, batch
            try:
                batch = next(self)
            except StopIteration:
                return None
            fetched += 1
            if self._programs[step]:
                return _tensors_of(batch)
            found, leaves = step._lookup((batch,), {})
            return leaves if found is program else None

        options = _core.StepOptions(limit, _SECONDS_BETWEEN_UPDATES, keep_all)
        count, outputs = program.run_stream(inputs, next_inputs, options)
        if 0 < count < fetched:
            self._waiting.append(batch)
        return count, outputs
