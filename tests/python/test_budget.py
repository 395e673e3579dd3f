"""The thread budget as a user meets it. Each case needs a process of its own."""

import json
import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest
import tensorflow as tf

CPUS = sorted(os.sched_getaffinity(0))
SETTINGS = ("HEADRACE_THREADS", "HEADRACE_FORCE", "OMP_", "MKL_", "KMP_", "TF_NUM_")
several_cpus = pytest.mark.skipif(len(CPUS) < 2, reason="needs two CPUs")


def run(command, **variables):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(SETTINGS)}
    return subprocess.run(
        command, env=inherited | variables, capture_output=True, text=True, timeout=600
    )


def python(source, *arguments, **variables):
    result = run([sys.executable, "-c", textwrap.dedent(source), *arguments], **variables)
    assert result.returncode == 0, result.stderr
    return result.stdout


def settings(*options, **variables):
    return json.loads(run(["headrace", "env", "--json", *options], **variables).stdout)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Products, a softmax and long sums, each large enough to be shared out."""
    module = tf.Module()
    module.w = tf.Variable(np.random.default_rng(0).normal(0, 0.1, (256, 256)).astype("float32"))

    @tf.function(input_signature=[tf.TensorSpec([None, 256], name="x")])
    def serve(x):
        y = tf.nn.softmax(tf.tanh(x @ module.w) @ module.w)
        return {"y": y, "columns": tf.reduce_sum(y * x, 0), "total": tf.reduce_sum(y * x)}

    folder = tmp_path_factory.mktemp("model")
    tf.saved_model.save(module, str(folder), signatures=serve)
    return folder


LOAD = """
    import hashlib, os, pathlib, sys
    import numpy as np, headrace as hr
    model = hr.load(sys.argv[1])
    x = np.random.default_rng(1).normal(size=(2001, 256)).astype("float32")
    def digest(rows=None):
        return hashlib.sha1(b"".join(y.tobytes() for y in model(x=x[:rows]).values())).hexdigest()
    def workers():
        tasks = pathlib.Path("/proc/self/task").iterdir()
        return [int(t.name) for t in tasks if (t / "comm").read_text().startswith("headrace-")]
"""


def test_env_shows_the_source_and_what_was_overruled():
    threads = settings("--threads", "1", OMP_NUM_THREADS="7")["threads"]
    assert (threads["value"], threads["source"]) == ("1", "--threads")
    assert threads["overruled"] == ["OMP_NUM_THREADS asks for 7, but --threads comes first"]
    assert int(settings(HEADRACE_THREADS="9999")["threads"]["value"]) <= len(CPUS)
    assert settings(ONEDNN_MAX_CPU_ISA="ALL")["isa"]["source"] == "ONEDNN_MAX_CPU_ISA"
    assert "KMP_BLOCKTIME" in run(["headrace", "env"], KMP_BLOCKTIME="0").stdout


def test_cpus_confines_the_budget():
    shown = settings("--cpus", str(CPUS[-1]))
    assert (shown["cpus"]["value"], shown["threads"]["value"]) == (str(CPUS[-1]), "1")
    assert run(["headrace", "env", "--cpus", "first"]).returncode == 2


def test_a_malformed_value_gets_one_warning():
    result = run(["headrace", "env", "--cpus", str(CPUS[0]), "--threads", "1"], OMP_NUM_THREADS="x")
    assert result.returncode == 0
    assert result.stderr.count('OMP_NUM_THREADS="x" is ignored') == 1


def test_results_do_not_depend_on_the_number_of_threads(model):
    script = LOAD + "    print(digest(), len(workers()))"
    counts = 1, 2, 3, 8, 64
    printed = [python(script, model, HEADRACE_FORCE_THREADS=str(n)).split() for n in counts]
    assert printed == [[printed[0][0], str(n - 1)] for n in counts]


def test_concurrent_callers_and_a_forked_child_get_the_same_answers(model):
    script = """
    import concurrent.futures, multiprocessing
    sizes = [1, 7, 64, 333, 2001] * 8
    expected = list(map(digest, sizes))
    with concurrent.futures.ThreadPoolExecutor(8) as threads:
        assert list(threads.map(digest, sizes)) == expected
    with multiprocessing.get_context("fork").Pool(2) as children:
        assert children.map(digest, [*sizes, 100]) == [*expected, digest(100)]
    """
    python(LOAD + script, model, HEADRACE_FORCE_THREADS="3")


@several_cpus
def test_threadpoolctl_sees_and_limits_the_pool(model):
    script = """
    import threadpoolctl
    budget = hr.threads()
    (info,) = [x for x in threadpoolctl.threadpool_info() if x["user_api"] == "headrace"]
    assert (info["num_threads"], info["version"]) == (budget, hr.__version__)
    digest()
    with threadpoolctl.threadpool_limits(1):
        digest()
        assert hr.threads() == 1 and not workers()
    digest()
    assert len(workers()) == budget - 1
    """
    python(LOAD + script, model, HEADRACE_THREADS="2")


@several_cpus
def test_threadpoolctl_leaves_no_request_behind():
    script = """
    import os, headrace as hr
    from threadpoolctl import threadpool_limits
    with threadpool_limits(1):
        with threadpool_limits(2):
            assert hr.threads() == 2
        assert hr.threads() == 1
    with threadpool_limits(1, user_api="blas"):
        assert hr.threads() == 2
    hr._core.set_tensorflow_threads(1, 0)
    assert hr.threads() == 1
    with threadpool_limits(1, user_api="blas"):
        hr.set_threads(2)
    assert hr.threads() == 2
    with threadpool_limits(1):
        assert hr.threads() == 1
    assert hr.threads() == 2
    """
    python(script, OMP_NUM_THREADS="2")


@several_cpus
@pytest.mark.parametrize("binding", [{"OMP_PROC_BIND": "true"}, {"OMP_PLACES": "threads"}])
def test_openmp_binding_the_main_thread_does_not_cut_the_budget(binding):
    script = """
    import ctypes, os, sys
    os.sched_setaffinity(0, map(int, sys.argv[1:]))
    ctypes.CDLL("libgomp.so.1")
    assert len(os.sched_getaffinity(0)) == 1
    import headrace as hr
    print(hr.threads())
    hr._core.set_cpus(sys.argv[1])
    assert hr.threads() == 1
    """
    for count in 1, 2:
        assert (
            int(python(script, *map(str, CPUS[:count]), HEADRACE_THREADS="2", **binding)) == count
        )


@several_cpus
def test_pinning_binds_workers_and_leaves_the_caller(model):
    script = """
    import time
    before = os.sched_getaffinity(0)
    digest()
    (worker,) = workers()
    while len(os.sched_getaffinity(worker)) > 1:  # It binds itself once it runs.
        time.sleep(0.01)
    assert os.sched_getaffinity(0) == before
    """
    python(LOAD + script, model, HEADRACE_FORCE_THREADS="2", OMP_PROC_BIND="close")


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    "bert resnet50 mobilenet_v2 lstm small_mlp asian_option loan_book mnist_mlp mnist_cnn".split(),
)
def test_each_workload_is_bit_identical_on_any_number_of_threads(name):
    script = """
    import hashlib, os, sys
    import numpy as np, headrace as hr, workloads
    name = sys.argv[1]
    if name in workloads.FUNCTIONS:
        function, arguments = workloads.FUNCTIONS[name]()
        compiled = hr.function(function)
    for count in 1, 2, 3, 8, 64:
        os.environ["HEADRACE_FORCE_THREADS"] = str(count)
        hr.set_threads(None)
        assert hr.threads() == count
        if name in workloads.FITS:
            model, x, y, batch = workloads.FITS[name]()
            hr.accelerate(model).fit(x[:1000], y[:1000], batch, verbose=0)
            arrays = model.get_weights()
        else:
            arrays = [compiled(*arguments)]
        print(hashlib.sha1(b"".join(np.asarray(x).tobytes() for x in arrays)).hexdigest())
    """
    digests = python(script, name, PYTHONPATH=os.pathsep.join(sys.path)).split()
    assert digests == digests[:1] * 5
