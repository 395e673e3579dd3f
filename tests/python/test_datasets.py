"""tf.data pipelines on headrace give TensorFlow's elements and errors."""

import os
import re
import runpy
import signal
import subprocess
import sys
import threading
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import headrace as hr
from headrace._data import shared_state, steps
from headrace._data.iterator import Iterator, iterate
from headrace._data.pipeline import Pipeline
from oracle import assert_same

Dataset = tf.data.Dataset
pytestmark = pytest.mark.filterwarnings("ignore:`shuffle=True` was passed")


def causes(dataset):
    steps.describe_object(dataset)
    return Pipeline(steps.dataset_in(dataset._variant_tensor)).causes


def ours(dataset):
    assert causes(dataset) == []
    return iterate(dataset)


def outcomes(iterator, most=50):
    """The elements as lists, and the class of each error in its place."""
    found = []
    for _ in range(most):
        try:
            element = next(iterator)
        except StopIteration:
            break
        except tf.errors.OpError as error:
            found.append(type(error).__name__)
        else:
            found.append([np.asarray(part).tolist() for part in tf.nest.flatten(element)])
    return found


def slow(x):
    """A function that takes long enough for a prefetch to get its thread."""
    return x, tf.reduce_max(tf.sort(tf.random.stateless_uniform([60_000], [x, 1])))


def test_random_pipelines():
    command = [sys.executable, "-m", "pipelines", "--count", "60"]
    done = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "60 pipelines, 0 differences" in done.stdout


# Errors


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_damaged_records(compression, tmp_path):
    whole, damaged = str(tmp_path / "whole"), tmp_path / "damaged.tfrecord"
    with tf.io.TFRecordWriter(whole, compression) as writer:
        for i in range(3):
            writer.write(b"record %d" % i)
    stored = Path(whole).read_bytes()
    dataset = tf.data.TFRecordDataset([str(damaged), whole], compression)
    contents = [stored[:length] for length in range(len(stored))] + [stored * 2]
    if not compression:
        contents += [stored[:i] + b"X" + stored[i + 1 :] for i in range(0, len(stored), 3)]
    failures = 0
    for content in contents:
        damaged.write_bytes(content)
        expected = outcomes(iter(dataset))
        assert outcomes(ours(dataset)) == expected
        if "DataLossError" in expected:
            failures += 1
            with pytest.raises(tf.errors.DataLossError, match="ed record at .*damaged.tfrecord"):
                list(ours(dataset))
    assert failures > 5


def test_a_missing_file_of_records(tmp_path):
    with pytest.raises(tf.errors.NotFoundError, match="absent"):
        next(ours(tf.data.TFRecordDataset(str(tmp_path / "absent"))))


JPEG = tf.io.encode_jpeg(np.uint8(np.arange(3072).reshape(32, 32, 3) * 7)).numpy()
PNG = tf.io.encode_png(np.uint8(np.arange(3072).reshape(32, 32, 3) * 7)).numpy()


@pytest.mark.parametrize(
    "content", [b"not an image", b"", JPEG[:-400], JPEG[:30], PNG[:60]], ids=len
)
@pytest.mark.parametrize("form", ["one map", "two maps", "records"])
def test_a_bad_image_is_named(content, form, tmp_path):
    for number, data in enumerate([JPEG, PNG, content, JPEG]):
        if form == "records":
            with tf.io.TFRecordWriter(str(tmp_path / f"{number}.img")) as writer:
                writer.write(data)
        else:
            (tmp_path / f"{number}.img").write_bytes(data)
    read = lambda i: tf.io.read_file(f"{tmp_path}/" + tf.strings.as_string(i) + ".img")
    decode = lambda data: tf.io.decode_jpeg(data, 3)
    if form == "one map":
        dataset = Dataset.range(4).map(lambda i: decode(read(i)), 2)
    elif form == "two maps":
        dataset = Dataset.range(4).map(read).map(decode)
    else:
        dataset = tf.data.TFRecordDataset([f"{tmp_path}/{i}.img" for i in range(4)]).map(decode)
    with pytest.raises(tf.errors.OpError) as theirs:
        list(dataset)
    with pytest.raises(type(theirs.value), match=re.escape(f"{tmp_path}/2.img")) as raised:
        list(ours(dataset.batch(4)))
    assert raised.value.message.partition(" (from the file")[0] in theirs.value.message
    assert outcomes(ours(dataset)) == outcomes(iter(dataset))


@pytest.mark.parametrize(
    "finish",
    [
        lambda d: d.batch(3),
        lambda d: d.padded_batch(3, [2]),
        lambda d: d.map(lambda x: x[1]).batch(4),
        lambda d: d.map(lambda x: x[1]).skip(1),
        lambda d: Dataset.zip(d.map(lambda x: x[0]), Dataset.range(9)).cache().repeat(2),
        lambda d: d.bucket_by_sequence_length(
            tf.size, [3], [2, 2], pad_to_bucket_boundary=True
        ).take(3),
    ],
)
def test_a_pass_goes_on_after_an_error(finish):
    make = lambda: finish(Dataset.range(9).map(lambda i: tf.range(i % 5)))
    expected = outcomes(iter(make()))
    assert any(isinstance(outcome, str) for outcome in expected)
    assert outcomes(ours(make())) == expected


@pytest.mark.parametrize("rewrite", [None, "map_parallelization", "map_and_batch_fusion"])
@pytest.mark.parametrize(
    "check",
    [
        lambda x: tf.debugging.check_numerics(1 / x, "zero"),
        lambda x: tf.range(3)[tf.cast(9 - 9 * tf.sign(x), tf.int32)],
    ],
)
def test_a_bad_element_takes_the_rest_of_its_batch_along(check, rewrite):
    options = tf.data.Options()
    if rewrite:
        setattr(options.experimental_optimization, rewrite, False)
    numbers = Dataset.from_tensor_slices([1.0, 2, 0, 4, 5, 8, 16])
    dataset = numbers.map(check).batch(2).with_options(options)
    assert outcomes(ours(dataset)) == outcomes(iter(dataset))


# What stays in TensorFlow


def test_tensorflow_feeds_the_steps_after_its_own():
    doubled = lambda x: tf.ensure_shape(tf.numpy_function(lambda v: 2 * v, [x], tf.int64), [])
    dataset = Dataset.range(9).map(doubled).map(lambda x: x + 1).batch(4)
    assert [cause.step for cause in causes(dataset)] == ["map"]
    assert isinstance(iterate(dataset), Iterator)
    assert outcomes(iterate(dataset)) == outcomes(iter(dataset))


def test_ragged_elements_and_file_schemes(tmp_path):
    (tmp_path / "text").write_text("text")
    rows = Dataset.from_tensor_slices(tf.ragged.constant([[[1], [2, 3]], [[4]]]))
    named = Dataset.from_tensors(f"file://{tmp_path}/text").map(tf.io.read_file)
    for dataset in rows.window(1).flat_map(lambda rows: rows).map(tf.size), named:
        assert causes(dataset)
        assert outcomes(iterate(dataset)) == outcomes(iter(dataset))


def test_ragged_elements_reach_the_program_from_tensorflow():
    rows = Dataset.from_tensor_slices(tf.ragged.constant([[1], [2, 3], []])).batch(2)
    assert [cause.step for cause in causes(rows)] == ["batch"]
    assert [batch.to_list() for batch in iterate(rows)] == [[[1], [2, 3]], [[]]]
    seconds = rows.unbatch().map(lambda row: row[1])
    assert outcomes(ours(seconds)) == outcomes(iter(seconds))


def test_seeds_that_are_out_of_reach_leave_the_shuffle_to_tensorflow(monkeypatch):
    monkeypatch.setattr(shared_state, "_MOST_SERIALISED_BYTES", 0)
    first, second = (Dataset.from_tensor_slices(np.arange(9)).shuffle(9, 1) for _ in range(2))
    vars(first._variant_tensor).pop("_headrace_state", None)
    assert [cause.step for cause in causes(first)] == ["shuffle"]
    for _ in range(2):
        assert outcomes(iterate(first.map(tf.square))) == outcomes(iter(second.map(tf.square)))


# Random numbers and variables


def test_draws_without_a_seed():
    tf.random.set_seed(None)
    noise = Dataset.range(50).map(lambda _: tf.random.uniform([2], 0, 2**60, tf.int64), 4).batch(50)
    assert len({n for _ in range(2) for batch in ours(noise) for n in batch.numpy().flat}) == 200
    again, fixed = Dataset.range(40).shuffle(40), Dataset.range(40).shuffle(40, None, False)
    first, second = outcomes(ours(again)), outcomes(ours(again))
    assert first != second and sorted(first) == sorted(second)
    assert outcomes(ours(fixed)) == outcomes(iter(fixed))


def test_a_map_with_keras_layers():
    def make():
        layers = [keras.layers.RandomFlip(seed=1), keras.layers.RandomBrightness(0.2, seed=2)]
        images = Dataset.from_tensor_slices(np.float32(np.arange(6 * 48).reshape(6, 4, 4, 3)))
        return images.batch(2).map(lambda x: layers[1](layers[0](x))).prefetch(1)

    first, second = make(), make()
    for _ in range(2):
        assert_same(np.stack(list(ours(first))), np.stack(list(second)))


# Iterators


def test_iterators_have_tensorflows_methods():
    iterator = ours(Dataset.range(3).map(lambda x: {"x": x, "none": None}))
    assert iterator.get_next() == {"x": 0, "none": None}
    assert iterator.get_next_as_optional().get_value()["x"] == 1
    assert tf.function(lambda given: next(given)["x"])(iterator) == 2
    assert not iterator.get_next_as_optional().has_value()
    for draw in iterator.get_next, tf.function(lambda: next(iterator)["x"]):
        with pytest.raises(tf.errors.OutOfRangeError):
            draw()


def test_iterators_in_checkpoints(tmp_path):
    make = lambda: Dataset.range(7).shuffle(5, seed=3).repeat(4).map(tf.square).batch(2)
    dataset, reference = make(), make()
    list(ours(dataset)), list(reference)
    expected, iterator = outcomes(iter(reference)), ours(dataset)
    assert outcomes(iterator, 5) == expected[:5]
    path = tf.train.Checkpoint(iterator=iterator).write(str(tmp_path / "state"))
    assert outcomes(iterator) == expected[5:]
    for start in iter, ours:
        restored = start(make())
        tf.train.Checkpoint(iterator=restored).read(path)
        assert outcomes(restored) == expected[5:]


def test_a_checkpoint_leaves_other_passes_and_variables_alone(tmp_path):
    def orders(start):
        dataset = Dataset.range(9).shuffle(9, seed=3).map(tf.square)
        iterator = start(dataset)
        before = outcomes(iterator, 2), outcomes(start(dataset))
        tf.train.Checkpoint(iterator=iterator).write(str(tmp_path / "state"))
        return before, outcomes(iterator), outcomes(start(dataset))

    assert orders(ours) == orders(iter)
    count, options = tf.Variable(0), tf.data.Options()
    options.experimental_external_state_policy = tf.data.experimental.ExternalStatePolicy.IGNORE
    iterator = ours(Dataset.range(4).map(lambda _: count.assign_add(1)).with_options(options))
    assert outcomes(iterator) == [[1], [2], [3], [4]]
    tf.train.Checkpoint(iterator=iterator).write(str(tmp_path / "state"))
    assert int(count) == 4


def test_threads_share_an_iterator_that_prefetches():
    dataset = Dataset.range(40).map(slow, tf.data.AUTOTUNE).prefetch(3)
    iterator, found = ours(dataset), []
    threads = [threading.Thread(target=lambda: found.extend(outcomes(iterator))) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(found) == outcomes(iter(dataset))


def test_ctrl_c_ends_a_pass_that_gives_nothing():
    iterator = ours(Dataset.range(1, 5).repeat().filter(lambda x: x == 0))
    threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        next(iterator)


# Keras


@pytest.mark.parametrize("package", ["keras", pytest.param("tf_keras", marks=pytest.mark.slow)])
def test_fit_goes_on_from_the_order_of_earlier_passes(package):
    library = pytest.importorskip(package)
    rows = np.float32(np.arange(40).reshape(20, 2) / 20)

    def results(prepare):
        model = library.Sequential(
            [library.Input((2,)), library.layers.Dense(1, kernel_initializer="ones")]
        )
        prepare(model).compile("sgd", "mse")
        data = (
            Dataset.from_tensor_slices(rows).shuffle(20, seed=5).map(lambda x: (x, x[:1])).batch(3)
        )
        assert causes(data) == []
        next(iter(data))
        losses = model.fit(data, epochs=3, verbose=0).history["loss"]
        return np.float32(
            [*losses, model.evaluate(data, verbose=0), *model.predict(data, verbose=0).flat]
        )

    np.testing.assert_allclose(results(hr.accelerate), results(lambda model: model), rtol=1e-4)


# Scripts

SCRIPT = """
import os, numpy as np, tensorflow as tf
Dataset = tf.data.Dataset
cached = Dataset.range(9).shuffle(9, seed=1).map(tf.square).cache()
print([int(x) for x in cached], list(map(int, cached.as_numpy_iterator())))
print([int(x) for x in cached.scan(np.int64(0), lambda total, x: (total + x, x))])
slow = lambda x: tf.sort(tf.random.stateless_uniform([60_000], [x, 1]))[0]
running = iter(Dataset.range(1000).map(slow).prefetch(500))
print([float(next(running)) for _ in range(6)])
"""


def test_a_script_that_ends_while_it_prefetches(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    done, plain = (
        subprocess.run(
            [sys.executable, *words, tmp_path / "script.py"], capture_output=True, text=True
        )
        for words in (["-m", "headrace"], [])
    )
    assert (done.returncode, done.stdout) == (0, plain.stdout), done.stderr
    last = done.stderr.splitlines()[-1]
    assert "2 datasets ran on headrace" in last
    assert last.endswith("an input pipeline up to its scan (headrace lacks this step)")


CACHE_SCRIPT = """
import sys, tensorflow as tf
Dataset = tf.data.Dataset
text = tf.Variable("")

@tf.function
def left_to_tensorflow(dataset):
    for x in dataset:
        text.assign(tf.strings.reduce_join(tf.as_string(x)))
    return tf.strings.to_number(tf.strings.bytes_split(text), tf.int64)

def saved(dataset):
    dataset.save(sys.argv[1])
    return next(iter(Dataset.load(sys.argv[1])))

strategy = tf.distribute.MirroredStrategy()
for read in [
    lambda d: d.reduce(tf.zeros(9, tf.int64), lambda total, x: total + x),
    lambda d: d.get_single_element(),
    lambda d: tf.function(lambda: d.get_single_element())(),
    lambda d: list(Dataset.range(1).flat_map(lambda _: d))[0],
    lambda d: list(strategy.experimental_distribute_dataset(d))[0],
    left_to_tensorflow,
    saved,
]:
    for first, second in [(read, lambda d: list(d)[0]), (lambda d: list(d)[0], read)]:
        cached = Dataset.range(9).shuffle(9).map(lambda x: x + 1).batch(9).cache()
        print(first(cached).numpy().tolist() == second(cached).numpy().tolist())
"""


def test_a_cache_gives_the_same_whoever_goes_through_it(tmp_path):
    (tmp_path / "script.py").write_text(CACHE_SCRIPT)
    command = [sys.executable, "-m", "headrace", tmp_path / "script.py", tmp_path / "saved"]
    lenient = {**os.environ, "HEADRACE_STRICT": "0"}
    done = subprocess.run(command, capture_output=True, text=True, env=lenient)
    assert (done.returncode, done.stdout.split()) == (0, ["True"] * 14), done.stderr


def test_the_example_of_the_manual(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "datasets.md").read_text()
    (tmp_path / "example.py").write_text(re.search(r"```python\n(.*?)```", page, re.S)[1])
    names = runpy.run_path(str(tmp_path / "example.py"))
    np.testing.assert_allclose(names["weights"], [1, 2, 3], atol=1e-3)


def test_a_pipeline_of_very_many_steps():
    dataset = Dataset.range(1)
    for _ in range(400):
        dataset = dataset.concatenate(Dataset.range(1))
    assert len(list(iterate(dataset))) == 401
