"""An accelerated model takes the steps that a plain one takes, and draws the same dropout masks."""

import keras as keras3
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import headrace as hr

pytestmark = pytest.mark.filterwarnings("ignore:Your input ran out")

X = np.random.default_rng(0).normal(size=(22, 4)).astype("float32")
SPECS = {size: (tf.TensorSpec((size, 4)),) * 2 for size in (4, None)}


def batches():
    return ((X[i : i + 4], X[i : i + 4]) for i in range(0, 20, 4))


FEEDERS = {
    "arrays": lambda: {"x": X, "y": X, "batch_size": 4},
    "short last batch": lambda: {"x": tf.data.Dataset.from_tensor_slices((X, X)).batch(4)},
    "endless": lambda: {"x": tf.data.Dataset.from_tensor_slices((X, X)).repeat().batch(4, True)},
    "uncounted": lambda: {"x": tf.data.Dataset.from_generator(batches, output_signature=SPECS[4])},
    "uncounted and unsized": lambda: {
        "x": tf.data.Dataset.from_generator(batches, output_signature=SPECS[None])
    },
    "generator": lambda: {"x": batches()},
}


def noisy_model(keras, steps_per_execution=1, optimizer="adam", **dropout):
    layers = keras.layers
    model = keras.Sequential(
        [keras.Input((4,)), layers.Dense(4), layers.Dropout(0.5, **dropout), layers.Dropout(0.2)]
    )
    model.compile(optimizer, "mse", steps_per_execution=steps_per_execution)
    return model


def assert_same_story(keras, build, story):
    """`story` does things to a model and returns what it saw."""
    outcomes = []
    for prepare in hr.accelerate, lambda model: model:
        keras.utils.set_random_seed(1)
        model = prepare(build())
        outcomes.append([story(model), model.optimizer.iterations.numpy(), model.get_weights()])
    tf.random.set_seed(None)
    tf.nest.map_structure(lambda a, b: np.testing.assert_allclose(a, b, 1e-4, 1e-6), *outcomes)


def fit(model, feeder, **options):
    return model.fit(**FEEDERS[feeder](), epochs=3, shuffle=False, verbose=0, **options).history


def case(keras, feeder, steps, steps_per_execution):
    name = f"{keras.__name__}-{feeder}-{steps}-{steps_per_execution}"
    return pytest.param(keras, feeder, steps, steps_per_execution, id=name)


def test_keras_3_finishes_an_execution_that_passes_the_end_of_the_epoch():
    story = lambda model: fit(model, "endless", steps_per_epoch=4)
    assert_same_story(keras3, lambda: noisy_model(keras3, 3, "sgd"), story)


def test_tf_keras_takes_part_of_a_step_when_the_data_ends():
    assert_same_story(tf_keras, lambda: noisy_model(tf_keras), lambda m: fit(m, "uncounted"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keras", "feeder", "steps", "steps_per_execution"),
    [
        case(keras3, "endless", 4, 3),
        case(keras3, "arrays", 4, 3),
        case(keras3, "arrays", None, 4),
        case(keras3, "short last batch", 5, 2),
        case(keras3, "uncounted", None, 2),
        case(keras3, "uncounted", 4, 3),
        case(keras3, "generator", 1, 2),
        case(tf_keras, "uncounted", None, 1),
        case(tf_keras, "short last batch", None, 1),
        case(tf_keras, "uncounted and unsized", None, 1),
        case(tf_keras, "uncounted", 4, 3),
        case(tf_keras, "generator", 2, 1),
        case(tf_keras, "endless", 4, 3),
        case(tf_keras, "arrays", None, 4),
    ],
)
def test_steps_and_dropout(keras, feeder, steps, steps_per_execution):
    def story(model):
        seen = []
        hook = keras.callbacks.LambdaCallback(on_batch_end=lambda step, logs: seen.append(step))
        return [
            fit(model, feeder, steps_per_epoch=steps),
            fit(model, feeder, steps_per_epoch=steps, callbacks=[hook]),
            seen,
            model.evaluate(**FEEDERS[feeder](), steps=steps, verbose=0),
            model.predict(FEEDERS[feeder]()["x"], steps=steps, verbose=0),
        ]

    assert_same_story(keras, lambda: noisy_model(keras, steps_per_execution, seed=5), story)


@pytest.mark.slow
def test_a_last_step_that_cannot_be_repeated_gives_a_warning(monkeypatch):
    monkeypatch.delenv("HEADRACE_STRICT")

    class Loud(tf_keras.layers.Layer):
        def call(self, x):
            tf.print("a step")
            return x

    model = tf_keras.Sequential([tf_keras.layers.Dropout(0.5, seed=1), Loud()])
    model.compile("sgd", "mse")
    with pytest.warns(RuntimeWarning, match="steps_per_epoch"):
        fit(hr.accelerate(model), "uncounted")


@pytest.mark.slow
def test_one_feeder_after_another():
    def story(model):
        first = model.train_on_batch(X[:4], X[:4])
        return [first, *(fit(model, name) for name in ("short last batch", "arrays", "uncounted"))]

    assert_same_story(tf_keras, lambda: noisy_model(tf_keras), story)


@pytest.mark.slow
def test_the_step_that_finds_no_data_decays_weights_and_draws_fixed_masks():
    def build():
        optimizer = tf_keras.optimizers.AdamW(0.01, weight_decay=2.0)
        return noisy_model(tf_keras, optimizer=optimizer, noise_shape=(1, 4))

    assert_same_story(tf_keras, build, lambda model: fit(model, "uncounted and unsized"))


@pytest.mark.slow
@pytest.mark.parametrize("keras", [keras3, tf_keras], ids=["keras", "tf-keras"])
def test_a_stop_at_the_start_of_an_epoch_allows_one_execution(keras):
    def story(model):
        def stop(epoch, logs):
            model.stop_training = epoch == 1

        return fit(model, "arrays", callbacks=[keras.callbacks.LambdaCallback(on_epoch_begin=stop)])

    assert_same_story(keras, lambda: noisy_model(keras, 2), story)


@pytest.mark.parametrize(("has_own_loss", "traces"), [(False, 1), (True, 2)])
def test_only_a_step_of_stock_code_is_spared_its_second_trace(has_own_loss, traces):
    import keras

    x = np.linspace(-1, 1, 24, dtype="float32").reshape(8, 3)
    results = []
    for prepare in (lambda model: model), hr.accelerate:
        keras.utils.set_random_seed(0)
        layers = [keras.layers.Dense(3, kernel_regularizer="l2"), keras.layers.Dropout(0.5)]
        model = prepare(keras.Sequential([keras.Input((3,)), *layers]))
        own_loss = lambda y, guess: (y - guess) ** 2 * np.random.uniform()
        model.compile("adam", own_loss if has_own_loss else "mse", metrics=["mae"])
        history = model.fit(x, x, 4, epochs=2, shuffle=False, verbose=0).history
        results.append(tf.nest.flatten([history, model.get_weights()]))
    assert model.train_function.step.experimental_get_tracing_count() == traces
    for theirs, ours in zip(*results, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)
