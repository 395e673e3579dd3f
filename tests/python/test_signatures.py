"""The signatures of one load share weights, variables and tables."""

import concurrent.futures
import pickle
import threading
import warnings

import numpy as np
import pytest
import tensorflow as tf

import headrace as hr
from oracle import assert_same, normal

WIDTH = 160
ROWS = tf.TensorSpec([None, WIDTH], name="x")
X = normal(4, WIDTH)


def concrete(function, *specs):
    return tf.function(function, autograph=False).get_concrete_function(*specs)


class FileCount(tf.lookup.KeyValueTensorInitializer):
    """Fills a table with the help of an op that headrace does not have."""

    def initialize(self, table):
        count = tf.shape(tf.io.matching_files("nothing"), tf.int64)
        return tf.raw_ops.LookupTableImportV2(
            table_handle=table.resource_handle, keys=count, values=count
        )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    m = tf.Module()
    weights = normal(WIDTH, WIDTH) / WIDTH
    m.weights, m.twin = tf.Variable(weights), tf.Variable(weights)
    m.version, m.calls = tf.Variable(0), tf.Variable(0)
    m.table = tf.lookup.experimental.MutableHashTable(tf.int32, tf.int32, -1)
    m.unloadable = tf.lookup.StaticHashTable(FileCount(np.int64([0]), np.int64([0])), -1)
    key = tf.TensorSpec([], tf.int32, name="key")

    def train(x):
        m.weights.assign_sub(tf.matmul(x, x @ m.weights, transpose_a=True) / 100)
        return {"version": m.version.assign_add(1)}

    def put(key):
        m.table.insert(key, key * 2)
        return {"size": m.table.size()}

    def watch(x):
        """Reads the version before a stage ends, and again after it."""
        early = tf.where(x + tf.cast(m.version, tf.float32) > 0.5)
        with tf.control_dependencies([early]):
            return {"early": tf.shape(early)[0], "late": m.version + 0 * m.calls.assign_add(1)}

    signatures = {
        "serving_default": concrete(lambda x: {"y": x @ m.weights, "twin": x @ m.twin}, ROWS),
        "squashed": concrete(lambda x: {"y": tf.tanh(x @ m.weights)}, ROWS),
        "train": concrete(train, ROWS),
        "watch": concrete(watch, ROWS),
        "put": concrete(put, key),
        "get": concrete(lambda key: {"value": m.table.lookup(key)}, key),
        "unsupported": concrete(lambda: {"y": tf.io.matching_files("nothing")}),
        "unloadable": concrete(lambda key: {"y": m.unloadable[tf.cast(key, tf.int64)]}, key),
    }
    path = tmp_path_factory.mktemp("signatures")
    tf.saved_model.save(m, str(path), signatures)
    return path


def agree(model, loaded, name, **inputs):
    expected = loaded.signatures[name](**{key: tf.constant(x) for key, x in inputs.items()})
    results = model.signatures[name](**inputs)
    assert results.keys() == expected.keys()
    for key, value in expected.items():
        assert_same(results[key], value.numpy())


def test_the_mapping(folder):
    signatures = hr.load(folder).signatures
    assert list(signatures) == sorted(tf.saved_model.load(str(folder)).signatures)
    assert len(signatures) == 8 and "unsupported" in signatures and "other" not in signatures
    assert signatures.get("other") is None
    with pytest.raises(hr.Error, match=r"^the model has no signature 'other'.*'train'"):
        signatures["other"]
    with pytest.raises(TypeError):
        signatures["other"] = signatures["get"]


def test_variables_and_tables_are_shared(folder):
    model, loaded = hr.load(folder), tf.saved_model.load(str(folder))
    for name in ["serving_default", "squashed", "train"] * 3:
        agree(model, loaded, name, x=X)
    for name in ["get", "put", "get"]:
        agree(model, loaded, name, key=np.int32(4))
    assert_same(model(x=X)["y"], loaded.signatures["serving_default"](x=X)["y"].numpy())
    assert hr.load(folder).signatures["get"](key=4)["value"] == -1


def packings(model):
    """How many weights a call packs."""
    with hr.profile() as report:
        model(x=X)
    return report.to_dict()["compile"]["packings"]["count"]


def test_weights_stay_packed_until_a_writer_is_asked_for(folder):
    model = hr.load(folder)
    assert "train" in model.signatures
    assert packings(model) > 0
    assert packings(model.signatures["squashed"]) == 0


def test_chosen_outputs_belong_to_the_loaded_model_alone(folder):
    model = hr.load(folder, outputs=["y"])
    assert list(model.outputs) == ["y"]
    assert list(model.signatures["serving_default"].outputs) == ["twin", "y"]


@pytest.mark.parametrize(
    ("name", "cause"), [("unsupported", "MatchingFiles"), ("unloadable", "variable or table")]
)
def test_a_signature_that_cannot_run_fails_when_it_is_asked_for(folder, name, cause):
    original = hr.load(folder)
    for model in original, pickle.loads(pickle.dumps(original)):
        with pytest.raises(hr.Error, match=cause):
            model.signatures[name]
        assert model(x=X)["y"].shape == X.shape


def test_a_signature_may_use_the_fallback(tmp_path, monkeypatch):
    monkeypatch.delenv("HEADRACE_STRICT")
    m = tf.Module()
    m.scale = tf.Variable(2.0)
    spec = tf.TensorSpec([2], name="x")
    signatures = {
        "serving_default": concrete(lambda x: {"y": x * m.scale}, spec),
        "lacking": concrete(
            lambda x: {
                "y": tf.raw_ops.NearestNeighbors(points=x[:, None], centers=[[0.0]], k=1)[0]
            },
            spec,
        ),
    }
    tf.saved_model.save(m, str(tmp_path), signatures)
    with warnings.catch_warnings(action="error"):
        model = hr.load(tmp_path, fallback=True)
    with pytest.warns(hr.FallbackWarning, match="NearestNeighbors in signature 'lacking'"):
        model.signatures["lacking"]


def test_a_pickle_holds_the_whole_model_and_shares_nothing(folder):
    model, loaded = hr.load(folder), tf.saved_model.load(str(folder))
    agree(model, loaded, "train", x=X)
    agree(model, loaded, "put", key=np.int32(4))
    copy = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(model.signatures["get"]))))
    assert copy(key=4)["value"] == 8
    before = model(x=X)["y"]
    for name in ["squashed", "train", "serving_default"]:
        agree(copy, loaded, name, x=X)
    np.testing.assert_array_equal(model(x=X)["y"], before)


def test_calls_in_flight_see_one_version(folder):
    watch, zeros = hr.load(folder, "watch"), np.zeros((1, WIDTH), "f")
    started = threading.Barrier(4)

    def keep_watching():
        started.wait()
        while not all(task.done() for task in trainers):
            seen = watch(x=zeros)
            assert (seen["early"] > 0) == (seen["late"] > 0)
        assert watch(x=zeros)["late"] == 2

    def train():
        started.wait()
        watch.signatures["train"](x=X)

    watch(x=zeros)
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        trainers = [threads.submit(train) for _ in range(2)]
        for task in trainers + [threads.submit(keep_watching) for _ in range(2)]:
            task.result()
