"""Makes a test's call larger, by repeating its operands' slices.

As in tests/python/resizing.py, all extents of one value change together, since they usually belong
together. Operands that hold a shape change with them.
"""

import re
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from op_race.calls import Call, Operand

# "cycle" turns abc into abcabc. "stretch" turns it into aabbcc, which keeps sorted ids sorted.
Manner = Literal["cycle", "stretch"]
_HOLDS_EXTENTS = re.compile(r"(^|_)(shapes?|sizes?|dims|dim0|limit|num|seq_len_max)(_|$)")
# An extent up to this is taken for a window, a colour or a coordinate, unless it is the batch.
_STRUCTURAL = 4


@dataclass(frozen=True)
class Growth:
    factors: dict[int, tuple[int, Manner]] = field(default_factory=dict)
    # The number of copies of a sparse or ragged batch.
    copies: int = 1

    def factor(self, extent: int) -> int:
        return self.factors.get(extent, (1,))[0]

    def doubled(self, extent: int, manner: Manner) -> "Growth":
        return Growth(self.factors | {extent: (2 * self.factor(extent), manner)})

    def apply(self, call: Call) -> Call:
        if self.copies > 1:
            return _stacked(call, self.copies)
        return call.with_values([self._grown(x) for x in call.operands])

    def _grown(self, operand: Operand) -> np.ndarray:
        value = operand.value
        if _holds_extents(operand):
            grown = [extent * self.factor(extent) for extent in value.ravel().tolist()]
            return np.array(grown, value.dtype).reshape(value.shape)
        for axis, extent in reversed(list(enumerate(value.shape))):
            if extent in self.factors and operand.role != "constant":
                factor, manner = self.factors[extent]
                cycles = manner == "cycle"
                value = (
                    np.concatenate([value] * factor, axis) if cycles else value.repeat(factor, axis)
                )
        return value


def _holds_extents(operand: Operand) -> bool:
    value = operand.value
    named = _HOLDS_EXTENTS.search(operand.parameter)
    return bool(named) and value.dtype.kind == "i" and value.ndim <= 1 and value.size <= 8


def growable_extents(call: Call, family: str) -> list[list[int]]:
    """The extents to grow by choice, and those to grow if that is not enough."""
    shapes = [
        tuple(x.value.ravel().tolist()) if _holds_extents(x) else x.value.shape
        for x in call.operands
        if x.role != "constant" or _holds_extents(x)
    ]
    extents = {extent for shape in shapes for extent in shape if extent > 1}
    extents -= {e for x in call.operands if x.parameter == "filter" for e in x.value.shape[:2]}
    if family == "linalg":  # A matrix with repeated rows is singular.
        extents -= {extent for shape in shapes for extent in shape[-2:]}
    if "pooling" in family and "Grad" in call.op:  # TensorFlow lets the two images' sizes disagree.
        images = [shape for shape in shapes if len(shape) >= 4]
        extents &= {extent for shape in images for extent in (shape[0], shape[-1])}
        extents -= {extent for shape in images for extent in shape[1:-1]}
    batch = max(shapes, key=np.prod, default=())[:1]
    first = {extent for extent in extents if extent > _STRUCTURAL or extent in batch}
    return [sorted(first), sorted(extents - first)]


def _is_coordinates(operand: Operand) -> bool:
    value = operand.value
    return "indices" in operand.parameter and value.ndim == 2 and value.dtype == np.int64


def _is_splits(call: Call, operand: Operand) -> bool:
    value = operand.value
    partitions = set(call.attributes.get("row_partition_types", []))
    named = "splits" in operand.parameter or (
        "partition" in operand.parameter and partitions == {b"ROW_SPLITS"}
    )
    return named and value.ndim == 1 and value[:1].tolist() == [0]


def is_sparse_or_ragged(call: Call) -> bool:
    named = re.search("Sparse|Ragged|Set|Edit", call.op) and "Apply" not in call.op
    return any(_is_splits(call, x) or (named and _is_coordinates(x)) for x in call.operands)


def _stacked(call: Call, copies: int) -> Call:
    """Puts copies of each sparse or ragged operand below one another, and of what goes with it."""
    coordinates = [x.value for x in call.operands if _is_coordinates(x)]
    splits = [x.value for x in call.operands if _is_splits(call, x)]
    shapes = [x.value for x in call.operands if _holds_extents(x) and x.value.ndim and x.value.size]
    last_row = max((x[:, 0].max(initial=0) for x in coordinates), default=0)
    rows = shapes[0][0] if shapes and shapes[0][0] > 0 else last_row + 1
    lengths = {rows, *map(len, coordinates), *(n for x in splits for n in (x[-1], len(x) - 1))}

    def stack(operand: Operand) -> np.ndarray:
        value = operand.value
        if _is_coordinates(operand):
            down = rows * (np.arange(value.shape[1]) == 0)
            return np.concatenate([value + copy * down for copy in range(copies)])
        if _is_splits(call, operand):
            return np.append(0, np.tile(np.diff(value), copies)).cumsum().astype(value.dtype)
        if _holds_extents(operand):
            value = value.copy()
            value.flat[:1] *= np.where(value.flat[:1] == rows, copies, 1).astype(value.dtype)
            return value
        follows = value.ndim and len(value) in lengths and operand.role != "constant"
        return np.concatenate([value] * copies) if follows else value

    return call.with_values([stack(x) for x in call.operands])
