"""Keras 3 on its TensorFlow backend."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import keras
import tensorflow as tf
from keras.src import tree
from keras.src.backend.common import global_state
from keras.src.backend.tensorflow import trainer
from keras.src.trainers.data_adapters import array_slicing
from keras.src.trainers.data_adapters.array_data_adapter import ArrayDataAdapter
from keras.src.trainers.epoch_iterator import EpochIterator

from headrace._keras.feeds import Arrays, Pipeline, shuffled_orders
from headrace._keras.flavour import Flavour
from headrace._keras.steps import NO_LIMIT, StepFunction, Stretch, current_loop, model_function

PlainEpochs = trainer.TFEpochIterator
# Before Keras 3.7, loops call `enumerate_epoch`.
_IS_ITERABLE = hasattr(PlainEpochs, "__iter__")


class Epochs(PlainEpochs):  # type: ignore[misc,valid-type]
    """Keras keeps count of steps and epochs as ever, and is shown a stretch of steps at a time."""

    def __init__(self, distribute_strategy: Any = None, *args: Any, **kwargs: Any) -> None:
        # The base class would build a tf.data pipeline, and copy the arrays into it.
        EpochIterator.__init__(self, *args, **kwargs)
        self._distribute_strategy = distribute_strategy
        self._source = _arrays_of(self.data_adapter) or Pipeline(self.data_adapter.get_tf_dataset())
        self._distributed_dataset, self._steps_seen = self._source, 0

    def _get_iterator(self) -> Arrays | Pipeline:
        return self._source

    def __iter__(self) -> Any:
        self._find_loop()
        return super().__iter__()

    def __next__(self) -> tuple[Any, ...]:
        return self._stretched(next(self._epoch_iterator), self._epoch_iterator)

    def enumerate_epoch(self) -> Iterator[tuple[Any, ...]]:
        if _IS_ITERABLE:
            return (step for step in self)
        self._find_loop()
        steps = super().enumerate_epoch()
        return (self._stretched(step, steps) for step in steps)

    def _find_loop(self) -> None:
        # The validation data is prepared by `fit`, but belongs to the loop that iterates over it.
        self._loop = current_loop.get()
        if self._loop and self._loop.unwatched:
            self.steps_per_execution = 1

    def _stretched(self, step: tuple[Any, ...], later: Iterator[Any]) -> tuple[Any, ...]:
        """A step is its number and the feed. From Keras 3.11 it has a first and a last number."""
        *numbers, feed = step
        function = self._loop.function if self._loop and self._loop.unwatched else None
        if not isinstance(function, StepFunction):
            return step
        stretch = Stretch(feed)
        stretch.restart(self._steps_left(numbers[0]))
        # Keras wants the last step's number beforehand, so the steps run here.
        try:
            stretch.outputs(function)
        except StopIteration:
            return *numbers, stretch  # It raises again where Keras expects it to.
        for _ in range(stretch.count - 1):
            numbers[-1] = next(later)[-2]
        return *numbers, stretch

    def _steps_left(self, step: int) -> int:
        if not _IS_ITERABLE:
            return int((self.num_batches or NO_LIMIT) - step)
        in_epoch = self.steps_per_epoch - step if (self.steps_per_epoch or 0) > 0 else NO_LIMIT
        counted = self._num_batches and (self.steps_per_epoch or 0) >= 0
        in_data = self._num_batches - self._steps_seen + 1 if counted else NO_LIMIT
        return int(min(in_epoch, in_data))


def _arrays_of(adapter: Any) -> Arrays | None:
    if type(adapter) is not ArrayDataAdapter or adapter._shuffle == "batch":
        return None
    if getattr(adapter, "_num_data_shards", 1) != 1 or adapter._batch_size < 1:
        return None
    data = tree.lists_to_tuples(array_slicing.convert_to_sliceable(adapter._inputs, "tensorflow"))
    if not Arrays.can_hold(data):
        return None
    orders = _orders(adapter) if adapter._shuffle else None
    return Arrays(data, int(adapter._batch_size), orders, fixes_batch_size=True)


def _orders(adapter: Any) -> Iterator[Any]:
    """A new order for each epoch, of which the first is the one that Keras uses."""
    if not hasattr(adapter, "_tf_shuffle"):
        return shuffled_orders(adapter._num_samples)
    rows = tf.range(adapter._num_samples, dtype=tf.int64)
    return (tf.random.experimental.stateless_shuffle(rows, [n, 0]) for n in itertools.count())


class Keras3(Flavour):
    model_class = keras.Model
    trainer_class = next(base for base in keras.Model.__mro__ if "fit" in vars(base))

    def hook_data(self) -> None:
        def epochs(*args: Any, **kwargs: Any) -> Any:
            return (Epochs if current_loop.get() else PlainEpochs)(*args, **kwargs)

        trainer.TFEpochIterator = epochs

    def step_function(self, model: Any, mode: str) -> StepFunction:
        method = getattr(model, f"{mode}_step")

        @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
        def step(data: Any) -> Any:
            return model.distribute_strategy.run(method, args=(data,))

        return StepFunction(
            model_function(f"{mode}_step", model, step),
            lambda: model.steps_per_execution,
            trainer.concat if mode == "predict" else None,
        )

    def watches_batches(self, callback: Any, mode: str) -> bool:
        callbacks = keras.callbacks
        harmless = [callbacks.Callback, callbacks.ProgbarLogger]
        if getattr(callback, "save_freq", None) == "epoch":
            harmless += [callbacks.ModelCheckpoint, callbacks.BackupAndRestore]
        hooks = [f"on_{mode}_batch_begin", f"on_{mode}_batch_end"]
        if mode == "train":
            hooks += ["on_batch_begin", "on_batch_end"]
        return any(
            getattr(getattr(callback, hook, None), "__func__", None)
            not in [getattr(kind, hook) for kind in harmless]
            for hook in hooks
        )

    def plain_call(self) -> Callable[..., Any]:
        def call(model: Any, /, *args: Any, **kwargs: Any) -> Any:
            bases: Any = super(keras.Model, model)
            return bases.__call__(*args, **kwargs)

        return call

    def inside_call(self) -> bool:
        return global_state.get_global_attribute("current_call_ctx") is not None
