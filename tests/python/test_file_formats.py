"""The readers and writers, against files that TensorFlow and NumPy write and read."""

import shutil
import zipfile

import numpy as np
import pytest
import tensorflow as tf

import headrace as hr
import sample_files
from program import headrace
from sample_files import TABLE, array_of, arrays_of_every_dtype, graph_of, v1


def assert_same(got, wanted):
    got, wanted = np.asarray(got), np.asarray(wanted)
    if wanted.dtype.kind not in "SO":
        assert got.dtype == wanted.dtype
    assert got.shape == wanted.shape and got.tolist() == wanted.tolist()


def evaluate(graph_def):
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(graph_def, name="")
        return session.run({node.name: f"{node.name}:0" for node in graph_def.node})


@pytest.mark.parametrize("name", ["graph.pb", "graph.pbtxt"])
def test_constants_in_every_encoding_are_read_and_written(tmp_path, name):
    graph = sample_files.constants_graph()
    wanted = evaluate(graph)
    path = tf.io.write_graph(graph, str(tmp_path), name, as_text=name.endswith("txt"))
    got = hr.load(path, outputs=list(wanted)).run({})
    copy = tmp_path / f"copy of {name}"
    headrace("freeze", path, "--fetch", ",".join(wanted), "-o", copy)
    copied = evaluate(sample_files.read_graph(copy))
    for key, value in wanted.items():
        assert_same(got[key], value)
        assert_same(copied[key], value)


def test_a_sharded_checkpoint_of_every_dtype_is_read_and_written(tmp_path):
    # TensorFlow's sharding policy takes no strings of a higher rank.
    arrays = arrays_of_every_dtype() | {"table": TABLE, "string": array_of("string", [6])}
    module = tf.Module()
    module.values = {name: tf.Variable(array) for name, array in arrays.items()}
    read = tf.function(lambda: {name: v.read_value() for name, v in module.values.items()})
    policy = tf.train.experimental.MaxShardSizePolicy(1000)
    options = tf.saved_model.SaveOptions(experimental_sharding_callback=policy)
    tf.saved_model.save(module, str(tmp_path / "model"), read.get_concrete_function(), options)
    assert len(list(tmp_path.glob("model/variables/*.data-*"))) > 2

    model = hr.load(tmp_path / "model")
    got = model.run({})
    model.save_checkpoint(tmp_path / "copy")
    copy = tf.train.load_checkpoint(str(tmp_path / "copy"))
    for name, array in arrays.items():
        assert_same(got[name], array)
        assert_same(copy.get_tensor(f"values/{name}/.ATTRIBUTES/VARIABLE_VALUE"), array)


@pytest.mark.parametrize("as_text", [False, True])
def test_partitions_assets_and_tables_of_tensorflow_1(tmp_path, as_text):
    model = hr.load(sample_files.write_lookup(tmp_path / "model", as_text))
    assert_same(model(text=["três", "unknown", "one"])["rows"], 4 * TABLE[[2, 199, 0]])
    model.save_checkpoint(tmp_path / "copy")
    assert_same(tf.train.load_variable(str(tmp_path / "copy"), "rows"), TABLE)


def test_a_model_does_not_depend_on_its_files(tmp_path):
    folder = sample_files.write_affine(tmp_path / "model")
    model = hr.load(folder)
    for path in folder.rglob("*"):
        if path.is_file():
            path.write_bytes(b"\xff" * 9)
    shutil.rmtree(folder)
    np.testing.assert_allclose(model(x=[[1, 2, 3]])["y"], sample_files.affine([[1, 2, 3]]))


def through_identity(tmp_path, arrays, save):
    """What NumPy reads back when the program copies the arrays from one file to another."""

    def build():
        for name, array in arrays.items():
            is_text = array.dtype.kind in "SU"
            dtype = tf.string if is_text else tf.as_dtype(array.dtype.newbyteorder("="))
            tf.identity(v1.placeholder(dtype, name=name), name=f"{name}_out")

    graph = tf.io.write_graph(graph_of(build), str(tmp_path), "identity.pb", as_text=False)
    save(tmp_path / "in.npz", **arrays)
    fetches = ",".join(f"{name}_out" for name in arrays)
    headrace(
        "run", graph, "--fetch", fetches, "-i", tmp_path / "in.npz", "-o", tmp_path / "out.npz"
    )
    assert zipfile.ZipFile(tmp_path / "out.npz").testzip() is None
    with np.load(tmp_path / "out.npz") as outputs:
        return {name: outputs[f"{name}_out"] for name in arrays}


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_arrays_of_every_dtype_and_layout(tmp_path, save):
    wanted, stored = {}, {}
    for dtype in arrays_of_every_dtype():
        array = array_of(dtype, (2, 3, 5))
        swapped = np.asfortranarray(array).astype(array.dtype.newbyteorder(">"))
        wanted |= {dtype: array, f"{dtype}_swapped": array}
        stored |= {dtype: array, f"{dtype}_swapped": swapped}
    others = {"scalar": np.array(2.5), "empty": np.zeros((3, 0)), "large": np.arange(200_000)}
    words = np.array(["", "três", "😀"])
    wanted |= others | {"words": np.char.encode(words), "big_words": np.char.encode(words)}
    stored |= others | {"words": words, "big_words": words.astype(">U9")}
    for name, array in through_identity(tmp_path, stored, save).items():
        assert_same(array, wanted[name])


@pytest.mark.parametrize(
    ("array", "words"),
    [
        (np.array(["a", None]), "pickled"),
        (np.zeros(2, [("a", "f4")]), "records"),
        (np.zeros(2, "datetime64[s]"), "astype"),
    ],
)
def test_arrays_that_are_not_tensors_are_named(tmp_path, array, words):
    (tmp_path / "graph.pb").write_bytes(sample_files.affine_graph().SerializeToString())
    np.save(tmp_path / "x.npy", array)
    assert words in headrace("run", tmp_path / "graph.pb", "-i", tmp_path / "x.npy", status=1)
