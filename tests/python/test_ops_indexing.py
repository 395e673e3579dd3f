"""Gathers, scatters, segments, bins, sorting and searching."""

import numpy as np
import pytest
import tensorflow as tf

from oracle import (
    TF_VERSION,
    check,
    check_error,
    check_op,
    check_op_error,
    integers,
    normal,
    strings,
    uniform,
    updated,
)

raw = tf.raw_ops
i32 = np.int32


@pytest.mark.parametrize("make", [normal, strings])
def test_gather(make):
    def gathers(x, at):
        plain = [raw.GatherV2(params=x, indices=at, axis=axis) for axis in (0, 1, -1)]
        batched = [raw.GatherV2(params=x, indices=at, axis=a, batch_dims=1) for a in (1, 2)]
        odd = [raw.Gather(params=x, indices=i) for i in (at[0, 0], at[:0])]
        return plain, batched, odd, [tf.gather_nd(x, at[:, :depth]) for depth in range(4)]

    check(gathers, make(5, 6, 37), integers(5, 19, high=5))


def test_gather_from_variables():
    def gathers(x, at):
        results = []

        def read(v):
            results.append(raw.ResourceGather(resource=v, indices=at, dtype=x.dtype))
            results.append(raw.ResourceGather(resource=v, indices=at, dtype=x.dtype, batch_dims=1))
            results.append(raw.ResourceGatherNd(resource=v, indices=at, dtype=x.dtype))
            return tf.group(results)

        return updated(read, x), results

    check(gathers, normal(4, 5, 33), integers(4, 2, high=4, dtype=np.int64))


def test_bad_indices():
    x, bad = normal(3, 2), i32([[0, 1], [1, 2]])
    check_error(tf.gather, x, i32([0, 3]), match=r"3 is not in \[0, 3\)")
    check_error(tf.gather, x, i32(-1), match="-1")
    check_error(tf.gather, x, np.int64([2**32]), match=str(2**32))
    check_error(tf.gather_nd, x, bad, match=r"\[1, 2\].*\[3, 2\]")
    check_error(tf.tensor_scatter_nd_add, x, bad, normal(2), match=r"\[1, 2\]")
    check_error(tf.tensor_scatter_nd_add, x, bad[:1], normal(2), match="updates")


@pytest.mark.skipif(TF_VERSION < (2, 19), reason="TensorFlow lacks the attribute")
def test_bad_indices_may_be_ignored():
    x, bad = normal(3, 2), i32([[0, 1], [1, 2]])
    check_op("GatherNd", params=x, indices=bad, bad_indices_policy="IGNORE")
    check_op("ScatterNd", indices=bad, updates=normal(2), shape=[3, 2], bad_indices_policy="IGNORE")


@pytest.mark.parametrize("kind", ["Add", "Sub", "Min", "Max", "Update"])
def test_scatter_nd(kind):
    def scatters(x, at, rows):
        def on(name, **where):
            return getattr(raw, name + kind)(indices=at, updates=rows, **where)

        in_resource = updated(lambda v: on("ResourceScatterNd", ref=v), x)
        in_reference = updated(lambda v: on("ScatterNd", ref=v), x, reference=True)
        return on("TensorScatter", tensor=x), in_resource, in_reference

    check(scatters, normal(5, 6, 35), integers(3, 9, 2, high=5), normal(3, 9, 35))


@pytest.mark.parametrize("kind", ["Add", "Sub", "Mul", "Div", "Min", "Max", "Update"])
def test_scatter_rows(kind):
    def scatters(x, at, rows):
        def on(name, updates, **where):
            return getattr(raw, name + kind)(indices=at, updates=updates, **where)

        return (
            updated(lambda v: on("ResourceScatter", rows, resource=v), x),
            updated(lambda v: on("Scatter", 1.5, ref=v), x, reference=True),
        )

    check(scatters, normal(9, 35), integers(2, 6, high=9), uniform(2, 6, 35, low=0.5, high=2))


def test_other_scatters():
    at = integers(300, 2, high=20)
    for updates in (normal(300), integers(300, dtype=np.int64), integers(300, high=2, dtype=bool)):
        check(tf.scatter_nd, at, updates, [20, 21])
    check(tf.tensor_scatter_nd_update, strings(4), i32([[2]]), strings(1, seed=1))
    check(tf.scatter_nd, integers(0, 1), normal(0), [3])
    check_op("ScatterNdNonAliasingAdd", input=normal(20, 20), indices=at, updates=normal(300))
    for name in ("InplaceAdd", "InplaceSub", "InplaceUpdate"):
        check(
            lambda x, v, name=name: getattr(raw, name)(x=-x, i=[3, -4], v=v),
            normal(5, 2),
            normal(2, 2),
        )


@pytest.mark.parametrize(
    "data", [normal(90, 37), integers(90, low=-3, high=4)], ids=["float", "int"]
)
def test_segments(data):
    def segments(x, ids, shuffled):
        kinds = ["Max", "Min", "Prod", "Sum"]
        return (
            [getattr(raw, "Segment" + k)(data=x, segment_ids=ids) for k in [*kinds, "Mean"]],
            [
                getattr(raw, "UnsortedSegment" + k)(data=x, segment_ids=shuffled, num_segments=50)
                for k in kinds
            ],
        )

    check(segments, data, np.sort(integers(90, low=1, high=60)), integers(90, low=-2, high=45))


@pytest.mark.parametrize("kind", ["Sum", "Mean", "SqrtN"])
def test_sparse_segments(kind):
    def segments(x, **where):
        def op(suffix):
            return getattr(raw, f"SparseSegment{kind}{suffix}")

        y = op("WithNumSegments")(data=x, num_segments=30, **where)
        dense = op("Grad")(grad=y, output_dim0=50, **where)
        return (
            op("")(data=x, **where),
            y,
            dense,
            op("GradV2")(grad=y, dense_output_dim0=50, **where),
        )

    ids = np.sort(integers(40, high=25, seed=1))
    check(
        tf.function(lambda x, i, s: segments(x, indices=i, segment_ids=s)),
        normal(50, 19),
        integers(40, high=50),
        ids,
    )


def test_segment_edges():
    check(tf.math.segment_sum, normal(0, 2), integers(0))
    check(tf.math.unsorted_segment_sum, normal(3, 4, 2), integers(3, 4, high=5), i32(5))
    check_error(tf.math.segment_sum, normal(3), i32([0, 2, 1]), match="not sorted")
    check_error(tf.math.segment_sum, normal(2), i32([-1, 0]), match="-1")
    check_error(tf.math.unsorted_segment_sum, normal(2), i32([0, 2]), 2, match="2 is not in")
    check_error(tf.sparse.segment_sum, normal(2), i32([2]), i32([0]), match="2 is not in")


@pytest.mark.parametrize("make", [normal, strings])
def test_partition_and_stitch(make):
    def round_trip(x, ids):
        parts = tf.dynamic_partition(x, ids, 4)
        places = tf.dynamic_partition(tf.reshape(tf.range(60), [6, 10]), ids, 4)
        return (
            parts,
            tf.dynamic_stitch(places, parts),
            raw.ParallelDynamicStitch(indices=places, data=parts),
        )

    check(tf.function(round_trip), make(6, 10, 3), integers(6, 10, high=3))
    check(tf.dynamic_stitch, [i32([0, 1, 2]), i32(1)], [make(3, 2), make(2)])
    check_error(
        lambda x, ids: tf.dynamic_partition(x, ids, 2), make(1), i32([2]), match="partition 2"
    )


def test_bins():
    def bins(x, weights):
        flat = [raw.Bincount(arr=x[0], size=30, weights=w) for w in (weights[0], i32([]))]
        dense = [raw.DenseBincount(input=x, size=30, weights=weights)]
        dense.append(
            raw.DenseBincount(input=x, size=30, weights=np.float32([]), binary_output=True)
        )
        return flat, dense, tf.histogram_fixed_width(weights, [-1.0, 2.0], 7)

    check(bins, integers(3, 200, high=40), normal(3, 200))
    check_op_error("Bincount", arr=i32([-1]), size=2, weights=i32([]), match="negative")
    check_error(tf.histogram_fixed_width, normal(2), np.float32([1, 1]), match="must rise")


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int64, np.uint8])
def test_top_k(dtype):
    def tops(x):
        found = [tf.math.top_k(x, k, sorted=s) for k in (0, 1, 9, 150) for s in (True, False)]
        nth = [raw.NthElement(input=x, n=7, reverse=r) for r in (False, True)]
        return found, nth

    check(tf.function(tops), integers(2, 3, 150, high=99, dtype=dtype))


def test_approximate_top_k():
    def both(x):
        return tf.math.approx_max_k(x, 4), tf.math.approx_min_k(x, 2, reduction_dimension=0)

    check(both, normal(5, 70), like=tf.function(both, jit_compile=True))


def test_in_top_k():
    scores = integers(40, 9, high=6, dtype=np.float32)
    scores[3, 0], scores[4, 8] = np.nan, -np.inf
    targets = integers(40, low=-1, high=10)
    check(tf.math.in_top_k, targets, scores, i32(3))
    check_op("InTopK", predictions=scores, targets=targets.astype(np.int64), k=8)
    check_error(tf.math.top_k, scores, i32(10), match="top 10 of 9")


def test_searches():
    table, keys = np.sort(integers(3, 50, high=30)), integers(3, 200, low=-2, high=33)
    for dtype in (np.int32, np.float64):
        operands = table.astype(dtype), keys.astype(dtype)
        check(lambda t, k: [tf.searchsorted(t, k, side) for side in ("left", "right")], *operands)
        check_op("Bucketize", input=operands[1], boundaries=[0, 2.5, 7, 7, 20])


@pytest.mark.parametrize(
    "x",
    [integers(500, high=90), np.float32([0, -0.0, np.nan, 1, np.nan, 1]), strings(20), integers(0)],
    ids=["int", "float", "string", "empty"],
)
def test_unique(x):
    def distinct(x):
        return tf.unique(x), tf.unique_with_counts(x, tf.int64), raw.ListDiff(x=x, y=x[1:4])

    check(tf.function(distinct), x)


def test_unique_slices_and_where():
    x = integers(2, 30, 2, high=2)
    check_op("UniqueWithCountsV2", x=x, axis=[1])
    check_op("UniqueV2", x=x, axis=[-1])
    check(
        lambda x: [
            tf.where(x),
            tf.where(x[0, :, 0] > 0),
            tf.where(x > 5),
            tf.where(x[0, 0] < 5),
        ],
        x,
    )


def test_scatters_join_strings():
    def everything(x, indices):
        return [
            tf.scatter_nd(indices, x, [5, 2]),
            tf.tensor_scatter_nd_update(x, indices[:2], x[2:]),
        ]

    check(everything, strings(4, 2), np.int32([[0], [2], [0], [3]]))


def test_scatters_subtract_bools():
    def subtract(x, indices):
        return updated(lambda v: raw.ResourceScatterNdSub(ref=v, indices=indices, updates=x), x)

    check(subtract, integers(4, 9, high=2, dtype=bool), np.int32([[0], [2], [0], [3]]))
