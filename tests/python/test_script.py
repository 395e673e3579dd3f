"""`headrace python` runs an unchanged script."""

import json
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
        " (it calls your Python code)"
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "text"), [("monte_carlo.py", "delta"), ("train_fashion_mnist.py", "accuracy")]
)
def test_examples(name, text):
    done = run([sys.executable], EXAMPLES / name)
    assert done.returncode == 0, done.stderr
    assert text in done.stdout


def test_the_last_line_names_every_fallback_with_each_reason(tmp_path):
    text = """
from headrace._notices import report_fallback
for n in 0, 1, 2, 3, 4, 5, 5:
    report_fallback(f"f{n}()", f"reason\\n  {n}")
report_fallback("f0()", "another")
"""
    done = run(MODULE, script(tmp_path, text), HEADRACE_STRICT="0")
    others = ", ".join(f"f{n}() (reason {n})" for n in range(1, 6))
    assert done.stderr.endswith(f"; TensorFlow ran f0() (reason 0; another), {others}\n")


SLOW_PARTS = """import time, slow_import, tensorflow as tf
def repeat(work):
    end = time.monotonic() + seconds
    while time.monotonic() < end: work()
seconds = (time.monotonic() - slow_import.started) / 4
x = tf.ones([200, 200])
tf.function(lambda: (time.sleep(seconds), x + 1)[1], autograph=False)()
repeat(lambda: x @ x)
repeat(lambda: None)
print(seconds)
"""


def test_a_profile_divides_the_time_outside_headrace(tmp_path):
    (tmp_path / "slow_import.py").write_text("import time\nstarted = time.monotonic()")
    options = [
        "--profile",
        "--profile-json",
        tmp_path / "json",
        "--profile-html",
        tmp_path / "html",
    ]
    done = run(PROGRAM, *options, script(tmp_path, SLOW_PARTS))
    report, each = json.loads((tmp_path / "json").read_text()), float(done.stdout)
    parts = report["outside_seconds"]
    assert sum(parts.values()) == pytest.approx(report["seconds"]["outside"])
    assert parts["imports"] > 3 * each
    assert min(parts["tracing"], parts["tensorflow"], parts["other"]) > each / 2
    evidence = {finding["id"]: finding["evidence"] for finding in report["findings"]}
    for finding, line in ("imports", 1), ("tracing", 7), ("eager-ops", 8):
        assert f"mostly from my script.py:{line} " in evidence[finding]
    for text in done.stderr, (tmp_path / "html").read_text():
        assert "TensorFlow runs ops one at a time" in text and "tracing" in text
