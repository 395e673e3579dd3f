"""Makes the `fit` and `evaluate` of one Keras package run on all the ranks."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.distribute import distribute_lib

from headrace._distributed.files import FileChanges
from headrace._distributed.group import Group
from headrace._distributed.losses import hook_losses, hook_tapes
from headrace._distributed.step import Part, backing, trace_functions_for_each_part
from headrace._keras.hooks import hooks_of, unusable
from headrace._keras.steps import Division, current_loop
from headrace._types import Error, ErrorCode

# Only rank 0 keeps these callbacks.
_WRITERS = ("CSVLogger", "ModelCheckpoint", "RemoteMonitor", "TensorBoard")
# How far apart the ranks' seeds of one dropout layer are.
_SEED_SPACING = 1_000_003


def distribute(package: str, group: Group, files: FileChanges) -> Training:
    """Hooks "keras" or "tf_keras"."""
    if problem := unusable(package):
        raise Error(f"--distributed cannot train with this Keras: {problem}")
    if package == "keras":
        from headrace._distributed.keras3 import hook
    else:
        from headrace._distributed.legacy import hook
    keras = sys.modules[package]
    hook(group)
    hook_losses(keras.losses.Loss)
    hook_tapes()
    trace_functions_for_each_part()
    for name in "save", "save_weights", "export":
        files.hook_saver(keras.Model, name, "filepath")
    for module in keras.saving, keras.models:
        files.hook_saver(module, "save_model", "filepath")
    training = Training(keras, group)
    hooks_of(package).divide(training)
    return training


class Training(Division):
    """Divides the steps of a package's models, and keeps the ranks' models equal."""

    def __init__(self, keras: Any, group: Group) -> None:
        self._keras = keras
        self.group = group
        self.has_divided_a_step = False
        # Counts the steps in which the ranks' batches differed. The first trace makes it.
        self._mismatches: Any = None
        # How many variables each model had when they were last shared.
        self._shared: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._callback_classes = _callback_classes(keras.callbacks.Callback, self)

    def refuse(self, model: Any, reason: str) -> None:
        raise Error(
            f"--distributed cannot divide the steps of {model.name}, because {reason}",
            ErrorCode.UNIMPLEMENTED,
        )

    def run_step(self, model: Any, step: Callable[[Any], Any], batch: Any) -> Any:
        if model.distribute_strategy is not distribute_lib._get_default_strategy():
            self.refuse(model, "it uses a distribution strategy; remove the strategy's scope")
        for layer in model._flatten_layers(include_self=False):
            if getattr(layer, "stateful", False) is True and hasattr(layer, "states"):
                self.refuse(model, f"{layer.name} is stateful, and keeps a state for every row")
        self.has_divided_a_step = True
        if self._mismatches is None:
            with tf.init_scope():
                self._mismatches = tf.Variable(0, trainable=False, dtype=tf.int64)
        return Part(self.group, batch, self._mismatches).run(step, model)

    @property
    def mismatched_steps(self) -> int:
        return 0 if self._mismatches is None else int(self._mismatches.numpy())

    def after_trace(self, model: Any) -> None:
        # A first trace may have built the model or its optimiser.
        if self._shared.get(model) != len(self._variables(model)):
            self.share_variables(model)

    def start_loop(self, model: Any, mode: str, callbacks: Any, is_watched: bool) -> Any:
        outer = current_loop.get()
        if mode == "test" and outer is not None and outer.model is model:
            return callbacks  # It validates for a `fit`.
        is_list = isinstance(callbacks, self._keras.callbacks.CallbackList)
        kept = callbacks.callbacks if is_list else tf.nest.flatten(callbacks or [])
        kept = [c for c in kept if not isinstance(c, self._callback_classes)]
        if self.group.rank:
            kept = [callback for callback in kept if not self._writes(callback)]
        is_watched = any(self.group.gather(f"start to {mode} {model.name}", is_watched))
        if mode == "train":
            kept.append(self._callback_classes[is_watched]())
            kept[-1].set_model(model)
        else:
            self.share_variables(model)
        if not is_list:
            return kept
        callbacks.callbacks[:] = kept
        return callbacks

    def _writes(self, callback: Any) -> bool:
        # A subclass may do more than write, such as evaluate, which needs all the ranks.
        callbacks = self._keras.callbacks
        is_writer = any(type(callback) is getattr(callbacks, name) for name in _WRITERS)
        return is_writer or isinstance(callback, callbacks.BackupAndRestore)

    def resume(self, model: Any) -> None:
        """Catches up with rank 0, which may have restored a backup."""
        optimizer = model.optimizer
        is_built = bool(getattr(optimizer, "built", False) or getattr(optimizer, "_built", False))
        state = is_built, getattr(model, "_initial_epoch", None)
        should_be_built, epoch = self.group.leaders("resume training", state)
        if should_be_built and not is_built:
            optimizer.build(model.trainable_variables)
        if epoch is not None:
            model._initial_epoch = epoch
        self.share_variables(model)

    def share_variables(self, model: Any) -> None:
        """Gives every rank the values of rank 0, and seeds of its own."""
        variables = self._variables(model)
        self._shared[model] = len(variables)
        size = sum(variable.shape.num_elements() or 0 for variable in variables)
        self.group.meet(f"share {len(variables)} variables with {size} numbers")
        seeds = {id(backing(state)) for state in _seed_states(model)}
        for variable in variables:
            value = np.array(variable.numpy(), order="C")
            self.group.copy_from_leader(value)
            if id(variable) in seeds:
                value[0] += self.group.rank * _SEED_SPACING
            if self.group.rank:
                variable.assign(value)

    def _variables(self, model: Any) -> list[Any]:
        """The weights, the seeds, and the state of every optimiser that the model holds."""
        listed = [*model.weights] if model.built else []
        listed += _seed_states(model)
        held: list[Any] = [getattr(model, "optimizer", None), *vars(model).values()]
        for optimizer in (x for x in held if hasattr(type(x), "apply_gradients")):
            variables = optimizer.variables
            listed += variables if isinstance(variables, list) else variables()
        unique = {id(v): v for v in map(backing, listed) if v.dtype.is_numeric or v.dtype.is_bool}
        return list(unique.values())


def _seed_states(model: Any) -> list[Any]:
    layers = model._flatten_layers()
    return [seeds.state for layer in layers for seeds in getattr(layer, "_seed_generators", ())]


def _callback_classes(base: Any, training: Training) -> tuple[Any, Any]:
    """The callback that follows all others in a `fit`, and one for when others watch each batch."""

    class KeepInStep(base):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self._supports_tf_logs = True

        def on_train_begin(self, logs: Any = None) -> None:
            training.resume(self.model)

        def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
            training.share_variables(self.model)

        def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
            self.agree_to_stop("end an epoch")

        def agree_to_stop(self, purpose: str) -> None:
            """A callback may decide by the clock, which differs from rank to rank."""
            wishes = training.group.gather(purpose, bool(self.model.stop_training))
            self.model.stop_training = any(wishes)

    class KeepInStepAtEachBatch(KeepInStep):
        def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
            self.agree_to_stop("end a batch")

    return KeepInStep, KeepInStepAtEachBatch
