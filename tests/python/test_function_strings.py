"""Strings under `hr.function`: those that it copies, and those that it only moves."""

import gc

import numpy as np
import pytest
import tensorflow as tf

import headrace as hr
from oracle import check, integers


def texts(*shape, seed=0):
    """Strings on both sides of the lengths that either library stores inline."""
    lengths = np.array([0, 1, 15, 16, 22, 23, 600])[integers(*shape, high=7, seed=seed)]
    words = [(b"\xff" + b"%d\0" % i * 600)[:length] for i, length in enumerate(lengths.flat)]
    return np.array(words, object).reshape(shape)


def assert_agree(body, *calls, **options):
    ours, theirs = (f(body, autograph=False, **options) for f in (hr.function, tf.function))
    for arguments in calls:
        pairs = (tf.nest.flatten(f(*arguments), expand_composites=True) for f in (ours, theirs))
        for got, want in zip(*pairs, strict=True):
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            assert np.array_equal(got.numpy(), want.numpy())


def moves(x, rows):
    ragged = tf.RaggedTensor.from_tensor(x, lengths=tf.range(tf.shape(x)[0]) % 5)
    sparse = ragged.to_sparse()
    return [
        tf.transpose(x),
        x[::-1, 1::2],
        tf.unstack(x[:3], 3),
        tf.concat([x, tf.fill(tf.shape(x), "filler")], 1),
        tf.stack([x, tf.zeros_like(x)], -1),
        tf.pad(x, [[1, 2], [0, 1]], constant_values="-"),
        tf.tile(x, [1, 2]),
        [tf.gather(x, rows % 7, axis=axis) for axis in (0, 1)],
        tf.where(rows[0] % 2 == tf.range(7) % 2, x, "other"),
        tf.one_hot(rows, 9, "on", "off"),
        tf.tensor_scatter_nd_update(x, [[2], [0]], x[3:5]),
        tf.dynamic_stitch([tf.range(3) * 2], [x[:3]]),
        tf.gather(ragged, rows).to_tensor(),
        tf.sparse.to_dense(tf.sparse.fill_empty_rows(sparse, "none")[0]),
    ]


def test_strings_that_are_only_moved():
    signature = [tf.TensorSpec([None, 7], tf.string), tf.TensorSpec([None], tf.int32)]
    calls = [(tf.constant(texts(n, 7)), integers(n, high=n)) for n in (400, 8)]
    assert_agree(moves, *calls, (texts(8, 7, seed=1), calls[1][1]), input_signature=signature)


def test_the_same_moves_on_the_engines_own_strings():
    check(moves, texts(400, 7), integers(400, high=400))


def test_moved_strings_beside_others_that_are_read():
    captured = tf.constant(texts(50, seed=2))

    def body(ids, words, scores):
        best = tf.math.top_k(scores + tf.cast(tf.strings.length(words), tf.float32), 5).indices
        return tf.gather(captured, best), tf.gather(ids, best), ids[:0], words[::-1], words + "!"

    scores = np.linspace(0, 1, 50, dtype=np.float32)
    assert_agree(body, *[(tf.constant(texts(50, seed=i)), texts(50), scores) for i in (3, 4)])


def test_a_result_outlives_the_input_whose_strings_it_shares():
    given = texts(3, 401)
    rows = hr.function(tf.unstack, autograph=False)(tf.constant(given))
    gc.collect()
    others = [tf.constant(texts(3, 401, seed=seed)) for seed in (1, 2)]
    for row, want in zip(rows, given, strict=True):
        assert np.array_equal(tf.concat([row, others[0][0]], 0).numpy()[:401], want)


def test_a_bad_index_into_moved_strings():
    with pytest.raises(tf.errors.InvalidArgumentError, match="5"):
        hr.function(lambda x, i: tf.gather(x, i), autograph=False)(texts(3), np.int32([1, 5]))


def test_no_string_of_an_earlier_call_shows_in_a_later_one():
    def body(x):
        parts = tf.strings.split(x, b"\xff").values
        grams = tf.strings.ngrams(parts, 2)
        return x + x, x == "", parts, grams, tf.scatter_nd([[1]], x[:1], tf.shape(x))

    sizes = 2000, 1900, 2000
    calls = [[tf.constant(texts(size, seed=seed))] for seed, size in enumerate(sizes)]
    assert_agree(body, *calls, input_signature=[tf.TensorSpec([None], tf.string)])
