"""A copy that pip installs outside the checkout runs a model, serves it, and builds clients.

HEADRACE_INSTALL names what pip is to install: a wheel, or a git URL. `make test-wheel` sets it.
"""

import json
import os
import shlex
import shutil
import sys

import pytest
import tensorflow as tf

from c_clients import ROOT, run
from serving import Server

pytestmark = pytest.mark.skipif(
    "HEADRACE_INSTALL" not in os.environ, reason="`make test-wheel` runs it"
)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Holds a new environment with headrace and no TensorFlow, and a model."""
    folder = tmp_path_factory.mktemp("installed")
    run(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
    pip = sys.executable, "-m", "pip", "--python", folder / "venv/bin/python"
    run(*pip, "install", "--no-compile", os.environ["HEADRACE_INSTALL"])

    module = tf.Module()
    module.weights = tf.Variable([[0.5], [-1], [2]])
    score = lambda x: {"y": x @ module.weights}
    # Regular expressions are in a module that the library has to find beside itself.
    edit = lambda text: {"edited": tf.strings.regex_replace(text, "a+", "b")}
    signatures = {
        "serving_default": tf.function(score, [tf.TensorSpec([None, 3])]),
        "text": tf.function(edit, [tf.TensorSpec([None], tf.string)]),
    }
    tf.saved_model.save(module, str(folder / "model"), signatures=signatures)
    return folder


def test_python_runs_a_model(home):
    script = """
import ctypes, pathlib, headrace as hr
model = hr.load("model")
print(hr.__file__, model(x=[[1., 2, 3]])["y"].item(), model.signatures["text"](text=["caat"]))
for module in pathlib.Path(hr.__file__).parent.glob("*.so*"):
    ctypes.CDLL(module)
"""
    path, score, text = run(home / "venv/bin/python", "-Ic", script, cwd=home).split(maxsplit=2)
    assert path.startswith(str(home)) and score == "4.5" and "cbt" in text


def test_the_program_serves_it(home):
    with Server(home / "model", program=(home / "venv/bin/headrace", "serve")) as server:
        assert server.rest(model="model", inputs=[[1, 2, 3]]) == {"outputs": [[4.5]]}
        assert server.rest("text", model="model", inputs=["caat"]) == {"outputs": ["cbt"]}


def assert_scores(program, home):
    nodes = "serving_default_x", "StatefulPartitionedCall"
    assert run(program, home / "model", *nodes, 1, 2, 3) == "4.5\n"


def test_c_programs_build_against_it(home, tmp_path):
    settings = json.loads(run(home / "venv/bin/headrace", "env", "--json"))
    flags = shlex.split(f"{settings['cflags']['value']} {settings['libs']['value']}")
    assert flags[0].startswith(f"-I{home}")
    run("cc", ROOT / "examples/c/score.c", *flags, cwd=tmp_path)
    assert_scores(tmp_path / "a.out", home)

    package = f"-Dheadrace_DIR={settings['cmake']['value']}"
    run("cmake", "-S", ROOT / "examples/c", "-B", tmp_path, "-GNinja", package)
    run("cmake", "--build", tmp_path)
    assert_scores(tmp_path / "score", home)


def test_its_library_works_from_the_folder_of_another_wheel(home):
    (package,) = home.glob("venv/lib/*/site-packages/headrace")
    other = package.with_name("other.libs")
    other.mkdir()
    shutil.copy(package / "libtensorflow.so.2", other)
    script = f"import ctypes; ctypes.CDLL('{other}/libtensorflow.so.2').TF_NewGraph()"
    run(home / "venv/bin/python", "-Ic", script)
