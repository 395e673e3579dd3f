"""Loops, branches, lists and their gradients, in the forms of TensorFlow 2 and TensorFlow 1."""

import contextlib

import numpy as np
import pytest
import tensorflow as tf

import headrace as hr
from oracle import Program, check, check_error, normal
from staging import check_calls, check_one_stage, tf1_control_flow, with_gradient

raw = tf.raw_ops


@pytest.fixture(params=["tf2", "tf1"])
def form(request):
    with tf1_control_flow() if request.param == "tf1" else contextlib.nullcontext():
        yield request.param


def repeat(count, step, state):
    return tf.while_loop(lambda i, _: i < count, lambda i, s: (i + 1, step(i, s)), (0, state))[1]


def test_nested_loops_and_their_gradient(form):
    def function(x, w):
        return repeat(3, lambda i, y: repeat(2, lambda j, z: tf.tanh(z @ w) + x, y) * 0.5, x)

    check_one_stage(with_gradient(function), (normal(2, 3), normal(3, 3)))


def test_scan_map_and_fold_with_gradients(form):
    def function(x, w):
        scanned = tf.scan(lambda h, row: tf.tanh(h * w + row), x, tf.zeros_like(w))
        mapped = tf.map_fn(lambda row: tf.sin(row) * w, scanned)
        return scanned, tf.foldl(lambda a, row: a * 0.5 + row, mapped)

    stage = check_one_stage(with_gradient(function), (normal(5, 3), normal(3)))
    assert "check" not in stage, "every index is a counter that stays in range"


def test_conditionals_and_their_gradient(form):
    def function(x, y):
        def inner():
            return tf.cond(y[0] > 0, lambda: tf.exp(x) * y, lambda: x - y)

        return tf.cond(x[0] > 0, inner, lambda: tf.sin(x * y))

    calls = [(np.float32([a, 2]), np.float32([b, 3])) for a in (1, -1) for b in (0.5, -0.5)]
    (check_one_stage if form == "tf2" else check_calls)(with_gradient(function), *calls)


@pytest.mark.parametrize("fixed_shapes", [True, False])
def test_branches_that_keep_different_shapes_for_their_gradients(fixed_shapes):
    def function(x):
        def step(i, y):
            def wide():
                return tf.reduce_sum(tf.sin(tf.exp(y[:, None] * x)), 0)

            return tf.cond(y[0] > 0, wide, lambda: tf.cos(tf.exp(y) * x))

        (slope,) = tf.gradients(step(0, x), x)
        return repeat(2, step, x), slope

    calls = [(np.float32([0.5, 0.2]),), (np.float32([-0.5, 0.3]),)]
    stages = check_calls(with_gradient(function), *calls, fixed_shapes=fixed_shapes, tolerance=1e-4)
    assert len(stages) == 1 or not fixed_shapes


def test_a_conditional_inside_a_loop_and_its_gradient(form):
    def function(x):
        return repeat(4, lambda i, y: tf.cond(y[0] > 0, lambda: y * x - 1, lambda: tf.cos(y)), x)

    calls = [(np.float32([0.9, 2]),), (np.float32([-2, 0.5]),)]
    (check_one_stage if form == "tf2" else check_calls)(with_gradient(function), *calls)


def test_a_loop_inside_a_conditional(form):
    def function(x, flag):
        return tf.cond(flag, lambda: repeat(3, lambda i, y: y * x, x), lambda: -x)

    check_calls(with_gradient(function), (normal(2), np.True_), (normal(2), np.False_))


def test_the_gradient_of_a_loop_that_its_data_ends(form):
    def function(x):
        return tf.while_loop(lambda y: y[0] < 10, lambda y: (y * x + 1,), (x,))

    calls = [(np.float32([start, 0.5]),) for start in (1.5, 20, 3)]
    check_calls(with_gradient(function), *calls)


def test_the_gradient_of_a_loop_with_a_fed_count(form):
    def function(x, n):
        return repeat(n, lambda i, y: tf.sin(y) * x, x)

    stages = check_calls(with_gradient(function), *[(normal(3), np.int32(n)) for n in (3, 0, 1)])
    assert not any("extern" in stage for stage in stages)


def test_arrays_that_grow_or_are_ragged(form):
    def function(x, n):
        growing = tf.TensorArray(tf.float32, 0, dynamic_size=True)
        growing = repeat(n, lambda i, a: a.write(i, x * tf.cast(i, tf.float32)), growing)
        ragged = tf.TensorArray(tf.float32, n, infer_shape=False)
        ragged = repeat(n, lambda i, a: a.write(i, x[: i + 1]), ragged)
        return growing.stack(), growing.size(), ragged.concat()

    check_calls(function, (normal(4), np.int32(3)), (normal(4), np.int32(1)))


def test_array_methods_and_their_gradients(form):
    def function(x, order):
        def fresh(size, **options):
            return tf.TensorArray(tf.float32, size, clear_after_read=False, **options)

        scattered = fresh(4).scatter(order, x)
        pieces = fresh(2, infer_shape=False).split(x, [1, 3])
        halves = fresh(2).split(x, [2, 2])
        written = fresh(2).write(1, x[0]).write(0, x[2] * x[1])
        return (
            scattered.gather([3, 0]),
            scattered.read(order[0]) * scattered.read(1),
            pieces.read(1),
            pieces.concat(),
            halves.concat(),
            written.stack(),
            fresh(4).unstack(x).read(2),
        )

    check(with_gradient(function), normal(4, 3), np.int32([2, 0, 3, 1]))


def test_reading_outside_an_array_is_an_error(form):
    def function(x, i):
        return tf.TensorArray(tf.float32, 3).unstack(x).read(i)

    check_error(function, normal(3, 2), np.int32(3), match="no element 3 in a list of 3")


def test_a_loop_that_reads_past_its_array_is_an_error(form):
    def function(x):
        rows = tf.TensorArray(tf.float32, 3).unstack(x)
        return repeat(4, lambda i, total: total + tf.reduce_sum(rows.read(i)), 0.0)

    check_error(function, normal(3, 2), match="no element 3")


def test_variables_in_loops_and_branches(form):
    def function(x):
        total = tf.compat.v1.Variable(tf.zeros([2]), use_resource=form == "tf2")

        def add():
            return tf.identity(
                raw.AssignAdd(ref=handle, value=x) if form == "tf1" else total.assign_add(x)
            )

        def step(i, y):
            return y + tf.cond(tf.equal(i % 2, 0), add, lambda: x * 2)

        with tf.control_dependencies([total.initializer]):
            start = (tf.constant(0), tf.identity(x))
            if form == "tf1":  # A reference may enter a loop only once it has a value.
                handle = raw.RefIdentity(input=total._ref())
        body = lambda i, y: (i + 1, step(i, y))  # noqa: E731
        _, y = tf.while_loop(lambda i, _: i < 5, body, start, parallel_iterations=1)
        with tf.control_dependencies([y]):
            return tf.identity(total.read_value())

    check(function, normal(2), calls=2)


def test_case_takes_the_last_branch_out_of_range():
    def function(x, i):
        return tf.switch_case(i, [lambda: x + 1, lambda: x * x, lambda: tf.exp(x)])

    check_one_stage(with_gradient(function), *[(normal(3), np.int32(i)) for i in (0, 1, 2, 7, -1)])


def test_branches_with_different_shapes():
    def function(x, flag, scale):
        chosen = tf.cond(flag, lambda: x[:2], lambda: tf.tile(x, [2]))
        return chosen, tf.cond(scale > 0, lambda: x[:1] * scale, lambda: x)

    x = normal(3)
    check_calls(function, (x, np.True_, np.float32(2)), (x, np.False_, np.float32(-1)))


def test_a_bad_branch_or_body_fails_only_if_it_runs():
    def function(x, flag, n):
        shape = tf.compat.v1.placeholder_with_default([7], [None])

        def bad(*_):
            return tf.reduce_sum(tf.reshape(x, shape))

        return tf.cond(flag, bad, lambda: x[0]), repeat(n, bad, 1.0)

    check_calls(function, (normal(3), np.False_, np.int32(0)))
    check_error(function, normal(3), np.True_, np.int32(0), match="Reshape")
    check_error(function, normal(3), np.False_, np.int32(1), match="Reshape")


def test_trips_are_counted_for_any_condition_without_inputs():
    def function(x):
        times = tf.constant([0.0, 0.1, 0.25, 0.5, 0.8, 1.0, 1.5])
        _, _, timed = tf.while_loop(
            lambda i, t, _: t < 0.9,
            lambda i, t, y: (i + 1, times[i + 1], y * (1 + x * (times[i + 1] - t))),
            (0, 0.0, x),
        )
        _, _, both = tf.while_loop(
            lambda i, j, _: (i < 9) & (j >= 3),
            lambda i, j, y: (i + 2, j - 3, tf.sin(y) * x),
            (0, 12, x),
            maximum_iterations=100,
        )
        return timed, both

    assert "check" not in check_one_stage(with_gradient(function), (normal(3),))


def test_a_bounded_loop_that_may_end_early():
    def function(x):
        return tf.while_loop(lambda y: y[0] < 9, lambda y: (y * x,), (x,), maximum_iterations=4)

    calls = [(np.float32([start, 0.5]),) for start in (1.1, 2.5, 10)]
    check_one_stage(with_gradient(function), *calls)


def test_lists_of_lists_and_lists_through_branches():
    def function(x):
        def step(i, rows):
            return tf.cond(x[i, 0] > 0, lambda: rows.write(i, x * x[i]), lambda: rows.write(i, -x))

        blocks = repeat(2, step, tf.TensorArray(tf.float32, 2)).stack()
        return tf.map_fn(lambda block: tf.scan(lambda a, row: tf.sin(a) * row, block), blocks)

    check_one_stage(with_gradient(function), (np.float32([[1, 2], [-0.5, 0.3]]),), tolerance=1e-4)


def test_second_derivatives_of_a_loop():
    def function(x):
        (slope,) = tf.gradients(repeat(3, lambda i, y: tf.sin(y) * x, x), x)
        return slope, tf.gradients(slope, x)

    check(function, normal(2))


def test_lstm_training_is_one_stage():
    import keras

    layer = keras.layers.LSTM(3, return_sequences=True)
    layer.build((2, 5, 4))
    shapes = [tuple(weight.shape) for weight in layer.trainable_variables]

    def function(x, *weights):
        return layer.stateless_call(weights, [v.numpy() for v in state], x)[0]

    state = []
    layer._seed_generators.clear()
    layer.cell._seed_generators.clear()
    arguments = (normal(2, 5, 4), *(normal(*shape) * 0.3 for shape in shapes))
    check_one_stage(with_gradient(function), arguments, tolerance=1e-4)


@pytest.mark.parametrize("packed", [False, True])
def test_list_ops(packed):
    def function(x, i):
        kind = {"element_dtype": tf.float32}

        def hide(handle):
            return tf.reshape(handle, [1])[0] if packed else handle

        def stack(handle):
            return raw.TensorListStack(input_handle=handle, element_shape=[2], **kind)

        rows = hide(raw.TensorListFromTensor(tensor=x, element_shape=[2]))
        empty = hide(raw.EmptyTensorList(element_shape=[-1], max_num_elements=-1, **kind))
        pushed = raw.TensorListPushBack(input_handle=empty, tensor=x[0])
        rest, last = raw.TensorListPopBack(input_handle=rows, element_shape=-1, **kind)
        shorter = raw.TensorListResize(input_handle=rows, size=1)
        grown = raw.TensorListSetItem(
            input_handle=rest, index=4, item=last, resize_if_index_out_of_bounds=True
        )
        lists = [
            raw.TensorListPushBack(input_handle=pushed, tensor=x[1]),
            raw.TensorListPushBack(input_handle=rest, tensor=x[0]),
            raw.TensorListSetItem(input_handle=rows, index=i, item=-last),
            raw.TensorListResize(input_handle=shorter, size=3),
            raw.TensorListScatterV2(tensor=x, indices=[4, 0, 2], element_shape=-1, num_elements=-1),
            raw.TensorListScatterIntoExistingList(input_handle=rows, tensor=x[:2], indices=[3, 1]),
            raw.TensorListConcatLists(input_a=rows, input_b=rest, **kind),
            raw.ZerosLike(x=rows),
            raw.AddN(inputs=[rows, rows, raw.ZerosLike(x=rows)]),
            hide(raw.TensorListReserve(element_shape=-1, num_elements=2, **kind)),
            grown,
        ]
        return (
            [stack(handle) for handle in lists],
            raw.TensorListLength(input_handle=grown),
            raw.TensorListGather(input_handle=grown, indices=[4, 3, i], element_shape=-1, **kind),
            raw.TensorListElementShape(input_handle=pushed, shape_type=tf.int64),
            raw.TensorListConcat(input_handle=rows, element_shape=[None], **kind),
        )

    check(function, normal(3, 2), np.int32(1))


def test_popping_an_empty_list_is_an_error():
    def function(x):
        rows = raw.TensorListFromTensor(tensor=x, element_shape=-1)
        return raw.TensorListPopBack(input_handle=rows, element_shape=-1, element_dtype=x.dtype)[1]

    check_error(function, normal(0, 2), match="list of 0")


def test_a_function_on_an_untaken_tf1_branch_does_not_run():
    @tf.function
    def fails(x):
        tf.debugging.Assert(False, ["ran"])
        return x

    def function(x, flag):
        return tf.cond(flag, lambda: fails(x), lambda: x + 1)

    with tf1_control_flow():
        program = Program(function, normal(2), np.False_)
    model = program.model()
    np.testing.assert_array_equal(model.run(program.feeds)[program.outputs[0]], normal(2) + 1)
    with pytest.raises(hr.Error, match="ran"):
        model.run(dict(zip(program.feeds, (normal(2), np.True_), strict=True)))


def test_the_cpu_alternative_of_a_function_is_chosen():
    def traced(factor, device):
        attributes = {"api_implements": "scale", "api_preferred_device": device}
        function = tf.function(lambda x: x * factor, experimental_attributes=attributes)
        return function.get_concrete_function(tf.TensorSpec([], tf.float32))

    def function(x):
        traced(3.0, "CPU").add_to_graph()
        index = raw.DeviceIndex(device_names=["GPU", "CPU"])
        missing = lambda: raw.Timestamp() * tf.cast(tf.numpy_function(abs, [x], x.dtype), "double")  # noqa: E731
        branches = [missing, lambda: tf.constant(1, tf.float64), missing]
        return traced(2.0, "GPU")(x), tf.switch_case(index, branches)

    program = Program(function, np.float32(1))
    assert list(program.model().run(program.feeds).values()) == [3, 1]


def test_a_function_that_a_server_would_batch():
    def batched(x, scale):
        @tf.nondifferentiable_batch_function(1, 10, 100)
        def layer(rows):
            return rows * scale, tf.reduce_sum(rows, 1)

        return tf.function(lambda: [2 * y for y in layer(x)])()

    check(batched, normal(3, 4), normal(4))
