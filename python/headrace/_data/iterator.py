"""The iterator that Python code gets for a pass on headrace."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops import iterator_ops
from tensorflow.python.data.util import nest, structure
from tensorflow.python.eager import context
from tensorflow.python.framework import ops

from headrace import _core
from headrace._data import steps
from headrace._data import tensorflow_passes as passes
from headrace._data.pipeline import Pipeline, foreign_step
from headrace._notices import note_input_in_tensorflow
from headrace._tensorflow import bridge

_TAG = "_headrace_pass"


def iterate(dataset: Any) -> Any:
    """An iterator for a `tf.data.Dataset`. It is TensorFlow's own if no step runs on headrace."""
    steps.describe_object(dataset)
    pipeline = Pipeline(steps.dataset_in(dataset._variant_tensor_attr))
    if (native := pipeline.start()) is None:
        with ops.colocate_with(dataset._variant_tensor_attr):
            return iterator_ops.OwnedIterator(dataset)
    return Iterator(dataset, pipeline, native)


def stand_for(handle: Any, pipeline: Pipeline, native: _core.DataIterator) -> None:
    """Makes a function that is given the handle of an iterator draw from `native` instead."""
    vars(handle)[_TAG] = pipeline, native


def pass_behind(handle: Any) -> tuple[Pipeline, _core.DataIterator] | None:
    behind: tuple[Pipeline, _core.DataIterator] | None = vars(handle).get(_TAG)
    return behind


def _packer(spec: Any) -> Callable[[list[Any]], Any]:
    """Gives flat tensors the structure of an element. TensorFlow's way takes 20 microseconds."""
    if type(spec) is tf.TensorSpec:
        return lambda parts: parts[0]
    if type(spec) is tuple and all(type(part) is tf.TensorSpec for part in spec):
        return tuple
    if all(type(part) is tf.TensorSpec for part in nest.flatten(spec)):
        return functools.partial(nest.pack_sequence_as, spec)
    return functools.partial(structure.from_compatible_tensor_list, spec)


class Iterator(iterator_ops.OwnedIterator):  # type: ignore[misc]
    """Works wherever TensorFlow's iterator does: in functions and in checkpoints too."""

    def __init__(self, dataset: Any, pipeline: Pipeline, native: _core.DataIterator) -> None:
        # The base class would start a pass in TensorFlow.
        self._dataset = dataset
        self._element_spec = dataset.element_spec
        self._flat_output_types = dataset._flat_types
        self._flat_output_shapes = dataset._flat_shapes
        self._get_next_call_count = 0
        self._pipeline, self._native = pipeline, native
        self._datatypes = [dtype.as_datatype_enum for dtype in self._flat_output_types]
        self._pack = _packer(self._element_spec)
        self._successor: Any = None

    def __next__(self) -> Any:
        if not context.executing_eagerly():
            return super().__next__()
        if (parts := self._native()) is None:
            raise StopIteration
        return self._pack(parts)

    def get_next_as_optional(self) -> Any:
        if not context.executing_eagerly():
            return super().get_next_as_optional()
        parts = self._native()
        flat = (
            tf.raw_ops.OptionalNone()
            if parts is None
            else tf.raw_ops.OptionalFromValue(components=parts)
        )
        return tf.OptionalSpec(self._element_spec)._from_components([flat])

    def _next_internal(self) -> Any:
        if not context.executing_eagerly():
            return super()._next_internal()
        if (parts := self._native()) is None:
            raise bridge.tensorflow_error("End of sequence", tf.errors.OUT_OF_RANGE)
        return self._pack(parts)

    @functools.cached_property
    def _iterator_resource(self) -> Any:
        """What a function is given. If TensorFlow runs that function, it draws from this pass."""
        with tf.init_scope():
            drawing = passes.dataset_over(self._native, self._datatypes)
            handle = passes.new_iterator(
                passes.as_written(drawing, self._datatypes), self._datatypes
            )
        stand_for(handle, self._pipeline, self._native)
        return handle

    def _save(self) -> Any:
        return self._handed_over(catches_up=True)._save()

    def _serialize_to_tensors(self) -> Any:
        return self._handed_over(catches_up=True)._serialize_to_tensors()

    def _restore(self, state: Any) -> Any:
        return self._handed_over(catches_up=False)._restore(state)

    def _restore_from_tensors(self, restored_tensors: Any) -> Any:
        return self._handed_over(catches_up=False)._restore_from_tensors(restored_tensors)

    def _handed_over(self, catches_up: bool) -> Any:
        """Checkpoints hold the state of TensorFlow's iterators, so one of those takes over."""
        if self._successor is None:
            note_input_in_tensorflow("an iterator", "it is part of a checkpoint")
            with tf.init_scope():
                self._hand_over(self._native.calls if catches_up else 0)
        return self._successor

    def _hand_over(self, calls: int) -> None:
        self._native.restart(foreign_step(lambda _: lambda: None))  # This ends any prefetching.
        with self._pipeline.rewound():
            self._successor = iterator_ops.OwnedIterator(self._dataset)
            draw = passes.drawing_from(self._successor._iterator_resource, self._datatypes)
            for _ in range(calls):
                try:
                    draw()
                except tf.errors.OpError:
                    continue  # The program has been given this error before.
        self._native.restart(foreign_step(lambda _: draw))
