"""The ops that only XLA runs."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops
from tensorflow.compiler.tf2xla.python import xla

import headrace as hr
from oracle import Program, check, integers, normal


def check_with_xla(function, *arguments):
    check(function, *arguments, like=tf.function(function, jit_compile=True, autograph=False))


@pytest.mark.parametrize("starts", [[1, 2, 3], [-3, 0, 99]])
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_dynamic_slices_clamp_their_starts(starts, dtype):
    def everything(x, update, fed):
        return [
            [
                [xla.dynamic_slice(x, at, sizes) for sizes in ([2, 3, 4], [4, 1, 19], [0, 5, 1])],
                [xla.dynamic_update_slice(x, u, at) for u in (update, x[:, :1] + 1, x + 1, x[:0])],
            ]
            for at in (fed, starts, [1, fed[1], 0])
        ]

    x, update = integers(4, 5, 19, dtype=dtype), integers(2, 3, 4, low=-9, dtype=dtype)
    check_with_xla(everything, x, update, np.int32(starts))


def test_a_cache_that_a_loop_fills():
    def fill(cache):
        def step(i, cache):
            last = xla.dynamic_slice(cache, [0, i - 1, 0], [2, 1, 3])
            return i + 1, xla.dynamic_update_slice(cache, 2 * last, [0, i, 0])

        return tf.while_loop(lambda i, _: i < 8, step, [1, cache])[1]

    check_with_xla(fill, normal(2, 6, 3))


def test_their_relatives():
    def everything(x, row):
        return [
            xla.pad(x, 7.0, [1, -2], [-1, 3], [2, 1]),
            gen_xla_ops.xla_einsum(x, x, "ab,cb->ac"),
            gen_xla_ops.xla_broadcast_helper(row, x, [0]),
            gen_xla_ops.xla_optimization_barrier([x, row]),
            gen_xla_ops.xla_set_bound(tf.size(x), 99),
            gen_xla_ops.xla_sharding(x),
        ]

    check_with_xla(everything, normal(3, 4), normal(3))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, at: xla.dynamic_slice(x, at, [4, 1]), "cannot take 4"),
        (lambda x, at: xla.dynamic_slice(x, at[:1], [1, 1]), "start indices"),
        (lambda x, at: xla.dynamic_update_slice(x[:2], x, at), "cannot take 3"),
    ],
)
def test_slices_that_do_not_fit(function, message):
    program = Program(function, normal(3, 4), np.int32([0, 0]))
    with pytest.raises(hr.Error, match=message):
        program.model().run(program.feeds)
