"""A decoder's caches: joined without a copy, read as far as they are filled, and reordered."""

import json
import re

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.compiler.tf2xla.python.xla import dynamic_update_slice

import headrace as hr
from oracle import assert_same, check, check_error, integers, normal
from staging import check_calls, dumped

HEADS, LENGTH, WIDTH = 2, 24, 8


def rewritten_by(name, function, *calls, **options):
    """Compares with TensorFlow, and gives the graphs that the pass has changed."""
    with dumped(name) as texts:
        check(function, *calls[0], **options)
    if len(calls) > 1:
        check_calls(function, *calls, **options)
    return texts


def is_shortened(texts):
    """Whether no product gives a score for each row of the cache."""
    whole = rf"= dot .*, ({LENGTH}|{LENGTH + 1})\]"
    return len(texts) == 1 and not re.search(whole, texts[0])


def joined_sizes(text):
    shapes = re.findall(r"= concat .*: \w+(\[.*?\])", text)
    return [np.prod(json.loads(shape)) for shape in shapes]


@pytest.mark.parametrize("on_the_left", [False, True])
@pytest.mark.parametrize("first", [1, 20])
def test_products_read_the_parts_of_a_concatenation(on_the_left, first):
    def attend(query, old, new):
        keys = tf.concat([old, new], 1)
        slices = keys[:, :first], keys[:, first:][:, ::-1]
        if on_the_left:
            scores = tf.matmul(keys, query, transpose_b=True)
            return scores, tf.matmul(keys, scores, transpose_a=True), slices
        scores = tf.matmul(query, keys, transpose_b=True)
        return scores, scores @ keys, slices

    shapes = [(HEADS, rows, WIDTH) for rows in (1, first, LENGTH - first)]
    (text,) = rewritten_by("split_joins", attend, [normal(*shape) for shape in shapes])
    assert max(joined_sizes(text)) == HEADS * LENGTH


@pytest.mark.parametrize("other_reader", [tf.identity, tf.exp, lambda keys: keys[:, 1:]])
def test_a_concatenation_stays_if_anything_needs_it_whole(other_reader):
    def attend(query, old, new):
        keys = tf.concat([old, new], 1)
        return tf.matmul(query, keys, transpose_b=True), other_reader(keys)

    arguments = [normal(HEADS, rows, WIDTH) for rows in (1, LENGTH, 2)]
    assert not rewritten_by("split_joins", attend, arguments)


def decoder(offset=lambda i: i, step=1, fill=0.0, change=tf.identity, writes_first=False):
    """Starts from three rows of keys, and writes one more in each trip."""

    def decode(prompt, query, trips):
        def body(i, cache, query, total):
            position = tf.stack([0, offset(i), 0])
            updated = dynamic_update_slice(change(cache), tf.tanh(query), position)
            keys = updated if writes_first else tf.concat([cache, query], 1)
            scores = tf.matmul(query, keys, transpose_b=True)
            return i + step, updated, tf.nn.softmax(scores) @ keys + 0.5, total + scores

        padding = [[0, 0], [0, LENGTH - tf.shape(prompt)[1]], [0, 0]]
        cache = tf.pad(prompt, padding, constant_values=fill)
        cache = tf.ensure_shape(cache, [HEADS, LENGTH, WIDTH])
        query = tf.ensure_shape(query, [HEADS, 1, WIDTH])
        total = tf.zeros([HEADS, 1, LENGTH + (not writes_first)])
        state = tf.shape(prompt)[1], cache, query, total
        return tf.while_loop(lambda *_: True, body, state, maximum_iterations=trips)[1:]

    return decode


def calls(*trips, rows=3):
    return [(normal(HEADS, rows, WIDTH), normal(HEADS, 1, WIDTH), np.int32(n)) for n in trips]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"writes_first": True},
        {"offset": lambda i: 2 * i + 4},
        pytest.param({"offset": lambda i: i - 3}, marks=pytest.mark.slow),
        pytest.param({"offset": lambda i: 7, "step": 3}, marks=pytest.mark.slow),
        {"change": lambda cache: tf.gather(cache, [1, 1])},
    ],
)
def test_only_the_filled_rows_are_read(options):
    # The longest call runs past the end of the cache, where the offset is clamped.
    texts = rewritten_by("skip_padding", decoder(**options), *calls(5, 0, LENGTH + 3))
    assert is_shortened(texts)


@pytest.mark.parametrize(
    "options",
    [
        {"fill": 0.25},
        {"step": -1},
        {"offset": lambda i: i * i},
        {"offset": lambda i: 30 - i},
        {"offset": lambda i: (i + 2**30) * 2 + 2**31 - 1},
        {"change": lambda cache: cache + 1},
        {"change": lambda cache: tf.reverse(cache, [1])},
    ],
)
def test_rows_that_may_not_be_zero_are_read(options):
    assert not is_shortened(rewritten_by("skip_padding", decoder(**options), *calls(9)))


@pytest.mark.parametrize("fill", [0.0, 0.25])
def test_a_decoder_inside_a_branch_and_a_loop(fill):
    def twice(prompt, query, trips):
        def turn(i, query):
            return i + 1, tf.cond(
                trips > i, lambda: decoder(fill=fill)(prompt, query, trips + i)[1], lambda: -query
            )

        query = tf.while_loop(lambda i, _: i < 3, turn, (0, query))[1]
        return tf.boolean_mask(query, query > 0.5)

    check_calls(twice, *calls(2, 0, 7))


def test_an_offset_that_grows_by_a_found_size_is_no_counter():
    def decode(prompt, mask):
        def body(trip, i, cache, query):
            query = tf.tanh(tf.matmul(query, cache, transpose_b=True) @ cache + 1)
            cache = dynamic_update_slice(cache, query, tf.stack([0, i, 0]))
            return trip + 1, i + tf.shape(tf.where(mask[trip]))[0], cache, query

        cache = tf.pad(prompt, [[0, 0], [0, LENGTH - 3], [0, 0]])
        return tf.while_loop(lambda trip, *_: trip < 4, body, (0, 3, cache, prompt[:, :1]))[2:]

    check(decode, normal(HEADS, 3, WIDTH), np.arange(9) < np.int32([[9], [5], [0], [1]]))


@pytest.mark.parametrize("special", [np.nan, np.inf])
def test_skipped_rows_still_spread_a_nan(special):
    def decode(prompt, query, weights):
        def body(i, cache, scores, sums):
            scores += tf.matmul(query, cache, transpose_b=True)
            sums += weights @ cache
            return i + 1, dynamic_update_slice(cache, prompt[:, :1], [0, i, 0]), scores, sums

        cache = tf.pad(prompt, [[0, 0], [0, LENGTH - 3], [0, 0]])
        state = 3, cache, tf.zeros_like(weights), tf.zeros_like(query)
        return tf.while_loop(lambda i, *_: i < 6, body, state)[2:]

    query, weights = normal(HEADS, 1, WIDTH), normal(HEADS, 1, LENGTH)
    query[0, 0, 2] = weights[0, 0, 1] = weights[1, 0, -1] = special
    texts = rewritten_by("skip_padding", decode, (normal(HEADS, 3, WIDTH), query, weights))
    assert is_shortened(texts)


def test_one_plan_fills_a_cache_from_prompts_of_any_length():
    prompts = [calls(6, rows=rows)[0] for rows in (3, 9, 5)]
    assert len(check_calls(decoder(), *prompts, fixed_shapes=False)) == 1


def reorder_beams(x, weights, orders):
    keys = tf.tanh(tf.repeat(x[:, None], 3, 1) @ weights)
    keys = tf.gather(keys, orders[0], batch_dims=1)

    def body(i, keys, total):
        return i + 1, tf.gather(keys, orders[i], batch_dims=1), tf.sin(total) + keys

    return tf.while_loop(lambda i, *_: i < 4, body, (1, keys, tf.zeros_like(keys)))[1:]


@pytest.mark.parametrize("batch", [1, 2])
def test_equal_rows_are_not_reordered(batch):
    arguments = normal(batch, 5, 4), normal(4, 6), integers(4, batch, 3, high=3)
    (text,) = rewritten_by("skip_reorders", reorder_beams, arguments)
    assert not re.search(r"= gather .*float32", text.split("= while")[1])
    check_error(reorder_beams, *arguments[:2], arguments[2] + 1, match="3")


def test_rows_that_differ_are_reordered():
    def across_the_batch(x, order):
        return tf.gather(tf.reshape(tf.repeat(x[:, None], 3, 1), [6, 5]), order)

    orders = integers(4, 2, 3, high=3)
    weights_by_beam = normal(2, 5, 4), normal(3, 4, 6), orders
    assert not rewritten_by("skip_reorders", reorder_beams, weights_by_beam)
    order = integers(2, 3, high=6)
    assert not rewritten_by("skip_reorders", across_the_batch, (normal(2, 5), order))


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("order", [(1, 2, 3, 0), (0, 1, 3, 2), (2, 1, 0, 3), (2, 3, 1, 0)])
def test_a_batched_gather_of_a_transpose(batch, order):
    shape = np.int32([batch, 3, 4, 5])[np.argsort(order)]
    check(
        lambda x, picks: tf.gather(tf.transpose(x, order), picks, batch_dims=1),
        normal(*shape),
        integers(batch, 6, high=3),
    )


def test_only_the_last_token_of_an_open_sequence_is_projected():
    weights = tf.constant(normal(8, 50))
    last = hr.function(lambda x: tf.tanh(x @ weights)[:, -1], [tf.TensorSpec([2, None, 8])])
    with dumped("narrow_slices") as texts:
        for length in 5, 9:
            x = normal(2, length, 8)
            assert_same(last(x).numpy(), last.python_function(x).numpy())
    (text,) = texts
    assert re.search(r"= dot .*\[1, 2, 50\]", text)


def test_paddings_may_be_scattered_sizes():
    def padded(x):
        return tf.pad(x, tf.scatter_nd([[1, 1], [1, 1]], [20 - tf.shape(x)[1], 2], (2, 2)))

    assert len(check_calls(padded, *[[normal(2, n)] for n in (3, 7, 5)], fixed_shapes=False)) == 1


def test_a_table_that_a_check_reads_is_computed_before_the_loop():
    def run(table, x):
        def body(i, x):
            distances = tf.abs(tf.range(80)[:, None] - tf.range(80)) // 10
            return i + 1, x + tf.gather(table, distances)[i]

        return tf.while_loop(lambda i, x: tf.reduce_sum(x) < 500, body, (0, x))

    (text,) = rewritten_by("plan", run, (normal(8) ** 2 + 1, normal(80)))
    assert not re.search(r"^ +(eltwise|reduction) \[80, 80\]", text, re.M)


def test_a_variable_is_packed_once_for_a_loop_and_the_step_before_it():
    weights = tf.Variable(normal(32, 32) / 6)

    def step(x):
        return [tf.tanh(tf.matmul(x, weights, transpose_b=True))]

    def run(x, trips):
        return tf.while_loop(lambda x: True, step, step(x), maximum_iterations=trips)[0]

    compiled, arguments = (
        hr.function(run, autograph=False),
        (tf.constant(normal(1, 32)), tf.constant(3)),
    )
    for _ in range(2):
        with hr.profile() as report:
            assert_same(compiled(*arguments).numpy(), run(*arguments).numpy())
        assert report.to_dict()["compile"]["packings"]["count"] == 1
        weights.assign(-weights)
