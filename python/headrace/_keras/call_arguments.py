"""The arguments of an eager `model(x)`, and what Keras attaches to tensors."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from headrace._tensorflow.bridge import EagerTensor

# Keras attaches these tensors to others: which steps are padding, and what a softmax or a sigmoid
# was applied to, from which a cross-entropy is computed without clipping.
ATTACHMENTS = ("_keras_mask", "_keras_logits")


class Arguments:
    """The arguments of one call, taken apart.

    Attributes:
        form: A key of their nesting, dtypes, ranks and flags, without the tensors' sizes and
            values. None if they cannot be traced.
        tensors: Their tensors and arrays, each followed by those that are attached to it.
        shapes: The shapes of `tensors`.
    """

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.args, self.kwargs = args, kwargs
        self.tensors: list[Any] = []
        self.shapes: list[tuple[int, ...]] = []
        self._form: list[object] = [len(args)]
        # A second positional argument would be `training`, which is looked for only by name.
        plain = len(args) <= 1 and all(map(self._add, args)) and (not kwargs or self._add(kwargs))
        self.form = tuple(self._form) if plain and self.tensors else None

    def _add(self, value: Any) -> bool:
        kind = type(value)
        if kind is EagerTensor:
            return self._add_tensor(value)
        if kind is np.ndarray:
            return self._add_array(value)
        if value is None or kind is bool:
            self._form.append(repr(value))
            return True
        if kind is list or kind is tuple:
            self._form.append((kind, len(value)))
            return all(map(self._add, value))
        if kind is dict:
            self._form.append((kind, *value))
            return all(map(self._add, value.values()))
        if isinstance(value, tf.Variable):
            return self._add_tensor(value.value())
        return False

    def _add_tensor(self, tensor: Any) -> bool:
        shape = tensor._shape_tuple()
        self._form.append((tensor._datatype_enum(), len(shape)))
        self.tensors.append(tensor)
        self.shapes.append(shape)
        for name, attached in attachments(tensor):
            self._form.append(name)
            if type(attached) is not EagerTensor or not self._add_tensor(attached):
                return False
        return True

    def _add_array(self, array: Any) -> bool:
        if array.dtype.kind not in "biufc" or not array.dtype.isnative:
            try:
                return self._add_tensor(tf.convert_to_tensor(array))
            except (TypeError, ValueError):
                return False
        self._form.append((array.dtype.char, array.ndim))
        self.tensors.append(array)
        self.shapes.append(array.shape)
        return True

    def with_tensors(self, tensors: Sequence[Any]) -> Any:
        """The same `args` and `kwargs`, around other tensors."""
        return _rebuild((self.args, self.kwargs), iter(tensors))


def _rebuild(value: Any, tensors: Iterator[Any]) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(_rebuild(item, tensors) for item in value)
    if isinstance(value, dict):
        return {name: _rebuild(item, tensors) for name, item in value.items()}
    if value is None or isinstance(value, bool):
        return value
    tensor = next(tensors)
    for name, attached in attachments(value):
        setattr(tensor, name, _rebuild(attached, tensors))
    return tensor


def attachments(tensor: Any) -> list[tuple[str, Any]]:
    """What Keras has attached to a tensor, by name. A failed `getattr` is slow on a tensor."""
    own = getattr(tensor, "__dict__", None)
    return [(name, own[name]) for name in ATTACHMENTS if own.get(name) is not None] if own else []
