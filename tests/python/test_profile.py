"""Profiles, and headrace's own verbose log."""

import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format

import headrace as hr
from reports import MARKUP, by_name, headrace, log_report, opened

ROWS, DEPTH, WIDTH = 64, 96, 128


@pytest.fixture(scope="module")
def graph():
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [ROWS, DEPTH], name="x")
        random = np.random.default_rng(0)
        for name, width in ("hidden", WIDTH), ("head", 32):
            with tf.name_scope(f"model/{name}"):
                x = tf.nn.relu(tf.matmul(x, random.normal(size=(x.shape[1], width)).astype("f")))
    return graph.as_graph_def()


@pytest.fixture(scope="module")
def frozen(graph, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.pb"
    path.write_bytes(graph.SerializeToString())
    return path


def test_kernels_name_their_nodes_and_count_their_work(frozen):
    report = json.loads(headrace("profile", frozen, "--runs=5", "--json").stdout)
    hidden = by_name(report["kernels"], "layer")["model/hidden"]
    assert [node["name"] for node in hidden["nodes"]] == [
        "model/hidden/MatMul",
        "model/hidden/Relu",
    ]
    assert (hidden["runs"], report["calls"]["count"]) == (5, 5)
    assert hidden["flops"] == pytest.approx(2 * ROWS * DEPTH * WIDTH, rel=0.02)
    assert hidden["bytes"] == 4 * (ROWS * DEPTH + DEPTH * WIDTH + ROWS * WIDTH)
    assert hidden["gflops_per_second"] == pytest.approx(5e-9 * hidden["flops"] / hidden["seconds"])
    assert report["compile"]["packings"]["count"] == 2
    assert min(report["seconds"][part] for part in ("load", "lower", "compile", "kernels")) > 0
    assert sum(report["seconds"].values()) == pytest.approx(report["wall_seconds"])


def test_the_table_and_the_trace(frozen, tmp_path):
    text = headrace("profile", frozen, "--runs=3", "--trace", tmp_path / "trace.json").stdout
    assert any("MatMul+Relu" in line and "model/head" in line for line in text.splitlines())
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    calls = [event for event in events if event["name"] == "call"]
    steps = [event for event in events if event.get("cat") == "matmul"]
    assert [step["args"]["layer"] for step in steps] == ["model/hidden", "model/head"] * 3
    for i, step in enumerate(steps):
        call = calls[i // 2]
        assert call["ts"] <= step["ts"] <= step["ts"] + step["dur"] <= call["ts"] + call["dur"]


def test_the_page(graph, tmp_path):
    model, path = tmp_path / "model.pbtxt", tmp_path / "page.html"
    model.write_text(text_format.MessageToString(graph).replace("hidden", MARKUP))
    headrace("profile", model, "--runs=3", "--html", path)
    with opened(path) as page:
        assert page.locator("#roofline circle").count() == 2
        page.locator("#kernels td.name", has_text="<img").hover()
        assert MARKUP in page.inner_text("#tip")
        assert "<img src=x" in page.inner_text("#layers")
        picture = lambda: page.locator("canvas").evaluate("canvas => canvas.toDataURL()")
        one_call = picture()
        page.get_by_text("Whole run").click()
        assert picture() != one_call


def test_a_block_records_only_what_ran_in_it(frozen, tmp_path):
    model, x = hr.load(frozen), np.ones((ROWS, DEPTH), "f")
    model(x=x)
    with hr.profile() as outer:
        model(x=x)
        with hr.profile() as inner:
            model(x=x)
        with pytest.raises(hr.Error, match="still recording"):
            str(outer)
    model(x=x)
    assert [report.to_dict()["calls"]["count"] for report in (outer, inner)] == [2, 1]
    assert outer.to_dict()["seconds"]["compile"] == 0
    assert "model/hidden" in str(outer)
    outer.write_html(tmp_path / "page.html")
    outer.write_trace(tmp_path / "trace.json")
    assert sorted(os.listdir(tmp_path)) == ["page.html", "trace.json"]
    with hr.profile() as empty:
        pass
    assert "No kernel ran" in str(empty)


def test_a_report_that_cannot_be_written_raises_an_os_error(tmp_path):
    with hr.profile() as report:
        pass
    with pytest.raises(FileNotFoundError, match="absent"):
        report.write_trace(tmp_path / "absent" / "trace.json")
    with pytest.raises(OSError, match="directory"):
        report.write_trace(tmp_path)


def test_sigterm_while_a_report_is_written_leaves_no_temporary_file(tmp_path):
    try:
        os.close(os.open(tmp_path, os.O_WRONLY | os.O_TMPFILE))
    except OSError:
        pytest.skip("this file system has no files without names")
    page = tmp_path / "page.html"
    page.write_text("earlier")
    # The limit on a file's size raises SIGXFSZ in the middle of the write. Its handler raises
    # SIGTERM at once, which one from Python's `signal` module would do only after the write.
    script = """if True:
        import ctypes, resource, signal, sys, headrace
        with headrace.profile() as report:
            pass
        libc = ctypes.CDLL(None)
        terminate = ctypes.CFUNCTYPE(None, ctypes.c_int)(lambda _: libc["raise"](signal.SIGTERM))
        libc.signal(signal.SIGXFSZ, terminate)
        str(report)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        report.write_html(sys.argv[1])
    """
    assert subprocess.run([sys.executable, "-c", script, page]).returncode == -signal.SIGTERM
    assert os.listdir(tmp_path) == ["page.html"] and page.read_text() == "earlier"


def loop_of(body, size):
    @hr.function
    def run(x, trips):
        return tf.while_loop(lambda i, _: i < trips, lambda i, x: (i + 1, body(x)), (0, x))[1]

    with hr.profile() as report:
        run(tf.ones([size]), tf.constant(20))
    [loop] = report.to_dict()["loops"]
    return loop


def test_loops_say_whether_they_are_fused_and_why_not():
    assert loop_of(lambda x: tf.sin(x) + 1, 1 << 16)["fused"]
    mixing = loop_of(lambda x: tf.cumsum(x) / 1e6, 1 << 16)
    assert not mixing["fused"] and "Cumsum" in mixing["reason"]
    uneven = loop_of(lambda x: x + tf.reduce_sum(tf.unique(x).y), 16)
    assert not uneven["fused"] and "Unique" in uneven["reason"]


@pytest.mark.filterwarnings("ignore::headrace.FallbackWarning")
def test_fallbacks_are_timed(monkeypatch):
    monkeypatch.delenv("HEADRACE_STRICT")

    def nap(x):
        time.sleep(0.02)
        return x

    function = hr.function(lambda x: tf.numpy_function(nap, [x * 2], tf.float32) + 1)
    with hr.profile() as report:
        function(tf.ones([4]))
    [fallback] = report.to_dict()["fallbacks"]
    assert (fallback["op"], fallback["runs"]) == ("PyFunc", 1)
    assert report.to_dict()["seconds"]["fallback"] == fallback["seconds"] >= 0.02


def test_waiting_for_input_is_timed():
    import keras

    def batches():
        for _ in range(4):
            time.sleep(0.2)
            yield np.ones((8, 4), "f")

    model = hr.accelerate(keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)]))
    spec = tf.TensorSpec((8, 4))
    with hr.profile() as report:
        model.predict(tf.data.Dataset.from_generator(batches, output_signature=spec), verbose=0)
    assert report.to_dict()["seconds"]["input"] >= 0.2


def test_profiling_a_script(frozen, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import os, sys, numpy, headrace\n"
        "os.chdir('/')\n"
        f"headrace.load(sys.argv[1])(x=numpy.ones(({ROWS}, {DEPTH}), 'f'))\n"
        "sys.exit(3)"
    )
    words = ["python", "--profile", "--profile-json", "profile.json", script, frozen]
    assert "model/hidden" in headrace(*words, status=3, cwd=tmp_path).stderr
    assert json.loads((tmp_path / "profile.json").read_text())["calls"]["count"] == 1
    assert "cannot write" in headrace("python", "--profile-html=/no/page", script, status=2).stderr


@pytest.mark.parametrize(
    "settings, executions, creations",
    [
        ({"HEADRACE_VERBOSE": "1"}, True, False),
        ({"ONEDNN_VERBOSE": "2", "ONEDNN_VERBOSE_TIMESTAMP": "1"}, True, True),
        ({"DNNL_VERBOSE": "profile_create"}, False, True),
    ],
)
def test_the_verbose_log_can_be_read_back(frozen, settings, executions, creations):
    log = headrace("profile", frozen, "--runs=3", env=os.environ | settings).stdout
    report = log_report("-", input=log)
    assert report["library"] == f"headrace v{hr.__version__}"
    assert (report["threads"], report["unreadable_lines"]) == (hr.threads(), 0)
    calls = {row["primitive"]: row["calls"] for row in report["primitives"]}
    assert calls == ({"matmul": 6, "reorder": 2} if executions else {})
    assert report["cache_hits"]["calls"] + report["cache_misses"]["calls"] == 2 * creations
    assert "weights-reordered" not in by_name(report["findings"], "id")


def test_the_log_is_off_unless_asked_for(frozen):
    for settings in {}, {"HEADRACE_VERBOSE": "0", "ONEDNN_VERBOSE": "1"}:
        assert (
            "_verbose"
            not in headrace("bench", frozen, "--runs=1", env=os.environ | settings).stdout
        )


def test_hotspots_names_kernels_after_their_layers(frozen, tmp_path):
    script = f"""
import sys, time, numpy, headrace
model, x = headrace.load(sys.argv[1]), numpy.ones(({ROWS}, {DEPTH}), "f")
model(x=x)
end = time.process_time() + 0.5
while time.process_time() < end: model(x=x)
"""
    folded = tmp_path / "stacks.folded"
    headrace("hotspots", "--rate=1000", "--folded", folded, sys.executable, "-c", script, frozen)
    stacks = [line for line in folded.read_text().splitlines() if "model/hidden" in line]
    assert any("headrace::runtime::execute" in stack for stack in stacks)
