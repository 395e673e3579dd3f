"""Dense ops take sizes that depend on data, zero among them, within one stage."""

import numpy as np
import pytest
import tensorflow as tf

import headrace as hr
from oracle import FlexibleProgram, normal
from staging import check_calls

ROWS = normal(7, 6)
MASKS = [np.arange(7) < count for count in (5, 0, 1, 7, 2, 3)]


def count_of(x):
    """A number that the graph computes from elements, from 0 to the number of rows."""
    return tf.reduce_sum(tf.cast(x[:, 0] > 0, tf.int32))


def arithmetic(x):
    whole = tf.cast(x * 9, tf.int32)
    return x * x[:, :1] + ROWS[0], tf.reduce_mean(x, 0), tf.reduce_mean(whole), tf.reduce_max(x, 0)


def products(x):
    scores = tf.nn.softmax(tf.matmul(x, x, transpose_b=True))
    return scores @ x, tf.einsum("ni,nj->ij", x, x), tf.argmax(x, 1), tf.cumsum(x)


def movement(x):
    rows = tf.shape(x)[0]
    shaped = tf.reshape(x, [-1, 3]), tf.reshape(x, [rows, 2, -1]), tf.squeeze(x[:, None], 1)
    joined = tf.concat([x, ROWS, x], 0), tf.tile(x, [2, 1]), tf.pad(x, [[1, rows], [0, 2]])
    return shaped, joined, tf.transpose(x), tf.reverse(x, [0])


def sources(x):
    rows = tf.shape(x)[0]
    steps = tf.range(rows)
    noise = tf.random.stateless_uniform(tf.shape(x), [1, 2])
    return tf.one_hot(steps, rows), x + noise + tf.cast(steps, x.dtype)[:, None], tf.zeros_like(x)


def computed_sizes(x):
    k = count_of(x)
    made = tf.fill([k, 2], 1.5), tf.range(k), tf.broadcast_to(ROWS[0], [k, 6])
    return made, tf.tile(ROWS, [k, 1]), tf.pad(x, [[k, 0], [0, 0]]), x[:k], x[k:], x[k::-2]


def slices(x):
    forwards = x[:3], x[1:], x[:-1], x[-2:], x[::2], x[1::3], x[:, -1]
    return forwards, x[::-1], x[3:0:-2], x[-2::-1], tf.slice(x, [0, 1], [-1, 2])


def behind_mask(program):
    return lambda x, mask: program(tf.boolean_mask(x, mask))


@pytest.mark.parametrize(
    "program", [arithmetic, products, movement, sources, computed_sizes, slices]
)
def test_one_stage_serves_every_count(program):
    assert len(check_calls(behind_mask(program), *((ROWS, mask) for mask in MASKS))) == 1


def test_slices_with_two_clamps_are_right_though_they_may_end_the_stage():
    def program(x):
        return x[1:4], x[: tf.shape(x)[0] - 2]

    check_calls(behind_mask(program), *((ROWS, mask) for mask in MASKS))


def test_a_free_extent_beside_an_empty_one_is_tensorflows():
    def program(x):
        return tf.reshape(tf.concat([x, x], 0), [tf.shape(x)[0], -1])

    check_calls(behind_mask(program), *((ROWS, mask) for mask in MASKS))


def test_nothing_is_checked_for_no_elements():
    def program(x):
        whole, zero = tf.cast(x, tf.int32), tf.size(x)
        return whole // zero, whole ** (zero - 1)

    check_calls(behind_mask(program), (ROWS, MASKS[1]))


@pytest.mark.parametrize(
    ("program", "match"),
    [
        (lambda x: x[0], "out of range"),
        (lambda x: x[-1], "out of range"),
        (lambda x: tf.argmax(x, 0), "empty"),
        (lambda x: tf.slice(x, [1, 0], [2, 6]), "cannot take"),
        (lambda x: tf.range(1, tf.shape(x)[0]), "negative"),
    ],
)
def test_what_needs_an_element_is_refused_without_one(program, match):
    assert len(check_calls(behind_mask(program), (ROWS, MASKS[0]), (ROWS, MASKS[3]))) == 1
    empty = FlexibleProgram(behind_mask(program), ROWS, MASKS[1])
    with empty.session() as session, pytest.raises(tf.errors.InvalidArgumentError):
        session.run(empty.outputs, empty.feeds)
    with pytest.raises(hr.Error, match=match):
        empty.model().run(empty.feeds)


def test_a_loop_slices_up_to_its_counter():
    def program(x):
        def step(i, total):
            return i + 1, total + tf.reduce_sum(x[:i], 0) * x[i]

        return tf.while_loop(lambda i, _: i < tf.shape(x)[0], step, (0, tf.zeros(6)))[1]

    check_calls(behind_mask(program), *((ROWS, mask) for mask in MASKS))


def test_a_map_takes_any_number_of_rows():
    check_calls(behind_mask(lambda x: tf.map_fn(tf.tanh, x)), *((ROWS, mask) for mask in MASKS))
