"""`precision=` and `keep=`: what they change, by how much, and what they must not change."""

import pickle

import keras
import numpy as np
import pytest
import tensorflow as tf

import headrace as hr
from oracle import assert_same, integers, normal
from program import headrace, headrace_json

# The length of the error that is allowed, over that of the result.
ERRORS = {"int8": 0.025, "int8-weights": 0.015, "int4-weights": 0.17, "bfloat16": 0.006}
each_precision = pytest.mark.parametrize("precision", ERRORS)


def error_of(got, want):
    return np.linalg.norm(np.asarray(got) - want) / np.linalg.norm(want)


def weights(*shape, seed=0):
    return normal(*shape, seed=seed) / np.float32(np.sqrt(np.prod(shape[:-1])))


class Network(tf.Module):
    """Two dense layers that are worth reducing, and a last one that is not."""

    def __init__(self):
        self.first = tf.Variable(weights(192, 256))
        self.second = tf.Variable(weights(256, 130))
        self.last = tf.Variable(weights(130, 3))

    @tf.function(input_signature=[tf.TensorSpec([None, 192], tf.float32, "x")])
    def serve(self, x):
        for name in "first", "second":
            with tf.name_scope(name):
                x = tf.tanh(x @ getattr(self, name))
        with tf.name_scope("last"):
            return {"features": x, "scores": x @ self.last}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    network, folder = Network(), tmp_path_factory.mktemp("network")
    tf.saved_model.save(network, str(folder), signatures=network.serve)
    return folder


def features(x):
    return np.tanh(np.tanh(x @ weights(192, 256)) @ weights(256, 130))


def scopes(model):
    return [name.split("/")[-2] for name in model.reduced_layers]


@each_precision
def test_answers_are_near_and_depend_on_neither_batch_nor_threads(saved, precision):
    model, x = hr.load(saved, precision=precision), normal(70, 192)
    got = model(x=x)["features"]
    assert 1e-4 < error_of(got, features(x)) < ERRORS[precision]
    assert scopes(model) == ["first", "second"]

    alone = hr.load(saved, precision=precision, threads=1)
    assert_same(alone(x=x)["features"], got, 0)
    neighbours = np.concatenate([x[:1], 1e6 * x[1:9]])
    for rows in x[:1], x[:3], neighbours:
        assert_same(model(x=rows)["features"][0], got[0], 0 if precision == "int8" else None)
    assert model(x=x[:0])["features"].shape == (0, 130)


@each_precision
def test_a_row_that_is_not_finite_spoils_no_other(precision):
    matrix, x = tf.constant(weights(192, 256)), normal(9, 192)
    layer = hr.function(lambda x: x @ matrix, precision=precision)
    clean = layer(x).numpy()
    x[1, 7], x[4, 191], x[6, 0] = np.nan, np.inf, -np.inf
    got = layer(x).numpy()
    assert not np.isfinite(got[[1, 4, 6]]).any()
    assert_same(np.delete(got, [1, 4, 6], 0), np.delete(clean, [1, 4, 6], 0), 0)


@each_precision
def test_rows_of_any_size_keep_their_accuracy(precision):
    matrix = weights(192, 256)
    matrix[:, 5] = 0
    x = normal(6, 192) * np.float32([[1e-20], [1e20], [1], [1], [1], [0]])
    x[3], x[4] = np.abs(x[3]) + 1, -np.abs(x[4]) - 1
    got = hr.function(lambda x: x @ tf.constant(matrix), precision=precision)(x).numpy()
    want = x.astype(float) @ matrix
    assert max(error_of(got[i], want[i]) for i in range(5)) < ERRORS[precision]
    assert not got[5].any()


def test_a_loud_channel_with_small_weights_does_not_drown_the_others():
    matrix, x = weights(192, 256), normal(9, 192)
    matrix[7], x[:, 7] = matrix[7] / 100, x[:, 7] * 100
    got = hr.function(lambda x: x @ tf.constant(matrix), precision="int8")(x)
    assert error_of(got, x @ matrix) < ERRORS["int8"]


@pytest.mark.parametrize("shape", [(4104, 512), (3, 3, 30, 512)])
def test_no_sum_saturates(shape):
    """Each column repeats its own pattern of eight ones and zeros, so each is exact in int8."""
    patterns = np.arange(256) >> np.arange(shape[-2])[:, None] % 8 & 1
    matrix = np.broadcast_to(np.hstack([patterns, -patterns]), shape).astype(np.float32)
    is_dense = len(shape) == 2
    plain = lambda x: x @ tf.constant(matrix) if is_dense else tf.nn.conv2d(x, matrix, 1, "VALID")
    x = np.ones((7, 4104) if is_dense else (2, 5, 5, 30), np.float32)
    model = hr.function(plain, autograph=False, precision="int8").to_model(x)
    for rows in x, -x:
        assert_same(model(x=rows)["output_0"], plain(rows).numpy())
    assert model.reduced_layers


@each_precision
def test_weights_that_are_not_finite_stay_as_they_are(precision):
    matrix, x = weights(192, 256), np.abs(normal(4, 192))
    matrix[3, 4] = -np.inf
    got = hr.function(lambda x: x @ tf.constant(matrix), precision=precision)(x).numpy()
    assert (got[:, 4] == -np.inf).all() and np.isfinite(np.delete(got, 4, 1)).all()


CONVOLUTIONS = {
    "padded": ((3, 4, 32, 64), {"strides": 1, "padding": "SAME"}),
    "strided": ((3, 3, 30, 70), {"strides": 2, "padding": "SAME"}),
    "dilated": ((2, 3, 33, 48), {"strides": 1, "padding": "VALID", "dilations": 2}),
    "pointwise": ((1, 1, 96, 128), {"strides": 2, "padding": "VALID"}),
}


@pytest.mark.parametrize("precision", ["int8", "int8-weights", "bfloat16"])
@pytest.mark.parametrize("kind", CONVOLUTIONS)
def test_convolutions_scale_each_image_by_itself(kind, precision):
    shape, options = CONVOLUTIONS[kind]
    taps = tf.constant(weights(*shape))
    plain = lambda x: tf.nn.conv2d(x, taps, **options)
    signature = [tf.TensorSpec([None, None, None, shape[2]])]
    layer = hr.function(plain, signature, autograph=False, precision=precision)
    x = normal(3, 11, 9, shape[2])
    x[1] *= 1e4
    x[2, 0, 0, 0] = np.nan
    got, want = layer(x).numpy(), plain(x).numpy()
    for image in 0, 1:
        assert 1e-4 < error_of(got[image], want[image]) < ERRORS[precision]
    assert np.isnan(got[2, 0, 0]).all()
    assert_same(layer(x[:1]).numpy(), got[:1], 0 if precision == "int8" else None)


@each_precision
def test_projections_and_embeddings(precision):
    table, heads = (
        tf.constant(normal(16384, 64)),
        tf.constant(weights(64, 4 * 48).reshape(64, 4, 48)),
    )

    def plain(ids):
        rows = tf.gather(table, ids)
        tied = tf.matmul(rows, table, transpose_b=True)
        return rows, tf.einsum("bte,ehd->bthd", rows, heads), tied

    ours, ids = hr.function(plain, autograph=False, precision=precision), integers(2, 5, high=16384)
    for got, want in zip(ours(ids), plain(ids), strict=True):
        assert 1e-4 < error_of(got, want.numpy()) < ERRORS[precision]
    with pytest.raises(tf.errors.InvalidArgumentError, match="16384"):
        ours(np.full_like(ids, 16384))


@each_precision
def test_a_layer_in_a_loop_follows_its_variable(precision):
    class Cell:
        matrix = tf.Variable(weights(128, 128))

        def plain(self, x, steps):
            for _ in tf.range(steps):
                x += tf.tanh(x @ self.matrix)
            return x

        reduced = hr.function(plain, precision=precision)

    cell, x, steps = Cell(), normal(3, 128), tf.constant(2)
    for seed in 1, 2:
        want = cell.plain(x, steps).numpy()
        assert 1e-4 < error_of(cell.reduced(x, steps), want) < ERRORS[precision]
        cell.matrix.assign(weights(128, 128, seed=seed))


def test_kept_layers_are_left_alone(saved):
    x = normal(5, 192)
    model = hr.load(saved, precision="int8", keep="first")
    model(x=x)
    assert scopes(model) == ["second"]
    whole = hr.load(saved, precision="int8", keep=["first", *model.reduced_layers])
    assert_same(whole(x=x)["features"], features(x))
    assert whole.reduced_layers == []


def test_keras_layers_are_kept_by_their_own_names(tmp_path):
    names = ["dense", "dense_1", "dense_2"]
    layers = [keras.layers.Dense(128, name=name) for name in names]
    keras.Sequential([keras.Input((128,), name="x"), *layers]).export(tmp_path, verbose=False)

    def reduced(keep):
        model = hr.load(tmp_path, precision="int8", keep=keep)
        model(x=normal(2, 128))
        return model.reduced_layers

    every = reduced([])
    assert len(every) == 3
    for i, name in enumerate(names):
        assert reduced(name) == every[:i] + every[i + 1 :]


def test_bad_arguments_are_named(saved):
    for precision in "int7", 8, "":
        with pytest.raises(hr.Error, match="int8.*int8-weights.*int4-weights.*bfloat16"):
            hr.load(saved, precision=precision)
        with pytest.raises(hr.Error, match="int4-weights"):
            hr.function(precision=precision)
    with pytest.raises(hr.Error, match='no layer "frist".*"first"'):
        hr.load(saved, precision="int8", keep="frist")
    with pytest.raises(hr.Error, match="keep must be names"):
        hr.load(saved, precision="int8", keep=[3])
    with pytest.raises(hr.Error, match="no layer"):
        hr.function(lambda x: x + 1, precision="int8", keep="dense")(normal(2))


def test_a_pickle_keeps_the_precision_and_a_checkpoint_the_original_weights(saved, tmp_path):
    model, x = hr.load(saved, precision="int4-weights", keep="second"), normal(5, 192)
    got = model(x=x)["features"]
    assert_same(pickle.loads(pickle.dumps(model))(x=x)["features"], got, 0)
    model.save_checkpoint(tmp_path / "weights")
    stored = tf.train.load_variable(str(tmp_path / "weights"), "first/.ATTRIBUTES/VARIABLE_VALUE")
    assert_same(stored, weights(192, 256), 0)


def test_a_model_loads_without_room_for_its_original_weights(saved, monkeypatch):
    x = normal(5, 192)
    want = hr.load(saved, precision="int8")(x=x)["features"]
    monkeypatch.setenv("TMPDIR", str(saved / "missing"))
    assert_same(hr.load(saved, precision="int8")(x=x)["features"], want, 0)


def test_the_commands(saved, tmp_path):
    x = normal(5, 192)
    np.save(tmp_path / "x.npy", x)
    words = saved, "--input", f"x={tmp_path / 'x.npy'}", "--precision", "int8"
    got = np.float32(headrace_json("run", *words)["outputs"]["features"]["values"])
    assert_same(got, hr.load(saved, precision="int8")(x=x)["features"], 0)

    report = headrace_json("compare", *words, "--seconds", 0.01)
    assert report["outputs"]["features"]["error"] == pytest.approx(error_of(got, features(x)), 0.01)
    assert sorted(layer["name"] for layer in report["worst_layers"]) == report["reduced_layers"]
    assert len(report["reduced_layers"]) == 2 and report["reduced"]["peak_memory_bytes"] > 0
    text = headrace("compare", *words, "--keep", "first", "--seconds", 0.01)
    assert "1 layer reduced" in text and "second" in text and "first" not in text

    assert "--precision" in headrace("compare", saved, status=2)
    assert "int4-weights" in headrace("run", saved, "--precision", "int3", status=2)
