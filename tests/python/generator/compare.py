"""Draws the program of a seed, and runs it on TensorFlow and on headrace."""

import numpy as np
import tensorflow as tf

import headrace as hr
from generator import motifs, steps, structures
from generator.draft import EXTENTS, SMALL, Draft, Open, Value

MOTIF_SHARE = 0.15


def mixed_steps(draft):
    """The usual program: a few steps of any kind, on inputs of fixed or open extents."""
    extents = [draft.pick(EXTENTS) for _ in range(3)]
    if draft.chance(0.5):
        extents += [Open() for _ in range(draft.between(1, 2))] * 2
    for _ in range(draft.between(1, 2)):
        draft.add_input(tuple(draft.pick(extents) for _ in range(draft.between(1, 3))), draft.dtype)
    draft.add_input((), tf.int32, 0, 9)
    if draft.chance(0.25):
        shape = [draft.pick(extents[:3]) for _ in range(draft.between(1, 2))]
        draft.variables.append(tf.Variable(draft.constant(shape).tensor))

    def run(*arguments):
        draft.pool = [Value(x, spec.shape, SMALL) for x, spec in zip(arguments[:-1], draft.inputs)]
        draft.integers, draft.results = [arguments[-1]], []
        steps.extend(draft, steps.ALL, draft.between(0, 2))
        steps.extend(draft, structures.ALL, draft.chance(0.6))
        steps.extend(draft, steps.ALL, draft.between(1, 2))
        if draft.variables:
            steps.extend(draft, [structures.variable_update], 1)
        return [*draft.results, *(value.tensor for value in draft.pool[-3:])]

    return run


def outcome(function, arguments, variables):
    """The results and then the variables' values, or else the error."""
    try:
        results = tf.nest.flatten(function(*arguments))
    except (tf.errors.OpError, hr.Error) as error:
        return error
    return [x.numpy() for x in [*results, *variables]]


def difference(got, want, tolerance):
    """Words for the first way in which two outcomes differ, or None."""
    if isinstance(got, Exception) or isinstance(want, Exception):
        both_refuse = isinstance(got, Exception) and isinstance(want, Exception)
        if both_refuse and "bug" not in str(got):
            return None
        who, error = ("headrace", got) if isinstance(got, Exception) else ("TensorFlow", want)
        return f"only {who} failed: {str(error)[-400:]}"
    for r, (ours, theirs) in enumerate(zip(got, want, strict=True)):
        if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
            return f"result {r} is {ours.dtype}{ours.shape}, not {theirs.dtype}{theirs.shape}"
        ours, theirs = np.asarray(ours, float), np.asarray(theirs, float)
        differs = ~np.isclose(ours, theirs, rtol=0, atol=tolerance, equal_nan=True)
        if differs.any():
            at = tuple(int(i) for i in np.argwhere(differs)[0])
            return f"result {r} of shape {ours.shape} has {ours[at]} at {at}, not {theirs[at]}"
    return None


def draw_extent(rng, extent):
    small = [0, 1, 1, 2, 3]
    return int(rng.choice(small) if rng.random() < 0.25 else rng.integers(2, extent.most + 1))


def check(seed, show=False):
    """Words for how headrace differs from TensorFlow on the seed's program, or None."""
    draft = Draft(seed)
    draft.tolerance, draft.precision = 0, None
    is_motif = draft.chance(MOTIF_SHARE)
    draft.has_specials &= not is_motif
    body = (draft.pick(motifs.ALL) if is_motif else mixed_steps)(draft)
    signature = [tf.TensorSpec(structures.open_shape(x.shape), x.dtype) for x in draft.inputs]
    # Drawing goes on while the body is traced, so both engines must run that one trace.
    ours = hr.function(
        lambda *arguments: body(*arguments), signature, autograph=False, precision=draft.precision
    )
    theirs = ours.get_concrete_function()
    if show:
        for op in theirs.graph.get_operations():
            print(op.name, op.type, [x.name for x in op.inputs], [x.shape for x in op.outputs])

    rng = np.random.default_rng([seed, 1])
    opens = dict.fromkeys(e for x in draft.inputs for e in x.shape if isinstance(e, Open))
    for call in range(3 if opens else 2):
        arguments = draft.feed(rng, {extent: draw_extent(rng, extent) for extent in opens})
        before = [variable.numpy() for variable in draft.variables]
        want = outcome(theirs, arguments, draft.variables)
        for variable, value in zip(draft.variables, before):
            variable.assign(value)
        if found := difference(outcome(ours, arguments, draft.variables), want, draft.tolerance):
            return f"call {call} on shapes {[tuple(x.shape) for x in arguments]}: {found}"
        for weights in draft.weights[call % 2 :: 2]:
            weights.assign(-weights)
    return None
