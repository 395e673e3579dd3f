"""Repeats a test's program on inputs of other sizes, so that plans with open sizes are tested too.

`oracle.check` calls this when HEADRACE_TEST_RESIZES is set. All extents of one value change
together, since they usually belong together, and only those that TensorFlow lets change.
"""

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


def check_resized(program, compare):
    """`program` declares no extents. `compare(results, expected)` asserts that two lists agree."""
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

        def ours(model, feeds):
            try:
                results = model.run(feeds)
            except hr.Error as error:
                assert "bug" not in str(error)
                return None
            return [results[name] for name in program.outputs]

        def agree(results, expected):
            try:
                compare(results, expected)
            except AssertionError:
                return False
            return True

        present = {extent for value in program.feeds.values() for extent in value.shape} - {0, 1}
        free = {e for e in present if tensorflows(resized(program.feeds, {e}, 1)) is not None}
        if not free:
            return
        model = program.model()
        model.run(program.feeds)
        # TensorFlow aborts on some fed lengths that pass the end of their tensor.
        has_length = any(x.ndim == 0 and x.dtype.kind == "i" for x in program.feeds.values())
        for change in [change for change in CHANGES if change > 0 or not has_length]:
            feeds = resized(program.feeds, free, change)
            if (expected := tensorflows(feeds)) is None:
                continue
            results = ours(model, feeds)
            if results is not None and agree(results, expected):
                continue
            # Repeated slices make ties, singular matrices and unsorted indices, on which the
            # engines may differ. A new model's plan for these sizes alone must then agree.
            exact = ours(program.model(), feeds)
            assert (results is None) == (exact is None), "only one of the two plans refused"
            if results is not None:
                compare(results, exact)
