"""Loops and branches whose shapes change, or that find sizes, run inside one plan."""

import numpy as np
import pytest
import tensorflow as tf

import headrace as hr
from oracle import assert_same
from staging import compiled_stages


def whole(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(-3, 4, shape).astype(np.float32)


def compare(function, signature, calls):
    """Gives the stages that the calls built. Whole numbers make every element exact."""
    theirs, ours = tf.function(function, signature), hr.function(function, signature)
    with compiled_stages() as stages:
        for arguments in calls:
            results, expected = ours(*arguments), theirs(*arguments)
            for got, want in zip(tf.nest.flatten(results), tf.nest.flatten(expected), strict=True):
                assert_same(got.numpy(), want.numpy())
    return stages


def loop(body, state, steps):
    """Runs `state = body(i, *state)`, where any extent of the state may change."""
    invariants = [tf.TensorShape([None] * len(x.shape)) for x in state]
    return tf.while_loop(
        lambda i, *_: i < steps,
        lambda i, *rest: [i + 1, *body(i, *rest)],
        [0, *state],
        [tf.TensorShape([]), *invariants],
    )[1:]


ROWS = tf.TensorSpec([None, 4])
STEPS = tf.TensorSpec([], tf.int32)
GROWING_CALLS = [(whole(n, 4), np.int32(t)) for n, t in [(3, 5), (2, 0), (7, 70), (5, 1), (31, 3)]]


def test_a_cache_that_grows_is_one_stage_and_is_appended_in_place(tmp_path, monkeypatch):
    def decode(prompt, steps):
        def step(_, cache, x):
            scores = tf.matmul(x, cache, transpose_b=True)
            x = (scores @ cache) % 5
            return tf.concat([cache, x], 0), x

        return loop(step, [prompt, prompt[:1]], steps)

    assert len(compare(decode, [ROWS, STEPS], GROWING_CALLS)) == 1
    monkeypatch.setenv("HEADRACE_DUMP", str(tmp_path))
    hr.function(decode, [ROWS, STEPS])(*GROWING_CALLS[0])
    (rewritten,) = tmp_path.glob("*.append_in_place.txt")
    assert "= concat" not in rewritten.read_text()


@pytest.mark.parametrize("dtype", [tf.float32, tf.int64, tf.string])
def test_caches_may_start_empty_and_grow_along_an_inner_axis(dtype):
    def decode(x, steps):
        def step(i, keys, mask):
            row = tf.reshape(x + tf.cast(i, tf.float32), [-1, 2, 1, 2])
            row = tf.as_string(row) if dtype == tf.string else tf.cast(row, dtype)
            return tf.concat([keys, row, row], 2), tf.concat([mask, x[:, :2]], 1)

        batch = tf.shape(x)[0]
        return loop(step, [tf.zeros([batch, 2, 0, 2], dtype), tf.zeros([batch, 0])], steps)

    assert len(compare(decode, [ROWS, STEPS], GROWING_CALLS)) == 1


def test_states_that_grow_together_still_broadcast():
    def decode(x, steps):
        def step(i, values, weights, total):
            values = tf.concat([values, x[:1] + tf.cast(i, tf.float32)], 0)
            total += tf.reduce_sum(values * weights[:, None], 0)
            return values, tf.concat([weights, [2.0]], 0), total

        return loop(step, [x, tf.ones([tf.shape(x)[0] + 1]), tf.zeros([4])], steps)

    assert len(compare(decode, [ROWS, STEPS], GROWING_CALLS)) == 1


def test_the_old_cache_may_be_read_after_the_new_one():
    def decode(x, steps):
        def step(_, cache, total):
            longer = tf.concat([cache, total[None] % 3], 0)
            return longer, tf.reduce_sum(cache * tf.reduce_max(longer), 0)

        return loop(step, [x, tf.ones([4])], steps)

    assert len(compare(decode, [ROWS, STEPS], GROWING_CALLS)) == 1


def test_a_state_may_double_or_swap_with_another():
    def grow(x, steps):
        return loop(lambda _, a, b: (tf.concat([b, b + 1], 0), a), [x, x[:1]], steps % 7)

    # With two rows, the first trip leaves a shape as it was, and that has a plan of its own.
    assert len(compare(grow, [ROWS, STEPS], GROWING_CALLS)) == 2


def test_a_state_may_shrink_to_nothing():
    def sieve(x):
        def step(rest, kept):
            least = tf.reduce_min(rest)
            return tf.boolean_mask(rest, rest != least), tf.concat([kept, [least]], 0)

        unknown = [tf.TensorShape([None])] * 2
        return tf.while_loop(lambda rest, _: tf.size(rest) > 0, step, [x, tf.zeros([0])], unknown)

    calls = [(whole(n),) for n in (9, 2, 40, 5)]
    assert len(compare(sieve, [tf.TensorSpec([None])], calls)) == 1


def test_a_loop_may_append_what_a_mask_keeps():
    def collect(x, steps):
        def step(i, kept):
            return [tf.concat([kept, tf.boolean_mask(x, x[:, 0] > tf.cast(i - 3, tf.float32))], 0)]

        return loop(step, [tf.zeros([0, 4])], steps)

    assert len(compare(collect, [ROWS, STEPS], GROWING_CALLS)) == 1


def test_an_inner_loop_may_grow_what_the_outer_one_carries():
    def nested(x, steps):
        def outer(i, rows):
            return loop(lambda _, inner: [tf.concat([inner, inner[:1] + 1], 0)], [rows], i % 3)

        return loop(outer, [x], steps)

    assert len(compare(nested, [ROWS, STEPS], GROWING_CALLS)) == 1


@pytest.mark.parametrize("stride", [1, 2])
def test_a_counter_may_be_a_size(stride):
    def triangle(x, steps):
        def step(i, j, total):
            return i + 1, j + stride, total + tf.reduce_sum(tf.reshape(tf.fill([j], 2.0), [j])) * x

        return tf.while_loop(lambda i, *_: i < steps, step, [0, 0, x])[2]

    compare(triangle, [ROWS, STEPS], GROWING_CALLS)


def test_a_list_may_collect_elements_of_found_sizes():
    def collect(x):
        rows = tf.TensorArray(tf.float32, tf.shape(x)[0], infer_shape=False, element_shape=[None])
        write = lambda i, rows: (i + 1, rows.write(i, tf.boolean_mask(x[i], x[i] > 0)))
        return tf.while_loop(lambda i, _: i < tf.shape(x)[0], write, [0, rows])[1].concat()

    compare(collect, [ROWS], [(whole(n, 4),) for n in (3, 6, 2)])


def test_branches_may_give_different_shapes():
    def choose(x):
        kept, flags = tf.cond(
            tf.reduce_sum(x) > 0,
            lambda: (tf.boolean_mask(x, x[:, 0] > 2), tf.boolean_mask(x[:, 1], x[:, 0] > 2)),
            lambda: (tf.concat([x, x], 0), tf.concat([x[:, 2], x[:, 3]], 0)),
        )
        return kept * flags[:, None], tf.reduce_sum(kept, 0)

    calls = [(whole(n, 4, seed=seed),) for n in (2, 5, 30) for seed in range(4)]
    assert len(compare(choose, [ROWS], calls)) == 1


def test_a_branch_in_a_loop_may_append():
    def collect(x, steps):
        def step(i, kept):
            return [tf.cond(i % 3 == 0, lambda: tf.concat([kept, x], 0), lambda: kept + 1)]

        return loop(step, [x], steps)

    assert len(compare(collect, [ROWS, STEPS], GROWING_CALLS)) == 1


def test_what_follows_an_empty_mask_is_right():
    def reductions(x):
        kept = tf.boolean_mask(x, x[:, 0] > 2)
        gram = tf.matmul(kept, kept, transpose_a=True)
        padded = tf.pad(kept, [[1, 2], [0, 1]], constant_values=7)
        return [
            tf.reduce_sum(kept, 0) + 1,
            tf.reduce_max(kept, 0),
            tf.nn.relu(gram) + 2,
            padded * 2,
            tf.concat([x, kept], 0) - 1,
            tf.zeros_like(kept),
            tf.shape(kept),
        ]

    calls = [(whole(n, 4, seed=seed),) for n in (2, 3, 50) for seed in range(4)]
    assert {len(np.flatnonzero(x[:, 0] > 2)) for (x,) in calls} >= {0, 1}
    assert len(compare(reductions, [ROWS], calls)) == 1


def test_a_question_that_only_the_data_can_answer_ends_the_stage():
    def add(x):
        return tf.boolean_mask(x[:, 0], x[:, 1] > 0) + tf.boolean_mask(x[:, 2], x[:, 1] >= 1)

    compare(add, [ROWS], [(whole(n, 4),) for n in (3, 9, 20, 2)])


def test_empty_inputs_share_a_plan():
    def pooled(*parts):
        return tf.stack([tf.reduce_sum(x * 2, 0) for x in parts]), tf.concat(parts, 0)

    lengths = np.random.default_rng(0).integers(0, 4, (24, 4))
    calls = [tuple(whole(n + n // 2, 4) for n in row) for row in lengths]
    assert len(compare(pooled, [ROWS] * 4, calls)) <= 3


def test_no_bit_of_a_result_depends_on_earlier_calls():
    rng = np.random.default_rng(0)
    weights, filters = rng.normal(size=(40, 40)), rng.normal(size=(3, 3, 40, 16))

    def network(x, y):
        x = tf.nn.softmax(tf.matmul(x @ tf.cast(weights, tf.float32), y, transpose_b=True)) @ y
        image = tf.nn.conv2d(x[None], tf.cast(filters, tf.float32), 1, "SAME")
        return tf.reduce_mean(tf.abs(x) ** -1.0, [0, 1]), tf.reduce_sum(image, 1)

    signature = [tf.TensorSpec([None, None, 40])] * 2
    shapes = [(1, 9, 9), (4, 4, 4), (3, 130, 17), (1, 1, 1), (8, 8, 300), (2, 24, 24)]
    calls = [
        [rng.normal(size=(b, n, 40)).astype(np.float32) for n in lengths] for b, *lengths in shapes
    ]
    forwards, backwards = hr.function(network, signature), hr.function(network, signature)
    first = [forwards(*call) for call in calls]
    second = [backwards(*call) for call in reversed(calls)][::-1]
    for a, b in zip(tf.nest.flatten(first), tf.nest.flatten(second), strict=True):
        assert a.numpy().tobytes() == b.numpy().tobytes()


def test_a_new_shape_is_still_checked_against_the_signature():
    signature = [tf.TensorSpec([None, 4]), tf.TensorSpec([3, None])]
    total = hr.function(lambda x, y: tf.reduce_sum(x) + tf.reduce_sum(y), signature)
    for rows in (2, 5):
        assert total(tf.ones([rows, 4]), np.ones((3, rows), np.float32)) == 7 * rows
    for x, y in [([2, 5], [3, 2]), ([2, 4], [2, 2]), ([2, 4, 1], [3, 2])]:
        with pytest.raises((TypeError, ValueError)):
            total(tf.ones(x), np.ones(y, np.float32))
