"""Runs programs through both engines, and counts the stages that headrace compiles for them."""

import contextlib
import os
import tempfile
from pathlib import Path
from unittest import mock

import tensorflow as tf

from oracle import FlexibleProgram, Program, assert_same


@contextlib.contextmanager
def dumped(form):
    """Gives a list that, after the block, holds each text of that form from HEADRACE_DUMP."""
    texts = []
    with tempfile.TemporaryDirectory() as folder:
        with mock.patch.dict(os.environ, HEADRACE_DUMP=folder):
            yield texts
        texts += [path.read_text() for path in sorted(Path(folder).glob(f"*.{form}.txt"))]


def compiled_stages():
    """The same for the lowered IR of each stage that is compiled in the block."""
    return dumped("lowered")


@contextlib.contextmanager
def tf1_control_flow():
    """Loops and conditionals become Switch and Merge nodes, and arrays become resources."""
    tf.compat.v1.disable_control_flow_v2()
    try:
        yield
    finally:
        tf.compat.v1.enable_control_flow_v2()


def check_calls(function, *calls, fixed_shapes=True, tolerance=None):
    """Compares one model with TensorFlow on each tuple of arguments, and gives its stages."""
    program = (Program if fixed_shapes else FlexibleProgram)(function, *calls[0])
    model = program.model()
    with program.session() as session, compiled_stages() as stages:
        for arguments in calls:
            feeds = dict(zip(program.feeds, arguments, strict=True))
            results = model.run(feeds)
            expected = session.run(program.outputs, feeds)
            for name, want, label in zip(program.outputs, expected, program.labels, strict=True):
                assert_same(results[name], want, tolerance, label)
    return stages


def check_one_stage(function, *calls, tolerance=None):
    """`check_calls`, where all calls must share one stage that calls no library code."""
    stages = check_calls(function, *calls, tolerance=tolerance)
    assert len(stages) == 1
    assert "extern" not in stages[0]
    return stages[0]


def with_gradient(function):
    """`function`, and the gradients of its results' sum of squares by its float arguments."""

    def both(*arguments):
        results = tf.nest.flatten(function(*arguments))
        loss = tf.add_n([tf.reduce_sum(tf.square(r)) for r in results if r.dtype.is_floating])
        gradients = tf.gradients(loss, [a for a in arguments if a.dtype.is_floating])
        return results, [tf.convert_to_tensor(g) for g in gradients if g is not None]

    return both
