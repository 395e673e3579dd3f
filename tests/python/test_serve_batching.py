"""Which requests the server joins, and that no answer shows it."""

import random

import keras
import numpy as np
import pytest
import tensorflow as tf

from oracle import assert_same
from serving import (
    Server,
    arrays_of,
    config_text,
    failed_start,
    publish,
    refused,
    request_for,
    save,
    signature,
    written,
    zoo,
)

WEIGHTS = np.random.default_rng(0).normal(size=(4, 4)).astype("float32")
rows = lambda x: tf.shape(x)[0]
small = lambda x: tf.cast(tf.abs(x), tf.int32) % 4


def asserting(condition, x, shown="refused"):
    """TensorFlow puts the assertion in a branch unless it shows only strings."""
    with tf.control_dependencies([tf.Assert(condition, [shown])]):
        return x + 1


def loop(condition, step, x):
    return tf.while_loop(condition, lambda i, x: (i + 1, step(x)), (0, x))[1]


# Each takes float32[?, ?, 4].
INDEPENDENT = {
    "identity": lambda x: x,
    "dense": lambda x: tf.nn.softmax(tf.nn.relu(x @ WEIGHTS + 1)),
    "mean_of_steps": lambda x: tf.reduce_mean(x, 1),
    "attention": lambda x: tf.nn.softmax(tf.matmul(x, x, transpose_b=True)) @ x,
    "embedding": lambda x: tf.gather(WEIGHTS, small(x)),
    "convolution": lambda x: tf.nn.conv1d(x, np.stack([WEIGHTS] * 3), 1, "SAME"),
    "flattened": lambda x: tf.reshape(tf.reshape(x, [-1, 4]) @ WEIGHTS, [rows(x), -1]),
    "time_major": lambda x: tf.transpose(tf.tanh(tf.transpose(x, [1, 0, 2])), [1, 0, 2]),
    "argmax": lambda x: tf.argmax(x, -1),
    "zeros": lambda x: tf.zeros([rows(x), 3]),
    "counted_loop": lambda x: loop(lambda i, _: i < 3, lambda x: tf.tanh(x @ WEIGHTS), x),
    "all_checked": lambda x: asserting(tf.reduce_all(x < 100), x),
    "all_asserted": lambda x: asserting(tf.reduce_all(x < 100), x, shown=x),
}
DEPENDENT = {
    "centred": lambda x: x - tf.reduce_mean(x, 0),
    "softmax_of_rows": lambda x: tf.nn.softmax(x, 0),
    "running_sum": lambda x: tf.cumsum(x),
    "reversed": lambda x: x[::-1],
    "rolled": lambda x: tf.roll(x, 1, 0),
    "shifted": lambda x: tf.pad(x, [[1, 0], [0, 0], [0, 0]])[:-1],
    "first_row": lambda x: x + x[:1],
    "per_row": lambda x: x / tf.cast(rows(x), tf.float32),
    "numbered": lambda x: tf.range(rows(x)),
    "similarity": lambda x: tf.reduce_sum(tf.matmul(x[:, 0], x[:, 0], transpose_b=True), 1),
    "copies": lambda x: tf.reduce_sum(tf.tile(x[:, :1], [1, rows(x), 1]), 1),
    "scrambled": lambda x: tf.transpose(tf.reshape(x[:, 0], [4, -1])),
    "doubled": lambda x: tf.concat([x, x], 0),
    "squeezed": lambda x: tf.squeeze(x[:, 0]),
    "sorted": lambda x: tf.math.top_k(x[:, 0, 0], rows(x)).values,
    "gathered": lambda x: tf.gather(x, small(x[:, 0, 0]) % rows(x)),
    "masked": lambda x: tf.boolean_mask(x, x[:, 0, 0] > 0),
    "noisy": lambda x: x + tf.random.stateless_uniform(tf.shape(x), [1, 2]),
    "lone": lambda x: tf.cond(rows(x) == 1, lambda: x, lambda: -x),
    "branch": lambda x: tf.cond(tf.reduce_sum(x) > 0, lambda: x, lambda: -x),
    "until_small": lambda x: loop(lambda _, x: tf.reduce_max(x) > 0.1, lambda x: x / 2, x),
    "once_per_row": lambda x: loop(lambda i, x: i < rows(x), lambda x: x + 1, x),
    "mixing_loop": lambda x: loop(lambda i, _: i < 3, lambda x: x + x[::-1], x),
    "any_checked": lambda x: asserting(tf.reduce_any(x < 100), x),
    "any_asserted": lambda x: asserting(tf.reduce_any(x < 100), x, shown=x),
    "rows_checked": lambda x: asserting(rows(x) != 4, x),
}

# Steps for random programs. Each keeps the rank at 3, and some need the rows to be on an axis.
STEPS = [
    lambda x, axis: tf.transpose(x, np.roll([0, 1, 2], axis)),
    lambda x, axis: tf.experimental.numpy.swapaxes(x, 1, 2),
    lambda x, axis: tf.reverse(x, [axis]),
    lambda x, axis: x + tf.reduce_max(x, axis, keepdims=True),
    lambda x, axis: tf.concat([x, x + 1], axis),
    lambda x, axis: tf.pad(x, [[a == axis, 0] for a in np.arange(3)] * np.int32(1)),
    lambda x, axis: tf.reshape(x, tf.roll(tf.shape(x), axis, 0)),
    lambda x, axis: tf.reshape(x, [rows(x), 1, -1]),
    lambda x, axis: tf.matmul(x, x, transpose_b=True) % 7,
    lambda x, axis: x + tf.cast(tf.shape(x)[axis], tf.float32),
    lambda x, axis: tf.gather(x, [0, 0], axis=axis),
]


def waiting_file(folder, rows, more=""):
    """Parameters under which a batch starts when it has that many rows, and no sooner."""
    text = f"max_batch_size {{ value: {rows} }} batch_timeout_micros {{ value: 50000000 }} {more}"
    return f"--batching_parameters_file={written(folder / 'batching', text)}"


def joined_signatures(tmp_path, signatures, draw, *tracked):
    """Sends each signature three requests that wait for one another if they can be joined. Every
    answer must be TensorFlow's for that request alone. Gives those that ran as one call."""
    joined = set()
    with Server(save(tmp_path / "zoo", signatures, *tracked), waiting_file(tmp_path, 6)) as server:
        for name, function in signatures.items():
            inputs = [draw(count) for count in (1, 3, 2)]
            before = server.calls()
            futures = server.send_all(request_for(name, x=x) for x in inputs)
            for x, future in zip(inputs, futures):
                assert_same(
                    arrays_of(future.result())["y"], function(x=tf.constant(x))["y"].numpy()
                )
            if server.calls() == before + 1:
                joined.add(name)
    return joined


def on_sequences(functions):
    return {
        name: signature(lambda x, f=f: {"y": f(x)}, x=[None, None, 4])
        for name, f in functions.items()
    }


def test_only_independent_rows_are_joined(tmp_path):
    recurrent = keras.layers.LSTM(3, return_sequences=True)
    normalised = keras.layers.LayerNormalization()
    for layer in recurrent, normalised:
        layer.build((None, None, 4))
    independent = INDEPENDENT | {"recurrent": recurrent, "normalised": normalised}
    rng = np.random.default_rng(0)
    draw = lambda count: 3 * rng.normal(size=(count, 5, 4)).astype("float32")
    signatures = on_sequences(independent | DEPENDENT)
    variables = {v.ref() for function in signatures.values() for v in function.variables}
    tracked = [reference.deref() for reference in variables]
    assert joined_signatures(tmp_path, signatures, draw, *tracked) == set(independent)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(s, marks=pytest.mark.slow) for s in range(1, 9))]
)
def test_random_programs_never_show_their_batch(tmp_path, seed):
    chance = random.Random(seed)

    def program():
        steps = [(chance.choice(STEPS), chance.randrange(3)) for _ in range(chance.randint(1, 4))]

        def run(x):
            for step, axis in steps:
                x = step(x, axis)
            return x

        return run

    rng = np.random.default_rng(seed)
    draw = lambda count: rng.integers(0, 5, (count, 2, 4)).astype("float32")
    signatures = on_sequences({f"program{i}": program() for i in range(30)})
    assert 0 < len(joined_signatures(tmp_path, signatures, draw)) < len(signatures)


def test_strings_and_tables_are_joined(tmp_path):
    known = tf.lookup.KeyValueTensorInitializer(["a", "b"], tf.constant([1, 2], tf.int64))
    table = tf.lookup.StaticHashTable(known, -1)
    functions = {
        "lookup": lambda x: table.lookup(tf.strings.lower(x)),
        "hashed": lambda x: tf.strings.to_hash_bucket_fast(x, 10),
        "same": lambda x: tf.stack([x, x], 1),
        "numbered": lambda x: tf.unique(x).idx,
    }
    signatures = {
        name: signature(lambda x, f=f: {"y": f(x)}, x=([None], tf.string))
        for name, f in functions.items()
    }
    draw = lambda count: np.array([b"A", b"c" * 50, b"b"][-count:], object)
    assert joined_signatures(tmp_path, signatures, draw, table) == {"lookup", "hashed", "same"}


@pytest.fixture(scope="module")
def single():
    """A server with one thread, so that one endless call makes all the others wait."""
    with Server(zoo(), "--threads=1") as server:
        yield server


def run_after_waiting(server, requests):
    """The futures of the requests, and how many calls they took."""
    endless = server.occupy()
    futures = server.send_all(requests)
    before = server.calls()
    endless.cancel()
    for future in futures:
        future.exception()
    return futures, server.calls() - before


def test_waiting_requests_are_joined_by_shape_with_nothing_tuned(single):
    inputs = [np.full((1 + i % 3, 2 + i % 2), i, "int32") for i in range(40)]
    futures, calls = run_after_waiting(single, [request_for("int32", x=x) for x in inputs])
    assert calls == 2
    for x, future in zip(inputs, futures):
        assert np.array_equal(arrays_of(future.result())["y"], x)


def test_a_bad_request_fails_alone(single):
    futures, calls = run_after_waiting(single, [request_for("pick", i=[i]) for i in (0, 7, 1)])
    assert calls == 1
    assert [arrays_of(futures[i].result())["y"][0, 0] for i in (0, 2)] == [1, 3]
    with refused("INVALID_ARGUMENT", "7"):
        futures[1].result()


def test_what_has_no_rows_in_common_runs_alone(single):
    uneven = request_for("pair", a=[1.0, 2.0], b=[[1, 2]])
    requests = [request_for("count"), request_for("int32", x=3), uneven] * 2
    futures, calls = run_after_waiting(single, requests)
    assert calls == 6
    assert arrays_of(futures[3].result())["count"] == arrays_of(futures[0].result())["count"] + 1


def test_batching_can_be_turned_off():
    with Server(zoo(), "--threads=1", "--enable_batching=false", "--enable_model_warmup=0") as off:
        assert run_after_waiting(off, [request_for("int32", x=[1])] * 5)[1] == 5


def test_a_parameters_file_bounds_batches_and_queues(tmp_path):
    text = """max_batch_size { value: 4 } max_enqueued_batches { value: 2 }
        num_batch_threads { value: 1 } allowed_batch_sizes: [2, 4]
        pad_variable_length_inputs: true"""
    flag = f"--batching_parameters_file={written(tmp_path / 'batching', text)}"
    with Server(zoo(), "--threads=1", "--enable_model_warmup=false", flag) as server:
        futures, calls = run_after_waiting(server, [request_for("int32", x=[i]) for i in range(9)])
        assert calls == 2
        assert [arrays_of(future.result())["y"][0] for future in futures[:8]] == list(range(8))
        with refused("UNAVAILABLE", "queue is full"):
            futures[8].result()
        assert "max_batch_size is 4" in server.rest("int32", 400, inputs=[1] * 5)
        assert server.rest("int32", inputs=1) == {"outputs": 1}
        assert "only equal shapes are joined" in server.log
    written(tmp_path / "batching", "max_batch_size { value: 4 } allowed_batch_sizes: 3")
    assert "allowed_batch_sizes" in failed_start(zoo(), flag)


def test_a_batch_that_stays_short_starts_after_its_timeout(tmp_path):
    own, other = publish(tmp_path / "own", 2), publish(tmp_path / "other", 3)
    text = """max_batch_size { value: 4 } batch_timeout_micros { value: 20000 }
        enable_large_batch_splitting { value: true } max_execution_batch_size { value: 2 }"""
    written(own / "batching_params.pbtxt", text)
    config = written(tmp_path / "models", config_text(own=own.parent, other=other.parent))
    with Server(
        f"--model_config_file={config}", "--enable_per_model_batching_parameters"
    ) as server:
        assert server.predict(model="own", x=[1.0])["y"] == [2]
        assert server.metric("batching_session:queuing_latency_sum") >= 20000
        assert server.predict(model="own", x=[1.0] * 4)["y"].tolist() == [2] * 4
        with refused("INVALID_ARGUMENT", "max_batch_size"):
            server.predict(model="own", x=[1.0] * 5)
        assert server.predict(model="other", x=[1.0] * 5)["y"].tolist() == [3] * 5
