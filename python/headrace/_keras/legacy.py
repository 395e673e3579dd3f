"""tf-keras, the package that continues Keras 2."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf
import tf_keras
from tf_keras.src import backend
from tf_keras.src.engine import base_layer_utils, data_adapter, keras_tensor, training

from headrace._keras.feeds import ArrayFeed, Arrays, Feed, Pipeline, shuffled_orders
from headrace._keras.flavour import Flavour
from headrace._keras.last_step import StepWithoutBatch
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


class Handler(data_adapter.DataHandler):  # type: ignore[misc]
    """Takes the place of the object from which Keras's loops get their batches.

    The base class still counts steps and epochs. When no callback watches the batches, each turn of
    the loop gets `MergedExecutions`, so that many steps run without a return to Python.
    """

    _current_step: int
    _initial_step: int
    _dataset: Any

    def __init__(self, x: Any, **options: Any) -> None:
        options["distribute"] = is_dealt_out(tf.distribute.get_strategy(), x)
        self._arrays = None if options["distribute"] else _arrays_of(x, options)
        if options["distribute"]:
            super().__init__(x, **options)
            self._dataset = ReplicaBatches(self._dataset, traces_spec=True)
        elif self._arrays:
            # The base class needs a dataset to count the steps. One with an element for each batch
            # will do, and spares a copy of the arrays.
            stand_in = tf.data.Dataset.range(self._arrays.batch_count)
            absent = dict.fromkeys(["y", "sample_weight", "batch_size", "class_weight"])
            super().__init__(stand_in, **{**options, **absent})
        else:
            super().__init__(x, **options)
            self._dataset = Pipeline(self._dataset, True, is_users=isinstance(x, tf.data.Dataset))

    def _infer_steps(self, steps: int | None, dataset: Any) -> Any:
        inner = dataset.dataset if isinstance(dataset, Pipeline) else dataset
        return super()._infer_steps(steps, inner)

    def enumerate_epochs(self) -> Iterator[tuple[int, Feed | MergedExecutions]]:
        loop = current_loop.get()
        unwatched = loop and loop.unwatched and isinstance(loop.function, StepFunction)
        arrays = self._arrays and ArrayFeed(self._arrays, self._epochs - self._initial_epoch)
        for epoch, feed in super().enumerate_epochs():
            self._execution = int(self._steps_per_execution.numpy())
            # tf-keras drops the outputs of an execution that runs out of data. If executions were
            # merged, the outputs of the earlier ones would be dropped with them.
            loses_outputs = self._execution > 1 and self._steps_per_epoch and self._may_run_out()
            may_merge = unwatched and not loses_outputs
            self._merged = MergedExecutions(arrays or feed, self._execution) if may_merge else None
            yield epoch, self._merged or arrays or feed

    def _may_run_out(self) -> bool:
        if self._arrays:
            return bool(self._steps_per_epoch > self._arrays.batch_count)
        if isinstance(self._dataset, ReplicaBatches):
            return True
        size = int(self._dataset.dataset.cardinality())
        if size in (tf.data.INFINITE_CARDINALITY, self._steps_per_epoch):
            return False
        return bool(size < self._steps_per_epoch * (self._epochs - self._initial_epoch))

    def steps(self) -> Iterator[int]:
        if self._merged is None:
            yield from super().steps()
            return
        self._current_step, self._initial_step = self._initial_step, 0
        total = NO_LIMIT if self._inferred_steps is None else self._inferred_steps
        while self._current_step < total and not self._insufficient_data:
            left = total - self._current_step
            loop = current_loop.get()
            stopping = loop is not None and loop.mode == "train" and loop.is_stopping
            self._merged.restart(min(left, self._execution) if stopping else left)
            yield self._current_step
            self._current_step += self._merged.count

    @property
    def step_increment(self) -> int:
        return self._merged.count - 1 if self._merged else int(self._step_increment)


def _arrays_of(x: Any, options: dict[str, Any]) -> Arrays | None:
    """The data as tf-keras's adapter for arrays prepares it, if it is of the common kind."""
    y, weights = options.get("y"), options.get("sample_weight")
    size, steps = options.get("batch_size"), options.get("steps_per_epoch")
    shuffle = options.get("shuffle", False)
    if x is None or isinstance(shuffle, str) or (size is not None and size < 1):
        return None
    if (steps is not None and steps < 1) or (weights is not None and tf.nest.is_nested(y)):
        return None
    data = data_adapter.pack_x_y_sample_weight(x, y, weights)
    if any(leaf is None for leaf in tf.nest.flatten(data)) or not Arrays.can_hold(data):
        return None
    data = tf.__internal__.nest.list_to_tuple(tf.nest.map_structure(_as_floatx, data))
    if class_weight := options.get("class_weight"):
        if y is None or tf.nest.is_nested(y):
            return None
        weigh = data_adapter._make_class_weight_map_fn(class_weight)
        data = weigh(data[0], *map(tf.convert_to_tensor, data[1:]))
    rows = tf.nest.flatten(data)[0].shape[0]
    size = size or (-(-rows // steps) if steps else 32)
    return Arrays(
        data, int(size), shuffled_orders(rows) if shuffle else None, fixes_batch_size=False
    )


def _as_floatx(leaf: Any) -> Any:
    if isinstance(leaf, np.ndarray) and leaf.dtype.kind == "f":
        return leaf.astype(tf_keras.backend.floatx(), copy=False)
    return leaf


def _has_python_seeds(model: Any) -> bool:
    """Whether a layer was given a seed, which tf-keras increases each time that it is traced."""
    generators = (getattr(layer, "_random_generator", None) for layer in model._flatten_layers())
    return any(getattr(generator, "_seed", None) is not None for generator in generators)


class TfKeras(Flavour):
    model_class = trainer_class = tf_keras.Model
    operation_class = tf_keras.layers.Layer
    symbolic_class = keras_tensor.KerasTensor
    inert = (tf_keras.mixed_precision.Policy,)
    scoring_methods = ((tf_keras.losses.Loss, "__call__"),)
    update_method = tf_keras.optimizers.experimental.Optimizer, "apply_gradients"

    def hook_data(self) -> None:
        plain = data_adapter.get_data_handler

        def get_data_handler(*args: Any, **kwargs: Any) -> Any:
            loop = current_loop.get()
            ours = loop is not None and loop.model is kwargs.get("model") and not args
            return Handler(**kwargs) if ours else plain(*args, **kwargs)

        data_adapter.get_data_handler = get_data_handler

    def step_function(self, model: Any, mode: str, division: Division | None) -> StepFunction:
        run = replica_step(model, mode, division)

        def step(data: Any) -> Any:
            if is_loop and _has_python_seeds(model):
                # AutoGraph traces the body of tf-keras's loop twice, and each trace takes a seed.
                with tf.__internal__.FuncGraph("discarded").as_default():
                    run(data)
            outputs = run(data)
            with tf.control_dependencies(training._minimum_control_deps(outputs)):
                getattr(model, f"_{mode}_counter").assign_add(1)
            reduction = "concat" if mode == "predict" else model.distribute_reduction_method
            return training.reduce_per_replica(outputs, model.distribute_strategy, reduction)

        def steps_per_execution() -> int:
            steps = model._steps_per_execution
            with tf.init_scope():
                return 1 if steps is None else int(steps.numpy())

        is_loop = steps_per_execution() > 1
        without_batch = functools.cache(functools.partial(StepWithoutBatch, model))
        return StepFunction(
            model_function(f"{mode}_step", model, step, division),
            steps_per_execution,
            training.concat if mode == "predict" else None,
            lambda program, inputs: without_batch(program).run(inputs, draws=not division),
        )

    def watches_batches(self, callback: Any, mode: str) -> bool:
        if type(callback) is tf_keras.callbacks.ProgbarLogger:
            return False
        if getattr(callback, f"_implements_{mode}_batch_hooks")():
            return True
        # A user's subclass may inherit a "no" from that method and still define a batch hook.
        # tf-keras calls such a hook whenever another callback, such as the progress bar, has one.
        hooks = [f"on_{mode}_batch_begin", f"on_{mode}_batch_end", "on_batch_begin", "on_batch_end"]
        modules = (getattr(getattr(callback, hook), "__module__", "") for hook in hooks)
        return not all(str(module).startswith("tf_keras.") for module in modules)

    def plain_call(self) -> Callable[..., Any]:
        call: Callable[..., Any] = tf_keras.Model.__call__
        return call

    def node_parts(self, node: Any) -> tuple[Any, Any]:
        return node.layer, (node.call_args, node.call_kwargs)

    def inherited_training(self) -> Any:
        training = base_layer_utils.call_context().training
        if training is not None:
            return training
        # This is what `backend.learning_phase` returns in eager mode, many times more slowly.
        phase = bool(backend._GRAPH_LEARNING_PHASES.get(backend._DUMMY_EAGER_GRAPH.key))
        return phase if phase or backend.global_learning_phase_is_set() else None

    def settings(self) -> Hashable:
        training = repr(self.inherited_training())
        return backend.floatx(), backend.epsilon(), backend.image_data_format(), training
