"""One call of a raw op, as plain data that can be stored, altered and made into a function."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import tensorflow as tf


@dataclass(frozen=True)
class Operand:
    parameter: str
    value: np.ndarray
    dtype: tf.DType
    # A table is two operands of one parameter: its keys, and then its values.
    role: Literal["fed", "constant", "variable", "table"]
    in_list: bool = False
    has_main_dtype: bool = False


@dataclass(frozen=True)
class Call:
    op: str
    operands: list[Operand]
    attributes: dict[str, Any]
    dtype: tf.DType
    # The attribute that names `dtype`, or None if the op takes no other.
    dtype_attribute: str | None = None
    gradient: bool = False

    def with_values(self, values: list[np.ndarray]) -> "Call":
        return replace(self, operands=[replace(x, value=v) for x, v in zip(self.operands, values)])

    def in_dtype(self, dtype: tf.DType) -> "Call":
        operands = [
            replace(x, value=_converted(x.value, dtype), dtype=dtype) if x.has_main_dtype else x
            for x in self.operands
        ]
        attributes = {
            name: dtype if name == self.dtype_attribute else value
            for name, value in self.attributes.items()
        }
        return replace(self, operands=operands, attributes=attributes, dtype=dtype)


def _converted(value: np.ndarray, dtype: tf.DType) -> np.ndarray:
    if dtype.is_integer and value.dtype.kind not in "iu":
        value = np.ceil(np.abs(value) * 8)
    elif dtype.is_complex and value.dtype.kind != "c":
        value = value * (0.8 + 0.6j)
    return np.asarray(value).astype(dtype.as_numpy_dtype)


def elements(value: Any) -> int:
    """The size of a tensor. A string counts as an element for each of its bytes."""
    value = np.asarray(value, object if isinstance(value, bytes) else None)
    return value.size + (sum(map(len, value.flat)) if value.dtype == object else 0)


class Runnable:
    """`function(*inputs)` makes the call, eagerly or in a trace."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._held = [self._hold(x) for x in call.operands]
        self.inputs = [held for x, held in zip(call.operands, self._held) if x.role == "fed"]
        self.variables = [held for held in self._held if isinstance(held, tf.Variable)]
        if table := [x.value for x in call.operands if x.role == "table"]:
            initializer = tf.lookup.KeyValueTensorInitializer(*table)
            self._table = tf.lookup.StaticHashTable(initializer, table[1][0])
        self.function: Callable[..., list[tf.Tensor]] = (
            self._gradients if call.gradient else self._results
        )

    @staticmethod
    def _hold(operand: Operand) -> Any:
        tensor = tf.constant(operand.value, operand.dtype)
        return tf.Variable(tensor) if operand.role == "variable" else tensor

    def _results(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        arguments, fed = dict(self._call.attributes), iter(inputs)
        for operand, held in zip(self._call.operands, self._held):
            match operand.role:
                case "fed":
                    tensor = next(fed)
                case "constant":
                    tensor = tf.constant(operand.value, operand.dtype)
                case "variable":
                    tensor = held.handle
                case "table":
                    tensor = self._table.resource_handle
            earlier = arguments.get(operand.parameter, [])
            arguments[operand.parameter] = [*earlier, tensor] if operand.in_list else tensor
        results = getattr(tf.raw_ops, self._call.op)(**arguments)
        return [y for y in tf.nest.flatten(results) if isinstance(y, tf.Tensor)]

    def _gradients(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        """The gradients, if the one that arrives at the first result is that result's magnitude."""
        sources = [x for x in inputs if x.dtype.is_floating]
        with tf.GradientTape() as tape:
            tape.watch(sources)
            y = [y for y in self._results(*inputs) if y.dtype.is_floating][0]
        return [
            tf.convert_to_tensor(g) for g in tape.gradient(y, sources, tf.abs(y)) if g is not None
        ]

    def outcome(self, results: list[tf.Tensor]) -> list[np.ndarray]:
        """What a call returned, and what it left in the variables."""
        return [
            np.asarray(y.numpy(), object if y.dtype == tf.string else None)
            for y in [*results, *self.variables]
        ]
