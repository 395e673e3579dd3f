"""Sizes that only a run can tell end a stage; values that flow through arithmetic do not."""

import numpy as np
import pytest
import tensorflow as tf

import headrace as hr
from oracle import Program, check, check_error, normal
from staging import check_calls, check_one_stage, compiled_stages


def positives(x):
    return tf.gather(x, tf.where(x > 0)[:, 0])


def test_where_then_gather_has_one_plan_for_all_counts():
    calls = [[1, -2, 3, -4], [-1, 5, 6, -7], [1, 2, 3, -4], [-1, -1, -1, -1], [9, 2, 3, 4]]
    program = Program(lambda x: positives(x) * 2, np.float32(calls[0]))
    model = program.model()
    compiled = []
    for call in map(np.float32, calls):
        with compiled_stages() as stages:
            (result,) = model.run(dict.fromkeys(program.feeds, call)).values()
        np.testing.assert_array_equal(result, call[call > 0] * 2)
        compiled.append(len(stages))
    assert compiled == [1, 0, 0, 0, 0]


def test_paths_that_meet_share_their_later_stages():
    def function(x, axis, y):
        total = tf.reduce_sum(tf.reduce_max(x, axis))
        return tf.exp(tf.reduce_sum(y + total, tf.cast(total > 100, tf.int32)))

    x, y = normal(2, 3), normal(2, 2)
    one = check_calls(function, (x, np.int32(0), y))
    two = check_calls(function, (x, np.int32(0), y), (x, np.int32(1), y))
    assert len(two) == len(one) + 1


def test_fed_axes_and_shapes():
    def function(x, axis, shape):
        total = tf.reduce_sum(x, axis)
        return total, tf.reshape(total, shape) * tf.cast(axis, tf.float32)

    x = normal(4, 4, 2)
    calls = [(0, [2, 4]), (1, [2, 4]), (2, [8, 2]), (0, [8, 1])]
    check_calls(function, *[(x, np.int32(axis), np.int32(shape)) for axis, shape in calls])


def test_offsets_and_counts_are_not_specialised_on():
    def function(x, i, n):
        return x[i], tf.while_loop(lambda k, y: k < n, lambda k, y: (k + 1, y * x), (0, x))[1]

    check_one_stage(function, *[(normal(5, 3), np.int32(i), np.int32(i + 1)) for i in range(-1, 4)])


def test_a_loop_whose_tensor_grows():
    def function(x, n):
        return tf.while_loop(
            lambda i, y: i < n,
            lambda i, y: (i + 1, tf.concat([y, y[-2:] * 2], 0)),
            (0, x),
            shape_invariants=(tf.TensorShape([]), tf.TensorShape([None])),
        )[1]

    check_calls(function, *[(normal(3), np.int32(n)) for n in (3, 0, 4)])


def test_stages_inside_a_loop_and_a_branch():
    def function(x, flag):
        def body(i, total):
            kept = tf.cond(flag, lambda: positives(x - tf.cast(i, tf.float32)), lambda: x)
            return i + 1, total + tf.reduce_sum(kept) * tf.cast(tf.size(kept), tf.float32)

        return tf.while_loop(lambda i, _: i < 3, body, (0, 0.0))

    x = np.float32([0.5, 1.5, 2.5, -1])
    check_calls(function, (x, np.True_), (x, np.False_), (-x, np.True_))


def test_a_fed_size_inside_a_loop_keeps_the_loop_whole():
    def function(x, n):
        def body(i, y):
            return i + 1, y + tf.reduce_sum(tf.fill([n], y))

        return tf.while_loop(lambda i, _: i < 3, body, (0, x))

    stages = check_calls(function, (np.float32(1), np.int32(2)), (np.float32(2), np.int32(2)))
    assert ["while" in stage for stage in stages] == [True]


def test_shape_arithmetic_vanishes():
    def function(x):
        shape = tf.shape(x)
        return tf.reshape(x + 1, tf.stack([shape[0] * shape[1], -1]))

    stages = check_calls(function, (normal(2, 3, 4),), (normal(3, 5, 1),), fixed_shapes=False)
    assert len(stages) == 1
    assert not any("int32" in stage or "i32" in stage for stage in stages)


def test_a_forgotten_stage_is_built_again():
    program = Program(lambda n: tf.shape(tf.zeros([n, 0])), np.int32(0))
    model = program.model()
    for n in [*range(600), 0, 599]:
        (shape,) = model.run(dict.fromkeys(program.feeds, np.int32(n))).values()
        assert list(shape) == [n, 0]


def test_short_literals_repeat_their_last_value():
    def function(x):
        tensor = tf.make_tensor_proto([1.0])
        tensor.tensor_shape.CopyFrom(tf.TensorShape([2, 3]).as_proto())
        tensor.float_val.append(2.0)
        attrs = {
            "dtype": tf.compat.v1.AttrValue(type=tensor.dtype),
            "value": tf.compat.v1.AttrValue(tensor=tensor),
        }
        literal = x.graph.create_op("Const", [], [tf.float32], attrs=attrs).outputs[0]
        return literal * x, tf.constant(7, shape=[3, 2]), tf.constant([], shape=[0, 2])

    check(function, normal(2, 3))


def test_assertions_name_their_data():
    def function(x):
        with tf.control_dependencies([tf.debugging.Assert(x[0] > 0, ["too small:", x])]):
            return x + 1

    program = Program(function, np.float32([1, 2, 3, 4]))
    model = program.model()
    model.run(program.feeds)
    with pytest.raises(hr.Error, match=r"assertion failed: \[too small:\] \[-1 2 3\.\.\.\]"):
        model.run(dict.fromkeys(program.feeds, np.float32([-1, 2, 3, 4])))


def test_printing_keeps_its_order_across_stages(capfd):
    @tf.function
    def function(x):
        tf.print("before", x)
        tf.print("count", tf.size(positives(x)))
        tf.print("after")
        return x

    program = Program(function, np.float32([1, -2]))
    program.model().run(program.feeds)
    assert capfd.readouterr().err.endswith("before [1 -2]\ncount 1\nafter\n")


def sparse_step(update, also=lambda distinct: ()):
    """Sums the rows for each distinct id, as optimisers do, and passes the sums to `update`."""

    def function(ids, rows):
        table, slot = (tf.Variable(normal(6, 2, seed=seed) ** 2) for seed in (1, 2))
        distinct, places = tf.unique(ids)
        sums = tf.math.unsorted_segment_sum(rows, places, tf.shape(distinct)[0])
        with tf.control_dependencies([table.initializer, slot.initializer]):
            step = update(table, slot, distinct, sums)
        with tf.control_dependencies([step]):
            return table.read_value(), slot.read_value(), also(distinct)

    return function


def adagrad(table, slot, ids, sums):
    with tf.control_dependencies([slot.scatter_add(tf.IndexedSlices(tf.square(sums), ids))]):
        change = (1 - sums) / tf.sqrt(tf.gather(slot, ids) + 0.1)
    return table.scatter_add(tf.IndexedSlices(change, ids))


def fused_momentum(table, slot, ids, sums):
    return tf.raw_ops.ResourceSparseApplyMomentum(
        var=table.handle, accum=slot.handle, lr=0.1, grad=sums, indices=ids, momentum=0.9
    )


SPARSE_CALLS = [(np.int32(ids), normal(4, 2)) for ids in ([3, 1, 3, 5], [2] * 4, [0, 1, 2, 4])]


@pytest.mark.parametrize("update", [adagrad, fused_momentum])
def test_a_sparse_update_has_one_plan_for_any_number_of_distinct_ids(update):
    function = sparse_step(update)
    stages = check_calls(function, *SPARSE_CALLS)
    assert len(stages) == len(check_calls(function, SPARSE_CALLS[0], SPARSE_CALLS[0]))
    for bad in (-1, 6):
        check_error(function, np.int32([1, 1, bad]), normal(3, 2), match=str(bad))


def test_the_number_of_distinct_ids_is_exact_where_it_shows():
    check_calls(sparse_step(adagrad, also=tf.size), *SPARSE_CALLS[:2])
