"""Single ops. A step gives a new value from those of the draft, or None if none suits it."""

import math

import tensorflow as tf

from generator.draft import EXTENTS, SMALL, Open, Value, most


def with_axis(draft, where=lambda extent: True):
    """A value and one of its axes, whose extent `where` accepts."""
    x = draft.take(lambda value: any(map(where, value.shape)))
    if x is None:
        return None, None
    return x, draft.pick([axis for axis, extent in enumerate(x.shape) if where(extent)])


def is_fixed(extent):
    return not isinstance(extent, Open)


def resized(shape, axis, *extents):
    return (*shape[:axis], *extents, *shape[axis + 1 :])


def along(axis, index):
    return (*[slice(None)] * axis, index)


def partner_of(draft, x):
    """A value that broadcasts to the shape of `x`."""

    def fits(other):
        pairs = zip(reversed(other.shape), reversed(x.shape))
        return len(other.shape) <= len(x.shape) and all(a in (b, 1) for a, b in pairs)

    if draft.chance(0.3):
        return draft.constant([e if is_fixed(e) and draft.chance(0.7) else 1 for e in x.shape])
    return draft.pick([value for value in [x, *draft.pool] if fits(value)])


def arithmetic(draft):
    x = draft.take()
    y = draft.clipped(partner_of(draft, x), 2 * SMALL)
    x = draft.with_room(x, 2 * y.bound + 2)
    if draft.chance(0.35):
        return x.like(x.tensor * y.tensor, x.bound * y.bound)
    combine = draft.pick([tf.add, tf.subtract, tf.maximum, tf.minimum])
    return x.like(combine(x.tensor, y.tensor), x.bound + y.bound)


def unary(draft):
    x = draft.take()
    return x.like(draft.pick([tf.negative, tf.abs, tf.nn.relu])(x.tensor))


def selection(draft):
    x = draft.take()
    y = partner_of(draft, x)
    compare = draft.pick([tf.less, tf.greater_equal, tf.equal, tf.not_equal])
    chosen = tf.where(compare(x.tensor, y.tensor), -x.tensor, y.tensor)
    return x.like(chosen, max(x.bound, y.bound))


def remainder(draft):
    if draft.has_specials:
        return None
    x, divisor = draft.clipped(draft.take(), 100), draft.pick([3, -5, 4])
    whole = tf.cast(x.tensor, draft.pick([tf.int32, tf.int64]))
    return x.like(tf.cast(draft.pick([whole % divisor, whole // divisor]), draft.dtype), 100)


def total(draft):
    x, axis = with_axis(draft)
    if x is None or (x := draft.with_room(x, terms := most(x.shape[axis]))) is None:
        return None
    keep = draft.chance(0.5)
    shape = resized(x.shape, axis, *[1] * keep)
    return Value(tf.reduce_sum(x.tensor, axis, keep), shape, x.bound * terms)


def extreme(draft):
    x, axis = with_axis(draft)
    if x is None:
        return None
    found = draft.pick([tf.reduce_max, tf.reduce_min])(x.tensor, axis, True)
    # The extreme of nothing is infinite.
    bound = x.bound if is_fixed(x.shape[axis]) else math.inf
    return draft.clipped(Value(found, resized(x.shape, axis, 1), bound), x.bound)


def running_total(draft):
    x, axis = with_axis(draft)
    if x is None or (x := draft.with_room(x, terms := most(x.shape[axis]))) is None:
        return None
    return x.like(tf.cumsum(x.tensor, axis, draft.chance(0.3), draft.chance(0.3)), x.bound * terms)


def product(draft):
    x = draft.take(lambda value: len(value.shape) >= 2)
    if x is None:
        return None
    depth = x.shape[-1]
    y = draft.take(lambda value: len(value.shape) == 2 and depth in value.shape)
    if is_fixed(depth) and (y is None or draft.chance(0.5)):
        y = draft.constant([depth, draft.pick(EXTENTS)])
    if y is None:
        return None
    y = draft.clipped(y, 2)
    if (x := draft.with_room(x, gain := 2 * most(depth))) is None:
        return None
    turned = y.shape[0] != depth
    shape = (*x.shape[:-1], y.shape[0 if turned else 1])
    return Value(tf.matmul(x.tensor, y.tensor, transpose_b=turned), shape, x.bound * gain)


def convolution(draft):
    x = draft.take(lambda v: len(v.shape) == 3 and is_fixed(v.shape[2]) and v.shape[2] > 0)
    if x is None or draft.has_specials or draft.dtype not in (tf.float32, tf.float64):
        return None
    window, stride = draft.between(1, 3), draft.between(1, 2)
    taps = draft.constant([window, x.shape[2], draft.pick(EXTENTS)])
    x = draft.with_room(x, gain := 2 * window * x.shape[2])
    length = x.shape[1]
    if stride > 1:
        length = -(-length // stride) if is_fixed(length) else Open(length.most)
    result = tf.nn.conv1d(x.tensor, taps.tensor, stride, "SAME")
    return Value(result, (x.shape[0], length, taps.shape[2]), x.bound * gain)


def transposition(draft):
    x = draft.take()
    order = [int(axis) for axis in draft.rng.permutation(len(x.shape))]
    if not order:
        return None
    return Value(tf.transpose(x.tensor, order), tuple(x.shape[a] for a in order), x.bound)


def reshaping(draft):
    x = draft.take()
    if len(x.shape) < 3 and draft.chance(0.5):
        axis = draft.between(0, len(x.shape))
        shape = (*x.shape[:axis], 1, *x.shape[axis:])
        return Value(tf.expand_dims(x.tensor, axis), shape, x.bound)
    if len(x.shape) < 2 or (size := most(x.shape[0]) * most(x.shape[1])) > 200:
        return None
    rest = [x.extent(axis) for axis in range(2, len(x.shape))]
    joined = size if is_fixed(x.shape[0]) and is_fixed(x.shape[1]) else Open(size)
    flat = tf.reshape(x.tensor, [x.extent(0) * x.extent(1), *rest])
    return Value(flat, (joined, *x.shape[2:]), x.bound)


def slicing(draft):
    x, axis = with_axis(draft)
    if x is None:
        return None
    ends = [None, None, 0, 1, 2, -1, -2, 7]
    part = slice(draft.pick(ends), draft.pick(ends[:2] + ends[3:]), draft.pick([1, 1, 2, -1, -3]))
    extent = x.shape[axis]
    length = len(range(extent)[part]) if is_fixed(extent) else Open(extent.most)
    if length == 0:
        return None
    return Value(x.tensor[along(axis, part)], resized(x.shape, axis, length), x.bound)


def computed_offset(draft, last):
    """A number from 0 to `last`, from one of the program's integers."""
    number = draft.pick(draft.integers)
    number = draft.pick([number, number + 1, number * 2, number * 4])
    return draft.pick([tf.minimum(number, last), number % (last + 1)])


def moving_slice(draft):
    x, axis = with_axis(draft, lambda extent: is_fixed(extent) and extent > 1)
    if x is None:
        return None
    count = draft.between(1, x.shape[axis] - 1)
    start = computed_offset(draft, x.shape[axis] - count)
    part = x.tensor[along(axis, slice(start, start + count))]
    return Value(part, resized(x.shape, axis, count), x.bound)


def joining(draft):
    x, axis = with_axis(draft, lambda extent: most(extent) < 100)
    if x is None:
        return None

    def fits(other):
        alike = len(other.shape) == len(x.shape)
        return alike and resized(other.shape, axis) == resized(x.shape, axis)

    y = draft.pick([value for value in draft.pool if fits(value)])
    extents = x.shape[axis], y.shape[axis]
    length = sum(extents) if all(map(is_fixed, extents)) else Open(sum(map(most, extents)))
    joined = tf.concat([x.tensor, y.tensor], axis)
    return Value(joined, resized(x.shape, axis, length), max(x.bound, y.bound))


def padding(draft):
    x, axis = with_axis(draft)
    if x is None:
        return None
    margins = [[0, 0] for _ in x.shape]
    margins[axis] = [draft.between(0, 3), draft.between(1, 3)]
    length = most(x.shape[axis]) + sum(margins[axis])
    shape = resized(x.shape, axis, length if is_fixed(x.shape[axis]) else Open(length))
    return Value(tf.pad(x.tensor, margins), shape, x.bound)


def gathering(draft):
    x, axis = with_axis(draft, is_fixed)
    if x is None:
        return None
    model, model_axis = with_axis(draft)
    indices = (tf.range(model.extent(model_axis)) * 3 + draft.pick(draft.integers)) % x.shape[axis]
    shape = resized(x.shape, axis, model.shape[model_axis])
    return Value(tf.gather(x.tensor, indices, axis=axis), shape, x.bound)


def segment_total(draft):
    x = draft.take(lambda value: value.shape)
    if x is None or (x := draft.with_room(x, terms := most(x.shape[0]))) is None:
        return None
    count = draft.pick([1, 3, 8])
    segments = (tf.range(x.extent(0)) * 5 + draft.pick(draft.integers)) % (count + 1) - 1
    summed = tf.math.unsorted_segment_sum(x.tensor, segments, count)
    return Value(summed, (count, *x.shape[1:]), x.bound * terms)


def size_as_number(draft):
    x, axis = with_axis(draft, lambda extent: most(extent) < 100)
    if x is None or (x := draft.with_room(x, 2)) is None:
        return None
    return x.like(x.tensor - tf.cast(x.extent(axis), draft.dtype), x.bound + 100)


def masking(draft):
    x = draft.take(lambda value: value.shape)
    if x is None:
        return None
    is_kept = tf.reduce_any(x.tensor > draft.between(-1, 3), list(range(1, len(x.shape))))
    return Value(x.tensor[is_kept], (Open(most(x.shape[0])), *x.shape[1:]), x.bound)


def distinct(draft):
    x = draft.take()
    if draft.has_specials:
        return None
    flat = tf.cast(tf.reshape(draft.clipped(x).tensor, [-1]), tf.int32)
    return Value(tf.cast(tf.unique(flat).y, draft.dtype), (Open(2 * SMALL + 1),), SMALL)


def counting(draft):
    numbers = tf.range(draft.pick(draft.integers) + draft.between(0, 2))
    return Value(tf.cast(numbers, draft.dtype), (Open(12),), 12)


DIFFERENTIABLE = [
    arithmetic,
    arithmetic,
    unary,
    total,
    product,
    product,
    convolution,
    transposition,
]
DIFFERENTIABLE += [reshaping, slicing, moving_slice, joining, padding, gathering, segment_total]
KEEPING_SHAPE = [arithmetic, arithmetic, unary, selection, remainder, running_total]
DATA_DEPENDENT = [masking, masking, distinct, counting]
ALL = [*DIFFERENTIABLE, *KEEPING_SHAPE, *DATA_DEPENDENT, extreme, size_as_number]


def extend(draft, choices, count):
    """Adds `count` values to the pool, each by one of the steps in `choices`."""
    for _ in range(10 * count):
        value = draft.pick(choices)(draft) if count > 0 else None
        if value is not None and math.prod(map(most, value.shape)) < 100_000:
            draft.pool.append(value)
            count -= 1
