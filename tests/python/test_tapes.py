"""Calls under the caller's tapes run on headrace, and give TensorFlow's derivatives."""

import gc
import mmap
import weakref
from pathlib import Path

import keras as keras3
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import headrace as hr

both = pytest.mark.parametrize("keras", [keras3, tf_keras], ids=["keras3", "tf_keras"])
RNG = np.random.default_rng(0)
X = tf.constant(RNG.normal(size=(4, 3)), tf.float32)
W = RNG.normal(size=(3, 3)).astype("float32")


def assert_same(ours, theirs, tolerance=2e-5):
    tf.nest.assert_same_structure(ours, theirs)
    for a, b in zip(tf.nest.flatten(ours), tf.nest.flatten(theirs)):
        assert (a is None) == (b is None)
        assert isinstance(a, tf.IndexedSlices) == isinstance(b, tf.IndexedSlices)
        if a is not None:
            a, b = tf.convert_to_tensor(a), tf.convert_to_tensor(b)
            assert (a.dtype, a.shape) == (b.dtype, b.shape)
            np.testing.assert_allclose(a, b, rtol=10 * tolerance, atol=tolerance)


def agree(story):
    """`story` takes a decorator, and must return the same for ours and for TensorFlow's."""
    results = []
    for decorate in hr.function, tf.function:
        tf.random.set_seed(1)
        results.append(story(decorate))
    assert_same(*results)


def layer(x, w):
    return tf.tanh(x @ w) * tf.reduce_mean(x)


def loop(x, w):
    for _ in tf.range(3):
        x = tf.tanh(x @ w)
    return x


def branch(x, w):
    return tf.sin(x @ w) if tf.reduce_sum(x) > 0 else tf.cos(x @ w) ** 2


def rows(x, w):
    return tf.sin(tf.gather(w, [2, 0, 2, 1]) * x)


def noisy(x, w):
    return tf.nn.dropout(tf.tanh(x @ w), 0.5) * tf.random.normal([3])


@tf.custom_gradient
def doubling_gradient(x):
    y = tf.sin(x)
    return y, lambda dy: 2 * dy * y


def custom(x, w):
    return doubling_gradient(x @ w)


def inner_function(x, w):
    return tf.function(lambda x: tf.sin(layer(x, w)))(x) ** 2


def checkpointed(x, w):
    return tf.recompute_grad(lambda x: layer(x, w))(x * 2)


def first_order(f, x, w):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = f(x)
        loss = tf.reduce_sum(y * y)
    return y, tape.gradient(loss, [x, w])


def only_weights(f, x, w):
    with tf.GradientTape() as tape:
        y = f(f(x.numpy()))
    return y, tape.gradient(y, [x, w])


def persistent(f, x, w):
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        y = f(x)
        z = y**2
    first = tape.gradient(y, w)
    w.assign(w * 0.5)
    return first, tape.gradient(z, [x, w])


def nested(f, x, w):
    with tf.GradientTape() as outer:
        outer.watch(x)
        with tf.GradientTape() as inner:
            inner.watch(x)
            y = f(x) ** 2
        penalty = tf.reduce_sum(inner.gradient(y, x) ** 2)
    return penalty, outer.gradient(penalty, [x, w])


def forward_mode(f, x, w):
    with tf.autodiff.ForwardAccumulator([x, w], [x * 0.5, tf.constant(W.T)]) as accumulator:
        y = f(x)
    return y, accumulator.jvp(y)


def forward_over_backward(f, x, w):
    with tf.autodiff.ForwardAccumulator(x, x * 0.5) as accumulator:
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = f(x) ** 2
        slope = tape.gradient(y, x)
    return accumulator.jvp(slope)


def backward_over_forward(f, x, w):
    with tf.GradientTape() as tape:
        tape.watch(x)
        with tf.autodiff.ForwardAccumulator(x, tf.ones_like(x)) as accumulator:
            y = f(x)
        tangent = accumulator.jvp(y)
    return tape.gradient(tangent, [x, w])


def forward_over_forward(f, x, w):
    with tf.autodiff.ForwardAccumulator(x, x * 0.5) as outer:
        with tf.autodiff.ForwardAccumulator(x, tf.ones_like(x)) as inner:
            y = f(x)
        tangent = inner.jvp(y)
    return outer.jvp(tangent)


def jacobian_by_rows(f, x, w):
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        y = f(x)[0]
    return tape.jacobian(y, x, experimental_use_pfor=False)


USES = [first_order, only_weights, persistent, nested, forward_mode, jacobian_by_rows]
CASES = {
    layer: [*USES, forward_over_backward],
    noisy: [*USES, forward_over_backward],
    loop: [only_weights, persistent, nested, forward_mode],
    branch: [first_order, nested, forward_mode],
    rows: [first_order, nested, forward_mode],
    custom: [first_order, nested],
    inner_function: [first_order, nested],
    checkpointed: [first_order],
}
QUICK = {(layer, use) for use in USES} | {(noisy, persistent), (loop, persistent)}
QUICK |= {(body, first_order) for body in CASES}


@pytest.mark.parametrize(
    ("body", "use"),
    [
        pytest.param(body, use, marks=[] if (body, use) in QUICK else pytest.mark.slow)
        for body, uses in CASES.items()
        for use in uses
    ],
)
def test_derivatives_are_tensorflows(body, use):
    def story(decorate):
        w = tf.Variable(W)
        f = decorate(lambda x: body(x, w))
        f.get_concrete_function(X)  # TensorFlow cannot trace a branch under an accumulator.
        return [use(f, x, w) for x in (X, -X)]

    agree(story)


@pytest.mark.parametrize("use", [backward_over_forward, forward_over_forward])
def test_derivatives_of_a_tangent(use):
    w = tf.Variable(W)
    eager = lambda x: layer(x, w)  # A tf.function raises for the first of these.
    assert_same(*(use(f, X, w) for f in (hr.function(eager), eager)))


def test_a_third_derivative():
    def story(decorate):
        x = tf.Variable(0.7)
        with tf.GradientTape() as a:
            with tf.GradientTape() as b:
                with tf.GradientTape() as c:
                    y = decorate(lambda: tf.exp(tf.sin(x) * x))()
                first = c.gradient(y, x)
            second = b.gradient(first, x)
        return first, second, a.gradient(second, x)

    agree(story)


@pytest.mark.parametrize("body", [layer, loop])
def test_open_sizes_and_written_variables(body):
    def story(decorate):
        w, calls = tf.Variable(W), tf.Variable(0.0)

        @decorate(input_signature=[tf.TensorSpec([None, 3])])
        def f(x):
            y = body(x + w[0], w) * calls.assign_add(1.0)
            w.assign(w * 0.9)
            return y

        return [first_order(f, X[:n], w) for n in (4, 1, 3)], w.value(), calls.value()

    agree(story)


def test_structures_captures_and_passed_variables():
    def story(decorate):
        w, idle, frozen = tf.Variable(W), tf.Variable(1.0), tf.Variable(2.0, trainable=False)
        scale = tf.constant(3.0)

        @decorate
        def f(inputs, w):
            ragged = inputs["ragged"] * scale * frozen
            return {
                "y": inputs["x"] @ w,
                "n": tf.size(w),
                "idle": idle * 2,
                "r": ragged,
                "no": None,
            }

        ragged = tf.ragged.constant([[1.0], [2.0, 3.0]])
        with tf.GradientTape() as tape:
            tape.watch([scale, ragged])
            out = f({"x": X, "ragged": ragged}, w)
            loss = tf.reduce_sum(out["y"]) * tf.reduce_sum(out["r"])
        return out["n"], tape.gradient(loss, [w, idle, frozen, scale, ragged.values, X])

    agree(story)


def test_a_stopped_or_idle_tape_records_nothing_and_plain_calls_go_on():
    def story(decorate):
        w = tf.Variable(W)
        f = decorate(lambda x: layer(x, w))
        with tf.GradientTape() as tape, tape.stop_recording():
            y = f(X)
        with tf.GradientTape(watch_accessed_variables=False) as idle:
            z = f(X)
        return tape.gradient(y, w), idle.gradient(z, w), first_order(f, X, w), f(X)

    agree(story)


def test_a_function_that_tensorflow_has_differentiated_still_runs():
    f = hr.function(lambda x: tf.sin(x) ** 2)
    with tf.GradientTape() as tape:
        tape.watch(X)
        expected = f.get_concrete_function(X)(X)
    assert_same(f(X), expected)


def test_an_op_without_a_gradient_matters_only_if_it_is_watched():
    w = tf.Variable(2.0)
    f = hr.function(lambda x: tf.raw_ops.Dawsn(x=w) * tf.image.adjust_hue(x[None], 0.1))
    with tf.GradientTape() as tape:
        y = f(X)
    assert tape.gradient(y, w) is not None
    with pytest.raises(LookupError, match="AdjustHue"), tf.GradientTape() as tape:
        tape.watch(X)
        f(X)


@pytest.mark.filterwarnings("ignore::headrace.FallbackWarning")
@pytest.mark.parametrize("body", [layer, branch, loop])
@pytest.mark.slow
def test_a_vectorised_jacobian(body, monkeypatch):
    monkeypatch.delenv("HEADRACE_STRICT")

    def story(decorate):
        w = tf.Variable(W)
        with tf.GradientTape() as tape:
            y = decorate(lambda x: body(x, w))(X)
        return tape.jacobian(y, w)

    agree(story)


@pytest.mark.filterwarnings("ignore:TensorFlow runs EagerPyFunc")
def test_a_gradient_through_python(monkeypatch):
    monkeypatch.delenv("HEADRACE_STRICT")

    def story(decorate):
        w = tf.Variable(W)
        f = decorate(lambda x: tf.py_function(tf.sin, [x @ w], tf.float32) * 2)
        return [first_order(f, x, w) for x in (X, -X)]

    agree(story)


def test_a_weight_is_not_copied_for_each_call():
    w = tf.Variable(tf.ones([2048, 2048]))
    f = hr.function(lambda x: x @ w / 2048)
    resident = lambda: int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
    with tf.GradientTape():
        x = f(f(tf.ones([2, 2048])))
        before = resident()
        for _ in range(20):
            x = f(x)
        assert resident() - before < 5 * 2048 * 2048 * 4


def test_saved_values_go_with_the_tape():
    f = hr.function(lambda x: tf.sin(x) * x)
    x = X + 1
    reference = weakref.ref(x)
    first_order(f, X, X)
    gc.disable()
    try:
        first_order(f, x, X)
        del x
        assert reference() is None
    finally:
        gc.enable()


def models_agree(keras, build, story):
    results = []
    for prepare in hr.accelerate, lambda model: model:
        keras.utils.set_random_seed(1)
        model = prepare(build(keras.layers))
        results.append([story(model), model.get_weights()])
    assert_same(*results)


@both
def test_a_tape_loop_trains_as_in_keras(keras):
    images = RNG.normal(size=(3, 6, 8, 8, 2)).astype("float32")
    labels = RNG.integers(3, size=(3, 6))

    def build(layers):
        stack = [layers.Conv2D(4, 3, use_bias=False), layers.BatchNormalization(), layers.ReLU()]
        stack += [layers.MaxPooling2D(), layers.Flatten(), layers.Dropout(0.5)]
        head = layers.Dense(3, activation="softmax", kernel_regularizer="l2")
        return keras.Sequential([keras.Input((8, 8, 2)), *stack, head])

    def story(model):
        optimizer, losses = keras.optimizers.Adam(0.01), []
        loss_of = keras.losses.SparseCategoricalCrossentropy()
        for x, y, size in zip(images, labels, [6, 6, 4]):
            with tf.GradientTape() as tape:
                loss = loss_of(y[:size], model(x[:size], training=True)) + sum(model.losses)
            weights = model.trainable_weights
            optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))
            losses.append(loss)
        return losses, model(images[0])

    models_agree(keras, build, story)


@both
def test_an_unused_head_and_a_frozen_layer_get_no_gradient(keras):
    def build(layers):
        x = keras.Input((3,))
        trunk = layers.Dense(4, activation="tanh")(layers.Dense(3, trainable=False)(x))
        return keras.Model(x, [layers.Dense(2)(trunk), layers.Dense(1)(trunk)])

    def story(model):
        image = tf.Variable(X)
        with tf.GradientTape(persistent=True) as tape:
            first, second = model(image)
        sources = [image, *model.weights]
        return [tape.gradient(y, sources) for y in (first, second, [first, second])]

    models_agree(keras, build, story)


@pytest.mark.slow
@both
@pytest.mark.parametrize("policy", ["float32", "mixed_bfloat16"])
def test_two_tapes_around_a_generator_and_a_critic(keras, policy):
    def build(layers):
        grow = layers.Conv2DTranspose(2, 2, 2, dtype=policy)
        maker = [layers.Reshape((1, 1, 3)), grow, layers.BatchNormalization(), layers.LeakyReLU()]
        critic = [layers.Conv2D(2, 2), layers.Dropout(0.3), layers.Flatten(), layers.Dense(1)]
        parts = [keras.Sequential([keras.Input((3,)), *maker]), keras.Sequential(critic)]
        return keras.Sequential([keras.Input((3,)), *parts])

    def story(model, accelerate):
        maker, critic = map(accelerate, model.layers)
        with tf.GradientTape() as first, tf.GradientTape() as second:
            fake = critic(maker(X, training=True), training=True)
            loss = fake**2 - critic(tf.ones([4, 2, 2, 2]), training=True)
        return first.gradient(fake, maker.weights), second.gradient(loss, critic.weights)

    results = []
    for accelerate in hr.accelerate, lambda model: model:
        keras.utils.set_random_seed(1)
        results.append(story(build(keras.layers), accelerate))
    assert_same(*results, tolerance=1e-4 if policy == "float32" else 5e-2)


@pytest.mark.slow
@pytest.mark.parametrize("use", [nested, forward_over_backward])
def test_second_derivatives_of_a_model(use):
    def build(layers):
        stack = [layers.Dense(4, activation="tanh"), layers.Dropout(0.3), layers.Dense(1)]
        return keras3.Sequential([keras3.Input((3,)), *stack])

    story = lambda model: use(lambda x: model(x, training=True), X, model.weights[0])
    models_agree(keras3, build, story)


@pytest.mark.slow
@both
def test_a_recurrent_model(keras):
    def build(layers):
        stack = [layers.Embedding(5, 3), layers.Dropout(0.2), layers.LSTM(4), layers.Dense(1)]
        return keras.Sequential([keras.Input((6,), dtype="int32"), *stack])

    def story(model):
        with tf.GradientTape() as tape:
            y = model(np.arange(12, dtype="int32").reshape(2, 6) % 5, training=True)
        return y, tape.gradient(y, model.trainable_weights)

    models_agree(keras, build, story)


def eager_loop(keras, model, optimizer, between=lambda step: None):
    loss_of, losses = keras.losses.MeanSquaredError(), []
    error, mean = keras.metrics.MeanAbsoluteError(), keras.metrics.Mean()
    for step in range(5):
        with tf.GradientTape() as tape:
            y = model(np.int32([[0, 1], [2, 2], [3, step]]))
            loss = loss_of(tf.ones_like(y), y, sample_weight=tf.constant([1.0, 2.0, 0.5]))
        weights = model.trainable_weights
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))
        error.update_state(tf.zeros_like(y), y)
        losses.append([loss, mean(loss)])
        between(step)
    return losses, error.result(), optimizer.iterations.numpy()


def embedding(keras, **options):
    stack = lambda layers: [layers.Embedding(5, 3), layers.Flatten(), layers.Dense(1, **options)]
    return lambda layers: keras.Sequential([keras.Input((2,), dtype="int32"), *stack(layers)])


@both
def test_the_optimiser_and_the_loss_run_on_headrace_and_follow_changes(keras):
    def story(model):
        optimizer = keras.optimizers.AdamW(0.1, global_clipnorm=1.0)

        def change(step):
            optimizer.learning_rate = 0.1 / (step + 1)
            optimizer.beta_1 = 0.5 if step > 2 else 0.9

        return eager_loop(keras, model, optimizer, change)

    with hr.profile() as report:
        models_agree(keras, embedding(keras), story)
    steps = report.to_dict()
    assert "Sqrt" in str(steps) and "mean_squared_error" in str(steps)


def test_a_loss_that_is_made_for_each_step_is_not_compiled():
    model = hr.accelerate(keras3.Sequential([keras3.Input((3,)), keras3.layers.Dense(3)]))
    with hr.profile() as report:
        for _ in range(3):
            with tf.GradientTape():
                keras3.losses.Huber()(X, model(X))
    steps = str(report.to_dict())
    assert "dense" in steps and "huber" not in steps


@pytest.mark.parametrize("kind", ["subclass", "rate", "constraint"])
def test_a_users_code_in_an_update_runs_at_every_step(kind):
    calls = []

    def count(value):
        calls.append(None)
        return value * (1 - 0.01 * len(calls))

    class Counting(keras3.optimizers.SGD):
        def update_step(self, gradient, variable, learning_rate):
            super().update_step(gradient, variable, count(learning_rate))

    def story(model):
        calls.clear()
        rate = (lambda: count(0.1)) if kind == "rate" else 0.1
        optimizer = (Counting if kind == "subclass" else keras3.optimizers.SGD)(rate)
        return eager_loop(keras3, model, optimizer), len(calls)

    constraint = {"kernel_constraint": count} if kind == "constraint" else {}
    models_agree(keras3, embedding(keras3, **constraint), story)


def test_a_call_that_fails_leaves_the_tape_usable():
    w = tf.Variable(2.0)

    @hr.function
    def f(x):
        tf.debugging.assert_positive(x)
        return x * w

    with tf.GradientTape() as tape:
        y = f(tf.constant(3.0))
        with pytest.raises(tf.errors.InvalidArgumentError):
            f(tf.constant(-1.0))
    assert tape.gradient(y, w) == 3


def test_an_unused_head_that_overflows_spoils_no_gradient():
    def build(layers):
        x = keras3.Input((3, 1))
        shared = layers.Dense(2)(x)
        huge = layers.Activation("exponential")(layers.Rescaling(1.0, 200.0)(shared))
        return keras3.Model(x, [huge, layers.Dense(1)(shared)])

    def story(model):
        gradients = []
        for size in 2, 3:  # The second trace leaves the batch size open.
            with tf.GradientTape() as tape:
                _, used = model(X[:size, :, None])
            gradients += tape.gradient(used, model.weights)
        assert all(np.isfinite(gradient).all() for gradient in gradients)
        return gradients

    models_agree(keras3, build, story)


def activations_and_predictions(keras):
    """Each output but the last feeds later ones, one is repeated, and one is the input."""
    layers, x = keras.layers, keras.Input((3,))
    early = layers.Dense(3, activation="tanh")(x)
    late = layers.Dense(3, activation="sigmoid")(layers.Add()([early, x]))
    scores = layers.Dense(2, activation="softmax")(layers.Multiply()([early, late]))
    return keras.Model(x, [late, early, layers.Dropout(0.5)(early), scores, layers.Reshape([3])(x)])


@both
def test_the_gradient_of_one_output_with_respect_to_another(keras):
    def story(model):
        with tf.GradientTape() as tape:
            late, early, dropped, scores, _ = model(X)
            score = scores[:, 1] + tf.reduce_sum(dropped**2)
        gradients = tape.gradient(score, [late, early, *model.weights])
        assert all(gradient is not None for gradient in gradients)
        with tf.GradientTape() as tape:
            late, early, _, scores, _ = model(X)
        return gradients, tape.gradient(late, [early, scores, *model.weights])

    models_agree(keras, lambda _: activations_and_predictions(keras), story)


def test_a_second_derivative_with_respect_to_an_output():
    def story(model):
        with tf.GradientTape() as outer:
            outer.watch(X)
            with tf.GradientTape() as inner:
                late, early, _, scores, _ = model(X)
                score = scores[:, 1]
            slopes = [slope**2 for slope in inner.gradient(score, [late, early])]
        return slopes, outer.gradient(slopes, [X, late, early, *model.weights])

    models_agree(keras3, lambda _: activations_and_predictions(keras3), story)


def test_keras_runs_a_recurrent_model_whose_outputs_are_linked(monkeypatch):
    monkeypatch.delenv("HEADRACE_STRICT")

    def build(layers):
        x = keras3.Input((3, 1))
        state = layers.SimpleRNN(2)(x)
        return keras3.Model(x, [state, layers.Dense(1)(state)])

    def story(model):
        with tf.GradientTape() as tape:
            state, score = model(X[..., None])
        return tape.gradient(score, [state, *model.weights])

    with pytest.warns(hr.FallbackWarning, match="one of its outputs is computed from another"):
        models_agree(keras3, build, story)
