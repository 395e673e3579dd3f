"""Turns a call's arguments into a cache key, many times faster than TensorFlow's own dispatch."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.function import trace_type

from headrace._tensorflow.bridge import EagerTensor

_LITERALS = frozenset({int, float, bool, str, bytes})
# NumPy's number for all structured dtypes, each of the quantised ones among them.
_STRUCTURED = np.dtype("V").num


class CallKeys:
    """Makes keys for the calls of one function. Calls with equal keys can share a trace."""

    def __init__(self, parameters: Sequence[str], signature: Sequence[Any] | None) -> None:
        """`parameters` names those that can be passed by position. `signature` has their specs."""
        self._ranks = {name: i for i, name in enumerate(parameters)}
        self._literals_are_tensors = signature is not None
        # A call's leaves follow the signature's specs one by one, unless those are composite.
        specs = tf.nest.flatten(signature or ())
        is_plain = all(type(spec) is tf.TensorSpec for spec in specs)
        shapes = [spec.shape for spec in specs] if is_plain else []
        # For each leaf, its declared extents if any of them is open.
        self._declared = [
            shape.as_list() if shape.rank and not shape.is_fully_defined() else None
            for shape in shapes
        ]

    def split(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], place: Hashable
    ) -> tuple[Hashable | None, list[Any]]:
        """A call's key, or None if it has none, and its tensors in a trace's order.

        `place` stands for what else the trace depends on.
        """
        key: list[Any] = [place]
        leaves: list[Any] = []
        try:
            self._walk(args, key, leaves)
            if kwargs:
                last = len(self._ranks)
                names = sorted(kwargs, key=lambda name: (self._ranks.get(name, last), name))
                key.append(tuple(names))
                self._walk([kwargs[name] for name in names], key, leaves)
            # A list for a tensor, or an argument left to its default, puts the leaves out of step.
            if self._declared and len(leaves) != len(self._declared):
                key.append(tuple([np.shape(leaf) for leaf in leaves]))
            frozen = tuple(key)
            hash(frozen)
        except Exception:  # TensorFlow's own dispatch says what is wrong, if anything is.
            return None, leaves
        return frozen, leaves

    def _shape_key(self, shape: tuple[int, ...], leaf: int) -> Hashable:
        """A leaf's shape without the extents that the signature leaves open."""
        declared = self._declared[leaf] if leaf < len(self._declared) else None
        if declared is None or len(declared) != len(shape):
            return shape
        return tuple(
            [extent if fixed is not None else None for extent, fixed in zip(shape, declared)]
        )

    def _walk(self, values: Iterable[Any], key: list[Any], leaves: list[Any]) -> None:
        for value in values:
            kind = type(value)
            if kind is EagerTensor:
                shape = value._shape_tuple()
                if self._declared:
                    shape = self._shape_key(shape, len(leaves))
                key.append((value._datatype_enum(), shape))
                leaves.append(value)
            elif kind is np.ndarray or isinstance(value, np.number):
                number = value.dtype.num
                shape = self._shape_key(value.shape, len(leaves))
                key.append((kind, value.dtype if number == _STRUCTURED else number, shape))
                leaves.append(value)
            elif kind in _LITERALS and self._literals_are_tensors:
                key.append(kind)
                leaves.append(value)
            elif kind in _LITERALS or value is None:
                key.append((kind, value))
            elif kind is tuple or kind is list:
                key.append((kind, len(value)))
                self._walk(value, key, leaves)
            elif kind is dict:
                names = sorted(value)
                key.append((kind, *names))
                self._walk([value[name] for name in names], key, leaves)
            else:
                self._add_by_tensorflow(value, key, leaves)

    @staticmethod
    def _add_by_tensorflow(value: Any, key: list[Any], leaves: list[Any]) -> None:
        described = trace_type.from_value(value)
        key.append(described)
        for tensor in described.to_tensors(value):
            # A variable that is passed twice has a trace of its own.
            if tensor.dtype == tf.resource:
                key.append(any(tensor is leaf for leaf in leaves))
            leaves.append(tensor)


def conversions(leaves: list[Any], inputs: list[Any]) -> list[tuple[int, int]]:
    """The positions of the leaves that need `convert`, and TensorFlow's numbers for their dtypes.

    The engine is given a leaf as it stands only if it already has the numbers that the trace takes.
    """
    return [
        (i, tensor.dtype.as_datatype_enum)
        for i, (leaf, tensor) in enumerate(zip(leaves, inputs))
        if leaf is not tensor and not _holds_numbers_of(leaf, tensor.dtype)
    ]


def _holds_numbers_of(leaf: Any, dtype: Any) -> bool:
    if not isinstance(leaf, np.ndarray | np.number) or leaf.dtype.kind not in "biufc":
        return False
    return bool(leaf.dtype == dtype.as_numpy_dtype)


def convert(leaves: list[Any], wanted: list[tuple[int, int]]) -> bool:
    """Replaces some leaves by tensors, by TensorFlow's rules. False if those refuse a value."""
    try:
        for i, datatype in wanted:
            leaves[i] = EagerTensor(leaves[i], "", datatype)
    except Exception:
        return False
    return True


def same_inputs(leaves: list[Any], inputs: list[Any]) -> bool:
    """Whether a call's leaves are the flat inputs that TensorFlow makes of it."""
    return len(leaves) == len(inputs) and all(
        leaf is tensor if isinstance(leaf, EagerTensor) else np.shape(leaf) == tensor.shape
        for leaf, tensor in zip(leaves, inputs)
    )
