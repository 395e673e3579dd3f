"""Gives the losses of a divided step the gradients that one process would find.

Most of Keras's own losses treat each row apart, so a rank needs only its rows. Any other loss may
compare rows or divide by a count of its own. It gets the whole batch's arguments, on every rank.
"""

from __future__ import annotations

import functools
from typing import Any

import tensorflow as tf

from headrace._distributed.step import current_part, undivided
from headrace._keras.steps import unconverted

# Keras's own functions that compare a batch's rows, or may.
_ACROSS_ROWS = ("circle", "dice", "tversky")


def is_keras(thing: Any) -> bool:
    """Whether Keras itself defines a class or a function."""
    return str(getattr(thing, "__module__", "")).partition(".")[0] in ("keras", "tf_keras")


def treats_rows_apart(owner: Any, name: str) -> bool:
    """Whether that is known of a loss or a metric. It may hold a function under `name`."""
    if not hasattr(owner, name):
        return True
    function = getattr(owner, name)
    axis = getattr(owner, "_fn_kwargs", {}).get("axis", -1)
    is_known = is_keras(function) and getattr(function, "__name__", "dice") not in _ACROSS_ROWS
    return is_known and isinstance(axis, int) and (axis > 0 or axis == -1)


def hook_losses(loss_class: Any) -> None:
    plain = loss_class.__call__

    @functools.wraps(plain)
    def call(loss: Any, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        arguments = y_true, y_pred, sample_weight
        if (part := current_part.get()) is None:
            return plain(loss, *arguments)
        is_reduced = loss.reduction not in (None, "none")
        if is_reduced and part.origins.comes_from_rows(arguments):
            is_known = is_keras(type(loss).call) and hasattr(loss, "fn")
            # The last axis of a vector, which Keras's losses reduce, is that of the rows.
            is_matrix = (getattr(getattr(y_pred, "shape", None), "rank", None) or 0) > 1
            if is_known and is_matrix and treats_rows_apart(loss, "fn"):
                return part.origins.note_mean(plain(loss, *arguments))
            arguments = part.whole(arguments)
        with undivided():
            return plain(loss, *arguments)

    loss_class.__call__ = unconverted(call)


@functools.cache
def hook_tapes() -> None:
    """Corrects the sums over rows in a loss that the step has put together itself."""
    plain = tf.GradientTape.gradient

    @functools.wraps(plain)
    def gradient(tape: Any, target: Any, sources: Any, *args: Any, **kwargs: Any) -> Any:
        part = current_part.get()
        # A gradient by inputs, as in a gradient penalty, belongs to this rank's rows alone.
        is_by_weights = all(hasattr(source, "assign") for source in tf.nest.flatten(sources))
        if part and is_by_weights and tape._tape is not None:
            with tape._ensure_recording():
                target = tf.nest.map_structure(part.as_mean, target)
        return plain(tape, target, sources, *args, **kwargs)

    tf.GradientTape.gradient = unconverted(gradient)
