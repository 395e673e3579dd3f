"""Programs in C, C++ and Fortran build against the installed package, and Essentia runs on it."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from c_clients import ROOT, our_flags, our_folder, run
from program import headrace, headrace_json

NODES = "serving_default_x", "StatefulPartitionedCall"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Gives [4.5, 7] for [1, 2, 3]."""
    folder = tmp_path_factory.mktemp("linear") / "model"
    module = tf.Module()
    module.weights = tf.Variable([[0.5, 2], [-1, 1], [2, 1]])
    serve = tf.function(lambda x: {"y": x @ module.weights}, [tf.TensorSpec([None, 3])])
    tf.saved_model.save(module, str(folder), signatures=serve)
    return folder


def assert_scores(program, model):
    assert list(map(float, run(program, model, *NODES, 1, 2, 3).split())) == [4.5, 7]
    done = subprocess.run([program, model, "x", "y", "1"], capture_output=True, text=True)
    assert done.returncode == 1 and "TF_GraphOperationByName" in done.stderr


def test_the_manual_builds_and_runs_the_c_example(model, tmp_path):
    commands = re.search(r"```sh\n(.*?)```", (ROOT / "docs/c-api.md").read_text(), re.S)[1]
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "build/samples").mkdir(parents=True)
    (tmp_path / "build/samples/model").symlink_to(model)
    assert run("sh", "-ec", commands, cwd=tmp_path).split() == ["4.5", "7"]
    assert_scores(tmp_path / "score", model)


def test_the_fortran_example(model, tmp_path):
    source = ROOT / "examples/fortran/score.f90"
    run("gfortran", "-std=f2018", "-Wall", "-Werror", source, *our_flags("--libs"), cwd=tmp_path)
    assert_scores(tmp_path / "a.out", model)


def test_the_cmake_package(model, tmp_path):
    package = headrace_json("env")["cmake"]["value"]
    run("cmake", "-S", ROOT / "examples/c", "-B", tmp_path, "-GNinja", f"-Dheadrace_DIR={package}")
    run("cmake", "--build", tmp_path)
    assert_scores(tmp_path / "score", model)


def package_flags(name):
    search = {"PKG_CONFIG_PATH": headrace_json("env")["pkgconfig"]["value"]}
    return shlex.split(run("pkg-config", "--cflags", "--libs", name, env=os.environ | search))


def test_pkg_config_and_the_framework_library(model, tmp_path):
    flags = *package_flags("tensorflow"), "-Wl,--no-as-needed", "-ltensorflow_framework"
    run("cc", "-std=c99", "-pedantic", "-Werror", ROOT / "examples/c/score.c", *flags, cwd=tmp_path)
    assert_scores(tmp_path / "a.out", model)


def test_pkg_config_for_the_cpp_api(tmp_path):
    example = ROOT / "examples/cpp"
    run("clang++-19", "-std=c++20", example / "score.cpp", *package_flags("headrace"), cwd=tmp_path)
    assert run(tmp_path / "a.out", example / "linear.pbtxt", 1, 2, 3) == "y = 4.5\n"


def test_the_flags_are_not_json():
    assert "--json" in headrace("env", "--libs", "--json", status=2)


ESSENTIA = """
import sys
import numpy as np
from essentia import Pool
from essentia.standard import TensorflowPredict

pool, results = Pool(), []
frames = np.random.default_rng(0).normal(size=[5, 1, 32, 16]).astype(np.float32)
for source in {"graphFilename": "frozen.pb"}, {"savedModel": "model"}:
    predict = TensorflowPredict(inputs=["x"], outputs=["y"], **source)
    for batch in frames, frames[:1]:
        pool.set("x", batch)
        results.append(predict(pool)["y"])
np.savez(sys.argv[1], *results)
print("libheadrace.so" in open("/proc/self/maps").read())
"""


@pytest.mark.slow
def test_essentia_with_its_library_swapped(tmp_path):
    installed = ROOT / "build/essentia"
    if not installed.is_dir():
        pytest.skip("Essentia is missing; `make build/essentia` installs it")
    # Essentia's own TensorFlow is 2.5, which cannot read the models that Keras saves today.
    tf1 = tf.compat.v1
    with tf.Graph().as_default() as graph, tf1.Session() as session:
        shapes = [3, 3, 1, 8], [8 * 8 * 16, 10]
        kernel, dense = (tf.Variable(tf.random.stateless_normal(s, [1, 2]) / 8) for s in shapes)
        x = tf1.placeholder(tf.float32, [None, 32, 16], "x")
        image = tf.nn.relu(tf.nn.conv2d(x[..., None], kernel, 1, "SAME"))
        rows = tf.reshape(tf.nn.max_pool2d(image, 2, 2, "VALID"), [tf.shape(x)[0], 8 * 8 * 16])
        tf.sigmoid(rows @ dense, "y")
        session.run(tf1.global_variables_initializer())
        frozen = tf1.graph_util.convert_variables_to_constants(session, graph.as_graph_def(), ["y"])
    (tmp_path / "frozen.pb").write_bytes(frozen.SerializeToString())
    # It starts a second session on a SavedModel's graph, so that too must have no variables.
    with tf.Graph().as_default(), tf1.Session() as session:
        x, y = tf.import_graph_def(frozen, name="", return_elements=["x:0", "y:0"])
        tf1.saved_model.simple_save(session, str(tmp_path / "model"), {"x": x}, {"y": y})

    # A site-packages with both, in which our library has the name of the one that was bundled.
    swapped = tmp_path / "packages"
    shutil.copytree(installed, swapped, ignore=shutil.ignore_patterns("libtensorflow*"))
    (swapped / "headrace").symlink_to(our_folder())
    (bundled,) = installed.glob("*.libs/libtensorflow*")
    shutil.copy(our_folder() / "libtensorflow.so.2", swapped / bundled.relative_to(installed))

    for packages, name in (installed, "theirs"), (swapped, "ours"):
        environment = os.environ | {"PYTHONPATH": str(packages)}
        printed = run(sys.executable, "-c", ESSENTIA, name, cwd=tmp_path, env=environment)
        assert printed.split() == [str(name == "ours")]
    ours, theirs = (np.load(tmp_path / f"{name}.npz") for name in ("ours", "theirs"))
    assert [theirs[key].shape for key in theirs] == [(5, 1, 1, 10), (1, 1, 1, 10)] * 2
    for key in theirs:
        np.testing.assert_allclose(ours[key], theirs[key], atol=1e-6, strict=True)
