"""`.keras` and `.h5` files, which Keras exports once."""

import json
import os
import re
import runpy
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf

import headrace as hr
from oracle import assert_same, normal
from program import headrace
from serving import Server

X = normal(3, 4)
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HEADRACE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache/models"


def network(*layers, flavour=keras):
    dense = flavour.layers.Dense(5, "gelu")
    others = flavour.layers.BatchNormalization(), flavour.layers.Dropout(0.5)
    model = flavour.Sequential([flavour.Input([4], name="x"), dense, *others, *layers])
    model.compile("adam", "mse")
    return model


def assert_runs(path, model):
    assert_same(hr.load(path)(x=X)["output_0"], np.asarray(model(X)))


def test_the_manuals_example_loads_again_without_python(tmp_path, monkeypatch):
    page = Path(__file__).parents[2] / "docs/model-files.md"
    monkeypatch.chdir(tmp_path)
    Path("example.py").write_text(re.search("```python\n(.*?)```", page.read_text(), re.S)[1])
    y = runpy.run_path("example.py")["y"]
    model = keras.models.load_model("model.keras")
    assert_same(y, model(np.ones((3, 4))).numpy())

    monkeypatch.setenv("HEADRACE_KERAS_PYTHON", "/nowhere/python")
    assert_runs("model.keras", model)
    with Server("model.keras") as server:
        reply = server.json("/v1/models/model:predict", {"instances": X.tolist()})
        assert_same(np.float32(reply["predictions"]), model(X).numpy())
    network().save("model.keras")
    with pytest.raises(hr.Error, match="first load needs a Python with Keras"):
        hr.load("model.keras")


def test_a_command_exports_an_h5_file_whatever_its_name_and_folder(tmp_path):
    model = network()
    model.save(tmp_path / "model.h5")
    (tmp_path / "model.h5").rename(tmp_path / "-c 'odd'")
    (tmp_path / "keras.py").write_text("raise SystemExit('The working folder was imported.')")
    np.save(tmp_path / "x.npy", X)
    headrace("run", "./-c 'odd'", "--input", "x=x.npy", "-o", "y.npz", cwd=tmp_path)
    assert_same(np.load(tmp_path / "y.npz")["output_0"], model(X).numpy())


@slow
def test_a_keras_file_in_an_archive(tmp_path):
    model = network(keras.layers.Lambda(keras.ops.square))
    model.save(tmp_path / "model.keras")
    with tarfile.open(tmp_path / "model.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "model.keras", "release/model.keras")
    assert_runs(tmp_path / "model.tar.gz", model)


@slow
def test_named_inputs_and_outputs_and_a_vocabulary(tmp_path):
    words, x = keras.Input([], dtype="string", name="words"), keras.Input([4], name="x")
    vectorizer = keras.layers.TextVectorization(output_sequence_length=3)
    vectorizer.adapt(["a b c", "b c"])
    state = keras.layers.LSTM(4)(keras.layers.Embedding(8, 4)(vectorizer(words)))
    model = keras.Model({"words": words, "x": x}, {"sum": state + x, "top": keras.ops.max(x, 1)})
    model.save(tmp_path / "model.keras")
    texts = ["c b", "a z a", ""]
    got = hr.load(tmp_path / "model.keras")(words=texts, x=X)
    for key, want in model({"words": tf.constant(texts), "x": tf.constant(X)}).items():
        assert_same(got[key], want.numpy())


@slow
@pytest.mark.parametrize("name", ["model.h5", "model.keras"])
def test_files_of_keras_2(tmp_path, name):
    import tf_keras

    x = tf_keras.Input([4], name="x")
    model = tf_keras.Model(x, tf.reshape(tf.nn.relu(network(flavour=tf_keras)(x))[:, 1:] + 1, [-1]))
    model.save(tmp_path / name)
    assert_runs(tmp_path / name, model)


@slow
@pytest.mark.parametrize("package", ["keras", "tf_keras"])
def test_inputs_of_any_name_and_any_batch_size(tmp_path, package):
    flavour = pytest.importorskip(package)
    names = "petal width (cm)", "2nd-größe", "Age"
    inputs = [flavour.Input([4], batch_size=8, name=name) for name in names]
    model = flavour.Model(inputs, flavour.layers.Concatenate()(inputs))
    model.save(tmp_path / "model.keras")
    got = hr.load(tmp_path / "model.keras")({name: X + i for i, name in enumerate(names)})
    assert_same(got["output_0"], np.concatenate([X, X + 1, X + 2], 1))


@slow
@pytest.mark.parametrize("package", ["keras", "tf_keras"])
def test_a_stateful_layer_keeps_its_state_between_calls(tmp_path, package):
    flavour = pytest.importorskip(package)
    x = flavour.Input([None, 4], batch_size=1, name="x")
    model = flavour.Model(x, flavour.layers.GRU(2, stateful=True)(x))
    model.save(tmp_path / "model.keras")
    loaded = hr.load(tmp_path / "model.keras")
    for steps in X[None], X[None, :1]:
        assert_same(loaded(x=steps)["output_0"], np.asarray(model(steps)))


class Scale(keras.layers.Layer):
    factor = 2.0

    def call(self, x):
        return x * self.factor


@slow
@pytest.mark.parametrize("name", ["model.h5", "model.keras"])
def test_registered_classes_are_exported_at_every_load(tmp_path, cache, monkeypatch, name):
    model = network(Scale())
    model.save(tmp_path / name)
    with pytest.raises(hr.Error, match="not part of Keras.*Scale"):
        hr.load(tmp_path / name)
    with keras.saving.custom_object_scope({"Scale": Scale}):
        monkeypatch.setattr(Scale, "factor", 3.0)
        assert_runs(tmp_path / name, model)
    assert list(cache.iterdir()) == []


@pytest.mark.parametrize("name", ["model.h5", "model.keras"])
@pytest.mark.parametrize("package", ["keras", "tf_keras"])
def test_a_lambda_never_runs(tmp_path, monkeypatch, package, name):
    flavour = __import__(package)
    monkeypatch.chdir(tmp_path)
    layer = flavour.layers.Lambda(lambda x: open("ran", "w").close() or x)
    network(layer, flavour=flavour).save(name)
    os.remove("ran")
    with pytest.raises(hr.Error, match="Lambda layer with Python code.*safe mode refuses"):
        hr.load(name)
    assert not Path("ran").exists()


def h5_with(path, layer):
    """A file that describes a model of one layer."""
    with h5py.File(path, "w") as root:
        config = {"class_name": "Sequential", "config": {"layers": [layer]}}
        root.attrs.update(model_config=json.dumps(config), keras_version="3.0.0")
    return path


def function_of(module, name):
    function = {"class_name": "function", "module": module, "config": name}
    return {"class_name": "Lambda", "config": {"function": function}}


@pytest.mark.parametrize(
    ("layer", "words"),
    [
        ({"class_name": "TFSMLayer", "config": {"filepath": "other"}}, "reads another model"),
        (
            {"class_name": "StringLookup", "config": {"vocabulary": "notes"}},
            "from the file 'notes'",
        ),
        ({"class_name": "TFOpLambda", "config": {"function": "io.read_file"}}, "tf.io.read_file"),
        ({"class_name": "Lambda", "config": {"function": "getcwd", "module": "os"}}, "Python code"),
    ],
)
def test_layers_that_reach_outside_are_refused(tmp_path, layer, words):
    with pytest.raises(hr.Error, match=words) as caught:
        hr.load(h5_with(tmp_path / "model.h5", layer))
    assert caught.value.code == 7


@pytest.mark.parametrize(
    "layer",
    [
        function_of("os", "getcwd"),
        function_of("builtins", "print"),
        function_of("keras.config", "enable_unsafe_deserialization"),
        {"class_name": "Path", "module": "pathlib", "config": {}},
    ],
)
def test_names_from_outside_keras_are_refused(tmp_path, layer):
    from headrace._keras import export

    with pytest.raises(export.Refusal, match="not part of Keras"):
        export.export(h5_with(tmp_path / "model.h5", layer), tmp_path / "exported", 1 << 20)


def keras_with(path, entries):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in {"metadata.json": "{}", "config.json": "{}", **entries}.items():
            archive.writestr(name, data)
    return path


@pytest.mark.parametrize(
    ("add", "words"),
    [
        (lambda root: root.update(w=h5py.ExternalLink("other.h5", "/w")), "the link 'w'"),
        (lambda root: root.create_dataset("w", [4], "u1", external="notes"), "in another file"),
        (lambda root: root.create_dataset("w", [1 << 40], "u1", chunks=True), "unpacks to more"),
    ],
)
def test_weights_elsewhere_or_too_large_are_refused(tmp_path, add, words):
    h5 = tmp_path / "model.h5"
    with h5py.File(h5, "w") as root:
        add(root.create_group("layers"))
    for path in h5, keras_with(tmp_path / "model.keras", {"model.weights.h5": h5.read_bytes()}):
        with pytest.raises(hr.Error, match=words):
            hr.load(path)


def test_other_files_that_cannot_be_exported(tmp_path, cache, monkeypatch):
    network().save_weights(tmp_path / "only.weights.h5")
    weights = (tmp_path / "only.weights.h5").read_bytes()
    (tmp_path / "only.h5").write_bytes(weights)
    (tmp_path / "cut.h5").write_bytes(weights[:1000])
    keras_with(tmp_path / "outside.keras", {"../notes": "x"})
    for name, words in [
        ("only.weights.h5", "load_weights"),
        ("only.h5", "load_weights"),
        ("cut.h5", "truncated"),
        ("outside.keras", "outside its folder"),
    ]:
        with pytest.raises(hr.Error, match=words):
            hr.load(tmp_path / name)
    monkeypatch.setenv("HEADRACE_KERAS_PYTHON", "false")
    assert "ended before it had exported" in headrace("show", tmp_path / "only.h5", status=1)
    assert list(cache.iterdir()) == []


def test_a_python_without_keras_says_so(tmp_path):
    network().save(tmp_path / "model.keras")
    script = "import sys, headrace; sys.path[:] = [p for p in sys.path if '-packages' not in p]\n"
    script += "headrace.load(sys.argv[1])"
    command = [sys.executable, "-c", script, tmp_path / "model.keras"]
    assert (
        "needs Keras and TensorFlow"
        in subprocess.run(command, capture_output=True, text=True).stderr
    )
