"""The densities and gradients that TensorFlow Probability's samplers evaluate."""

import numpy as np
import pytest
import tensorflow as tf

from oracle import check, normal

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_log_densities_and_their_gradients(dtype):
    import tensorflow_probability as tfp

    d = tfp.distributions

    def densities(free, data):
        a, b = tf.nn.softplus(free[:, 0]) + 0.5, tf.exp(free[:, 1])
        factor = tfp.bijectors.CorrelationCholesky()(free[:, 2:5])
        share = tf.sigmoid(data[:, 0])
        terms = [
            d.MultivariateNormalTriL(free[:, :3], factor).log_prob(data),
            d.CholeskyLKJ(3, a).log_prob(factor),
            d.Gamma(a, b).log_prob(share),
            d.Beta(a, b).log_prob(share),
            d.StudentT(a + 2, free[:, 2], b).log_prob(data[:, 1]),
            d.Dirichlet(tf.exp(free[:, :3])).log_prob(tf.nn.softmax(data)),
            d.VonMises(free[:, 3], b).log_prob(data[:, 2]),
            d.TruncatedNormal(free[:, 4], b + 1, -6, 6).log_prob(data[:, 0]),
            d.Normal(free[:, 0], b).quantile(share),
        ]
        return terms, tf.gradients(terms, free)

    free, data = normal(8, 5, dtype=dtype) / 2, normal(8, 3, dtype=dtype)
    check(densities, free, data, tolerance=2e-4 if dtype == np.float32 else 1e-9)
