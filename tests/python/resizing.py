"""Repeats a test's program on inputs of other sizes, so that plans with open sizes are tested too.

`oracle.check` calls this when HEADRACE_TEST_RESIZES is set. All extents of one value change
together, since they usually belong together, and only those that TensorFlow lets change. The
program then runs behind masks on those extents, so that its sizes depend on data and may be zero.
HEADRACE_TEST_RESIZES=masks does only that.
"""

import functools
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import numpy as np
import tensorflow as tf

import headrace as hr

# The first change opens the sizes. The others then run on that plan, if its guards allow.
CHANGES = [2, 17, -1, 1]
MOST_ELEMENTS = 100_000


def resized(feeds, extents, change):
    """The feeds, with each extent that is in `extents` changed by repeating or dropping slices."""

    def resize(value):
        for axis, extent in enumerate(value.shape):
            if extent in extents:
                value = np.take(value, np.arange(extent + change), axis, mode="wrap")
        return value

    return {name: resize(value) for name, value in feeds.items()}


def ours(model, outputs, feeds):
    """Headrace's results, or None if it refuses the feeds."""
    try:
        results = model.run(feeds)
    except hr.Error as error:
        assert "bug" not in str(error)
        return None
    return [results[name] for name in outputs]


def agree(compare, results, expected):
    if results is None or expected is None:
        return results is expected
    try:
        compare(results, expected)
    except AssertionError:
        return False
    return True


def _run_graph(graph_bytes, outputs, feeds):
    config = tf.compat.v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
    with tf.Graph().as_default(), tf.compat.v1.Session(config=config) as session:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(graph_bytes), name="")
        try:
            return session.run(outputs, feeds)
        except (tf.errors.OpError, UnicodeDecodeError):
            return None


@functools.cache
def _worker():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def tensorflows_apart(program, feeds):
    """TensorFlow's results or None, from another process, since some empty inputs abort it."""
    graph_bytes = program.graph.as_graph_def().SerializeToString()
    try:
        return _worker().submit(_run_graph, graph_bytes, program.outputs, feeds).result()
    except BrokenProcessPool:
        _worker.cache_clear()
        return None


def check_masked(program, masked, compare):
    """Runs `masked` with all, one and none of the slices kept. `program` is it without masks."""
    model = masked.model()
    for count in MOST_ELEMENTS, 1, 0:
        masks = {name: np.arange(extent) < count for extent, name in masked.masks.items()}
        results = ours(model, masked.outputs, masked.feeds | masks)
        feeds = {
            name: x[(*(slice(count if e in masked.masks else None) for e in x.shape), ...)]
            for name, x in program.feeds.items()
        }
        expected = tensorflows_apart(program, feeds)
        if agree(compare, results, expected):
            continue
        # TensorFlow refuses some empty inputs that have a plain answer, and leaves the results of
        # others unwritten. The plan for these sizes without masks must then agree.
        exact = ours(program.model(), program.outputs, feeds)
        assert (results is None) == (exact is None), f"with {count} kept, only one plan refused"
        if results is not None:
            compare(results, exact)


def check_resized(program, compare, with_masks):
    """`program` declares no extents, and `with_masks(extents)` gives it behind masks.

    `compare(results, expected)` asserts that two lists agree.
    """
    operations = program.graph.get_operations()
    if any("seed" in op.node_def.attr for op in operations):
        return  # The two engines would be at different places in their streams.
    with program.session() as session:

        def tensorflows(feeds):
            if any(value.size > MOST_ELEMENTS for value in feeds.values()):
                return None
            try:
                return session.run(program.outputs, feeds)
            except tf.errors.OpError:
                return None

        present = {extent for value in program.feeds.values() for extent in value.shape} - {0, 1}
        free = {e for e in present if tensorflows(resized(program.feeds, {e}, 1)) is not None}
        if not free:
            return
        check_masked(program, with_masks(free), compare)
        if os.environ.get("HEADRACE_TEST_RESIZES") == "masks":
            return
        model = program.model()
        model.run(program.feeds)
        # TensorFlow aborts on some fed lengths that pass the end of their tensor.
        has_length = any(x.ndim == 0 and x.dtype.kind == "i" for x in program.feeds.values())
        for change in [change for change in CHANGES if change > 0 or not has_length]:
            feeds = resized(program.feeds, free, change)
            if (expected := tensorflows(feeds)) is None:
                continue
            results = ours(model, program.outputs, feeds)
            if agree(compare, results, expected):
                continue
            # Repeated slices make ties, singular matrices and unsorted indices, on which the
            # engines may differ. A new model's plan for these sizes alone must then agree.
            exact = ours(program.model(), program.outputs, feeds)
            assert (results is None) == (exact is None), "only one of the two plans refused"
            if results is not None:
                compare(results, exact)
