"""`headrace python` runs an unchanged script."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

MODULE = [sys.executable, "-m", "headrace"]
PROGRAM = [shutil.which("headrace") or str(Path(sys.executable).with_name("headrace")), "python"]
EXAMPLES = Path(__file__).parents[2] / "examples"


def run(launcher, *words, **settings):
    command = [*launcher, *map(str, words)]
    environment = os.environ | settings
    return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=600)


def script(folder, text):
    (folder / "my script.py").write_text(text)
    return folder / "my script.py"


@pytest.mark.parametrize("launcher", [MODULE, PROGRAM], ids=["module", "program"])
def test_keeps_arguments_output_and_status(launcher, tmp_path):
    (tmp_path / "neighbour.py").write_text("value = 5")
    text = """
import os, pickle, sys, neighbour, headrace
class Local: pass
pickle.dumps(Local())
print(__name__, sys.argv, neighbour.value, "tensorflow" in sys.modules)
print(headrace.threads(), os.sched_getaffinity(0))
sys.exit(7)
"""
    path, cpu = script(tmp_path, text), min(os.sched_getaffinity(0))
    arguments = ["--threads", "9", "a b", "--", "-h"]
    done = run(launcher, "--threads", 1, "--cpus", cpu, path, *arguments)
    assert done.stdout == f"__main__ {[str(path), *arguments]} 5 False\n1 {{{cpu}}}\n"
    assert done.stderr == "headrace: no tf.function or Keras model ran on headrace; no fallback\n"
    assert done.returncode == 7


def test_a_traceback_shows_only_the_script(tmp_path):
    path = script(tmp_path, "def fail():\n    raise KeyError(1)\nfail()\n")
    done, plain = run(MODULE, path), run([sys.executable], path)
    assert done.returncode == plain.returncode == 1
    assert done.stderr.splitlines()[:-1] == plain.stderr.splitlines()


def test_runs_a_module():
    assert run(PROGRAM, "-m", "calendar", 2000, 1).stdout.split()[:2] == ["January", "2000"]


@pytest.mark.parametrize("words", [[], ["absent.py"], ["--threads", 0, __file__]])
def test_bad_usage(words):
    assert run(PROGRAM, *words).returncode == 2


TRAIN = """
import os
os.environ["TF_NUM_INTEROP_THREADS"] = "64"
import {first}
import numpy as np, tensorflow as tf, {package} as keras
from tensorflow import function

@function(jit_compile=True)
def scale(x):
    return x / 2

model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, kernel_initializer="ones")])
model.compile("sgd", "mse")
data = tf.data.Dataset.from_tensor_slices(np.ones((4, 2), "float32")).batch(2)
print(model.fit(data.map(lambda x: (scale(x), x[:, :1])), verbose=0).history["loss"])
print(float(scale(3.0 * tf.ones([]))), os.environ["TF_NUM_INTEROP_THREADS"])
print(float(tf.function(lambda x: tf.numpy_function(np.cbrt, [x], x.dtype))(tf.constant(8.0))))
"""


@pytest.mark.parametrize(
    ("first", "package"),
    [
        ("keras", "keras"),
        pytest.param("tensorflow", "keras", marks=pytest.mark.slow),
        pytest.param("tf_keras", "tf_keras", marks=pytest.mark.slow),
    ],
)
def test_says_what_ran_where(first, package, tmp_path):
    path = script(tmp_path, TRAIN.format(first=first, package=package))
    done = run(PROGRAM, "--threads", 1, path, HEADRACE_STRICT="0")
    assert done.stdout.split() == ["[0.0]", "1.5", "1", "2.0"], done.stderr
    assert "FallbackWarning" not in done.stderr
    assert done.stderr.splitlines()[-1] == (
        "headrace: 1 Keras model and 2 functions ran on headrace (1 thread);"
        " TensorFlow ran PyFunc in <lambda>()"
        " (headrace lacks these ops, or their tables are TensorFlow's)"
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "text"), [("monte_carlo.py", "delta"), ("train_fashion_mnist.py", "accuracy")]
)
def test_examples(name, text):
    done = run([sys.executable], EXAMPLES / name)
    assert done.returncode == 0, done.stderr
    assert text in done.stdout
