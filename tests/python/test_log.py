"""`headrace log` on real logs."""

import os
import subprocess
import sys

import pytest

from reports import by_name, headrace, log_report

LINE = "dnnl_verbose,exec,cpu,reorder,jit:uni,undef,src_f32::blocked:ba:f0,,,8x8,0.5\n"


def primitives(report):
    return {row["primitive"]: (row["calls"], round(row["ms"], 6)) for row in report["primitives"]}


def test_the_two_berts_differ_in_their_reorders(shared):
    frozen = shared / "onednn-logs/bert_frozen_pasted.log"
    saved = shared / "onednn-logs/bert_saved_model_pasted.log"
    report = log_report(frozen, saved)
    assert primitives(report["a"]) == {"inner_product": (2, 0.1018), "reorder": (2, 0.4902)}
    assert primitives(report["b"]) == {"inner_product": (2, 0.1543)}
    assert (report["a"]["isa"], report["a"]["runtime"]) == ("Intel AVX2", "threadpool")
    assert report["primitives"][0]["primitive"] == "reorder"
    assert "The largest difference is in reorder" in headrace("log", frozen, saved).stdout


def test_every_real_log_is_read_whole(shared):
    logs = sorted((shared / "onednn-logs").glob("*.log"))
    reports = {log.name: log_report(log) for log in logs}
    for log in logs:
        assert reports[log.name]["unreadable_lines"] == 0, log.name
        assert reports[log.name]["executions"]["calls"] == log.read_text().count(",exec,"), log.name
    yolo = reports["uniyolo_v3.7_v1_full.log"]
    assert yolo["executions"]["calls"] == 4680
    assert "weights-reordered" not in by_name(yolo["findings"], "id")


def test_a_pipe_and_a_windows_file(tmp_path):
    assert log_report("-", input=LINE * 3)["executions"] == {"calls": 3, "ms": 1.5}
    path = tmp_path / "run.log"
    path.write_text("Größe\n" + LINE * 2 + "dnnl_verbose,exec,cp", "utf-16", newline="\r\n")
    assert log_report(path)["executions"] == {"calls": 2, "ms": 1.0}
    assert "1 line, such as" in headrace("log", path).stdout


def test_bad_input_is_explained(tmp_path):
    assert "ONEDNN_VERBOSE=2" in headrace("log", "-", input="hello\n", status=1).stderr
    assert "No such file" in headrace("log", tmp_path / "none", status=1).stderr
    assert "directory" in headrace("log", tmp_path, status=1).stderr
    headrace("log", "-", "-", status=2)


@pytest.mark.slow
def test_a_live_log_from_tensorflow():
    script = """
import tensorflow as tf
for _ in range(3):
    tf.nn.conv2d(tf.ones([2, 32, 32, 16]), tf.ones([3, 3, 16, 32]), 1, "SAME")
"""
    environment = os.environ | {"TF_ENABLE_ONEDNN_OPTS": "1", "ONEDNN_VERBOSE": "2"}
    log = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    report = log_report("-", input=log)
    assert report["library"].startswith("oneDNN v") and report["unreadable_lines"] == 0
    assert primitives(report)["convolution"][0] == 3
    assert report["cache_misses"]["calls"] > 0
    assert "weights-reordered" in by_name(report["findings"], "id")
