"""Sorting, segments, scatters, tables and parsing, at sizes that use vectors and threads."""

import numpy as np
import pytest
import tensorflow as tf

from oracle import FlexibleProgram, assert_same, check, check_error, check_op, integers, normal

raw = tf.raw_ops


def keys_with_ties(shape, dtype):
    if np.dtype(dtype).kind == "f":
        x = normal(*shape, dtype=dtype)
        special = np.array([0.0, -0.0, np.inf, -np.inf, 1.5], dtype)[integers(*shape, high=5)]
        return np.where(integers(*shape, seed=1) == 0, special, x)
    limits = np.iinfo(dtype)
    x = np.random.default_rng(0).integers(limits.min, limits.max, shape, dtype, endpoint=True)
    return np.where(integers(*shape, high=3) == 0, x % 4, x)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8, np.int32, np.int64, np.uint32])
@pytest.mark.parametrize("shape", [(50, 40), (50, 41), (9, 1003), (1, 70_001)])
def test_ordering(dtype, shape):
    width = shape[1]

    def everything(x):
        return [
            [tf.math.top_k(x, k) for k in (1, 7, width // 2, width)],
            [tf.math.top_k(x, k, sorted=False) for k in (7, width - 1)],
            [raw.NthElement(input=x, n=n) for n in (0, width // 2, width - 1)],
        ]

    check(everything, keys_with_ties(shape, dtype), tolerance=0)


@pytest.mark.parametrize("length", [0, 1, 2, 7, 8, 1000])
def test_searching(length):
    def everything(table, keys):
        return [tf.searchsorted(table, keys, side) for side in ("left", "right")]

    table = np.sort(integers(3, length, high=50, dtype=np.float32))
    keys = integers(3, 333, low=-2, high=53, dtype=np.float32)
    keys[:, 5] = np.nan
    check(everything, table, keys)
    table[1, length // 2 :] = np.nan
    check(everything, table, keys)


@pytest.mark.parametrize("edges", [0, 32, 33])
def test_few_and_many_buckets(edges):
    x = integers(500, low=-2, high=40, dtype=np.float32) / 2
    x[7] = np.nan
    check_op("Bucketize", input=x, boundaries=[float(i // 2) for i in range(edges)])


@pytest.mark.parametrize("shape", [(9000,), (9000, 1), (3, 5000), (7, 11, 130), (2, 3, 1, 41, 37)])
def test_coordinates_of_a_long_mask(shape):
    mask = integers(*shape, high=3) > 0
    mask.reshape(-1)[4000:8500] = False
    check(tf.where, mask)


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.int64])
def test_list_difference(dtype):
    x, y = integers(3000, high=900, dtype=dtype), integers(400, high=900, dtype=dtype, seed=1)
    if dtype == np.float64:
        x[:2], y[:2] = (np.nan, -0.0), (np.nan, 0.0)
    check_op("ListDiff", x=x, y=y)


@pytest.mark.parametrize("width", [1, 7, 16, 37, 2100])
def test_scatters_combine_in_order(width):
    def everything(start, ids, updates):
        return [
            tf.tensor_scatter_nd_add(start, ids[:, None], updates),
            tf.math.unsorted_segment_sum(updates, ids - 3, 101),
            tf.math.unsorted_segment_sum(updates, 0 * ids, 1),
        ]

    start, ids, updates = normal(101, width), integers(1500, high=101), normal(1500, width)
    # One thread of NumPy gives the sums in order, and the last of several updates.
    sums, last = start.copy(), start.copy()
    np.add.at(sums, ids, updates)
    last[ids] = updates
    check(everything, start, ids, updates)
    program = FlexibleProgram(
        lambda *xs: (tf.tensor_scatter_nd_add(*xs), tf.tensor_scatter_nd_update(*xs)),
        *(start, ids[:, None], updates),
    )
    results = program.model().run(program.feeds)
    for name, want in zip(program.outputs, (sums, last), strict=True):
        assert_same(results[name], want, 0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("width", [1, 3, 16, 37])
def test_sorted_segments(dtype, width):
    def everything(x, rows, ids):
        m = tf.math
        return [
            [f(x, ids) for f in (m.segment_sum, m.segment_mean, m.segment_max, m.segment_min)],
            [f(x, rows, ids) for f in (tf.sparse.segment_sum, tf.sparse.segment_sqrt_n)],
            tf.sparse.segment_mean(x, tf.cast(rows, tf.int64), tf.cast(ids, tf.int64), 700),
        ]

    lengths = np.tile([0, 1, 2, 7, 8, 9, 16, 17, 0, 0, 33], 40)
    ids = np.repeat(np.arange(len(lengths) + 1), [*lengths, 1000]).astype(np.int32)
    x = integers(len(ids), width, low=-50, high=50, dtype=dtype)
    check(everything, x, integers(len(ids), high=len(ids)), ids)


@pytest.mark.parametrize(("dtype", "width"), [(np.int32, 1), (np.int32, 19), (np.int64, 1)])
def test_sorted_segments_of_integers(dtype, width):
    def everything(x, ids):
        m = tf.math
        folds = m.segment_sum, m.segment_mean, m.segment_prod, m.segment_max, m.segment_min
        return [f(x, ids) for f in folds]

    ids = np.repeat(np.arange(8), [0, 1, 2, 0, 17, 300, 0, 1000]).astype(np.int32)
    check(everything, 2 * integers(len(ids), width, low=-50, high=50, dtype=dtype) + 1, ids)


def test_vectors_of_int32_divide_exactly():
    ends = [2**31 - 1, -(2**31), 2**31 - 2, -(2**31) + 1, 46341, -7, 3, 1, 2**30]
    x, y = (np.int32(grid).ravel() for grid in np.meshgrid([*ends, 0], ends))
    check_op("TruncateDiv", x=x, y=y)
    # TensorFlow's kernel traps on the one quotient that does not fit.
    lowest, minus_one = np.full(40, -(2**31), np.int32), np.full(40, -1, np.int32)
    check(tf.truncatediv, lowest, minus_one, like=lambda x, _: x + 0)


def test_a_bad_segment_far_along():
    x, ids = normal(50_000), np.arange(50_000, dtype=np.int32) // 9
    bad = np.where(np.arange(50_000) == 25_000, 3, ids).astype(np.int32)
    check_error(tf.math.segment_sum, x, bad, match="not sorted")
    check_error(tf.sparse.segment_sum, x, ids, bad, match="not increasing")
    check_error(tf.sparse.segment_sum, x, ids * 10, ids, match="index 50000 ")


@pytest.mark.parametrize("kind", ["int32", "int64", "string"])
def test_a_table_through_insertions_and_removals(kind):
    def everything(numbers, gone, sought):
        as_keys = tf.as_string if kind == "string" else lambda x: tf.cast(x * 4096, kind)
        table = raw.MutableHashTableV2(key_dtype=kind, value_dtype=tf.float32)
        values = tf.cast(numbers, tf.float32)
        step = raw.LookupTableInsertV2(table_handle=table, keys=as_keys(numbers), values=values)
        with tf.control_dependencies([step]):
            step = raw.LookupTableRemoveV2(table_handle=table, keys=as_keys(gone))
        with tf.control_dependencies([step]):
            return raw.LookupTableSizeV2(table_handle=table), [
                raw.LookupTableFindV2(table_handle=table, keys=as_keys(sought), default_value=x)
                for x in (-1.0, -tf.cast(sought, tf.float32))
            ]

    numbers, gone = (integers(9000, high=12_000, seed=seed) for seed in (1, 2))
    check(everything, numbers, gone, integers(70_001, high=12_000), calls=2)


def examples(count):
    feature = tf.train.Feature

    def record(i):
        features = {
            "floats": feature(float_list={"value": normal(i % 50, seed=i)}),
            "ints": feature(int64_list={"value": np.arange(i % 4) * -(7**i % 1000)}),
            "text": feature(bytes_list={"value": [b"x" * (i * 67 % 20_000)] * (i % 3)}),
            "pair": feature(float_list={"value": [i, -i]}),
            f"unwanted{i % 3}": feature(),
        }
        kept = [item for j, item in enumerate(features.items()) if (i + j) % 7]
        # Messages that are joined are merged, so the order of their features is up to the writer.
        parts = [tf.train.Example(features={"feature": dict([item])}) for item in kept]
        if i % 2:
            return b"".join(part.SerializeToString() for part in reversed(parts))
        return tf.train.Example(features={"feature": dict(kept)}).SerializeToString()

    return np.array([record(i) for i in range(count)], object)


def test_parsing_in_parts():
    wanted = {
        "floats": tf.io.FixedLenSequenceFeature([], tf.float32, allow_missing=True),
        "ints": tf.io.VarLenFeature(tf.int64),
        "text": tf.io.RaggedFeature(tf.string),
        "pair": tf.io.FixedLenFeature([2], tf.float32, [1, 2]),
    }
    records = examples(400)
    check(lambda x: tf.io.parse_example(x, wanted), records)
    for number in 390, 150:
        records[number] = records[number][:-1]
    del wanted["text"]
    check_error(lambda x: tf.io.parse_example(x, wanted), records, match="example 150:")


def test_counting_drops_values_past_the_last_bin():
    check_op("Bincount", arr=integers(5000, high=40), size=30, weights=np.float32([]))
