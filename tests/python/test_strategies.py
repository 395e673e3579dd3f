"""MirroredStrategy and OneDeviceStrategy run on headrace, and give what TensorFlow gives.

Logical devices must be set before TensorFlow starts, so the cases run in a process of their own.
"""

import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import headrace as hr

RNG = np.random.default_rng(0)
X = RNG.normal(size=(22, 4)).astype("float32")
Y = RNG.normal(size=(22, 1)).astype("float32")
STRATEGIES = {
    "two replicas": lambda: tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]),
    "one replica": lambda: tf.distribute.MirroredStrategy(["CPU:0"]),
    "one device": lambda: tf.distribute.OneDeviceStrategy("CPU:1"),
}


def batches(size):
    # TensorFlow's distributed iterator can hang if it is dropped just as its tuning thread starts.
    options = tf.data.Options()
    options.autotune.enabled = False
    return tf.data.Dataset.from_tensor_slices((X, Y)).batch(size).with_options(options)


def copies(strategy, values):
    return [[np.asarray(x) for x in strategy.experimental_local_results(v)] for v in values]


def custom_loop(strategy, decorate, accelerate):
    with strategy.scope():
        w = tf.Variable(tf.ones([4, 1]), aggregation=tf.VariableAggregation.SUM)
        scale = tf.Variable(2.0, trainable=False)
        seen = tf.Variable(
            0.0,
            synchronization=tf.VariableSynchronization.ON_READ,
            aggregation=tf.VariableAggregation.SUM,
        )

    def step(x, y):
        with tf.GradientTape() as tape:
            loss = tf.nn.compute_average_loss((x @ w * scale - y)[:, 0] ** 2, global_batch_size=8)
        w.assign_sub(0.01 * tape.gradient(loss, w))
        seen.assign_add(tf.reduce_sum(x))
        return loss

    around = decorate(lambda batch: strategy.reduce("SUM", strategy.run(step, batch), axis=None))
    inside, total = decorate(step), decorate(lambda: seen + 0)
    results = []
    for batch in strategy.experimental_distribute_dataset(batches(8)):
        results += [around(batch), strategy.reduce("SUM", strategy.run(inside, batch), axis=None)]
        scale.assign(scale * 0.9)
        with strategy.scope():
            results += [around(batch), total()]
        # Each replica calls the function by itself, and must read its own copy of the variable.
        results += copies(strategy, [strategy.run(lambda: total())])
    return results, copies(strategy, [w, seen])


def fit(keras, strategy, accelerate, **options):
    with strategy.scope():
        layers = keras.layers
        stack = [layers.Dense(5, use_bias=False), layers.BatchNormalization()]
        stack += [layers.Dropout(0.3), layers.Dense(1)]
        model = accelerate(keras.Sequential([keras.Input((4,)), *stack]))
        model.compile("adam", "mse", metrics=["mae"], **options)
    history = model.fit(batches(8), epochs=2, verbose=0, validation_data=batches(6)).history
    if strategy.num_replicas_in_sync == 1:
        model.fit(X, Y, 8, verbose=0)
    loss = model.evaluate(strategy.experimental_distribute_dataset(batches(6)), steps=4, verbose=0)
    return history, loss, model.predict(batches(4), verbose=0), model(X), model.get_weights()


def keras3_fit(strategy, decorate, accelerate):
    import keras

    keras.utils.set_random_seed(1)
    return fit(keras, strategy, accelerate)


def keras3_executions(strategy, decorate, accelerate):
    import keras

    keras.utils.set_random_seed(1)
    return fit(keras, strategy, accelerate, steps_per_execution=2)


def tf_keras_fit(strategy, decorate, accelerate):
    import tf_keras

    tf_keras.utils.set_random_seed(1)
    return fit(tf_keras, strategy, accelerate)


def compare(story, strategy):
    with hr.profile() as report:
        ours = story(STRATEGIES[strategy](), hr.function, hr.accelerate)
    assert "MatMul" in str(report)
    theirs = story(STRATEGIES[strategy](), tf.function, lambda model: model)
    for a, b in zip(tf.nest.flatten(ours), tf.nest.flatten(theirs), strict=True):
        np.testing.assert_allclose(a, b, rtol=2e-4, atol=2e-5, err_msg=f"{story} {strategy}")


def run(*cases):
    command = [sys.executable, __file__, *cases]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr[-4000:]


def test_a_custom_loop_on_two_devices():
    run("custom_loop:two replicas", "custom_loop:one device")


@pytest.mark.slow
def test_the_other_combinations():
    run(
        *(f"{story}:one replica" for story in ("custom_loop", "keras3_fit", "tf_keras_fit")),
        *(f"{story}:one device" for story in ("keras3_fit", "tf_keras_fit")),
        "keras3_executions:one replica",
        *(f"{story}:two replicas" for story in ("keras3_fit", "tf_keras_fit")),
    )


def test_another_strategy_is_left_to_tensorflow():
    with tf.distribute.experimental.CentralStorageStrategy(["CPU:0"]).scope():
        with pytest.raises(hr.Error, match="distribution strategy"):
            hr.function(lambda: tf.ones([]))()


if __name__ == "__main__":
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    for case in sys.argv[1:]:
        name, strategy = case.split(":")
        compare(globals()[name], strategy)
