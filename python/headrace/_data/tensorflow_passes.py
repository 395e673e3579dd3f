"""Passes over datasets that TensorFlow runs, and datasets that draw from headrace."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.core.framework import dataset_options_pb2
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import context

from headrace import _core
from headrace._tensorflow import bridge

# Gives the parts of the next element, or None at the end.
Draw = Callable[[], list[Any] | None]

_tickets = itertools.count()
_lent: weakref.WeakValueDictionary[int, _core.DataIterator] = weakref.WeakValueDictionary()


def structure(datatypes: Sequence[int]) -> dict[str, Any]:
    """The attributes with which a dataset's op takes elements of any shapes."""
    return {"output_types": list(datatypes), "output_shapes": [None] * len(datatypes)}


def with_options(variant: Any, options: Any, datatypes: Sequence[int]) -> Any:
    return tf.raw_ops.OptionsDataset(
        input_dataset=variant,
        serialized_options=options.SerializeToString(),
        **structure(datatypes),
    )


def as_written(variant: Any, datatypes: Sequence[int]) -> Any:
    """The dataset, with options under which TensorFlow neither rewrites it nor works ahead."""
    options = dataset_options_pb2.Options(
        optimization_options={"apply_default_optimizations": False},
        autotune_options={"enabled": False},
    )
    return with_options(variant, options, datatypes)


def new_iterator(variant: Any, datatypes: Sequence[int]) -> Any:
    """The handle of a new iterator of TensorFlow's."""
    handle = tf.raw_ops.AnonymousIteratorV3(**structure(datatypes))
    tf.raw_ops.MakeIterator(dataset=variant, iterator=handle)
    return handle


def drawing_from(handle: Any, datatypes: Sequence[int]) -> Draw:
    """Draws from an iterator of TensorFlow's, in a fifth of the time that `next` takes."""
    attributes = "output_types", list(datatypes), "output_shapes", [None] * len(datatypes)
    arguments = context.context()._handle, "", "IteratorGetNext", [handle], attributes

    def draw() -> list[Any] | None:
        try:
            return list(pywrap_tfe.TFE_Py_Execute(*arguments, len(datatypes)))
        except tf.errors.OutOfRangeError:
            return None

    return draw


def dataset_over(iterator: _core.DataIterator, datatypes: Sequence[int]) -> Any:
    """A dataset of TensorFlow's that takes its elements from `iterator`, while that lives."""
    ticket = next(_tickets)
    _lent[ticket] = iterator
    numbers = structure([tf.int64.as_datatype_enum])
    once = tf.raw_ops.TensorDataset(components=[tf.constant(ticket, tf.int64)], output_shapes=[[]])
    # Unless a map preserves cardinality, a StopIteration in its function ends the dataset.
    return tf.raw_ops.MapDataset(
        input_dataset=tf.raw_ops.RepeatDataset(input_dataset=once, count=-1, **numbers),
        other_arguments=[],
        f=_drawing_function(tuple(datatypes)),
        preserve_cardinality=False,
        **structure(datatypes),
    )


@functools.cache
def _drawing_function(datatypes: tuple[int, ...]) -> Any:
    def draw(ticket: Any) -> list[Any]:
        if (parts := _lent[int(ticket)]()) is None:
            raise StopIteration
        return parts

    def traced(ticket: Any) -> Any:
        return tf.py_function(draw, [ticket], list(map(tf.as_dtype, datatypes)))

    function = bridge.PlainFunction(traced, "draw_from_headrace", autograph=False)
    return function.get_concrete_function(tf.TensorSpec([], tf.int64))
