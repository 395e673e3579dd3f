"""Keras 3 on its TensorFlow backend."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import keras
import tensorflow as tf
from keras.src import tree
from keras.src.backend import config
from keras.src.backend.common import global_state
from keras.src.backend.tensorflow import trainer
from keras.src.optimizers.base_optimizer import BaseOptimizer
from keras.src.trainers.data_adapters import array_slicing
from keras.src.trainers.data_adapters.array_data_adapter import ArrayDataAdapter
from keras.src.trainers.epoch_iterator import EpochIterator

from headrace._keras.feeds import Arrays, Pipeline, shuffled_orders
from headrace._keras.flavour import Flavour
from headrace._keras.replicas import ReplicaBatches, is_dealt_out
from headrace._keras.steps import (
    NO_LIMIT,
    Division,
    MergedExecutions,
    StepFunction,
    current_loop,
    model_function,
    replica_step,
)
from headrace._keras.stock_steps import has_stock_steps

PlainEpochs = trainer.TFEpochIterator
# Before Keras 3.7, loops call `enumerate_epoch`.
_IS_ITERABLE = hasattr(PlainEpochs, "__iter__")
# Entries of Keras's global state that redirect variables or wrap calls.
_FOREIGN_SCOPES = {
    "stateless_scope": "a StatelessScope",
    "symbolic_scope": "a SymbolicScope",
    "remat_scope_stack": "a RematScope",
    "distribution": "a Keras distribution",
}


class Epochs(PlainEpochs):  # type: ignore[misc,valid-type]
    """Takes the place of the object from which Keras's loops get their batches.

    The base class still counts steps and epochs. When no callback watches the batches, each turn of
    the loop gets `MergedExecutions`, so that many steps run without a return to Python.
    """

    def __init__(self, distribute_strategy: Any = None, *args: Any, **kwargs: Any) -> None:
        # The base class would build a tf.data pipeline, and copy the arrays into it.
        EpochIterator.__init__(self, *args, **kwargs)
        self._distribute_strategy = distribute_strategy
        # Keras traces a loop over the iterator only for several steps of training or evaluation.
        loop = current_loop.get()
        in_graph = self.steps_per_execution > 1 and loop is not None and loop.mode != "predict"
        self._source = _source_of(self.data_adapter, distribute_strategy, in_graph)
        self._distributed_dataset, self._steps_seen = self._source, 0

    def _get_iterator(self) -> Arrays | Pipeline | ReplicaBatches:
        return self._source

    def __iter__(self) -> Any:
        self._find_loop()
        return super().__iter__()

    def __next__(self) -> tuple[Any, ...]:
        return self._merge_executions(next(self._epoch_iterator), self._epoch_iterator)

    def enumerate_epoch(self) -> Iterator[tuple[Any, ...]]:
        if _IS_ITERABLE:
            return (step for step in self)
        self._find_loop()
        steps = super().enumerate_epoch()
        return (self._merge_executions(step, steps) for step in steps)

    def _find_loop(self) -> None:
        # The validation data is prepared by `fit`, but belongs to the loop that iterates over it.
        self._loop = current_loop.get()

    def _merge_executions(self, step: tuple[Any, ...], later: Iterator[Any]) -> tuple[Any, ...]:
        """Runs several executions at once if it may, and returns one item that stands for them all.

        `step` is the item that Keras's iterator gave: `(number, feed)`, or from Keras 3.11 on
        `(first number, last number, feed)`. This skips the others' items in `later`.
        """
        *numbers, feed = step
        loop, size = self._loop, self.steps_per_execution
        function = loop.function if loop and loop.unwatched and not loop.is_stopping else None
        if not isinstance(function, StepFunction):
            return step
        merged = MergedExecutions(feed, size)
        # Keras runs whole executions, even where the last one goes past the end of the epoch.
        merged.restart(-(-self._steps_left(numbers[0]) // size) * size)
        # Keras wants the last step's number beforehand, so the steps run here.
        try:
            merged.outputs(function)
        except StopIteration:
            return *numbers, merged  # Keras will call the step function, which raises it again.
        for _ in range((merged.count - 1) // size):
            numbers[-1] = next(later)[-2]
        return *numbers, merged

    def _steps_left(self, step: int) -> int:
        if not _IS_ITERABLE:
            return int((self.num_batches or NO_LIMIT) - step)
        in_epoch = self.steps_per_epoch - step if (self.steps_per_epoch or 0) > 0 else NO_LIMIT
        counted = self._num_batches and (self.steps_per_epoch or 0) >= 0
        seen_before = self._steps_seen - self.steps_per_execution
        in_data = self._num_batches - seen_before if counted else NO_LIMIT
        return int(min(in_epoch, in_data))


def _source_of(adapter: Any, strategy: Any, in_graph: bool) -> Arrays | Pipeline | ReplicaBatches:
    is_users = type(adapter).__name__ == "TFDatasetAdapter"
    if strategy and is_dealt_out(strategy, adapter.get_tf_dataset() if is_users else None):
        dataset = adapter.get_tf_dataset()
        if not isinstance(dataset, tf.distribute.DistributedDataset):
            dataset = strategy.experimental_distribute_dataset(dataset)
        return ReplicaBatches(dataset, traces_spec=in_graph)
    return _arrays_of(adapter, fixes_batch_size=not in_graph) or Pipeline(
        adapter.get_tf_dataset(), traces_spec=in_graph, is_users=is_users
    )


def _hook_symbolic_build(plain: Callable[..., Any]) -> Callable[..., Any]:
    """Under a strategy, Keras builds a model from the first batch of a pass that it then drops.

    That pass must run no step, and must not use up the first epoch's order.
    """

    @functools.wraps(plain)
    def build(model: Any, iterator: Any = None, data_batch: Any = None) -> Any:
        source = getattr(iterator, "_source", None)
        if isinstance(source, Arrays):
            orders, source.orders = source.orders, None
        token = current_loop.set(None)
        try:
            return plain(model, iterator=iterator, data_batch=data_batch)
        finally:
            current_loop.reset(token)
            if isinstance(source, Arrays):
                source.orders = orders

    return build


def _arrays_of(adapter: Any, fixes_batch_size: bool) -> Arrays | None:
    if type(adapter) is not ArrayDataAdapter or adapter._shuffle == "batch":
        return None
    if getattr(adapter, "_num_data_shards", 1) != 1 or adapter._batch_size < 1:
        return None
    data = tree.lists_to_tuples(array_slicing.convert_to_sliceable(adapter._inputs, "tensorflow"))
    if not Arrays.can_hold(data):
        return None
    orders = _orders(adapter) if adapter._shuffle else None
    return Arrays(data, int(adapter._batch_size), orders, fixes_batch_size)


def _orders(adapter: Any) -> Iterator[Any]:
    """A new order for each epoch, of which the first is the one that Keras uses."""
    if not hasattr(adapter, "_tf_shuffle"):
        return shuffled_orders(adapter._num_samples)
    rows = tf.range(adapter._num_samples, dtype=tf.int64)
    return (tf.random.experimental.stateless_shuffle(rows, [n, 0]) for n in itertools.count())


class Keras3(Flavour):
    model_class = keras.Model
    trainer_class = next(base for base in keras.Model.__mro__ if "fit" in vars(base))
    operation_class = keras.Operation
    symbolic_class = keras.KerasTensor
    inert = (keras.Variable,)
    scoring_methods = (
        (keras.losses.Loss, "__call__"),
        (keras.metrics.Mean, "update_state"),
        (keras.metrics.MeanMetricWrapper, "update_state"),
    )
    update_method = BaseOptimizer, "apply"

    def hook_data(self) -> None:
        def epochs(*args: Any, **kwargs: Any) -> Any:
            return (Epochs if current_loop.get() else PlainEpochs)(*args, **kwargs)

        trainer.TFEpochIterator = epochs
        if build := getattr(self.trainer_class, "_maybe_symbolic_build", None):
            self.trainer_class._maybe_symbolic_build = _hook_symbolic_build(build)

    def step_function(self, model: Any, mode: str, division: Division | None) -> StepFunction:
        run = replica_step(model, mode, division)

        @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
        def step(data: Any) -> Any:
            reduction = "concat" if mode == "predict" else "auto"
            return trainer.reduce_per_replica(run(data), model.distribute_strategy, reduction)

        function = model_function(f"{mode}_step", model, step, division)
        function.traces_alike = lambda: not division and has_stock_steps(model, self)
        return StepFunction(
            function,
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

    def node_parts(self, node: Any) -> tuple[Any, Any]:
        return node.operation, (node.arguments.args, node.arguments.kwargs)

    def inherited_training(self) -> Any:
        return self.call_context().get("training")

    def settings(self) -> Hashable:
        state = vars(global_state.GLOBAL_STATE_TRACKER)
        autocast, call_context = state.get("autocast_scope"), self.call_context()
        return (
            config.floatx(),
            config.epsilon(),
            config.image_data_format(),
            state.get("flash_attention"),
            autocast and (autocast.dtype,),
            bool(call_context),
            repr(call_context.get("training")),
        )

    def foreign_scope(self) -> str | None:
        state = vars(global_state.GLOBAL_STATE_TRACKER)
        for name, scope in _FOREIGN_SCOPES.items():
            if state.get(name):
                return scope
        return None

    def call_context(self) -> dict[str, Any]:
        context = vars(global_state.GLOBAL_STATE_TRACKER).get("current_call_ctx")
        return {} if context is None else vars(context)
