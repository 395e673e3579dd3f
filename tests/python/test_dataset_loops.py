"""Loops over datasets and iterators within a function are compiled, and do what TensorFlow's do."""

import numpy as np
import pytest
import tensorflow as tf

import headrace as hr
from headrace._data.iterator import iterate

Dataset = tf.data.Dataset


def numbers():
    return Dataset.range(1, 9).shuffle(8, seed=1).map(lambda x: x * 2)


def zero():
    return tf.constant(0, tf.int64)


def plain_loop(dataset, variable):
    total = zero()
    for x in dataset:
        variable.assign(variable * 3 + x)
        total = total * 2 + x
    return total


def loop_without_state(dataset, variable):
    for x in dataset:
        variable.assign(variable * 3 + x)


def loop_with_break(dataset, variable):
    count = 0
    for x in dataset.repeat():
        variable.assign_add(x)
        count += 1
        if x == 6:
            break
    return count


def epochs(dataset, variable):
    for epoch in tf.range(3, dtype=tf.int64):
        for step, batch in enumerate(dataset.batch(3)):
            variable.assign(variable * 2 + batch[0] * step + epoch)


def nested_loops(dataset, variable):
    for x in dataset.take(3):
        for y in Dataset.range(x).map(lambda y: y + x).skip(1):  # noqa: B023
            variable.assign((variable * 3 + y) % 1009)


def dataset_made_within(dataset, variable):
    made = Dataset.from_tensor_slices(tf.range(6, dtype=tf.int64) + variable).shuffle(4, seed=2)
    for _ in tf.range(2):
        for x, y in zip(made, dataset):
            variable.assign((variable * 3 + x * y) % 1009)


def growing_results(dataset, variable):
    rows, joined = tf.TensorArray(tf.int64, 3), tf.zeros([0], tf.int64)
    for i, batch in enumerate(dataset.batch(3)):
        rows = rows.write(tf.cast(i, tf.int32), tf.reduce_sum(batch))
        joined = tf.concat([joined, batch], 0)
    return rows.stack(), joined


def random_draws(dataset, variable):
    outside = tf.random.uniform([], 0, 99, tf.int64, seed=1)
    for _ in tf.range(2):
        for x in dataset:
            if x > 4:
                draws = tf.random.uniform([x], 0, 99, tf.int64, seed=2)
                variable.assign((variable * 3 + tf.reduce_sum(draws)) % 1009)
    return outside


def reduction(dataset, variable):
    return dataset.reduce(zero(), lambda total, x: total * 2 + x + variable), len(dataset)


def own_iterator(dataset, variable):
    iterator = iter(dataset)
    first = next(iterator)
    for x in iterator:
        variable.assign(variable * 3 + x)
    return first, iterator.get_next_as_optional().has_value()


def outcome(wrap, function, make=numbers):
    variable, dataset, compiled = tf.Variable(zero()), make(), wrap(function)
    results = [(compiled(dataset, variable), variable.numpy()) for _ in range(3)]
    return tf.nest.map_structure(lambda x: np.asarray(x).tolist(), results)


@pytest.mark.parametrize(
    "function",
    [
        plain_loop,
        loop_without_state,
        epochs,
        nested_loops,
        dataset_made_within,
        growing_results,
        random_draws,
        reduction,
        own_iterator,
    ],
)
def test_loops(function):
    assert outcome(hr.function, function) == outcome(tf.function, function)


def test_a_break():
    make = lambda: Dataset.range(1, 9).shuffle(8, seed=1, reshuffle_each_iteration=False)
    assert outcome(hr.function, loop_with_break, make) == outcome(
        tf.function, loop_with_break, make
    )


def test_datasets_that_are_empty_or_fed_by_tensorflow():
    spec = tf.TensorSpec([], tf.int64)
    generated = lambda: Dataset.from_generator(lambda: range(5), output_signature=spec)
    for make in lambda: Dataset.range(0), generated, lambda: generated().map(tf.square):
        assert outcome(hr.function, plain_loop, make) == outcome(tf.function, plain_loop, make)


def test_a_captured_dataset_outlives_its_object():
    def results(wrap):
        variable, holder = tf.Variable(zero()), [numbers()]
        compiled = wrap(lambda: plain_loop(holder.pop(), variable))
        return [int(compiled()) for _ in range(3)]

    assert results(hr.function) == results(tf.function)


@pytest.mark.parametrize("start", [iter, iterate])
def test_iterators_that_are_passed(start):
    table = tf.lookup.StaticHashTable(
        tf.lookup.KeyValueTensorInitializer(np.int64([2, 4]), np.int64([20, 40])), 1
    )

    def results(wrap, start):
        variable, iterator = tf.Variable(zero()), start(numbers())
        step = wrap(lambda given: variable.assign_add(table.lookup(next(given))))
        return [
            int(x) for x in (step(iterator), next(iterator), wrap(plain_loop)(iterator, variable))
        ]

    assert results(hr.function, start) == results(tf.function, iter)


def test_an_error_of_the_pipeline_is_raised(tmp_path):
    (tmp_path / "bad").write_bytes(b"this is no TFRecord file")
    lengths = tf.data.TFRecordDataset(str(tmp_path / "bad")).map(lambda x: tf.size(x, tf.int64))
    with pytest.raises(tf.errors.DataLossError, match="bad"):
        hr.function(plain_loop)(lengths, tf.Variable(zero()))


def test_a_pipeline_that_reads_what_the_loop_writes(monkeypatch):
    monkeypatch.delenv("HEADRACE_STRICT")
    options = tf.data.Options()
    options.autotune.enabled = False

    def result(wrap):
        variable = tf.Variable(zero())
        dataset = Dataset.range(5).map(lambda x: x + variable).with_options(options)
        return int(wrap(lambda: plain_loop(dataset, variable))())

    with pytest.warns(hr.FallbackWarning, match="the functions of its dataset"):
        assert result(hr.function) == result(tf.function)


def test_a_generator_sees_what_the_loop_has_written():
    options = tf.data.Options()
    options.autotune.enabled = False

    def result(wrap):
        variable, spec = tf.Variable(zero()), tf.TensorSpec([], tf.int64)
        values = lambda: (variable.numpy() + 1 for _ in range(5))
        dataset = Dataset.from_generator(values, output_signature=spec).with_options(options)
        return int(wrap(plain_loop)(dataset, variable))

    assert result(hr.function) == result(tf.function)
