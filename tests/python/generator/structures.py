"""Steps that hold other steps: loops, branches, gradients, repetitions and uses of variables."""

import contextlib

import tensorflow as tf

from generator import steps
from generator.draft import SMALL, Open, Value, most


@contextlib.contextmanager
def scope(draft, *values, integers=()):
    """Values that are computed inside do not outlive it."""
    pool, outer_integers = draft.pool, draft.integers
    draft.pool, draft.integers = [*pool, *values], [*outer_integers, *integers]
    yield
    draft.pool, draft.integers = pool, outer_integers


def successor(draft, x, counter=None, choices=None):
    """A small tensor of the shape of `x`, computed from it."""
    with scope(draft, x, integers=[] if counter is None else [counter]):
        steps.extend(draft, choices or [*steps.ALL, branch], draft.between(1, 3))
        last = draft.pool[-1]
        if last.shape != x.shape:
            draft.pool = [x, Value(tf.reduce_max(last.tensor), (), float("inf"))]
            last = x.like(x.tensor - draft.clipped(draft.pool[1], 1).tensor, x.bound + 1)
        return draft.clipped(last).tensor


def open_shape(shape):
    return tf.TensorShape([extent if steps.is_fixed(extent) else None for extent in shape])


def repeat(draft, body, state, shapes):
    """Runs `body(counter, *state)` a fixed or a fed number of times, and gives the last state."""
    trips = draft.pick([draft.between(1, 5), draft.pick(draft.integers) % 6])

    def step(i, *state):
        return i + 1, *map(tf.ensure_shape, body(i, *state), shapes)

    start = (0, *map(tf.ensure_shape, state, shapes))
    return tf.while_loop(lambda i, *_: i < trips, step, start, (tf.TensorShape([]), *shapes))[1:]


def loop(draft):
    carried = [draft.clipped(draft.take()) for _ in range(draft.between(1, 2))]

    def body(i, *state):
        state = [x.like(tensor, SMALL) for x, tensor in zip(carried, state)]
        with scope(draft, *state):
            inner = [*steps.ALL, branch, variable_update, *[loop] * draft.chance(0.3)]
            return [successor(draft, x, i, inner) for x in state]

    shapes = [open_shape(x.shape) for x in carried]
    last = repeat(draft, body, [x.tensor for x in carried], shapes)
    draft.pool += [x.like(tensor, SMALL) for x, tensor in zip(carried[1:], last[1:])]
    return carried[0].like(last[0], SMALL)


def changing_loop(draft):
    """A loop whose state gains a row at each step, or loses some."""
    x = draft.take(lambda value: value.shape and most(value.shape[0]) < 100)
    if x is None:
        return None
    x, grows = draft.clipped(x), draft.chance(0.6)
    shape = (Open(most(x.shape[0]) + 5), *x.shape[1:])

    def body(i, rows):
        rows = Value(successor(draft, Value(rows, shape, SMALL), i), shape, SMALL)
        if grows:
            row = Value(tf.reduce_max(rows.tensor, 0, True), (1, *shape[1:]), float("inf"))
            return [tf.concat([rows.tensor, draft.clipped(row).tensor], 0)]
        return [rows.tensor[tf.reduce_any(rows.tensor > -2, list(range(1, len(shape))))]]

    (last,) = repeat(draft, body, [x.tensor], [open_shape(shape)])
    return Value(last, (Open(shape[0].most), *shape[1:]), SMALL)


def recording_loop(draft):
    """A loop that reads a row of one list and writes a row of another."""
    x = draft.take(lambda v: v.shape and steps.is_fixed(v.shape[0]) and v.shape[0] <= 17)
    if x is None:
        return None
    x = draft.clipped(x)

    def step(state, row):
        summed = Value(state + row, x.shape[1:], 2 * SMALL)
        return tf.ensure_shape(successor(draft, summed, None, steps.KEEPING_SHAPE), state.shape)

    rows = tf.ensure_shape(x.tensor, open_shape(x.shape))
    return x.like(tf.scan(step, rows, tf.zeros_like(rows[0]), reverse=draft.chance(0.3)), SMALL)


def branch(draft):
    x = draft.clipped(draft.take())
    number = draft.pick(draft.integers)
    condition = draft.pick([number % 2 == 0, tf.reduce_any(x.tensor > 2)])
    arm = lambda: successor(draft, x, None, [*steps.ALL, variable_update])
    if x.shape and draft.chance(0.2):
        uneven = tf.cond(condition, arm, lambda: x.tensor[1:])
        return Value(uneven, (Open(most(x.shape[0])), *x.shape[1:]), SMALL)
    return x.like(tf.cond(condition, arm, arm), SMALL)


def gradient(draft):
    if draft.has_specials or draft.dtype not in (tf.float32, tf.float64):
        return None
    x = draft.clipped(draft.take())
    x = x.like(tf.identity(x.tensor))
    with tf.GradientTape() as tape, scope(draft):
        tape.watch(x.tensor)
        draft.pool = [*map(draft.clipped, draft.pool[-2:]), x]
        steps.extend(draft, steps.DIFFERENTIABLE, draft.between(1, 3))
        y = draft.pool[-1].tensor
    change = tape.gradient(y, x.tensor)
    if change is None:
        return None
    return draft.clipped(x.like(tf.convert_to_tensor(change), float("inf")), 1000)


def twins(draft):
    """The same steps twice, on another start and other integers, so that kernels look alike."""
    x = draft.take()
    state = draft.rng.bit_generator.state
    results = []
    for sign, shift in ((1, 0), (-1, 1)):
        draft.rng.bit_generator.state = state
        with scope(draft):
            draft.pool = [x.like(x.tensor * sign)]
            draft.integers = [number * 2 + shift for number in draft.integers]
            steps.extend(draft, [*steps.DIFFERENTIABLE, selection_or_slice], 2)
            results.append(draft.pool[-1])
    draft.results.append(results[0].tensor)
    return results[1]


def selection_or_slice(draft):
    return draft.pick([steps.selection, steps.moving_slice])(draft)


def variable_update(draft):
    """Writes a variable, and gives what it held before or holds afterwards."""
    if not draft.variables:
        return None
    variable = draft.pick(draft.variables)
    before = Value(variable.read_value(), tuple(variable.shape), SMALL)
    updated = successor(draft, before, None, steps.KEEPING_SHAPE)
    if draft.chance(0.3):
        row = steps.computed_offset(draft, variable.shape[0] - 1)
        variable.scatter_nd_update([[row]], updated[:1])
    else:
        variable.assign(updated)
    return before if draft.chance(0.5) else before.like(variable.read_value())


ALL = [loop, changing_loop, recording_loop, branch, gradient, gradient, twins, variable_update]
