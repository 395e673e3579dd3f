"""Other threads, signal handlers and child processes see variables as they do in TensorFlow."""

import contextlib
import os
import signal
import threading
from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.ops.resource_variable_ops import ResourceVariable

import headrace as hr

function = partial(hr.function, autograph=False)
SIZES = [5, 70_000]


@contextlib.contextmanager
def repeating(work):
    """Calls `work` again and again in another thread. Gives the list of its results."""
    results, errors, started, stop = [], [], threading.Event(), threading.Event()

    def repeat():
        try:
            while not stop.is_set():
                results.append(work())
                started.set()
        except Exception as error:
            errors.append(error)
            started.set()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    started.wait()
    try:
        yield results
    finally:
        stop.set()
        thread.join()
    assert errors == []


def adder(*variables):
    """A traced function that adds 1 everywhere, and returns nothing that holds a buffer."""

    @function
    def add():
        for v in variables:
            v.assign_add(tf.ones(v.shape))

    return add


def discard(_):
    return None


def their_writer(kind, v):
    """Adds 1 to the first element at least."""
    ones = tf.ones(v.shape)
    return {
        "eager": lambda: discard(v.assign_add(ones)),
        "sparse": lambda: discard(v.scatter_add(tf.IndexedSlices([1.0], [0]))),
        "tf.function": tf.function(lambda: discard(v.assign_add(ones)), autograph=False),
        "hr.function": adder(v),
    }[kind]


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("kind", ["eager", "sparse", "tf.function", "hr.function"])
def test_no_update_is_lost(kind, size):
    v = tf.Variable(tf.zeros([size]))
    add = adder(v)
    with repeating(their_writer(kind, v)) as theirs:
        for _ in range(100):
            add()
    assert v[0] == 100 + len(theirs)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("kind", ["eager", "after a gather", "tf.function", "hr.function"])
def test_a_tensor_that_was_read_is_whole_and_stays(kind, size):
    v = tf.Variable(tf.zeros([size]))
    read = {
        "eager": v.read_value,
        "after a gather": lambda: (v.sparse_read([0]), v.read_value())[1],
        "tf.function": tf.function(v.read_value, autograph=False),
        "hr.function": function(v.read_value),
    }[kind]
    with repeating(adder(v)) as steps:
        for _ in range(30):
            tensor = read()
            first, later = float(tensor[0]), len(steps) + 2
            while len(steps) < later:
                os.sched_yield()
            assert np.all(tensor.numpy() == first)


def test_a_result_stays_when_another_thread_scatters():
    v = tf.Variable(tf.zeros([5]))
    add = function(lambda: v.assign_add(tf.ones([5])))
    with repeating(their_writer("sparse", v)):
        results = [(tensor, tensor.numpy()) for tensor in (add() for _ in range(200))]
    assert all(np.array_equal(tensor, value) for tensor, value in results)


def test_variables_are_locked_in_tensorflows_order():
    variables = [tf.Variable(tf.zeros([5])) for _ in range(4)]
    w, m, v, _ = (variable.handle for variable in variables)
    rates = dict(beta1_power=0.5, beta2_power=0.5, lr=0.0, beta1=1.0, beta2=1.0, epsilon=1.0)
    stand_still = partial(tf.raw_ops.ResourceApplyAdam, var=w, m=m, v=v, grad=tf.ones([5]), **rates)
    add = adder(*reversed(variables))
    with repeating(stand_still):
        for _ in range(300):
            add()
    assert [variable[0] for variable in variables] == [300] * 4


def test_asynchronous_ops_come_first():
    v = tf.Variable(tf.zeros([300_000]))
    double = function(lambda: v.assign(v * 2)[0])
    double()
    with tf.experimental.async_scope():
        for _ in range(20):
            v.assign_add(tf.ones(v.shape))
        assert double() == 40


@pytest.mark.parametrize("count", [1, 5])
def test_variables_that_have_only_a_name(count):
    """Their handles do not lead to their locks, so ops move their values."""
    variables = []
    for i in range(count):
        handle = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[5], shared_name=f"{count}/{i}")
        handle._handle_data = tf.Variable(tf.zeros([5])).handle._handle_data
        tf.raw_ops.AssignVariableOp(resource=handle, value=tf.zeros([5]))
        variables.append(ResourceVariable(handle=handle, shape=[5], dtype=tf.float32))
    add = adder(*variables)
    add()
    held = variables[0].read_value()
    variables[0].assign_add(tf.ones([5]))
    add()
    assert [held[0], *(v[0] for v in variables)] == [1, 3] + [2] * (count - 1)


def endless_step(v):
    """Adds 1 to the variable, after a loop that ends at once for 3.0 and never for 1.0."""

    @function
    def step(start):
        (x,) = tf.while_loop(lambda x: x[0] < 2.0, lambda x: [tf.sin(x)], [tf.fill([4096], start)])
        v.assign_add(tf.ones(v.shape) + 0 * x[0])

    step(tf.constant(3.0))
    return partial(step, tf.constant(1.0))


@contextlib.contextmanager
def handling(number, handler):
    previous = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, previous)


def test_a_signal_handler_may_use_the_variables():
    v = tf.Variable(tf.zeros([300_000]))
    step, seen = endless_step(v), []

    def save_and_stop(*_):
        seen.append(v.read_value())
        v.assign_add(tf.ones(v.shape))
        raise TimeoutError

    with handling(signal.SIGUSR1, save_and_stop), pytest.raises(TimeoutError):
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGUSR1)).start()
        step()
    assert (set(seen[0].numpy()), set(v.numpy())) == ({1}, {2})


def test_a_call_goes_on_after_a_handler_has_used_its_variables():
    v = tf.Variable(tf.zeros([300_000]))
    ones, seen, within_handler = tf.ones(v.shape), [], threading.Lock()

    @function
    def step(trips):
        body = lambda i, x: (i + 1, tf.sin(x))
        _, x = tf.while_loop(lambda i, _: i < trips, body, (0, tf.ones([4096])))
        v.assign_add(ones + 0 * x[0])

    def meddle(*_):
        if hr._core.visiting() and within_handler.acquire(blocking=False):
            seen.append((v.read_value(), v.numpy()))
            v.assign_add(100 * ones)

    calls = 1
    step(tf.constant(1))
    kill = lambda: (os.kill(os.getpid(), signal.SIGUSR1), threading.Event().wait(0.02))
    with handling(signal.SIGUSR1, meddle), repeating(kill):
        while not seen:
            step(tf.constant(4**calls))
            calls += 1
    assert np.array_equal(*seen[0])
    assert set(v.numpy()) == {calls + 100}


def during_an_endless_call(v, work):
    """Gives the result of `work`, which another thread runs while this one has the variable."""
    step, results = endless_step(v), []

    def work_and_interrupt():
        try:
            results.append(work())
        finally:
            os.kill(os.getpid(), signal.SIGINT)

    threading.Timer(0.3, work_and_interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        step()
    return results[0]


def test_a_long_call_does_not_keep_a_reader_waiting_for_ever():
    v = tf.Variable(tf.zeros([5]))
    assert during_an_endless_call(v, v.numpy).tolist() == [1] * 5


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_child_inherits_no_lock():
    v = tf.Variable(tf.zeros([5]))
    add = adder(v)
    add()

    def fork():
        if (child := os.fork()) == 0:
            signal.alarm(20)
            try:
                add()
                os._exit(int(v.numpy()[0]))
            finally:
                os._exit(100)
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    assert during_an_endless_call(v, fork) == 3
