"""The hooks that a divided step needs in tf-keras."""

from __future__ import annotations

import functools
from typing import Any

import tensorflow as tf
import tf_keras
from tf_keras.src.mixed_precision import loss_scale_optimizer
from tf_keras.src.utils import losses_utils, metrics_utils

from headrace._distributed.group import Group
from headrace._distributed.metrics import dividing, settling
from headrace._distributed.step import current_part
from headrace._keras.steps import unconverted


def hook(group: Group) -> None:
    for optimizer_class in (
        tf_keras.optimizers.Optimizer,
        tf_keras.optimizers.legacy.Optimizer,
        loss_scale_optimizer.LossScaleOptimizer,
        loss_scale_optimizer.LossScaleOptimizerV3,
    ):
        _sum_gradients(optimizer_class)
    _correct_losses()
    _divide_metrics()
    _resume_with_leader(group)


def _sum_gradients(optimizer_class: Any) -> None:
    plain = optimizer_class.apply_gradients

    @functools.wraps(plain)
    def apply_gradients(optimizer: Any, grads_and_vars: Any, *args: Any, **kwargs: Any) -> Any:
        if (part := current_part.get()) is None:
            return plain(optimizer, grads_and_vars, *args, **kwargs)
        pairs = list(grads_and_vars)
        variables = [variable for _, variable in pairs]
        with part.applying([gradient for gradient, _ in pairs], variables) as sums:
            return plain(optimizer, list(zip(sums, variables)), *args, **kwargs)

    optimizer_class.apply_gradients = unconverted(apply_gradients)


def _correct_losses() -> None:
    plain = losses_utils.apply_valid_mask
    reductions = tf_keras.losses.Reduction

    @functools.wraps(plain)
    def apply_valid_mask(losses: Any, sw: Any, mask: Any, reduction: Any) -> Any:
        part = current_part.get()
        if part is not None and reduction == reductions.SUM:
            sw = plain(losses, sw, mask, reduction)
            factor = part.loss_factor(None, tf.float32)
            return factor if sw is None else tf.cast(sw, tf.float32) * factor
        is_mean = reduction in (reductions.AUTO, reductions.SUM_OVER_BATCH_SIZE)
        if part is None or mask is None or not is_mean:
            return plain(losses, sw, mask, reduction)
        # Unlike the whole batch, a rank's rows may well be masked throughout.
        mask = tf.cast(mask, losses.dtype)
        valid = tf.reduce_sum(mask)
        scale = tf.math.divide_no_nan(tf.cast(tf.size(mask), mask.dtype), valid)
        return losses_utils.apply_mask(
            losses, sw, mask * scale * part.loss_factor(valid, mask.dtype)
        )

    losses_utils.apply_valid_mask = unconverted(apply_valid_mask)


def _divide_metrics() -> None:
    """tf-keras wraps the methods of each new metric, through these two functions."""
    wrap_update, wrap_result = metrics_utils.update_state_wrapper, metrics_utils.result_wrapper
    metrics_utils.update_state_wrapper = lambda update: dividing(wrap_update(update))
    metrics_utils.result_wrapper = lambda result: settling(wrap_result(result))


def _resume_with_leader(group: Group) -> None:
    plain = tf_keras.Model._maybe_load_initial_counters_from_ckpt

    def initial_counters(model: Any, *args: Any) -> Any:
        return group.leaders("find the first epoch", tuple(map(int, plain(model, *args))))

    tf_keras.Model._maybe_load_initial_counters_from_ckpt = initial_counters
