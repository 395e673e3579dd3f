"""Further workloads, unlike those of workloads.py, to show that its speed is no special case.

FUNCTIONS and FITS have the same form as there. In FITS, `x` may be a batched `tf.data.Dataset`, and
then `y` and the batch size are None. Every size is an argument, so tests can build small ones.
"""

from functools import partial

import keras
import numpy as np
import tensorflow as tf
from keras import layers

import workloads
from pretrained import readable_safetensors
from workloads import _application, _images, _inference, _rng

# Simulations


def heston(paths=50_000, steps=200):
    """Stochastic volatility in float64, with the variance truncated at zero and a barrier."""

    def price(spot, variance, strike, barrier, seed):
        dt, pull, mean, wobble, rho = 1.0 / steps, 1.5, 0.04, 0.5, -0.7

        def step(i, log_level, variance, alive):
            z = tf.random.stateless_normal([2, paths], tf.stack([seed, i]), dtype=tf.float64)
            positive = tf.maximum(variance, 0.0)
            shock = tf.sqrt(positive * dt)
            log_level += (0.03 - 0.5 * positive) * dt + shock * z[0]
            mixed = rho * z[0] + (1 - rho**2) ** 0.5 * z[1]
            variance += pull * (mean - positive) * dt + wobble * shock * mixed
            return i + 1, log_level, variance, alive & (log_level < tf.math.log(barrier))

        start = (tf.fill([paths], x) for x in (tf.math.log(spot), variance, True))
        _, log_level, _, alive = tf.while_loop(lambda i, *_: i < steps, step, (0, *start))
        payoff = tf.maximum(tf.exp(log_level) - strike, 0.0)
        return tf.reduce_mean(tf.where(alive, payoff, tf.zeros_like(payoff)))

    return price, (*np.float64([100, 0.04, 100, 150]), np.int32(11))


def basket(paths=50_000, steps=64, assets=4):
    """Correlated assets. The basket's value is recorded at each step, for a lookback payoff."""
    correlation = np.full((assets, assets), 0.4) + 0.6 * np.eye(assets)

    def price(spots, volatilities, factor, seed):
        dt = 1.0 / steps
        drift, shock = (0.03 - 0.5 * volatilities**2) * dt, volatilities * dt**0.5

        def step(i, levels, record):
            z = tf.random.stateless_normal([paths, assets], tf.stack([seed, i]))
            levels = levels * tf.exp(drift + shock * tf.matmul(z, factor, transpose_b=True))
            return i + 1, levels, record.write(i, tf.reduce_mean(levels, axis=1))

        record = tf.TensorArray(tf.float32, size=steps, element_shape=[paths])
        start = (0, tf.broadcast_to(spots, [paths, assets]), record)
        history = tf.while_loop(lambda i, *_: i < steps, step, start)[-1].stack()
        return tf.reduce_mean(tf.reduce_max(history, 0) - history[-1]), tf.reduce_mean(history, 1)

    market = np.linspace(90, 110, assets), np.linspace(0.15, 0.3, assets)
    arrays = (*market, np.linalg.cholesky(correlation))
    return price, (*(x.astype("float32") for x in arrays), np.int32(5))


def greeks(paths=50_000, steps=100):
    """A call's price, and its delta, vega and rho by differentiating through the loop."""

    def price(spot, volatility, rate, seed):
        dt = 1.0 / steps

        def step(i, level):
            z = tf.random.stateless_normal([paths], tf.stack([seed, i]))
            return i + 1, level * (1.0 + rate * dt + volatility * dt**0.5 * z)

        with tf.GradientTape() as tape:
            tape.watch([spot, volatility, rate])
            start = (0, tf.fill([paths], spot))
            _, level = tf.while_loop(lambda i, _: i < steps, step, start, maximum_iterations=steps)
            value = tf.exp(-rate) * tf.reduce_mean(tf.nn.softplus(level - 100.0))
        return value, *tape.gradient(value, [spot, volatility, rate])

    return price, (*np.float32([100, 0.2, 0.05]), np.int32(3))


def euler(paths=100_000, steps=100):
    """A short rate, as quant libraries do it: antithetic normals, all drawn before the loop."""

    def bond(rate, times, seed):
        half = tf.random.stateless_normal([paths // 2, steps], tf.stack([seed, 0]))
        normals = tf.transpose(tf.concat([half, -half], axis=0))
        dt = times[1:] - times[:-1]

        def step(i, rate, integral):
            shock = 0.1 * tf.sqrt(tf.abs(rate) * dt[i]) * normals[i]
            rate += 0.8 * (0.05 - rate) * dt[i] + shock
            return i + 1, rate, integral + rate * dt[i]

        start = (0, tf.fill([paths], rate), tf.zeros([paths]))
        integral = tf.while_loop(lambda i, *_: i < steps, step, start)[-1]
        return tf.reduce_mean(tf.exp(-integral))

    return bond, (np.float32(0.03), np.linspace(0, 5, steps + 1, dtype="float32"), np.int32(9))


def hmc(chains=16, draws=200, rows=100, features=5):
    """TensorFlow Probability's Hamiltonian Monte Carlo on a Bayesian logistic regression."""
    import tensorflow_probability as tfp

    rng = _rng()
    x = rng.normal(size=(rows, features))
    y = x @ rng.normal(size=features) + rng.logistic(size=rows) > 0

    def posterior_mean(x, y, seed):
        def log_density(weights):
            prior = tfp.distributions.Normal(0.0, 1.0).log_prob(weights)
            logits = tf.matmul(weights, x, transpose_b=True)
            fit = tfp.distributions.Bernoulli(logits=logits).log_prob(y)
            return tf.reduce_sum(prior, -1) + tf.reduce_sum(fit, -1)

        kernel = tfp.mcmc.HamiltonianMonteCarlo(log_density, step_size=0.05, num_leapfrog_steps=8)
        start = tf.zeros([chains, features])
        samples = tfp.mcmc.sample_chain(draws, start, kernel=kernel, trace_fn=None, seed=seed)
        return tf.reduce_mean(samples, [0, 1])

    return posterior_mean, (x.astype("float32"), y.astype("float32"), np.int32([1, 2]))


# Inference


def lstm_units256(batch=1, length=100):
    sequence = _rng().normal(size=(batch, length, 64)).astype("float32")
    stack = [layers.LSTM(256, return_sequences=True), layers.LSTM(256), layers.Dense(10)]
    return _inference(keras.Sequential([keras.Input((length, 64)), *stack]), sequence)


def efficientnet_v2_b0(batch=1):
    return _application(keras.applications.EfficientNetV2B0, batch)


def densenet121(batch=1):
    return _application(keras.applications.DenseNet121, batch)


def convnext_tiny(batch=1):
    """The blocks' scales start at 1e-6, which would hide any error in them, so they are raised."""

    def build(**options):
        model = keras.applications.ConvNeXtTiny(include_preprocessing=False, **options)
        for layer in model.layers:
            if "layer_scale" in layer.name:
                layer.set_weights([np.full_like(w, 0.5) for w in layer.get_weights()])
        return model

    return _application(build, batch)


def unet(batch=1, size=128, width=32, depth=3):
    images = _rng().normal(size=(batch, size, size, 3)).astype("float32")

    def block(x, filters):
        for _ in range(2):
            x = layers.Conv2D(filters, 3, padding="same", activation="relu")(x)
        return x

    x = image = keras.Input((size, size, 3))
    skips = []
    for level in range(depth):
        skips.append(block(x, width << level))
        x = layers.MaxPooling2D()(skips[-1])
    x = block(x, width << depth)
    for level in reversed(range(depth)):
        x = layers.Conv2DTranspose(width << level, 2, strides=2)(x)
        x = block(layers.Concatenate()([x, skips[level]]), width << level)
    return _inference(keras.Model(image, layers.Conv2D(2, 1)(x)), images)


def minilm(batch=1, length=128):
    """Pretrained all-MiniLM-L6-v2 with mean pooling. It is downloaded from Hugging Face."""
    from transformers import TFAutoModel

    with readable_safetensors():
        model = TFAutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")

    def embed(input_ids, attention_mask):
        tokens = model(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        weights = tf.cast(attention_mask, tf.float32)[..., None]
        return tf.reduce_sum(tokens * weights, 1) / tf.reduce_sum(weights, 1)

    ids = _rng().integers(1000, 30000, (batch, length), dtype="int32")
    return embed, (ids, np.ones_like(ids))


# Training


def _compiled(inputs, features, classes, optimizer):
    model = keras.Model(inputs, layers.Dense(classes, "softmax")(features))
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


def _sentences(rng, samples, length, vocabulary):
    """Random tokens, labelled by whether most of them are in the vocabulary's upper half."""
    tokens = rng.integers(0, vocabulary, (samples, length), dtype="int32")
    return tokens, (np.median(tokens, axis=1) > vocabulary / 2).astype("int32")


def residual_net(samples=2048, batch=64, optimizer="adam"):
    _rng()

    def normalised(x, filters, size, strides=1):
        x = layers.Conv2D(filters, size, strides, "same", use_bias=False)(x)
        return layers.BatchNormalization()(x)

    image = keras.Input((28, 28, 1))
    x = layers.ReLU()(normalised(image, 16, 3))
    for filters, strides in (16, 1), (32, 2), (64, 2):
        branch = normalised(layers.ReLU()(normalised(x, filters, 3, strides)), filters, 3)
        x = layers.ReLU()(branch + (x if strides == 1 else normalised(x, filters, 1, strides)))
    model = _compiled(image, layers.GlobalAveragePooling2D()(x), 10, optimizer)
    return model, *(part[:samples] for part in _images()), batch


def embedding_lstm(samples=2048, batch=32, optimizer="adam", length=80, vocabulary=10_000):
    rng = _rng()
    tokens = keras.Input((length,), dtype="int32")
    model = _compiled(
        tokens, layers.LSTM(64)(layers.Embedding(vocabulary, 64)(tokens)), 2, optimizer
    )
    return model, *_sentences(rng, samples, length, vocabulary), batch


def small_transformer(samples=2048, batch=32, optimizer="adam", length=64, vocabulary=5000):
    rng, width = _rng(), 64
    tokens = keras.Input((length,), dtype="int32")
    positions = rng.normal(0, 0.02, (length, width)).astype("float32")
    x = layers.Embedding(vocabulary, width)(tokens) + positions
    for _ in range(2):
        attended = layers.Dropout(0.1)(layers.MultiHeadAttention(4, width // 4)(x, x))
        x = layers.LayerNormalization()(x + attended)
        mixed = layers.Dropout(0.1)(layers.Dense(width)(layers.Dense(4 * width, "gelu")(x)))
        x = layers.LayerNormalization()(x + mixed)
    model = _compiled(tokens, layers.GlobalAveragePooling1D()(x), 2, optimizer)
    return model, *_sentences(rng, samples, length, vocabulary), batch


def large_embedding(samples=4096, batch=256, optimizer="adam", rows=1_000_000):
    """Each step reads a few thousand rows of a million."""
    rng = _rng()
    ids = keras.Input((20,), dtype="int32")
    pooled = layers.GlobalAveragePooling1D()(layers.Embedding(rows, 16)(ids))
    model = _compiled(ids, layers.Dense(64, "relu")(pooled), 2, optimizer)
    return model, *_sentences(rng, samples, 20, rows), batch


def augmented_images(samples=4096, batch=64, optimizer="adam", examples=None, read=None):
    """A `tf.data` pipeline crops, flips and brightens images while the model trains.

    `examples` may give other images and labels, and `read` makes a tensor of such an image.
    """
    _rng()

    def augment(index, example):
        image, label = example
        seeds = tf.random.split(tf.stack([index, 1]), 3)
        image = tf.image.resize_with_crop_or_pad(read(image) if read else image, 32, 32)
        image = tf.image.stateless_random_crop(image, (28, 28, 1), seeds[0])
        image = tf.image.stateless_random_flip_left_right(image, seeds[1])
        return tf.image.stateless_random_brightness(image, 0.1, seeds[2]), label

    examples = examples or tuple(part[:samples] for part in _images())
    data = tf.data.Dataset.from_tensor_slices(examples)
    data = data.shuffle(1024, seed=0).enumerate().map(augment, tf.data.AUTOTUNE)
    x = image = keras.Input((28, 28, 1))
    for filters in 16, 32:
        x = layers.MaxPooling2D()(layers.Conv2D(filters, 3, activation="relu")(x))
    model = _compiled(image, layers.Flatten()(x), 10, optimizer)
    return model, data.batch(batch).prefetch(tf.data.AUTOTUNE), None, None


SIMULATIONS = {f.__name__: f for f in (heston, basket, greeks, euler, hmc)}
MODELS = {
    "bert_batch8": partial(workloads.bert, batch=8),
    "bert_length16": partial(workloads.bert, length=16),
    "bert_length384": partial(workloads.bert, length=384),
    "bert_length512": partial(workloads.bert, length=512),
    "lstm_batch16": partial(workloads.lstm, batch=16),
    "resnet50_batch16": partial(workloads.resnet50, batch=16),
    **{f.__name__: f for f in (efficientnet_v2_b0, densenet121, convnext_tiny, unet, minilm)},
    "lstm_units256": lstm_units256,
}
FUNCTIONS = SIMULATIONS | MODELS
FITS = {
    f.__name__: f
    for f in (residual_net, embedding_lstm, small_transformer, large_embedding, augmented_images)
}
