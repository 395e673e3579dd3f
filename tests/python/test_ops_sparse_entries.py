"""Sparse and ragged ops on entries that are many, out of order, or very far apart."""

import numpy as np
import pytest
import tensorflow as tf

from oracle import check, check_error, check_op, integers, normal, strings, uniform

raw = tf.raw_ops
sp = tf.sparse


def entries(*shape, share=0.3, seed=0, spread=1):
    """Indices in order, and a shape. Each index is a multiple of `spread`."""
    return np.argwhere(uniform(*shape, seed=seed) < share) * spread, np.int64(shape) * spread


# The first fills its box, the second needs several digits, and the third's box passes int64.
@pytest.mark.parametrize("spread", [1, 1000, 2**40])
def test_ordering_and_grouping(spread):
    indices, shape = entries(30, 20, 25, spread=spread)
    values = normal(len(indices))
    order = np.random.default_rng(0).permutation(len(indices))

    def reordered(indices, values):
        return raw.SparseReorder(input_indices=indices, input_values=values, input_shape=shape)

    def grouped(indices, values, spread, shape):
        given = {"input_indices": indices * spread, "input_values": values, "input_shape": shape}
        sums = [raw.SparseReduceSumSparse(**given, reduction_axes=axes) for axes in ([1], [0, 2])]
        return [(total.output_indices // spread, total.output_values) for total in sums]

    # TensorFlow refuses the widest shape, so it gets the same entries side by side.
    check(reordered, indices[order], values[order], like=lambda *_: (indices, values))
    check(
        lambda *parts: grouped(*parts, spread, shape),
        indices[order] // spread,
        values[order],
        like=lambda *parts: grouped(*parts, 1, shape // spread),
    )


@pytest.mark.parametrize("share", [0, 0.02, 0.6])
def test_unions_and_their_gradients(share):
    (a, shape), (b, _) = entries(200, 150), entries(200, 150, share=share, seed=1)

    def everything(a, x, b, y):
        first, second = tf.SparseTensor(a, x, shape), tf.SparseTensor(b, y, shape)
        total = sp.add(first, second, 0.5)
        part = sp.slice(first, [20, 100], [150, 7])
        return total, sp.maximum(first, second), tf.gradients([total.values**2, part.values], x)

    check(everything, a, normal(len(a)), b, normal(len(b), seed=1))


# The last coordinates are too large to be packed into one key.
@pytest.mark.parametrize(("share", "spread"), [(0.01, 1), (0.5, 1), (0.5, 2**40)])
def test_few_and_many_entries_are_found(share, spread):
    wanted, _ = entries(90, 80, share=0.6, spread=spread)
    start = np.int64([5, 0]) * spread
    among = wanted[(uniform(len(wanted)) < share) & (wanted[:, 0] >= start[0])] - start
    check_op(
        "SparseSliceGrad",
        backprop_val_grad=normal(len(among)),
        input_indices=wanted,
        input_start=start,
        output_indices=among,
    )


def test_many_entries_out_of_order_fill_few_rows():
    indices = integers(9000, 2, high=6, dtype=np.int64) * 2
    check_op(
        "SparseFillEmptyRows",
        indices=indices,
        values=normal(9000),
        dense_shape=np.int64([13, 12]),
        default_value=np.float32(7),
    )


@pytest.mark.parametrize("mixed", ["wanted", "among"])
def test_entries_are_found_in_any_order(mixed):
    (wanted, _), (among, _) = entries(90, 80), entries(90, 80, seed=1)
    rng = np.random.default_rng(0)
    wanted = rng.permutation(wanted) if mixed == "wanted" else wanted
    among = rng.permutation(np.repeat(among, 2, 0)) if mixed == "among" else among
    values = normal(len(among))
    first = {tuple(index): value for index, value in zip(among[::-1], values[::-1])}

    def gradient(values, wanted, among):
        return raw.SparseSliceGrad(
            backprop_val_grad=values, input_indices=wanted, input_start=[0, 0], output_indices=among
        )

    # TensorFlow's kernel takes only entries that are in order.
    expected = np.float32([first.get(tuple(index), 0) for index in wanted])
    check(gradient, values, wanted, among, like=lambda *_: expected)


@pytest.mark.parametrize("dtype", [np.int8, np.int64, object])
def test_sets_of_many_members(dtype):
    def members(*shape, seed):
        numbers = integers(*shape, low=-600, high=600, seed=seed)
        return numbers.astype("S").astype(object) if dtype is object else numbers.astype(dtype)

    def everything(a, b, indices, values):
        c = tf.SparseTensor(indices, values, shape)
        return tf.sets.size(c), [
            [tf.sets.union(x, y), tf.sets.intersection(x, y), tf.sets.difference(x, y, False)]
            for x, y in [(a, b), (a, c), (a[..., :0], c)]
        ]

    indices, shape = entries(9, 5, 400, share=0.004)
    dense = members(9, 5, 700, seed=0), members(9, 5, 300, seed=1)
    check(everything, *dense, indices, members(len(indices), seed=2))


def test_lines_in_any_order():
    indices, shape = entries(40, 3, 9)
    values = integers(len(indices))
    order = np.random.default_rng(0).permutation(len(indices))

    def sizes(indices, values):
        return tf.sets.size(tf.SparseTensor(indices, values, shape), validate_indices=False)

    check(sizes, indices[order], values[order], like=lambda *_: sizes(indices, values))


@pytest.mark.parametrize("make", [integers, strings])
def test_edit_distances(make):
    (a, shape), (b, _) = entries(300, 4, 6), entries(300, 4, 6, seed=1)

    def distances(a, x, b, y):
        pair = tf.SparseTensor(a, x, shape), tf.SparseTensor(b, y, shape)
        return [tf.edit_distance(*pair, normalize) for normalize in (False, True)]

    check(distances, a, make(len(a)), b, make(len(b), seed=1))


@pytest.mark.parametrize("spread", [1, 2**58])
def test_counts_of_distant_values(spread):
    def counts(x):
        return sp.bincount(x, axis=-1), sp.bincount(x, maxlength=5 * spread, axis=-1)

    check(counts, integers(70, 50, dtype=np.int64) * spread)


def test_ranges_at_the_ends_of_int64():
    top = np.iinfo(np.int64).max
    starts, limits = np.int64([top - 7, 5, 3, -top, 0]), np.int64([top - 3, -9, 3, 9 - top, -4])
    check(tf.ragged.range, starts, limits, np.int64([3, -7, 1, 4, 2]))
    check_error(tf.ragged.range, np.float32([0]), np.float32([np.inf]), match="too long")


def test_integer_shares_are_added_before_they_are_truncated():
    check_op(
        "FractionalAvgPoolGrad",
        orig_input_tensor_shape=[2, 4, 4, 3],
        out_backprop=(integers(2, 2, 2, 3, high=4) * 9 + 1).tolist(),
        row_pooling_sequence=[0, 2, 4],
        col_pooling_sequence=[0, 2, 4],
        overlapping=True,
    )


@pytest.mark.parametrize("is_ordered", [True, False])
def test_empty_rows_among_many_entries(is_ordered):
    indices = integers(20_000, 2, low=3, high=30_000, dtype=np.int64)
    indices = indices[np.argsort(indices[:, 0])] if is_ordered else indices
    parts = {"values": normal(20_000), "dense_shape": np.int64([30_007, 30_000])}
    check_op("SparseFillEmptyRows", indices=indices, default_value=np.float32(7), **parts)
