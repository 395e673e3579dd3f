"""A program while it is being drawn: its inputs, and the values that it has computed so far."""

import math
from dataclasses import dataclass, replace

import numpy as np
import tensorflow as tf

SMALL = 4  # No input is larger than this.
EXTENTS = (1, 2, 3, 4, 5, 8, 16, 17, 33)
LONGEST_OPEN = 40

# Every whole number up to these is exact.
EXACT = {tf.float32: 2**24, tf.float64: 2**24, tf.int32: 2**24, tf.float16: 2048, tf.bfloat16: 256}


@dataclass(frozen=True, eq=False)
class Open:
    """An extent that changes from call to call. Two are equal only if they are the same object."""

    most: int = LONGEST_OPEN


def most(extent):
    return extent.most if isinstance(extent, Open) else extent


@dataclass(frozen=True)
class Value:
    tensor: tf.Tensor
    shape: tuple
    bound: float  # No finite element is larger.

    def like(self, tensor, bound=None):
        return replace(self, tensor=tensor, bound=self.bound if bound is None else bound)

    def extent(self, axis):
        """An extent as the program sees it: a number, or a tensor if it is open."""
        known = self.shape[axis]
        return tf.shape(self.tensor)[axis] if isinstance(known, Open) else known


@dataclass(frozen=True)
class Input:
    shape: tuple
    dtype: tf.DType
    low: int = -SMALL
    high: int = SMALL
    zeros: float = 0.0  # The share of elements that are set to zero.


class Draft:
    """Steps take values from `pool` and add to it. Inputs are asked for before tracing starts."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.dtype = self.pick([*[tf.float32] * 5, tf.float64, tf.int32, tf.float16, tf.bfloat16])
        self.has_specials = self.dtype.is_floating and self.chance(0.15)
        self.inputs = []
        self.variables = []
        self.weights = []
        self.pool = []

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def chance(self, share):
        return self.rng.random() < share

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def add_input(self, *args, **kwargs):
        """Gives the new input's position."""
        self.inputs.append(Input(*args, **kwargs))
        return len(self.inputs) - 1

    def numbers(self, shape, bound=2, zeros=0.0):
        whole = self.rng.integers(-bound, bound + 1, shape)
        return whole * (self.rng.random(shape) >= zeros)

    def constant(self, shape, bound=2, zeros=0.0):
        numbers = np.asarray(self.numbers(shape, bound, zeros), self.dtype.as_numpy_dtype)
        return Value(tf.constant(numbers), tuple(shape), bound)

    def take(self, where=lambda value: True):
        """A value that `where` accepts, most often a recent one, or None."""
        fitting = [value for value in self.pool if where(value)]
        if not fitting:
            return None
        return fitting[-1] if self.chance(0.6) else self.pick(fitting)

    def clipped(self, value, bound=SMALL):
        if value.bound <= bound:
            return value
        return value.like(tf.maximum(tf.minimum(value.tensor, bound), -bound), bound)

    def with_room(self, value, gain):
        """The value, made small enough to stay exact when multiplied by `gain`, or else None."""
        room = math.floor(EXACT[self.dtype] / max(gain, 1))
        if room < 1:
            return None
        return value if value.bound <= room else self.clipped(value, min(room, SMALL))

    def feed(self, rng, extents):
        """One call's arguments. `extents` gives the size of each open extent."""
        arguments = []
        for spec in self.inputs:
            shape = [extents.get(extent, extent) for extent in spec.shape]
            numbers = rng.integers(spec.low, spec.high + 1, shape) * (
                rng.random(shape) >= spec.zeros
            )
            if self.has_specials and spec.dtype.is_floating and shape:
                specials = rng.choice([np.nan, np.inf, -np.inf], shape)
                numbers = np.where(rng.random(shape) < 0.03, specials, numbers)
            arguments.append(tf.constant(np.asarray(numbers, spec.dtype.as_numpy_dtype)))
        return arguments
