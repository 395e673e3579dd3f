"""Ops that TensorFlow's Python functions seldom or never emit, but that a graph may hold."""

import numpy as np
import pytest
import tensorflow as tf

from oracle import check, check_op, normal, uniform

raw = tf.raw_ops


def test_bias_and_checked_numbers():
    check_op("BiasAddV1", value=normal(40, 19), bias=normal(19))
    check(lambda x: 2 * raw.CheckNumericsV2(tensor=x, message="x"), normal(40, 19))


def test_diagonals_without_alignment():
    sizes = {"num_rows": -1, "num_cols": -1}
    check_op("MatrixDiagV2", diagonal=normal(6, 9), k=0, padding_value=0.5, **sizes)
    check_op("MatrixSetDiagV2", input=normal(6, 9, 9), diagonal=normal(6, 9), k=0)


@pytest.mark.parametrize("name", ["FusedBatchNormGrad", "FusedBatchNormGradV2"])
def test_older_batch_norm_gradients(name):
    def gradients(dy, x, scale):
        mean, variance = tf.nn.moments(x, [0, 1, 2])
        saved = {"reserve_space_1": mean, "reserve_space_2": variance}
        return getattr(raw, name)(y_backprop=dy, x=x, scale=scale, **saved)[:3]

    check(gradients, normal(2, 5, 6, 19), normal(2, 5, 6, 19, seed=1), normal(19), tolerance=1e-4)


def test_second_gradient_of_a_pool_with_a_window_for_input():
    def second(x, ddx):
        window = {"ksize": [1, 2, 2, 1], "strides": [1, 2, 2, 1], "padding": "VALID"}
        y = raw.MaxPool(input=x, **window)
        return raw.MaxPoolGradGradV2(orig_input=x, orig_output=y, grad=ddx, **window)

    check(second, normal(2, 6, 8, 19), normal(2, 6, 8, 19, seed=1))


def test_sparse_entries():
    indices, shape = np.argwhere(uniform(20, 30) < 0.3), np.int64([20, 30])
    values = normal(len(indices))
    parts = {"sp_indices": indices, "sp_values": values, "sp_shape": shape}
    check_op("SparseDenseCwiseAdd", dense=normal(30), **parts)
    places = np.arange(0, len(values), 2)
    check_op("RaggedFillEmptyRowsGrad", reverse_index_map=places, grad_values=values)
