"""Pricing with tf-quant-finance, called as its own examples call it, in float64.

Each entry of FUNCTIONS builds `(fn, args)`, as in workloads.py. The package lies with the peers.
"""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
import tensorflow as tf

from catalogue import PEERS

Workload = tuple[Callable[..., tf.Tensor], tuple[Any, ...]]
SEED = np.array([4, 2], np.int32)


def _library() -> Any:
    sys.path.append(str(PEERS))
    # This part holds protocol buffers that are too old to load, and nothing here needs it.
    unused = "tf_quant_finance.experimental"
    sys.modules.setdefault(unused, ModuleType(unused))
    import tf_quant_finance

    return tf_quant_finance


def tff_heston(paths: int = 100_000, steps: int = 100) -> Workload:
    """European calls under Heston's stochastic volatility, by Andersen's scheme."""
    tff = _library()

    def price(spot: tf.Tensor, strikes: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        model = tff.models.HestonModel(
            mean_reversion=1.0, theta=0.04, volvol=0.5, rho=-0.7, dtype=tf.float64
        )
        states = model.sample_paths(
            times=[1.0],
            initial_state=tf.stack([tf.math.log(spot), 0.04]),
            num_samples=paths,
            time_step=1 / steps,
            random_type=tff.math.random.RandomType.STATELESS_ANTITHETIC,
            seed=seed,
        )
        return tf.reduce_mean(tf.nn.relu(tf.exp(states[:, -1, :1]) - strikes), 0)

    return price, (np.float64(100), np.linspace(80, 120, 5), SEED)


def tff_hull_white(paths: int = 100_000, steps: int = 100) -> Workload:
    """The prices of bonds of every maturity, from paths of the Hull-White short rate."""
    tff = _library()
    times = np.linspace(0, 5, steps + 1)[1:]

    def price(rate: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        model = tff.models.hull_white.HullWhiteModel1F(
            mean_reversion=[0.03],
            volatility=[0.02],
            initial_discount_rate_fn=lambda t: rate * tf.ones_like(t),
            dtype=tf.float64,
        )
        rates = model.sample_paths(
            times,
            num_samples=paths,
            random_type=tff.math.random.RandomType.STATELESS_ANTITHETIC,
            seed=seed,
        )
        return tf.reduce_mean(tf.exp(-times[0] * tf.cumsum(rates[..., 0], 1)), 0)

    return price, (np.float64(0.01), SEED)


def tff_longstaff_schwartz(paths: int = 100_000, steps: int = 50) -> Workload:
    """An American put, by regression on a cubic at each date, over paths from an Euler scheme."""
    tff = _library()
    lsm = tff.models.longstaff_schwartz
    times = np.linspace(0, 1, steps + 1)[1:]

    def price(spot: tf.Tensor, rate: tf.Tensor, sigma: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        log_paths = tff.models.euler_sampling.sample(
            dim=1,
            drift_fn=lambda t, x: (rate - sigma**2 / 2) * tf.ones_like(x),
            volatility_fn=lambda t, x: sigma * tf.ones_like(x)[..., None],
            times=times,
            times_grid=np.append(0, times),
            num_samples=paths,
            initial_state=tf.math.log(spot)[None],
            random_type=tff.math.random.RandomType.STATELESS_ANTITHETIC,
            seed=seed,
            dtype=tf.float64,
        )
        return lsm.least_square_mc(
            tf.exp(log_paths),
            exercise_times=np.arange(steps, dtype=np.int32),
            payoff_fn=lsm.make_basket_put_payoff([1.1], dtype=tf.float64),
            basis_fn=lsm.make_polynomial_basis(3),
            discount_factors=tf.exp(-rate * times),
            dtype=tf.float64,
        )

    return price, (*np.float64([1.0, 0.06, 0.2]), SEED)


FUNCTIONS = {f.__name__: f for f in (tff_heston, tff_hull_white, tff_longstaff_schwartz)}
