"""Scientific programs, which spend their time in factorisations and Fourier transforms.

FUNCTIONS has the same form as in workloads.py.
"""

import sys
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from catalogue import PEERS

Workload = tuple[Callable, tuple[np.ndarray, ...]]


def gp_regression(points: int = 1000, features: int = 4) -> Workload:
    """The loss of GPflow's Gaussian process regression and its gradient, in float64."""
    sys.path.append(str(PEERS))
    import gpflow

    rng = np.random.default_rng(0)
    x = rng.normal(size=(points, features))
    y = np.sin(x).sum(axis=1, keepdims=True) + 0.1 * rng.normal(size=(points, 1))
    model = gpflow.models.GPR((x, y), gpflow.kernels.SquaredExponential(1.0, np.ones(features)))

    def loss_and_gradient(x: tf.Tensor, y: tf.Tensor) -> list[tf.Tensor]:
        model.data = x, y
        with tf.GradientTape() as tape:
            loss = model.training_loss()
        return [loss, *tape.gradient(loss, variables)]

    variables = model.trainable_variables
    return loss_and_gradient, (x, y)


def split_step(size: int = 256, steps: int = 50) -> Workload:
    """The nonlinear Schrödinger equation on a square, by the split-step method in complex64."""
    axis = np.linspace(-8, 8, size, endpoint=False)
    waves = 2 * np.pi * np.fft.fftfreq(size, axis[1] - axis[0])
    dt = 0.005
    drift = np.exp(-0.5j * dt * (waves[:, None] ** 2 + waves**2))
    packet = np.exp(-(axis[:, None] ** 2) - axis**2 + 2j * axis)

    def density(field: tf.Tensor, drift: tf.Tensor) -> tf.Tensor:
        def step(i: tf.Tensor, field: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            field *= tf.exp(tf.complex(0.0, dt * tf.abs(field) ** 2))
            return i + 1, tf.signal.ifft2d(drift * tf.signal.fft2d(field))

        return tf.abs(tf.while_loop(lambda i, _: i < steps, step, (0, field))[1]) ** 2

    return density, (packet.astype("complex64"), drift.astype("complex64"))


FUNCTIONS = {f.__name__: f for f in (gp_regression, split_step)}
