"""The hooks that a divided step needs in Keras 3."""

from __future__ import annotations

import functools
import os
from typing import Any

import keras
import tensorflow as tf
from keras.src.losses import loss as loss_module
from keras.src.optimizers.base_optimizer import BaseOptimizer

from headrace._distributed.group import Group
from headrace._distributed.metrics import dividing, settling
from headrace._distributed.step import current_part
from headrace._keras.steps import unconverted


def hook(group: Group) -> None:
    for optimizer_class in BaseOptimizer, keras.optimizers.LossScaleOptimizer:
        _sum_gradients(optimizer_class)
    _correct_losses()
    _divide_metrics()
    _back_up_whole_files()


def _sum_gradients(optimizer_class: Any) -> None:
    plain = optimizer_class.apply

    @functools.wraps(plain)
    def apply(optimizer: Any, grads: Any, trainable_variables: Any = None) -> Any:
        if (part := current_part.get()) is None:
            return plain(optimizer, grads, trainable_variables)
        given = None if trainable_variables is None else list(trainable_variables)
        with part.applying(grads, given or optimizer._trainable_variables) as sums:
            return plain(optimizer, sums, given)

    optimizer_class.apply = unconverted(apply)


def _correct_losses() -> None:
    plain = loss_module.reduce_weighted_values

    @functools.wraps(plain)
    def reduce_weighted_values(
        values: Any,
        sample_weight: Any = None,
        mask: Any = None,
        reduction: str | None = "sum_over_batch_size",
        dtype: Any = None,
    ) -> Any:
        loss = plain(values, sample_weight, mask, reduction, dtype)
        part = current_part.get()
        if part is None or reduction in (None, "none") or keras.ops.ndim(values) == 0:
            return loss
        if reduction == "sum":
            return loss * part.loss_factor(None, loss.dtype)
        weights = mask
        if reduction == "mean_with_sample_weight":
            weights = loss_module.apply_mask(sample_weight, mask, loss.dtype.name, reduction)
        if weights is None:
            return loss
        return loss * part.loss_factor(tf.reduce_sum(tf.cast(weights, tf.float32)), loss.dtype)

    loss_module.reduce_weighted_values = unconverted(reduce_weighted_values)


def _divide_metrics() -> None:
    wrappers = {"update_state": dividing, "result": settling, "reset_state": settling}

    def hook_class(metric_class: Any) -> None:
        for name, wrap in wrappers.items():
            # A mixin that is no metric may hold the method.
            owner = next(base for base in metric_class.__mro__ if name in vars(base))
            if owner is metric_class or not issubclass(owner, keras.Metric):
                setattr(metric_class, name, wrap(vars(owner)[name]))
        for subclass in metric_class.__subclasses__():
            hook_class(subclass)

    def init_subclass(metric_class: Any, /, **options: Any) -> None:
        super(keras.Metric, metric_class).__init_subclass__(**options)
        hook_class(metric_class)

    hook_class(keras.Metric)
    keras.Metric.__init_subclass__ = classmethod(init_subclass)


def _back_up_whole_files() -> None:
    """When one rank dies, rank 0 may be killed in the middle of writing the backup."""
    backup_class = keras.callbacks.BackupAndRestore
    plain = getattr(backup_class, "_save_model", None)
    if plain is None:
        return

    def save_model(backup: Any) -> None:
        finals = backup._weights_path, backup._training_metadata_path
        if "://" in finals[0] or getattr(backup, "double_checkpoint", False):
            plain(backup)
            return
        drafts = [os.path.join(backup.backup_dir, f"new-{os.path.basename(p)}") for p in finals]
        backup._weights_path, backup._training_metadata_path = drafts
        try:
            plain(backup)
        finally:
            backup._weights_path, backup._training_metadata_path = finals
        for draft, final in zip(drafts, finals):
            os.replace(draft, final)

    backup_class._save_model = save_model
