"""Builds any workload of the catalogue in TensorFlow."""

import numpy as np
import tensorflow as tf

import data_workloads
import extra_workloads
import finance_workloads
import science_workloads
import workloads
from catalogue import KERNELS, Convolution, Product

FUNCTIONS = workloads.FUNCTIONS | extra_workloads.FUNCTIONS | science_workloads.FUNCTIONS
FUNCTIONS |= finance_workloads.FUNCTIONS
FITS = workloads.FITS | extra_workloads.FITS | data_workloads.FITS
EPOCH_SIZE = {"mnist_cnn": 16_000}


def kernel_operands(kernel: Product | Convolution) -> list[np.ndarray]:
    """An input and constant weights."""
    if isinstance(kernel, Product):
        shapes = (kernel.rows, kernel.depth), (kernel.depth, kernel.columns)
    else:
        filters = 1 if kernel.depthwise else kernel.filters
        image = (1, kernel.size, kernel.size, kernel.channels)
        shapes = image, (kernel.window, kernel.window, kernel.channels, filters)
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape).astype("float32") for shape in shapes]


def function(name: str):
    """An undecorated function, and its NumPy arguments."""
    if name not in KERNELS:
        return FUNCTIONS[name]()
    kernel = KERNELS[name]
    example, weights = kernel_operands(kernel)
    if isinstance(kernel, Product):
        return (lambda x: tf.matmul(x, weights)), (example,)
    convolve = tf.nn.depthwise_conv2d if kernel.depthwise else tf.nn.conv2d
    sides = [kernel.window // 2] * 2
    strides, padding = [1, kernel.stride, kernel.stride, 1], [[0, 0], sides, sides, [0, 0]]
    return (lambda x: convolve(x, weights, strides, padding)), (example,)


def epoch(name: str, configure=None, **fit_options):
    """A function that trains for one epoch and returns its loss. `configure` gets the model."""
    model, x, y, batch = FITS[name]()
    if size := EPOCH_SIZE.get(name):
        x, y = x[:size], y[:size]
    if configure:
        configure(model)
    return lambda: model.fit(x, y, batch_size=batch, **fit_options).history["loss"]
