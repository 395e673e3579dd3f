"""Joins the ranks' rows of a tensor, inside a trace. Each pads its own with zeros, and all add."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from headrace._types import Error, ErrorCode


class Place(NamedTuple):
    """How many rows of the whole come before this rank's, are its own, and come after."""

    before: Any
    own: Any
    after: Any


def padded(tensor: Any, place: Place) -> Any:
    """This rank's term of the sum."""
    is_dense = isinstance(tensor, tf.Tensor) and tensor.shape.rank is not None
    if not (is_dense and (tensor.dtype.is_numeric or tensor.dtype.is_bool)):
        raise Error(
            "--distributed gives a loss or a metric of your own the rows of all the ranks, and"
            " those must be dense numbers of a known rank, but one argument is"
            f" {tf.type_spec_from_value(tensor)}",
            ErrorCode.UNIMPLEMENTED,
        )
    rows = tf.stop_gradient(tensor[: place.own])
    rows = tf.cast(rows, tf.int32) if tensor.dtype.is_bool else rows
    return tf.pad(rows, [[place.before, place.after]] + [[0, 0]] * (tensor.shape.rank - 1))


def joined(tensor: Any, total: Any, place: Place, factor: Callable[[Any], Any]) -> Any:
    """The whole, through which a gradient reaches this rank's rows, times `factor(dtype)`."""
    total = tf.stop_gradient(tf.cast(total, tensor.dtype))
    if not tensor.dtype.is_floating:
        return total
    scale = factor(tensor.dtype)

    @tf.custom_gradient  # type: ignore[untyped-decorator]
    def scaled(rows: Any) -> Any:
        return tf.identity(rows), lambda gradient: tf.convert_to_tensor(gradient) * scale

    pieces = total[: place.before], scaled(tensor[: place.own]), total[place.before + place.own :]
    whole = tf.concat(pieces, 0)
    whole.set_shape(total.shape)
    return whole
