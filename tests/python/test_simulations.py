"""Monte Carlo programs give TensorFlow's answers through `hr.function`."""

from functools import partial

import numpy as np
import pytest
import tensorflow as tf

import extra_workloads as extra
import headrace as hr
import workloads

SMALL = {
    "asian_option": partial(workloads.asian_option, 2501, 12),
    "loan_book": partial(workloads.loan_book, 2501, 12),
    "heston": partial(extra.heston, 2501, 12),
    "basket": partial(extra.basket, 2501, 12),
    "greeks": partial(extra.greeks, 2501, 12),
    "euler": partial(extra.euler, 2502, 12),
}


def assert_agrees(body, args, tolerance=1e-4):
    ours = hr.function(body, autograph=False)
    expected = tf.nest.flatten(tf.function(body, autograph=False)(*args))
    model = ours.to_model(*args)
    standalone = model.run(dict(zip(model.inputs, args))).values()
    for results in tf.nest.flatten(ours(*args)), standalone:
        for got, want in zip(results, expected, strict=True):
            np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * np.abs(want).max())


@pytest.mark.parametrize("name", SMALL)
def test_small(name):
    assert_agrees(*SMALL[name]())


@pytest.mark.slow
@pytest.mark.parametrize("name", SMALL)
def test_full_size(name):
    assert_agrees(*SMALL[name].func())


@pytest.mark.slow
def test_hamiltonian_monte_carlo():
    # Few draws, because one rounding that flips an acceptance sends a chain elsewhere.
    assert_agrees(*extra.hmc(draws=10), tolerance=1e-3)
