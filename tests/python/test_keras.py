"""An accelerated Keras model behaves as a plain one does."""

import copy
import gc
import os
import pickle
import signal
import threading
import weakref

import keras as keras3
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import headrace as hr

RNG = np.random.default_rng(0)
X = RNG.normal(size=(70, 4))
Y = RNG.integers(0, 3, 70)
WEIGHTS = RNG.uniform(0.5, 2, 70)

both = pytest.mark.parametrize("keras", [keras3, tf_keras], ids=["keras", "tf-keras"])
both_when_slow = pytest.mark.parametrize(
    "keras", [keras3, pytest.param(tf_keras, marks=pytest.mark.slow)], ids=["keras", "tf-keras"]
)


def classifier(keras, **options):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3, "softmax")])
    model.set_weights([np.arange(12).reshape(4, 3) % 5 / 10, np.zeros(3)])
    model.compile(keras.optimizers.SGD(0.1), "sparse_categorical_crossentropy", **options)
    return model


def assert_close(got, expected):
    tf.nest.assert_same_structure(got, expected)
    for ours, theirs in zip(tf.nest.flatten(got), tf.nest.flatten(expected)):
        assert type(ours) is type(theirs)
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-6)


def assert_same_story(build, story):
    """`story` does things to a model and returns what it saw."""
    outcomes = []
    for prepare in hr.accelerate, lambda model: model:
        keras3.utils.set_random_seed(1)
        model = prepare(build())
        seen = story(model)
        outcomes.append([seen, model.get_weights(), model.optimizer.iterations.numpy()])
    tf.random.set_seed(None)
    assert_close(*outcomes)


def fit(model, *data, **options):
    return model.fit(*data, **{"verbose": 0, "shuffle": False, **options}).history


@both
def test_arrays(keras):
    def story(model):
        return [
            fit(model, X, Y, sample_weight=WEIGHTS, batch_size=8, epochs=2, validation_split=0.25),
            fit(model, X, Y, sample_weight=WEIGHTS, batch_size=8, shuffle=True),
            model.evaluate(X, Y, sample_weight=WEIGHTS, verbose=0),
            model.predict(X, batch_size=8, verbose=0),
            model(X[:3]),
        ]

    assert_same_story(lambda: classifier(keras, weighted_metrics=["accuracy"]), story)


@both_when_slow
def test_datasets_and_generators(keras):
    data = tf.data.Dataset.from_tensor_slices((X, Y)).batch(8)
    uncounted = data.filter(lambda x, y: True)

    def story(model):
        return [
            fit(model, data, epochs=2),
            fit(model, uncounted, epochs=3),
            fit(model, data.repeat(), epochs=3, steps_per_epoch=7),
            fit(model, ((X[i : i + 8], Y[i : i + 8]) for i in range(0, 64, 8))),
        ]

    assert_same_story(lambda: classifier(keras), story)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Your input ran out")
@both
def test_the_rarer_options(keras):
    data = tf.data.Dataset.from_tensor_slices((X, Y)).batch(8)

    class Batches(getattr(keras.utils, "PyDataset", keras.utils.Sequence)):
        def __len__(self):
            return 5

        def __getitem__(self, i):
            return X[8 * i : 8 * i + 8], Y[8 * i : 8 * i + 8]

    def story(model):
        return [
            fit(model, X, Y, class_weight={0: 1.0, 1: 3.0, 2: 0.5}),
            fit(model, X, Y, batch_size=8, epochs=4, steps_per_epoch=4),
            fit(model, X, Y, epochs=3, initial_epoch=1, steps_per_epoch=5),
            fit(model, tf.constant(X), tf.constant(Y), validation_data=data, validation_steps=3),
            fit(model, np.asfortranarray(X), Y, batch_size=500),
            fit(model, data, epochs=2, steps_per_epoch=6),
            fit(model, Batches(), epochs=2),
            model.evaluate(data, verbose=0, return_dict=True),
            model.predict(data.map(lambda x, y: x), verbose=0),
            model.predict(X, batch_size=8, steps=3, verbose=0),
            model.train_on_batch(X[:5], Y[:5]),
            model.test_on_batch(X[:5], Y[:5], return_dict=True),
            model.predict_on_batch(X[:5]),
        ]

    assert_same_story(lambda: classifier(keras, metrics=["accuracy"]), story)


@both_when_slow
def test_a_batch_hook_sees_and_changes_the_model(keras):
    def story(model):
        seen = []

        def after(batch, logs):
            kernel = model.layers[0].kernel
            seen.append([batch, logs["loss"], kernel.numpy(), model.get_metrics_result()["loss"]])
            kernel.assign(kernel * 0.9)
            model.optimizer.learning_rate.assign(0.1 / (batch + 1))
            model.stop_training = batch == 5

        hook = keras.callbacks.LambdaCallback(on_batch_end=after)
        return [fit(model, X, Y, batch_size=8, epochs=2, callbacks=[hook]), seen]

    assert_same_story(lambda: classifier(keras), story)


@pytest.mark.slow
@both
def test_steps_per_execution(keras):
    def story(model):
        seen = []

        class Hook(keras.callbacks.Callback):
            def on_train_batch_end(self, batch, logs):
                seen.append([batch, logs["loss"]])

            def on_predict_batch_end(self, batch, logs):
                seen.append([batch, np.asarray(logs["outputs"])])

        return [
            fit(model, X, Y, batch_size=8, epochs=2, callbacks=[Hook()]),
            model.predict(X, batch_size=8, verbose=0, callbacks=[Hook()]),
            fit(model, X, Y, batch_size=8),
            seen,
        ]

    assert_same_story(lambda: classifier(keras, steps_per_execution=4), story)


@pytest.mark.slow
@both
def test_keras_own_callbacks(keras, tmp_path):
    path = str(tmp_path / "best.weights.h5")

    def story(model):
        callbacks = [
            keras.callbacks.LearningRateScheduler(lambda epoch: 0.1 if epoch < 2 else 50.0),
            keras.callbacks.EarlyStopping(patience=1, restore_best_weights=True),
            keras.callbacks.ModelCheckpoint(path, save_best_only=True, save_weights_only=True),
        ]
        history = fit(model, X, Y, epochs=9, validation_data=(X, Y), callbacks=callbacks)
        assert len(history["loss"]) == 3
        restored = model.evaluate(X, Y, verbose=0)
        model.load_weights(path)
        assert model.evaluate(X, Y, verbose=0) == restored == history["val_loss"][1]
        return restored

    assert_same_story(lambda: classifier(keras), story)


@pytest.mark.slow
@both
def test_many_inputs_and_outputs_and_an_own_step(keras):
    class Clipped(keras.Model):
        def train_step(self, data):
            logs = super().train_step(data)
            for weight in self.trainable_weights:
                weight.assign(tf.clip_by_value(weight, -0.3, 0.3))
            return logs

    def build():
        inputs = {"b": keras.Input((4,), name="b"), "a": keras.Input((4,), name="a")}
        start = keras.initializers.Constant(0.2)
        hidden = keras.layers.Dense(3, "tanh", kernel_initializer=start, name="p")(inputs["b"])
        outputs = [hidden, keras.layers.Dense(1, kernel_initializer=start, name="q")(inputs["a"])]
        model = Clipped(inputs, outputs)
        model.compile("adam", ["mse", "mae"])
        return model

    x = {"b": X, "a": X[::-1] * 2}
    story = lambda m: [fit(m, x, [X[:, :3], WEIGHTS], batch_size=8), m.predict(x, verbose=0), m(x)]
    assert_same_story(build, story)


def test_each_epoch_sees_every_row_in_a_new_order():
    class Recorder(keras3.Model):
        def __init__(self):
            super().__init__()
            self.rows = self.add_weight((3, 50), "zeros", trainable=False)
            self.count = self.add_weight((), "zeros", dtype="int32", trainable=False)

        def train_step(self, data):
            x, y = data
            at = self.count + tf.range(tf.shape(x)[0])
            update = tf.scatter_nd(tf.stack([at // 50, at % 50], 1), x[:, 1] - y, (3, 50))
            self.rows.assign_add(update)
            self.count.assign_add(tf.shape(x)[0])
            return {}

    model, rows = hr.accelerate(Recorder()), np.arange(50.0)
    model.compile()
    fit(model, np.stack([rows, 3 * rows], 1), 2 * rows, batch_size=8, epochs=3, shuffle=True)
    orders = model.rows.numpy()
    assert (np.sort(orders) == rows).all()
    assert len({*map(tuple, orders), tuple(rows)}) == 4


@both_when_slow
def test_unwatched_steps_run_together_under_a_progress_bar(keras, capsys, monkeypatch):
    updates = []
    update = keras.utils.Progbar.update
    note = lambda bar, step, *args, **kwargs: (
        updates.append(step),
        update(bar, step, *args, **kwargs),
    )
    monkeypatch.setattr(keras.utils.Progbar, "update", note)
    fit(hr.accelerate(classifier(keras)), X, Y, batch_size=1, verbose=1)
    assert updates == sorted(updates) and updates[0] < updates[-1] == 70 and len(updates) < 35
    assert "70/70" in capsys.readouterr().out


@both_when_slow
def test_bad_data_leaves_the_last_completed_step(keras):
    labels = Y.copy()
    labels[3 * 8] = 7
    model, plain = hr.accelerate(classifier(keras)), classifier(keras)
    with pytest.raises(ValueError):
        fit(model, X[:, :3], Y)
    with pytest.raises(tf.errors.InvalidArgumentError):
        fit(model, X[:64], labels[:64], batch_size=8)
    model(X)
    with pytest.raises(ValueError):
        model(X[:, :3])
    with pytest.raises(ValueError, match="cardinality"):
        fit(model, X, Y[:9])
    fit(plain, X[:24], Y[:24], batch_size=8)
    assert model.optimizer.iterations.numpy() == 3
    assert_close(model.get_weights(), plain.get_weights())


def test_ctrl_c_leaves_a_whole_step():
    class Counting(keras3.Model):
        def __init__(self):
            super().__init__()
            self.counts = [self.add_weight((n,), "zeros", trainable=False) for n in (1, 2, 70_000)]

        def train_step(self, data):
            for count in self.counts:
                count.assign_add(tf.ones(count.shape))
            return {}

    model = hr.accelerate(Counting())
    model.compile()
    timer = threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT))
    start = keras3.callbacks.LambdaCallback(on_epoch_end=lambda epoch, _: epoch or timer.start())
    with pytest.raises(KeyboardInterrupt):
        fit(model, X, batch_size=1, epochs=10**6, callbacks=[start])
    (steps,) = set(np.concatenate(model.get_weights()))
    assert steps >= 70


def test_a_generator_sees_current_weights():
    model, seen = hr.accelerate(classifier(keras3)), []

    def batches():
        for _ in range(6):
            seen.append(int(model.optimizer.iterations.numpy()))
            model(X[:2])
            yield X[:8], Y[:8]

    signature = tf.TensorSpec((8, 4), tf.float64), tf.TensorSpec((8,), tf.int64)
    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False
    fit(
        model,
        tf.data.Dataset.from_generator(batches, output_signature=signature).with_options(options),
    )
    assert seen == [0, 1, 2, 3, 4, 5]


@both_when_slow
def test_saves_and_copies_as_a_plain_model(keras, tmp_path):
    model = hr.accelerate(classifier(keras))
    fit(model, X, Y)
    expected = model(X)
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    for other in loaded, pickle.loads(pickle.dumps(model)), copy.deepcopy(model):
        assert type(other) is type(model) is keras.Sequential
        assert "_headrace" not in vars(other)
        assert_close(other(X), expected)


@pytest.mark.slow
@both
def test_exports_and_is_freed(keras, tmp_path):
    model = hr.accelerate(classifier(keras))
    fit(model, X, Y)
    expected = model(X).numpy()
    model.export(str(tmp_path))
    exported = hr.load(tmp_path)
    assert_close(*exported.run(dict.fromkeys(exported.inputs, X)).values(), expected)
    model = hr.accelerate(classifier(keras))
    fit(model, X, Y)
    model(X)
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None


def test_what_is_left_to_tensorflow(monkeypatch):
    monkeypatch.delenv("HEADRACE_STRICT")
    model = hr.accelerate(classifier(keras3, run_eagerly=True))
    with pytest.warns(hr.FallbackWarning, match="run_eagerly"):
        assert model.evaluate(X[:4], Y[:4], verbose=0) > 0
    with pytest.raises(hr.Error, match="Keras model"):
        hr.accelerate(keras3.layers.Dense(1))
