"""Looks back through a trace, to learn how a tensor came from this rank's rows."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import tensor_util

_COPIES = frozenset({"Cast", "Identity", "Reshape", "Squeeze"})
_DIVISIONS = frozenset({"DivNoNan", "RealDiv"})
_SIZE_NAME = re.compile(r"(^|/)(Shape|Size)(_\d+)?$")
_EXTREMES = frozenset({"Max", "Min"})


class Origins:
    """Knows which tensors of a step are this rank's rows, and which are the same on all ranks."""

    def __init__(self, graph: Any, rows: Any, count: int | None, batch_size: Any) -> None:
        """`count` is the number of those rows, if the trace knows it."""
        self._graph = graph
        self._own = {x.ref() for x in tf.nest.flatten(rows, True) if tf.is_tensor(x)}
        self._count, self._batch_size = count, batch_size
        self._whole: set[Any] = set()
        self._means: set[Any] = set()

    def note_whole(self, tensor: Any) -> Any:
        """Records that a tensor is the same on all ranks, and returns it."""
        self._whole.add(tensor.ref())
        return tensor

    def note_mean(self, tensor: Any) -> Any:
        """Records that a scalar needs no correction, however it was made, and returns it."""
        self._means.add(tensor.ref())
        return tensor

    def comes_from_rows(self, value: Any) -> bool:
        return self._reaches(value, lambda _: None)

    def varies(self, value: Any) -> bool:
        """Whether other ranks may have another value. Each draws its own random numbers."""
        return self._reaches(value, lambda op: "Random" in op.type or None)

    def extreme_of(self, scalar: Any) -> str | None:
        """The type of the op that made a scalar, if that is Max or Min."""
        kind: str = _original(scalar).op.type if tf.is_symbolic_tensor(scalar) else ""
        return kind if kind in _EXTREMES and self.varies(scalar) else None

    def correction(self, scalar: Any, factor: Callable[[Any, Any], Any]) -> Any:
        """What to add to a scalar so that its mean over the ranks is the whole batch's, or None.

        A mean over rows needs nothing. But in `mean(a) + 0.1 * sum(b)`, the second term has only
        this rank's part of a sum, so it gets a multiple of itself. `factor` is `Part.loss_factor`.
        """
        if not scalar.dtype.is_floating or scalar.ref() in self._means:
            return None
        op = scalar.op
        inputs = list(op.inputs)
        if self._is_total(scalar):
            return scalar * (factor(None, scalar.dtype) - 1)
        if op.type == "Sum" and inputs[0].op.type == "Pack":
            inputs = list(inputs[0].op.inputs)
        elif op.type in _COPIES or op.type in ("Neg", "Sum"):
            inputs = inputs[:1]
        elif op.type == "Mul" or op.type in _DIVISIONS:
            return self._product_correction(scalar, factor)
        elif op.type not in ("Add", "AddN", "AddV2", "Sub"):
            return None
        terms = []
        for position, x in enumerate(inputs):
            if x.shape.num_elements() == 1 and (term := self.correction(x, factor)) is not None:
                is_negated = op.type == "Neg" or (op.type == "Sub" and position == 1)
                term = tf.reshape(tf.cast(term, scalar.dtype), scalar.shape)
                terms.append(-term if is_negated else term)
        return tf.add_n(terms) if terms else None

    def _product_correction(self, scalar: Any, factor: Callable[[Any, Any], Any]) -> Any:
        left, right = scalar.op.inputs
        is_division = scalar.op.type in _DIVISIONS
        if is_division and self._is_total(_original(left)) and self._is_total(_original(right)):
            return scalar * (factor(right, scalar.dtype) - 1)
        if not is_division and self.comes_from_rows(right):
            left, right = right, left
        if self.comes_from_rows(right) or self._makes_a_mean(left, right, is_division):
            return None
        if (term := self.correction(left, factor)) is None:
            return None
        return tf.math.divide_no_nan(term, right) if is_division else term * right

    def is_own_count(self, number: Any) -> bool:
        """Where shapes are known, a count of this rank's rows or elements is a mere number."""
        if not self._count or number < self._count:
            return False
        is_batch_size = number == self._batch_size != self._count
        return bool(number % self._count == 0 and not is_batch_size)

    def _makes_a_mean(self, total: Any, scale: Any, is_division: bool) -> bool:
        """Whether a constant `scale` divides a sum by the rows or the elements that it has."""
        op = _original(total).op
        if not self._count:
            return False
        # A `tf.shape` or a `tf.size` that the trace knows is a constant of that name.
        if self._reaches(scale, lambda op: bool(_SIZE_NAME.search(op.name)) or None):
            return True
        if (value := tensor_util.try_evaluate_constant(scale)) is None:
            return False
        counts = [self._count]
        if op.type == "Sum" and op.inputs[0].shape.is_fully_defined():
            counts += np.cumprod(op.inputs[0].shape.as_list()).tolist()
        wanted = (n if is_division else 1 / n for n in counts if self.is_own_count(n))
        return any(np.allclose(value, number, atol=0) for number in wanted)

    def _is_total(self, tensor: Any) -> bool:
        """Whether it is a sum over this rank's rows."""
        if tensor.op.type != "Sum" or tensor.shape.num_elements() != 1:
            return False
        return self.has_rows(tensor.op.inputs[0])

    def has_rows(self, tensor: Any) -> bool:
        """Whether it has elements for each of this rank's rows, as a mean over them has not."""
        if tensor.shape.rank == 0:
            return False
        size = tensor.shape.num_elements()
        if size is not None and not (self._count and size % self._count == 0):
            return False
        return self._reaches(tensor, lambda op: False if _merges_rows(op) else None)

    def _reaches(self, value: Any, verdict: Callable[[Any], bool | None]) -> bool:
        """Walks back to the rows. A `verdict` of True on an op ends the walk, and False a path."""
        waiting = [x for x in tf.nest.flatten(value, True) if tf.is_symbolic_tensor(x)]
        seen = set(self._whole)
        while waiting:
            tensor = waiting.pop()
            if tensor.ref() in seen or tensor.dtype == tf.resource:
                continue
            seen.add(tensor.ref())
            found = True if tensor.ref() in self._own else verdict(tensor.op)
            if found:
                return True
            if tensor.op.type == "Placeholder" and tensor.graph is not self._graph:
                outer = [x for x, inner in tensor.graph.captures if inner is tensor]
                if not outer:  # It is an argument of a function that the step calls.
                    return True
                waiting += filter(tf.is_symbolic_tensor, outer)
            elif found is None:
                waiting += tensor.op.inputs
        return False


def _original(tensor: Any) -> Any:
    while tensor.op.type in _COPIES:
        tensor = tensor.op.inputs[0]
    return tensor


def _merges_rows(op: Any) -> bool:
    if op.type != "Mean":
        return bool(op.outputs[0].shape.rank == 0 and op.type in ("DivNoNan", "Sum"))
    axes = tf.get_static_value(op.inputs[1])
    return axes is not None and 0 in np.ravel(axes)
