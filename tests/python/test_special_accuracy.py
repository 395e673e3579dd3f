"""The bounds that docs/numerics.md gives for special functions, against series of 90 digits."""

import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from oracle import Program, check, uniform

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tools"))
import fit_special as exact


def spence(x):
    if x < Decimal("0.25"):
        return exact.PI**2 / 6 - x.ln() * (1 - x).ln() - spence(1 - x)
    if x > 4:
        return -spence(1 / x) - x.ln() ** 2 / 2
    return -x.ln() * (exact.dilogarithm(x.ln() ** 2) + x.ln() / 4)


def bessel_functions(n):
    return {
        f"BesselI{n}": (lambda x: exact.scaled_i(n, x) * x.exp() / x.sqrt(), 60, False),
        f"BesselI{n}e": (lambda x: exact.scaled_i(n, x) / x.sqrt(), 60, False),
        f"BesselK{n}": (lambda x: exact.scaled_k(n, x) / x.exp() / x.sqrt(), 60, False),
        f"BesselK{n}e": (lambda x: exact.scaled_k(n, x) / x.sqrt(), 60, False),
        f"BesselJ{n}": (lambda x: exact.bessel_j(n, x), 30, True),
        f"BesselY{n}": (lambda x: exact.bessel_y(n, x), 30, True),
    }


# The function, how far it is tested, and whether it has zeros, near which errors are absolute.
FUNCTIONS = bessel_functions(0) | bessel_functions(1)
FUNCTIONS |= {
    "Dawsn": (lambda x: x * exact.dawson_over_x(x * x), 30, False),
    "Expint": (lambda x: exact.scaled_integral(x) * x.exp() / x, 60, True),
    "FresnelCos": (lambda x: x * exact.fresnel(0, x**4), 6, False),
    "FresnelSin": (lambda x: x**3 * exact.fresnel(1, x**4), 6, False),
    "Spence": (spence, 30, False),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_error_bound(name):
    function, end, has_zeros = FUNCTIONS[name]
    points = np.concatenate([uniform(150, high=end), end * np.exp2(uniform(150, low=-12, high=0))])
    want = np.array([np.longdouble(str(function(Decimal(float(x))))) for x in points])
    op = getattr(tf.raw_ops, name)
    program = Program(lambda *xs: [op(x=x) for x in xs], points, points.astype(np.float64))
    for got in program.model().run(program.feeds).values():
        error = np.abs(got - want) / np.maximum(np.abs(want), has_zeros)
        assert error.max() <= 10 * np.finfo(got.dtype).eps


def test_far_and_non_finite_arguments():
    x = np.array([0, 1e-300, 800, 1e5, np.inf, np.nan])
    check(lambda x: [getattr(tf.raw_ops, name)(x=x) for name in FUNCTIONS], x, tolerance=1e-9)


def test_continued_fractions_of_large_and_small_parameters():
    def all_of(a, x, share):
        raw = tf.raw_ops
        gammas = [raw.Igamma(a=a, x=x), raw.Igammac(a=a, x=x), raw.IgammaGradA(a=a, x=x)]
        likely = tf.minimum(x, 1.5 * a + 30)
        return gammas, raw.RandomGammaGrad(alpha=a, sample=likely), tf.math.betainc(a, x, share)

    a, ratio = np.meshgrid([1e-4, 0.3, 1, 2, 40, 3000], [0.5, 0.99, 1.01, 1.5, 30, 1000])
    check(all_of, a, a * ratio, 0.98 / (1 + ratio), tolerance=1e-7)
