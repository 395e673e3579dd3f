"""`headrace python --distributed` trains one model on several ranks."""

import functools
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from headrace._distributed.cores import share_of
from ranks import machines, mpirun, run

ROOT = Path(__file__).parents[2]
TRAIN_CASES = Path(__file__).with_name("programs") / "train_cases.py"
CASES = ("arrays", "summed_loss_on_a_dataset", "masked_tokens", "own_step", "normalised")
CASES += ("generated_batches", "single_batches", "convolutions")
CASES += (
    "own_metrics_and_loss",
    "own_masked_loss",
    "added_losses",
    "unreduced_loss",
    "two_outputs",
)
CASES += ("tracked_step", "step_in_a_function", "adversaries", "rare_tokens", "callbacks")
slow = pytest.mark.slow


@pytest.fixture(scope="module")
def on_tensorflow(tmp_path_factory):
    """What the cases give in one process, without headrace."""

    @functools.cache
    def results(package, cases):
        folder = tmp_path_factory.mktemp("tensorflow")
        command = [sys.executable, TRAIN_CASES, package, *cases]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        return dict(np.load(folder / "results.npz"))

    return results


def check_cases(launcher, count, package, cases, on_tensorflow, folder):
    done = run(launcher, TRAIN_CASES, package, *cases, cwd=folder)
    assert done.stdout == "trained\n" and "different batches" not in done.stderr
    assert re.search(rf"headrace \({count} ranks, .*; no fallback\n$", done.stderr), done.stderr
    results, expected = np.load(folder / "results.npz"), on_tensorflow(package, cases)
    assert sorted(results) == sorted(expected)
    for key, value in expected.items():
        is_weight = key[-1].isdigit()
        np.testing.assert_allclose(results[key], value, 0 if is_weight else 1e-5, 1e-5, err_msg=key)


@pytest.mark.parametrize(
    ("count", "package", "cases"),
    [
        pytest.param(2, "keras", ("arrays", "own_metrics_and_loss"), id="quick"),
        pytest.param(4, "keras", CASES, marks=slow, id="keras"),
        pytest.param(4, "tf_keras", CASES, marks=slow, id="tf_keras"),
    ],
)
def test_trains_as_one_process_does(count, package, cases, on_tensorflow, tmp_path):
    check_cases(mpirun(count), count, package, cases, on_tensorflow, tmp_path)


@slow
@pytest.mark.parametrize("count", [2, 4])
def test_trains_across_a_network(count, on_tensorflow, tmp_path):
    with machines(count, tmp_path) as launcher:
        check_cases(launcher, count, "keras", CASES[:1], on_tensorflow, tmp_path)


def script(folder, text):
    (folder / "script.py").write_text(text)
    return "script.py"


FILES = """
import json, os, pathlib, random, shutil, sys, tempfile
import numpy as np, headrace
rank = os.environ["OMPI_COMM_WORLD_RANK"]
print("out"), print("err", file=sys.stderr)
shutil.rmtree("old")
os.mkdir("made")
with open("made/log", "a") as log:
    log.write("once\\n")
np.savez("made/draft", rank=int(rank))
os.rename("made/draft.npz", "made/array.npz")
with tempfile.TemporaryDirectory() as private:
    pathlib.Path(private, "note").write_text(rank)
    assert pathlib.Path(private, "note").read_text() == rank
drawn = [random.random(), np.random.rand(), np.random.default_rng().random(), hash("word")]
seen = [int(np.load("made/array.npz")["rank"]), *drawn]
place = [sorted(os.sched_getaffinity(0)), headrace.threads()]
pathlib.Path(f"rank{rank}.json").write_text(json.dumps([seen, place]))
"""


def test_one_rank_prints_and_writes_and_all_share_seeds_and_cores(tmp_path):
    (tmp_path / "old").mkdir()
    done = run(mpirun(2), script(tmp_path, FILES), cwd=tmp_path)
    assert done.stdout == "out\n"
    first, last = done.stderr.splitlines()
    assert first == "err" and "every rank did all the work" in last
    assert sorted(path.name for path in (tmp_path / "made").iterdir()) == ["array.npz", "log"]
    assert (tmp_path / "made/log").read_text() == "once\n"
    (seen, place), (seen_too, other) = (
        json.loads((tmp_path / f"rank{n}.json").read_text()) for n in range(2)
    )
    assert seen == seen_too and seen[0] == 0
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) > 1:
        assert sorted(place[0] + other[0]) == cpus and place[1] <= len(place[0])


def test_cores_are_divided_whole():
    cores = [[0, 4], [1, 5], [2, 6], [3, 7]]
    assert [share_of(cores, n, 2) for n in range(2)] == [[0, 1, 4, 5], [2, 3, 6, 7]]
    assert [share_of(cores, n, 3) for n in range(3)] == [[0, 4], [1, 5], [2, 3, 6, 7]]
    assert sorted(cpu for n in range(8) for cpu in share_of(cores, n, 8)) == list(range(8))
    assert [share_of([[0], [1]], n, 4) for n in range(4)] == [[0], [0], [1], [1]]


@pytest.mark.parametrize("failing", ["0", "1", "01"])
def test_a_failure_ends_all_ranks_and_is_shown_once(failing, tmp_path):
    text = f"import os, time\nassert os.environ['OMPI_COMM_WORLD_RANK'] not in '{failing}', 'oh'\n"
    done = run(mpirun(2), script(tmp_path, text + "time.sleep(3600)"), cwd=tmp_path, status=1)
    assert done.stderr.count("AssertionError: oh") == 1
    assert f"headrace: rank {failing[0]} of 2 failed, so all ranks end" in done.stderr


def test_says_what_is_missing(tmp_path):
    (tmp_path / "mpi4py.py").write_text("raise ImportError('no mpi4py')")
    done = run(["env"], script(tmp_path, ""), cwd=tmp_path, status=2)
    assert "pip install 'headrace[mpi]'" in done.stderr


RESUMED = """
import os, signal, sys, time
import numpy as np, {package} as keras

rank = os.environ.get("OMPI_COMM_WORLD_RANK")
keras.utils.set_random_seed(int(rank or 0))  # Only rank 0's first weights count.
x = np.linspace(-1, 1, 120, dtype="float32").reshape(30, 4)
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
model.compile(keras.optimizers.Adam(0.1), "mse")

class Fate(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs):
        print("epoch", epoch, flush=True)
        if epoch == 2 and rank == "1" and sys.argv[1] == "die":
            os.mknod("died")
            os.kill(os.getpid(), signal.SIGKILL)

    def on_epoch_end(self, epoch, logs):
        self.model.stop_training = epoch == 3 and rank != "0"

callbacks = [
    keras.callbacks.BackupAndRestore("backup"),
    keras.callbacks.CSVLogger("log.csv", append=True),
    keras.callbacks.ModelCheckpoint("epoch.weights.h5", save_weights_only=True),
    Fate(),
]
model.fit(x, x[:, :1], 8, 9, verbose=0, shuffle=False, callbacks=callbacks)
model.save("model.keras")
loaded = keras.models.load_model("model.keras")
np.save(f"weights{{rank}}.npy", loaded.get_weights()[0])
np.save("loss.npy", loaded.evaluate(x, x[:, :1], verbose=0))
"""


@slow
@pytest.mark.parametrize("package", ["keras", "tf_keras"])
def test_a_killed_rank_ends_the_rest_and_the_run_resumes(package, tmp_path):
    path, whole = script(tmp_path, RESUMED.format(package=package)), tmp_path / "whole"
    whole.mkdir()
    subprocess.run([sys.executable, tmp_path / path, "live"], cwd=whole, check=True)

    killed = run(mpirun(2), path, "die", cwd=tmp_path, status=None)
    assert time.time() - (tmp_path / "died").stat().st_mtime < 30
    assert re.search("rank 1 .* signal 9", killed.stderr)
    resumed = run(mpirun(2), path, "live", cwd=tmp_path)
    assert resumed.stdout == "epoch 2\nepoch 3\n"
    for name, expected in (
        ("weights0", "weightsNone"),
        ("weights1", "weightsNone"),
        ("loss", "loss"),
    ):
        actual = np.load(tmp_path / f"{name}.npy")
        np.testing.assert_allclose(actual, np.load(whole / f"{expected}.npy"), atol=1e-5)
    epochs = [line.split(",")[0] for line in (tmp_path / "log.csv").read_text().splitlines()]
    assert epochs == ["epoch", "0", "1", "2", "3"]
    assert not list(tmp_path.glob("backup/*"))


UNSEEDED = """
import os, random, numpy as np, keras, tensorflow as tf
order = list(range(24))
random.shuffle(order)
x, y = np.random.default_rng().normal(size=(24, 1)), np.float32(order)[:, None]

class Batches(keras.utils.PyDataset):
    def __len__(self):
        return 4

    def __getitem__(self, n):
        return x[6 * n : 6 * n + 6], y[6 * n : 6 * n + 6]

def drawn():
    for n in np.random.permutation(4):
        yield Batches()[n]

model = keras.Sequential([keras.Input((1,)), keras.layers.Dropout(0.1), keras.layers.Dense(1)])
mean_label = keras.metrics.MeanMetricWrapper(lambda y, _: y)
model.compile(keras.optimizers.SGD(0.0), "mse", metrics=[mean_label])
shuffled = tf.data.Dataset.from_tensor_slices((x, y)).shuffle(24).batch(6)
for data in [x, y, 6], [shuffled], [Batches()], [Batches(workers=2)]:
    print(*model.fit(*data, epochs=2, verbose=0).history["mean_metric_wrapper"])
print(*model.fit(drawn(), steps_per_epoch=4, verbose=0).history["mean_metric_wrapper"])
model.evaluate(x, np.roll(y, int(os.environ["OMPI_COMM_WORLD_RANK"])), 8, verbose=0)
"""


@slow
def test_unseeded_shuffles_agree_and_other_differences_are_reported(tmp_path):
    done = run(mpirun(2), script(tmp_path, UNSEEDED), cwd=tmp_path)
    assert list(map(float, done.stdout.split())) == [11.5] * 9
    assert "the ranks made different batches in 3 steps" in done.stderr


UNDIVIDED = """
import os, numpy as np, keras, headrace, tensorflow as tf
model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
model.compile("sgd", "mse", run_eagerly=True)
x = np.ones((4 + 2 * int(os.environ["OMPI_COMM_WORLD_RANK"]), 1))
try:
    model.fit(x, x, 2, verbose=0)
except headrace.Error as error:
    print(error)
with tf.distribute.OneDeviceStrategy("CPU:0").scope():
    placed = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    placed.compile("sgd", "mse")
try:
    placed.fit(x, x, 2, verbose=0)
except headrace.Error as error:
    print(error)
layers = [keras.Input((1, 1), batch_size=2), keras.layers.SimpleRNN(1, stateful=True)]
recurrent = keras.Sequential(layers)
recurrent.compile("sgd", "mse")
try:
    recurrent.fit(x[:, None], x, 2, verbose=0)
except headrace.Error as error:
    print(error)
model.compile("sgd", "mse")
model.fit(x, x, 2, verbose=0)
"""


@slow
def test_refuses_steps_that_it_cannot_keep_equal(tmp_path):
    done = run(mpirun(2), script(tmp_path, UNDIVIDED), cwd=tmp_path, status=1)
    assert "cannot divide the steps of sequential, because it was compiled with run_" in done.stdout
    assert "because it uses a distribution strategy" in done.stdout
    assert "because simple_rnn is stateful" in done.stdout
    assert "out of step: rank 0 is about to end an epoch, but rank 1 is about to sum" in done.stderr


@slow
def test_the_example_of_the_manual(tmp_path):
    page = (ROOT / "docs/distributed.md").read_text()
    text = re.search(r"^```python\n(.*?)^```", page, re.M | re.S)[1]
    done = run(mpirun(2), script(tmp_path, text), cwd=tmp_path)
    assert float(done.stdout.split()[-1]) > 0.9 and (tmp_path / "model.keras").exists()
