"""An accelerated `model(x)` cannot be told from Keras's own eager call."""

import contextlib
import functools
from unittest import mock

import keras as keras3
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import headrace as hr
from headrace._keras.call_trace import CallTrace

both = pytest.mark.parametrize("keras", [keras3, tf_keras], ids=["keras", "tf-keras"])
X = np.random.default_rng(0).normal(size=(3, 4)).astype("float32")
TOKENS = np.int32([[3, 1, 0], [2, 0, 0]])


@pytest.fixture
def replays(monkeypatch):
    """The trace of each call that headrace has run."""
    seen, run = [], CallTrace.__call__
    monkeypatch.setattr(CallTrace, "__call__", lambda t, x: (seen.append(t), run(t, x))[1])
    return seen


@pytest.fixture
def falls_back(monkeypatch):
    monkeypatch.delenv("HEADRACE_STRICT")
    with pytest.warns(hr.FallbackWarning) as warnings:
        yield warnings


def described(value):
    """A result, with whatever Keras has attached to it."""
    attached = {name: getattr(value, name, None) for name in ("_keras_mask", "_keras_logits")}
    return {
        name: np.asarray(x) for name, x in {"value": value, **attached}.items() if x is not None
    }


def assert_same_story(keras, build, story, rtol=1e-4):
    """`story` does things to a model and returns what it saw."""
    outcomes = []
    for prepare in hr.accelerate, lambda model: model:
        keras.utils.set_random_seed(1)
        outcomes.append(tf.nest.map_structure(described, story(prepare(build()))))
    tf.random.set_seed(None)
    tf.nest.assert_same_structure(*outcomes)
    for ours, theirs in zip(*map(tf.nest.flatten, outcomes)):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        np.testing.assert_allclose(np.float64(ours), np.float64(theirs), rtol, 1e-5)


def stack(keras, *layers, shape=(4,), dtype=None):
    return keras.Sequential([keras.Input(shape, dtype=dtype), *layers])


def wrapping(keras, inner, call):
    """A model of a user's own, with one layer or model inside it."""

    class Outer(keras.Model):
        def call(self, x, training=None):
            return call(self.inner, x)

    model = Outer()
    model.inner = inner
    model.built = True
    return model


@both
@pytest.mark.parametrize("activation", ["softmax", "sigmoid"])
def test_a_loss_sees_the_logits(keras, activation, replays):
    def story(model):
        outputs = model(X * 100)
        losses = keras.losses
        loss = losses.binary_crossentropy
        if activation == "softmax":
            loss = losses.categorical_crossentropy
        return outputs, loss(tf.eye(3), outputs)

    assert_same_story(keras, lambda: stack(keras, keras.layers.Dense(3, activation)), story)
    assert len(replays) == 1


@both
def test_masks_go_in_and_come_out(keras, replays):
    def build():
        steps = keras.Input((None, 2))
        hidden = keras.layers.Dense(2)(steps)
        return keras.Model(steps, [hidden, keras.layers.GlobalAveragePooling1D()(hidden)])

    def story(model):
        embed = keras.layers.Embedding(5, 2, mask_zero=True)
        bare = embed(TOKENS).numpy()
        given = model(tf.constant(bare), mask=tf.constant(TOKENS > 1))
        return model(embed(TOKENS)), model(embed(TOKENS[::-1])), model(bare), given

    assert_same_story(keras, build, story)
    assert len(replays) == 4


def stock_models(keras):
    layers = keras.layers
    images = np.random.default_rng(0).uniform(size=(2, 8, 8, 3)).astype("float32")

    def attention():
        x = keras.Input((3, 4))
        y = layers.MultiHeadAttention(2, 2, dropout=0.1)(x, x, use_causal_mask=True)
        return keras.Model(x, {"sum": layers.LayerNormalization()(x + y * 2.0)[:, 0], "y": y})

    def text():
        recurrent = layers.Bidirectional(layers.SimpleRNN(2, dropout=0.1, return_sequences=True))
        embed, last = layers.Embedding(5, 2, mask_zero=True), layers.GRU(2)
        return stack(keras, embed, recurrent, last, shape=(None,), dtype="int32")

    def vision():
        return keras.Sequential(
            [
                keras.Input((8, 8, 3)),
                layers.RandomFlip(),
                layers.Resizing(6, 6),
                layers.Normalization(mean=[0.1, 0.2, 0.3], variance=[1.0, 2.0, 3.0]),
                layers.Conv2D(2, 3, activation=tf.nn.relu, kernel_regularizer=lambda w: 0.0),
                layers.BatchNormalization(),
                layers.MaxPooling2D(),
                layers.Flatten(),
            ]
        )

    def lookup():
        return stack(keras, layers.IntegerLookup(vocabulary=[3, 2]), shape=(3,), dtype="int64")

    def stateful():
        recurrent = layers.SimpleRNN(2, stateful=True)
        return keras.Sequential([keras.Input((3, 4), batch_size=1), recurrent])

    return {
        "attention": (attention, X[None]),
        "text": (text, TOKENS),
        "vision": (vision, images),
        "lookup": (lookup, TOKENS),
        "stateful": (stateful, X[None]),
    }


@pytest.mark.slow
@both
@pytest.mark.parametrize("name", stock_models(keras3))
def test_stock_models_run_on_headrace(keras, name, replays):
    build, x = stock_models(keras)[name]
    assert_same_story(keras, build, lambda model: [model(x, training=False) for _ in range(3)])
    # Keras makes the first call itself if a layer is unbuilt, as Bidirectional's template is.
    assert len(replays) >= 2 and len(set(replays)) == 1


@both
def test_a_subclass_that_only_trains_differently_is_traced(keras, replays):
    class Trained(keras.Sequential):
        def train_step(self, data):
            return {}

    def story(model):
        model.notes = object()
        return model(X)

    assert_same_story(keras, lambda: Trained([keras.Input((4,)), keras.layers.Dense(1)]), story)
    assert len(replays) == 1


@both
def test_a_model_without_an_input_layer(keras, replays):
    build = lambda: keras.Sequential([keras.layers.Dense(2)])
    assert_same_story(keras, build, lambda model: [model(X[:n]) for n in (3, 3, 2, 1, 2)])
    assert len(replays) == 4


@both
def test_a_call_follows_changes_to_stock_layers(keras, replays):
    def build():
        scale = keras.layers.Rescaling(np.float32([1, 2]), offset=[0.0, 1.0])
        return stack(keras, keras.layers.Dense(2), scale)

    def story(model):
        dense, scale = model.layers
        changes = [
            lambda: None,
            lambda: dense.bias.assign([1.0, 2.0]),
            lambda: setattr(dense, "activation", keras.activations.tanh),
            lambda: scale.scale.fill(3),
            lambda: scale.offset.__setitem__(0, 5.0),
            lambda: model.add(keras.layers.Softmax()),
            model.pop,
        ]
        return [(change(), model(X))[1] for change in changes]

    assert_same_story(keras, build, story)
    assert len(replays) == 7 and replays[0] is replays[1]


def test_dropout_that_is_always_on_follows_its_rate_and_seed(replays):
    def build():
        x = keras3.Input((4,))
        return keras3.Model(x, keras3.layers.Dropout(0.5, seed=3)(x, training=True))

    def story(model):
        before = [model(X), model(X)]
        model.layers[1].rate = 0.1
        return before, model(X)

    assert_same_story(keras3, build, story)
    assert len(replays) == 3


def always_dropping(seed):
    x = tf_keras.Input((4,))
    noisy = tf_keras.layers.GaussianNoise(0.1)(x, training=True)
    return tf_keras.Model(x, tf_keras.layers.Dropout(0.5, seed=seed)(noisy, training=True))


def test_tf_keras_gets_its_eager_masks(replays):
    story = lambda model: [model(X), tf.random.uniform([2]), model(X)]
    assert_same_story(tf_keras, lambda: always_dropping(None), story)
    assert len(replays) == 2


def test_tf_keras_draws_for_a_layer_with_a_seed(falls_back):
    assert_same_story(tf_keras, lambda: always_dropping(3), lambda model: [model(X), model(X)])


@both
def test_training_by_position_or_by_phase(keras):
    def story(model):
        outputs = [model(X), model(X, training=True), model(X)]
        if keras is tf_keras:
            outputs.append(model(X, True))
            with tf_keras.src.backend.eager_learning_phase_scope(1):
                outputs.append(model(X))
        return outputs

    layers = lambda: [keras.layers.Dropout(0.5), keras.layers.BatchNormalization()]
    assert_same_story(keras, lambda: stack(keras, *layers()), story)


@both
def test_only_declared_sizes_are_left_open(keras, replays):
    x = keras.Input((None, 4))
    model = hr.accelerate(keras.Model(x, keras.layers.ReLU()(x)))
    for shape in (2, 2, 4), (3, 5, 4), (6, 7, 4), (1, 7, 4):
        assert model(tf.ones(shape)).shape == shape
    assert replays[1] is replays[2] and len(set(replays)) == 3
    with pytest.raises(ValueError):
        model(tf.ones([2, 2, 5]))


def test_a_batch_of_one_keeps_its_own_path(replays):
    def build():
        encode = tf_keras.layers.CategoryEncoding(4, "one_hot")
        return stack(tf_keras, encode, shape=(), dtype="int32")

    assert_same_story(tf_keras, build, lambda model: [model(np.arange(n)) for n in (2, 3, 1)])


def test_global_settings_and_dtype_policies(replays):
    def story(model):
        outputs = [model(X)]
        model.layers[0].dtype_policy = "mixed_float16"
        outputs.append(model(X))
        with mock.patch.object(keras3.src.backend.config, "_EPSILON", 9.0):
            return *outputs, model(X)

    normalise = lambda: keras3.layers.Normalization(mean=0.0, variance=1.0)
    build = lambda: stack(keras3, keras3.layers.Dense(2), normalise())
    assert_same_story(keras3, build, story, rtol=1e-2)
    assert len(replays) == 3


def test_a_stateless_scope_redirects_the_weights(falls_back):
    def story(model):
        before = model(X)
        ones = [tf.ones(weight.shape) for weight in model.weights]
        with keras3.StatelessScope(list(zip(model.weights, ones))):
            inside = model(X)
        return before, inside, model(X)

    assert_same_story(keras3, lambda: stack(keras3, keras3.layers.Dense(2)), story)


@both
def test_activity_losses_are_recorded_and_cleared(keras, falls_back):
    def story(model):
        seen = [model(X), model.losses, model(X * 2), model.losses]
        if keras is keras3:  # tf-keras would go back to the symbolic loss of its construction.
            model.layers[0].activity_regularizer = None
            seen += [model(X), model.losses]
        return seen

    build = lambda: stack(keras, keras.layers.Dense(2, activity_regularizer="l2"))
    assert_same_story(keras, build, story)


@both
@pytest.mark.parametrize(
    "route", ["layer", "Lambda", "activation", "wrapped", "instance", "class", "property", "cell"]
)
def test_a_users_code_runs_at_each_call(keras, route, falls_back):
    layers, seen = keras.layers, []

    def noisy(x):
        seen.append(x)
        return x + np.float32(np.random.normal())

    class Noisy(layers.Layer):
        def call(self, x):
            return noisy(x)

    class Hiding(layers.Activation):
        activation = property(lambda self: noisy, lambda self, value: None)

    def story(model):
        first = model(X[None])
        last = model.layers[-1]
        patch = contextlib.nullcontext()
        if route == "instance":
            last.call = lambda x, **_: noisy(x)
        elif route == "class":
            patch = mock.patch.object(type(last), "call", lambda self, x: noisy(x))
        seen.clear()
        np.random.seed(0)
        with patch:
            outputs = [model(X[None]), model(X[None])]
        assert len(seen) >= 2 and all(hasattr(x, "numpy") for x in seen)
        return first.shape.rank, outputs

    layer = {
        "layer": Noisy,
        "Lambda": lambda: layers.Lambda(noisy),
        "activation": lambda: layers.Dense(2, noisy),
        "wrapped": lambda: layers.Activation(functools.wraps(tf.nn.relu)(lambda x: noisy(x))),
        "property": lambda: Hiding("relu"),
        "cell": lambda: layers.SimpleRNN(2, activation=noisy, unroll=True),
    }.get(route, layers.ReLU)
    assert_same_story(keras, lambda: stack(keras, layer(), shape=(3, 4)), story)


@both
def test_a_users_call_sees_real_shapes_and_current_attributes(keras, falls_back):
    def story(model):
        outputs = [model(tf.ones([1, n])) for n in (2, 3, 1)]
        model.inner["scale"][0] = 5.0
        return outputs, model(tf.ones([1, 2]))

    call = lambda options, x: x * options["scale"][0] * (7 if x.shape[1] == 1 else 1)
    assert_same_story(keras, lambda: wrapping(keras, {"scale": [2.0]}, call), story)


@both
def test_stock_models_inside_a_users_call_run_on_headrace(keras, replays, falls_back):
    def build():
        inner = stack(keras, keras.layers.Dense(2), keras.layers.Dropout(0.5))
        return wrapping(keras, inner, lambda inner, x: inner(x) + np.float32(np.random.normal()))

    def story(model):
        return model(X), model(X, training=True), model(X, training=False), model.inner(X)

    assert_same_story(keras, build, story)
    assert len(replays) == 3


def test_an_inner_call_leaves_its_training_flag_as_keras_does(replays):
    def build():
        inner = [stack(keras3, keras3.layers.Dense(4)), keras3.layers.Dropout(0.5)]
        return wrapping(keras3, inner, lambda inner, x: inner[1](inner[0](x, training=False)))

    assert_same_story(keras3, build, lambda model: [model(X, training=True) for _ in range(2)])
    assert len(replays) == 2


@both
def test_a_users_call_keeps_its_effects(keras, falls_back):
    class Eager(keras.Model):
        calls = 0

        def call(self, x):
            self.calls += 1
            self.add_loss(tf.reduce_sum(x))
            return x

    def story(model):
        model(X)
        model.calls = 0
        return model(X), model(X * 2), model.calls, model.losses

    assert_same_story(keras, Eager, story)


@pytest.mark.slow
@both
def test_augmentation_draws_anew_at_each_call(keras, replays):
    images = np.arange(32, dtype="float32").reshape(2, 4, 4, 1)

    def build():
        x = keras.Input((4, 4, 1))
        return keras.Model(x, keras.layers.RandomFlip(seed=2)(x, training=True))

    assert_same_story(keras, build, lambda model: [model(images) for _ in range(4)])
    assert len(replays) == 4


def test_an_inner_model_follows_the_autocast_of_its_caller(replays, falls_back):
    def story(model):
        outputs = [model(X / 3)]
        model.dtype_policy = "mixed_float16"
        return *outputs, model(X / 3), model.inner(X / 3)

    def build():
        inner = stack(keras3, keras3.layers.Dense(2))
        return wrapping(keras3, inner, lambda inner, x: inner(x))

    assert_same_story(keras3, build, story)
    assert len(replays) == 2


@both
def test_training_does_not_outdate_a_trace(keras, replays):
    model = hr.accelerate(stack(keras, keras.layers.Dense(4)))
    model.compile("sgd", lambda wanted, got: tf.square(wanted - got))
    for _ in range(2):
        model.fit(X, X, verbose=0)
        kernel, bias = model.get_weights()
        np.testing.assert_allclose(model(X), X @ kernel + bias, atol=1e-5)
    assert replays[0] is replays[1]


def test_strict_mode_names_the_code_that_is_not_traced():
    model = hr.accelerate(stack(keras3, keras3.layers.Lambda(lambda x: x, name="mine")))
    with pytest.raises(hr.Error, match=r"mine \(Lambda\)"):
        model(X)
