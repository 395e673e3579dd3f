"""Under `headrace python`, TensorFlow 1's sessions run on headrace."""

import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from tensorflow.python.util import nest

ROOT = Path(__file__).parents[2]
NATIVE = (
    "training training_resource_variables monitored_training feeds_and_fetches stores control_flow"
    " keras_in_a_graph exported threads layers_with_updates streaming_metrics recurrent"
    " variables_beside_updates reads_after_updates odd_feeds_and_fetches warm_start word_vectors"
    " sparse_updates object_checkpoints runs_that_fail destroying"
).split()
# The other cases, and what the last line must say of each.
FALLBACKS = {
    "iterator": r"IteratorGetNext, IteratorV2 in Session.run \(TensorFlow keeps",
    "queue": r"QueueDequeueManyV2 in Session.run \(TensorFlow keeps",
    "single_ops": r"MergeSummary, ScalarSummary in Session.run \(headrace lacks",
    "takeover": r"Session.run \(headrace lacks FIFOQueueV2, QueueEnqueueV2, which depends on Var",
    "partial_run": r"Session.run \(it uses partial_run",
    "saved_with_a_scheme": r"Session.run \(the name of its file has a scheme",
    "summaries": r"HistogramSummary, .* in Session.run \(headrace lacks",
    "failing_python": r"PyFunc in Session.run \(it calls your Python",
    "switched_iterators": r"IteratorGetNext in Session.run \(TensorFlow keeps[^(]*$",
    "looked_up_in_a_pipeline": r"IteratorV2 in Session.run \(TensorFlow keeps[^(]*$",
    "looked_up_by_a_variable": r"Session.run \(an input pipeline shares hash_table, which dep",
    "counted_epochs": r"; (?!.*depends on).*QueueDequeueManyV2.* in Session.run",
    "taken_over_meanwhile": r"Session.run \(headrace lacks FIFOQueueV2, QueueEnqueueV2, which",
}

DRIVER = """
import os, pickle, sys, tempfile, traceback
import tensorflow.compat.v1 as tf
import session_cases, session_idioms

tf.disable_eager_execution()
script = sys.modules.get("headrace._script")
results = {}
for case in sys.argv[2:]:
    os.environ["HEADRACE_STRICT"] = str(int(case in os.environ["NATIVE"].split()))
    with tf.Graph().as_default(), tempfile.TemporaryDirectory() as folder:
        tf.set_random_seed(1)
        try:
            values = list((vars(session_idioms) | vars(session_cases))[case](folder))
        except Exception:
            values = traceback.format_exc()
    results[case] = values, script and script.summary()
    if script:
        script.ledger.native.clear(), script.ledger.fallbacks.clear()
pickle.dump(results, open(sys.argv[1], "wb"))
"""


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """Each case's values and last line, on headrace and on TensorFlow."""
    folder = tmp_path_factory.mktemp("sessions")
    (folder / "driver.py").write_text(DRIVER)
    settings = {"PYTHONPATH": str(Path(__file__).with_name("programs")), "NATIVE": " ".join(NATIVE)}
    settings["TF_USE_LEGACY_KERAS"] = "1"  # For tf.layers.
    found = []
    for launcher in ["-m", "headrace"], []:
        command = [sys.executable, *launcher, "driver.py", "results", *NATIVE, *FALLBACKS]
        subprocess.run(command, cwd=folder, env=os.environ | settings, check=True, timeout=1200)
        found.append(pickle.loads((folder / "results").read_bytes()))
    return found


@pytest.mark.parametrize("case", [*NATIVE, *FALLBACKS])
def test_gives_what_tensorflow_gives(case, results):
    (ours, line), (theirs, _) = (found[case] for found in results)
    assert isinstance(theirs, list), theirs
    assert isinstance(ours, list), ours
    nest.assert_same_structure(ours, theirs)
    for (path, actual), expected in zip(nest.flatten_with_tuple_paths(ours), nest.flatten(theirs)):
        assert type(actual) is type(expected), path
        if np.asarray(expected).dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, 1e-5, 1e-6, err_msg=str(path), strict=True)
        else:
            np.testing.assert_array_equal(actual, expected, str(path), strict=True)
    assert re.search(r"sessions? ran on headrace.*" + FALLBACKS.get(case, "; no fallback$"), line)


@pytest.mark.slow
def test_the_example_of_the_manual(tmp_path):
    page = (ROOT / "docs/scripts.md").read_text()
    (tmp_path / "train.py").write_text(re.search(r"^```python\n(.*?)^```", page, re.M | re.S)[1])
    command = [sys.executable, "-m", "headrace", "train.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert float(done.stdout) == pytest.approx(3, abs=0.01)
    assert re.search("1 session ran on headrace .*; no fallback$", done.stderr)
