"""Shapes, slices, joins, blocks and diagonals."""

import numpy as np
import pytest
import tensorflow as tf

from oracle import (
    check,
    check_error,
    check_op,
    check_op_error,
    gradients,
    integers,
    normal,
    strings,
    updated,
)

raw = tf.raw_ops
i32 = np.int32


def test_shapes():
    def read(x, y):
        return (
            raw.ShapeN(input=[x, y]),
            raw.Shape(input=x, out_type=tf.int64),
            raw.Size(input=x),
            raw.Rank(input=y),
        )

    def change(x):
        squeezed = [tf.squeeze(x), tf.squeeze(x, [-1])]
        return (
            squeezed,
            tf.expand_dims(x, -2),
            tf.reshape(x, [-1, 2]),
            tf.broadcast_to(x, [2, 3, 4, 5]),
        )

    check(tf.function(read), normal(2, 0, 3), normal())
    check(change, normal(1, 4, 1))
    check(tf.reshape, normal(2, 0, 6), i32([0, -1, 3]))
    check(tf.fill, i32([2, 3]), strings())
    check_op("Empty", shape=i32([2, 3]), dtype=tf.uint8, init=True)
    check_error(tf.reshape, normal(6), i32([4, -1]), match="cannot reshape")
    check_error(tf.reshape, normal(6), i32([-1, -1]))
    check_error(tf.fill, i32([-2]), normal(), match="negative")
    check_error(tf.broadcast_to, normal(2), i32([3]), match="cannot broadcast")
    check_error(lambda x: tf.squeeze(x, 0), normal(2), match="cannot squeeze")


def test_broadcast_arguments():
    def both(s0, s1):
        return raw.BroadcastArgs(s0=s0, s1=s1), raw.BroadcastGradientArgs(s0=s0, s1=s1)

    pairs = [([2, 1, 3], [4, 1]), ([1, 3], [1, 3]), ([1, 1, 3], [1, 3]), ([], [1]), ([0], [1])]
    check(tf.function(lambda: [both(i32(a), i32(b)) for a, b in pairs]))
    check_error(both, i32([2]), i32([3]), match="incompatible")


def test_transpose():
    check(lambda x: [tf.transpose(x, p) for p in ([2, 0, 1], [1, 0, 2], None)], normal(35, 18, 67))
    check(lambda x: tf.transpose(x, conjugate=True), normal(3, 4, dtype=np.complex64))
    check(tf.transpose, strings(3, 4), i32([1, 0]))
    check(tf.math.invert_permutation, i32([3, 0, 2, 1]))
    check_error(tf.transpose, normal(2, 2), i32([0, 0]), match="not a permutation")
    check_error(tf.math.invert_permutation, i32([1, 1]), match="not a permutation")


def test_checks():
    check(lambda x: tf.debugging.check_numerics(tf.ensure_shape(x, [None, 2]), "x"), normal(3, 2))
    check_error(lambda x: tf.ensure_shape(x, [None, 3]), normal(3, 2), match=r"\[\?, 3\]")
    for name in ("CheckNumerics", "CheckNumericsV2"):
        check_op_error(name, tensor=np.float32([1, np.nan]), message="loss", match="loss.*NaN")
        check_op_error(name, tensor=np.float32([np.inf]), message="loss", match="loss.*Inf")


def test_ranges():
    bounds = [i32([3, 900, 7]), i32([5, -5, -3]), i32([2, 2, 1]), np.float32([0.5, 2, 0.1])]
    bounds += [np.int64([2**60, 2**60 + 5, 2]), np.float64([1, 0, -0.3])]
    check(lambda bounds: [tf.range(*b) for b in bounds], [list(b) for b in bounds])
    check(lambda a, b: [raw.LinSpace(start=a, stop=b, num=n) for n in (1, 50)], *normal(2))
    check_error(tf.range, i32(0), i32(5), i32(0), match="delta")
    check_error(tf.range, i32(5), i32(0), i32(1), match="delta")


def test_one_hot_and_index_ops():
    indices = integers(7, 5, low=-1, high=40)
    check(lambda x: [tf.one_hot(x, 37, axis=a) for a in (-1, 0, 1)], indices)
    check(lambda x: tf.one_hot(x, 300, "on", "off"), np.uint8([0, 255]))
    check(
        lambda x, d: [tf.unravel_index(x, d), tf.unravel_index(x[0], d)],
        integers(9, high=60),
        i32([3, 4, 5]),
    )
    check_error(tf.unravel_index, i32([6]), i32([2, 3]), match="out of range")
    check_op("DataFormatDimMap", x=integers(9, low=-4, high=4))
    check(
        lambda xs: [raw.DataFormatVecPermute(x=x) for x in xs],
        [integers(4), integers(4, 2), integers(2)],
    )


def spec_of(part):
    """The arguments of the StridedSlice that gave `part`, other than its input."""
    masks = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
    spec = dict(zip(("begin", "end", "strides"), part.op.inputs[1:], strict=True))
    return spec | {name: part.op.get_attr(name) for name in masks}


SLICES = [
    np.s_[1],
    np.s_[-1, ..., 2],
    np.s_[1:, None, ::2],
    np.s_[::-1, 5:1:-2, -100:100],
    np.s_[..., None, 60:3:-7],
    np.s_[2:1],
    np.s_[:, -1:-100:-3, 0],
]


@pytest.mark.parametrize("index", SLICES, ids=str)
def test_strided_slice(index):
    def uses(x, words):
        part = x[index]
        spec = spec_of(part)
        replaced = raw.TensorStridedSliceUpdate(input=x, value=-part, **spec)
        assigned = updated(lambda v: raw.ResourceStridedSliceAssign(ref=v, value=-part, **spec), x)
        old = updated(
            lambda v: raw.StridedSliceAssign(ref=v, value=-part, **spec), x, reference=True
        )
        return part, words[index], gradients(part, x), replaced, assigned, old

    check(uses, normal(3, 9, 67), strings(3, 9, 67))


@pytest.mark.parametrize(("i", "j"), [(1, 4), (-2, -1), (2, 100), (0, 0)])
def test_slices_at_fed_offsets(i, j):
    def slices(x, i, j):
        parts = [x[i], x[1, i], x[:, i:j], x[i, j:i:-2], x[..., i::3]]
        back = [raw.StridedSliceGrad(shape=x.shape, dy=p, **spec_of(p)) for p in parts]
        return (
            parts,
            back,
            [raw.TensorStridedSliceUpdate(input=x, value=-p, **spec_of(p)) for p in parts],
        )

    check(slices, normal(3, 9, 20), i32(i), i32(j))


def test_slice():
    x = normal(5, 70)
    check(
        lambda x, at: [tf.slice(x, b, s) for b in (at, [0, 9]) for s in ([2, 33], [-1, 1], [0, 5])],
        x,
        i32([3, 7]),
    )
    check_error(tf.slice, x, i32([4, 0]), [2, 1], match="cannot take 2 elements from position 4")
    check_error(tf.slice, x, i32([-1, 0]), [1, 1], match="position -1")
    check_error(lambda x, i: x[i], x, i32(5), match="index 5 is out of range")
    check_error(lambda x: x[-6], x, match="index -6 is out of range")
    check_error(lambda x: x[0, 0, 0], x, match="3 indices")
    check_error(tf.strided_slice, x, [0], [1], i32([0]), match="stride 0 is zero")


@pytest.mark.parametrize("make", [normal, strings])
def test_join_and_split(make):
    def pieces(x, y):
        joined = [tf.concat([x, y, x[:0]], 0), raw.Concat(concat_dim=1, values=[x, y])]
        stacked = [tf.stack([x, y], axis) for axis in (0, -1)]
        split = [tf.split(x, 2, -1), tf.split(x, [1, -1, 0, 2], 1), tf.unstack(x)]
        return joined, stacked, split, tf.tile(x, [2, 3]), tf.tile(x, [1, 0])

    check(tf.function(pieces), make(3, 70), make(3, 70, seed=1))


def test_join_edges():
    check(
        tf.function(lambda *s: raw.ConcatOffset(concat_dim=1, shape=s)),
        i32([2, 3]),
        i32([2, 5]),
        i32([2, 1]),
    )
    check(lambda x, y: tf.parallel_stack([x, y]), normal(2, 3), normal(2, 3, seed=1))
    check(lambda x: raw.Split(axis=0, value=x, num_split=2), normal(0, 2))
    check_error(lambda x, y: tf.concat([x, y], 0), normal(2, 3), normal(2, 4), match="differ")
    check_error(lambda x, y: tf.stack([x, y]), normal(2), normal(3), match="cannot stack")
    check_error(lambda x: tf.split(x, 2), normal(3), match="evenly")
    check_error(lambda x: tf.split(x, [1, 1]), normal(3), match="do not split")
    check_error(lambda x: tf.unstack(x, 2), normal(3), match="does not have 2")
    check_error(tf.tile, normal(3), i32([-1]), match="negative")


def test_pad():
    def pads(x, fill):
        margins = [[0, 0], [2, 1], [3, 4]]
        mirrors = [tf.pad(x, margins, mode) for mode in ("REFLECT", "SYMMETRIC")]
        constants = [
            tf.pad(x, margins),
            tf.pad(x, margins, constant_values=fill),
            tf.pad(x[:, :0], margins),
        ]
        return constants, mirrors, [gradients(y, x) for y in mirrors]

    check(pads, normal(2, 3, 70), np.float32(7))
    check_op("Pad", input=strings(2), paddings=i32([[1, 2]]))
    check_error(tf.pad, normal(2), i32([[-1, 0]]), match="negative")
    check_error(lambda x: tf.pad(x, [[2, 0]], "REFLECT"), normal(2), match="too large")


def test_reverse_and_roll():
    def turns(x, shift, lengths):
        flips = [tf.reverse(x, [0, -1]), raw.Reverse(tensor=x, dims=[False, True, False])]
        rolls = [tf.roll(x, shift, [2, 0, 2]), tf.roll(x, -75, -1), tf.roll(x[:0], 1, 0)]
        return flips, rolls, [tf.reverse_sequence(x, lengths, axis, 1) for axis in (0, 2)]

    check(turns, normal(5, 4, 70), i32([3, -7, 100]), np.int64([0, 5, 3, 1]))
    check_error(
        lambda x, n: tf.reverse_sequence(x, n, 1), normal(1, 2), i32([3]), match="seq_lengths"
    )


def test_blocks():
    def moves(x):
        batched = tf.space_to_batch(x, [2, 3], [[1, 1], [0, 0]])
        square = raw.SpaceToBatch(input=x, paddings=[[0, 2], [0, 0]], block_size=2)
        back = [
            tf.batch_to_space(batched, [2, 3], [[0, 1], [2, 0]]),
            tf.batch_to_space(x, [2], [[0, 0]]),
        ]
        back.append(raw.BatchToSpace(input=square, crops=[[1, 0], [0, 1]], block_size=2))
        return batched, square, back, tf.nn.space_to_depth(x, 2), tf.nn.depth_to_space(x, 3)

    x = normal(2, 4, 6, 18)
    check(moves, x)
    for move in (tf.nn.space_to_depth, tf.nn.depth_to_space):
        check(
            lambda x, move=move: move(x, 2, "NCHW"),
            normal(2, 8, 4, 6),
            like=lambda x, move=move: tf.transpose(
                move(tf.transpose(x, [0, 2, 3, 1]), 2), [0, 3, 1, 2]
            ),
        )
    check_error(lambda x: tf.nn.space_to_depth(x, 4), x, match="do not divide")
    check_error(lambda x: tf.batch_to_space(x, [3], [[0, 0]]), x, match="do not divide")


@pytest.mark.parametrize(
    ("k", "align"),
    [
        (0, "RIGHT_LEFT"),
        (-2, "RIGHT_LEFT"),
        ((-1, 3), "RIGHT_LEFT"),
        ((1, 4), "LEFT_RIGHT"),
        ((-3, -1), "LEFT_RIGHT"),
    ],
)
def test_matrix_diagonals(k, align):
    def diagonals(x):
        part = tf.linalg.diag_part(x, k=k, padding_value=9.0, align=align)
        made = tf.linalg.diag(part, k=k, padding_value=7.0, align=align)
        sized = tf.linalg.diag(part, k=k, num_rows=5, num_cols=6, align=align)
        old = raw.MatrixDiagPartV2(input=x, k=k, padding_value=1.0)
        return part, made, sized, tf.linalg.set_diag(x, -part, k=k, align=align), old

    check(diagonals, normal(2, 5, 6))


def test_other_diagonals():
    def diagonals(x, below):
        part = raw.MatrixDiagPart(input=x)
        first = [part, raw.MatrixDiag(diagonal=part), raw.MatrixSetDiag(input=x, diagonal=-part)]
        whole = raw.Diag(diagonal=x[0, :2, :3])
        bands = [tf.linalg.band_part(x, *band) for band in ((-1, 0), (0, -1), (below, 5))]
        return first, whole, raw.DiagPart(input=whole), bands

    check(diagonals, normal(2, 37, 70), i32(2))
    check_error(lambda x: tf.linalg.diag_part(x, k=3), normal(2, 3), match="no diagonal 3")
    check_error(tf.linalg.band_part, normal(2, 3), i32(3), i32(0), match="must not exceed")
