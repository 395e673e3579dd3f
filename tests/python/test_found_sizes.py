"""An op whose data decides the size of its result ends no stage, even when that size is zero."""

import numpy as np
import pytest
import tensorflow as tf

import headrace as hr
import streams
from oracle import assert_same, check_error, normal
from staging import check_calls, compiled_stages

ROWS = normal(6, 3, seed=1)
TABLE = normal(9, 4, seed=2)
BOXES = np.array([[0, i, 1, i + 4] for i in range(6)], np.float32)

# Each program keeps the positive elements: several, none, one, and then all of them.
NUMBERS = [[3, 0, 3, 7, 0, 1], [0, 0, 0, 0, 0, 0], [0, 0, 5, 0, 0, 0], [8, 2, 2, 4, 8, 2]]
TEXTS = [["a b", "", "c a a"], ["", "", ""], ["", "z", ""], ["q r s t u", "é", "q q"]]


def kept(x):
    return tf.boolean_mask(x, x > 0)


def kept_rows(x):
    return tf.boolean_mask(ROWS, x > 0)


def as_sparse(x):
    return tf.sparse.from_dense(tf.reshape(x, [3, 2]))


def merged_gradient(x):
    distinct, places = tf.unique(kept(x))
    sums = tf.math.unsorted_segment_sum(kept_rows(x), places, tf.shape(distinct)[0])
    return tf.tensor_scatter_nd_sub(TABLE[:, :3], distinct[:, None], sums)


def weighted_bags(x):
    ids = as_sparse(tf.cast(x, tf.int64))
    weights = ids.with_values(tf.cast(ids.values, tf.float32))
    return tf.nn.safe_embedding_lookup_sparse(tf.constant(TABLE), ids, weights)


def suppressed(x):
    chosen = tf.image.non_max_suppression(BOXES, tf.cast(x, tf.float32), 4, score_threshold=0.5)
    return tf.gather(BOXES, chosen) * 2


OF_NUMBERS = {
    "where": lambda x: tf.where(tf.reshape(x, [2, 3]) > 0) + 1,
    "mask": lambda x: tf.reduce_sum(kept_rows(x), 0),
    "unique": lambda x: tuple(tf.unique(kept(x))),
    "unique_floats": lambda x: tuple(tf.unique_with_counts(tf.cast(kept(x), tf.float32))),
    "unique_halves": lambda x: tuple(tf.unique_with_counts(tf.cast(kept(x), tf.float16))),
    "merged_gradient": merged_gradient,
    "partition": lambda x: [2 * part for part in tf.dynamic_partition(ROWS, x % 3, 3)],
    "stitch": lambda x: tf.dynamic_stitch([kept(x)], [kept_rows(x)]),
    "segment_sum": lambda x: tf.math.segment_sum(kept_rows(x), tf.cumsum(kept(x) % 2)),
    "segment_max": lambda x: tf.math.segment_max(kept_rows(x), tf.cumsum(kept(x) % 2)),
    "segment_mean": lambda x: tf.sparse.segment_mean(TABLE, kept(x), tf.cumsum(kept(x) % 2)),
    "bincount": lambda x: tf.math.bincount(kept(x)),
    "sort": lambda x: tf.sort(kept(x)),
    "top_k": lambda x: tuple(tf.math.top_k(kept(x), tf.minimum(2, tf.size(kept(x))))),
    "gather_columns": lambda x: tf.gather(kept_rows(x), [2, 0], axis=1),
    "suppression": suppressed,
    "to_dense": lambda x: tf.sparse.to_dense(as_sparse(x)),
    "sparse_add": lambda x: tf.sparse.add(as_sparse(x), as_sparse(x[::-1])),
    "sparse_concat": lambda x: tf.sparse.concat(1, [as_sparse(x), as_sparse(x[::-1])]),
    "sparse_reduce": lambda x: tf.sparse.reduce_sum(as_sparse(x), 1),
    "fill_empty_rows": lambda x: tf.sparse.fill_empty_rows(as_sparse(x), 9),
    "weighted_bags": weighted_bags,
    "ragged_range": lambda x: tf.ragged.range(kept(x)).to_tensor(),
    "ragged_gather": lambda x: tf.gather(tf.ragged.range(x), kept(x) % 6),
}


@pytest.mark.parametrize("name", OF_NUMBERS)
def test_numbers_decide_sizes_within_one_stage(name):
    calls = [(np.array(numbers, np.int32),) for numbers in NUMBERS]
    assert len(check_calls(OF_NUMBERS[name], *calls)) == 1


def word_bags(texts):
    words = tf.strings.split(texts).to_sparse()
    ids = words.with_values(tf.strings.to_hash_bucket_fast(words.values, len(TABLE)))
    return tf.nn.safe_embedding_lookup_sparse(tf.constant(TABLE), ids)


OF_TEXTS = {
    "split": tf.strings.split,
    "padded": lambda texts: tf.strings.split(texts).to_tensor("-"),
    "dense": lambda texts: tf.sparse.to_dense(tf.strings.split(texts).to_sparse()),
    "distinct": lambda texts: tuple(tf.unique(tf.strings.split(texts).values)),
    "ngrams": lambda texts: tf.strings.ngrams(tf.strings.split(texts), 2),
    "code_points": lambda texts: tf.strings.unicode_decode(texts, "UTF-8"),
    "cross": lambda texts: tf.sparse.cross([tf.strings.split(texts).to_sparse(), texts[:, None]]),
    "bags": word_bags,
}


@pytest.mark.parametrize("name", OF_TEXTS)
def test_strings_decide_sizes_within_one_stage(name):
    calls = [(np.array([text.encode() for text in texts], object),) for texts in TEXTS]
    assert len(check_calls(OF_TEXTS[name], *calls)) == 1


def test_an_image_of_any_size_is_decoded_within_one_stage():
    def jpeg(height, width):
        pixels = (normal(height, width, 3) * 40 + 128).astype(np.uint8)
        return (np.array(tf.io.encode_jpeg(pixels).numpy(), object),)

    def brightest(file):
        return tf.reduce_max(tf.io.decode_jpeg(file, 3), [0, 1])

    assert len(check_calls(brightest, jpeg(9, 17), jpeg(1, 1), jpeg(30, 8))) == 1


@pytest.mark.parametrize(
    "program",
    [
        lambda x: tf.gather(kept(x), [0]),
        lambda x: tf.math.unsorted_segment_sum([1.0], [0], tf.size(kept(x))),
        lambda x: tf.raw_ops.SparseToDense(
            sparse_indices=[[0]], output_shape=tf.shape(kept(x)), sparse_values=1, default_value=0
        ),
    ],
)
def test_an_index_into_what_turns_out_empty_is_refused(program):
    check_error(lambda x: program(tf.ensure_shape(x, [3])), np.zeros(3, np.int32))


def test_a_ranker_needs_one_stage_even_for_empty_features():
    score, signature, request = streams.ranker()
    ours, theirs = hr.function(score, signature), tf.function(score, signature)
    rng = np.random.default_rng(0)

    def compare(examples):
        assert_same(ours(examples).numpy(), theirs(examples).numpy(), 1e-4, "scores")

    def batch(size):
        return np.array([request(rng)[0][0] for _ in range(size)], object)

    def emptied(record):
        message = tf.train.Example.FromString(record)
        del message.features.feature["history"], message.features.feature["tags"]
        message.features.feature["query"].bytes_list.value[0] = b""
        return message.SerializeToString()

    # A batch of one row has a plan of its own.
    for size in 3, 1:
        with compiled_stages() as stages:
            compare(batch(size))
        assert len(stages) == 1
    with compiled_stages() as later:
        for size in 1, 8, 2, 5:
            compare(batch(size))
            compare(np.array([emptied(record) for record in batch(size)], object))
    assert later == []
