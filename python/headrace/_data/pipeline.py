"""Puts the engine's steps together for one pass over a dataset."""

from __future__ import annotations

import collections
import contextlib
import secrets
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context

from headrace import _core
from headrace._data import caches, placement, shared_state
from headrace._data import function_defs as defs
from headrace._data import tensorflow_passes as passes
from headrace._data.placement import Cause, Options, Placed
from headrace._data.steps import UNKNOWN, Dataset, converted
from headrace._notices import note_input_in_tensorflow
from headrace._tensorflow import bridge
from headrace._tensorflow.graphs import PYTHON_OPS
from headrace._tensorflow.trace import read_variable
from headrace._threads import adopt_tensorflow_threads

_ANY_NUMBER = 2**62
# How far a map may run ahead of its consumer, where that cannot show.
_MOST_UNASKED = 1024
# TensorFlow adds no prefetch to the end of a pipeline whose last step has threads of its own.
_ASYNCHRONOUS = ("Prefetch", "Parallel")
_integer = _core.DataArgument.integer


def new_step(op: str, inputs: Any = (), arguments: Any = (), **rest: Any) -> _core.DataStep:
    parts: Any = {"functions": [], **dict.fromkeys(["body", "cache", "seeds", "foreign"]), **rest}
    return _core.DataStep(op, list(inputs), list(arguments), **parts)


def foreign_step(start: Callable[..., passes.Draw]) -> _core.DataStep:
    return new_step("foreign", foreign=start)


class Pipeline:
    """A dataset, divided between headrace and TensorFlow for one pass. It needs eager mode.

    Attributes:
        variables: The handles of those that its functions use, wherever those run.
        runs_python: Whether it may run Python code, which could use any variable.
    """

    def __init__(self, dataset: Dataset) -> None:
        bridge.connect()
        adopt_tensorflow_threads()
        self._dataset = dataset
        self._options = Options(dataset)
        self._root = placement.place_last(dataset, self._options)
        # For each generator of seeds, how many pairs it had given before this pass drew one.
        self._first_draws: dict[shared_state.SeedGenerator, int] = {}
        self._own_draws: collections.Counter[shared_state.SeedGenerator] = collections.Counter()
        steps = [step for _, step in dataset.upstream()]
        codes = [code for step in steps for code, _ in step.functions]
        self.variables = [variable for code in codes for variable in code.variables]
        self.runs_python = any(code.ops & PYTHON_OPS for code in codes) or any(
            step.name == UNKNOWN for step in steps
        )

    @property
    def causes(self) -> list[Cause]:
        """Why TensorFlow runs the steps that it runs."""
        return [placed.cause for placed in self._root.parts() if placed.cause]

    def start(self) -> _core.DataIterator | None:
        """The pass, or None if the caller is to have TensorFlow go through the whole dataset."""
        for name, reason in self.causes:
            note_input_in_tensorflow(f"an input pipeline up to its {name}", reason)
        root = self._root
        if root.cause:
            caches.give_to_tensorflow(root.dataset)
            return None
        step = self._build(root)
        is_asynchronous = any(word in root.step.maker for word in _ASYNCHRONOUS)
        may_work_ahead = root.is_fed or not root.shows_lookahead
        if self._options.applies("inject_prefetch") and may_work_ahead and not is_asynchronous:
            step = self._prefetched(root, step, _integer(tf.data.AUTOTUNE))
        return _core.DataIterator(step)

    @contextlib.contextmanager
    def rewound(self) -> Iterator[None]:
        """Meanwhile, TensorFlow's next pass gives the elements that this one has given.

        To make them again leaves no mark on variables, nor on the order of other passes.
        """
        caches.give_to_tensorflow(self._dataset)
        values = list(map(read_variable, self.variables))
        shared = {}
        for generator, first in self._first_draws.items():
            if (count := generator.draw()[0]) > first + self._own_draws[generator]:
                shared[generator] = count
            generator.rewind(first)
        try:
            yield
        finally:
            for generator, count in shared.items():
                generator.rewind(count)
            for handle, value in zip(self.variables, values):
                tf.raw_ops.AssignVariableOp(resource=handle, value=value)

    def _build(self, placed: Placed) -> _core.DataStep:
        if placed.cause:
            return foreign_step(self._in_tensorflow(placed.dataset))
        step, name = placed.step, placed.step.name
        inputs = list(map(self._build, placed.inputs))
        if name == "with_options":
            return inputs[0]
        if name == "prefetch":
            return self._prefetched(placed, inputs[0], step.converted[0])
        parts: dict[str, Any] = {
            "functions": [
                code.start(list(map(converted, given))) for code, given in placed.functions
            ]
        }
        if placed.body:
            parts["body"] = self._build(placed.body)
        if name == "shuffle":
            parts["seeds"] = self._seeds(placed.dataset)
        elif name == "cache":
            parts["cache"] = step.kept.setdefault(_core.DataCache, _core.DataCache())
        elif name == "records":
            parts["foreign"] = _records_in_tensorflow
        op = "interleave" if name == "flat_map" else name
        return new_step(op, inputs, self._arguments(placed), **parts)

    def _arguments(self, placed: Placed) -> list[_core.DataArgument]:
        """Those that src/data/cursor.h lists."""
        step = placed.step
        match step.name:
            case "range":
                return [*step.converted, converted(tf.zeros([], tf.as_dtype(step.datatypes[0])))]
            case "map" | "filter":
                return [_integer(_most_unasked(placed))]
            case "batch":
                return [*step.converted, _integer(self._is_fused_with_map(placed))]
            case "shuffle":
                return [step.converted[0], _integer(placed.epochs)]
            case "cache":
                return [_integer(_cardinality(step.inputs[0]))]
            case "zip":
                return [_integer(_sure_in_zip(placed, source)) for source in placed.inputs]
            case "flat_map":
                return [_integer(1), _integer(1)]
            case "interleave":
                return [_integer(placement.cycle_length(step) or 0), step.converted[1]]
        return step.converted

    @staticmethod
    def _prefetched(placed: Placed, step: _core.DataStep, size: Any) -> _core.DataStep:
        # Variables are read when an element is asked for, so that a run can be repeated.
        return step if placed.calls_with_variables else new_step("prefetch", [step], [size])

    def _is_fused_with_map(self, batch: Placed) -> bool:
        """Whether TensorFlow would join a batch with a map, and so lose all of a bad batch."""
        can_fuse = batch.inputs[0].step.name == "map" and "Parallel" not in batch.step.maker
        return can_fuse and self._options.applies("map_and_batch_fusion")

    def _seeds(self, shuffle: Dataset) -> Callable[[], tuple[int, int]]:
        step = shuffle.step
        generator = placement.generator_of(shuffle) if placement.needs_generator(shuffle) else None
        if generator is None and step.reshuffles:
            return lambda: (secrets.randbits(63), secrets.randbits(63))
        if generator is None:
            fixed = int(step.arguments[1]), int(step.arguments[2])
            return lambda: fixed
        first_draws, own_draws = self._first_draws, self._own_draws

        def draw() -> tuple[int, int]:
            with context.eager_mode():
                count, seeds = generator.draw()
            # To name `shuffle` here also keeps alive the dataset that owns the generator.
            if shuffle.step.reshuffles:
                first_draws.setdefault(generator, count)
                own_draws[generator] += 1
            return seeds

        return draw

    def _in_tensorflow(self, dataset: Dataset) -> Callable[..., passes.Draw]:
        caches.give_to_tensorflow(dataset)
        options = defs.copy_of(self._options.proto)
        options.optimization_options.inject_prefetch = False
        # TensorFlow optimises a dataset once, so the same one is used for each pass.
        key, kept, datatypes = (
            options.SerializeToString(),
            dataset.step.kept,
            dataset.step.datatypes,
        )
        if key not in kept:
            kept[key] = passes.with_options(dataset.variant, options, datatypes)
        variant = kept[key]

        def start(_: list[Any]) -> passes.Draw:
            with context.eager_mode():
                return passes.drawing_from(passes.new_iterator(variant, datatypes), datatypes)

        return start


def _most_unasked(placed: Placed) -> int:
    if not placed.shows_lookahead:
        return _MOST_UNASKED
    calls = placed.step.integer(0) if placed.step.arguments else 1
    return _core.threads() if calls == tf.data.AUTOTUNE else calls or 1


def _cardinality(dataset: Dataset) -> int:
    if dataset.variant is None:
        return int(tf.data.UNKNOWN_CARDINALITY)
    if "cardinality" not in dataset.step.kept:
        count = tf.raw_ops.DatasetCardinality(input_dataset=dataset.variant)
        dataset.step.kept["cardinality"] = int(count)
    return int(dataset.step.kept["cardinality"])


def _sure_in_zip(zipped: Placed, source: Placed) -> int:
    """How many elements of one input are sure to be used, or may be made though they are not."""
    if not source.shows_lookahead:
        return _ANY_NUMBER
    others = [x for x, placed in zip(zipped.step.inputs, zipped.inputs) if placed is not source]
    counts = [n for n in map(_cardinality, others) if n != tf.data.INFINITE_CARDINALITY]
    return max(min(counts, default=_ANY_NUMBER), 0)


def _records_in_tensorflow(arguments: list[Any]) -> passes.Draw:
    names, compression = arguments
    note_input_in_tensorflow("a TFRecordDataset", "headrace lacks its file system or compression")
    datatypes = [tf.string.as_datatype_enum]
    with context.eager_mode():
        records = tf.raw_ops.TFRecordDataset(
            filenames=names, compression_type=compression, buffer_size=256 << 10
        )
        iterator = passes.new_iterator(passes.as_written(records, datatypes), datatypes)
    return passes.drawing_from(iterator, datatypes)
