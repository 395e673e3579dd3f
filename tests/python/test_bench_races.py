"""The op race and the measurement of scaling must report what they measure."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import catalogue
import scaling
from op_race.calls import Call, Operand, Runnable
from op_race.choose import attempt, grow
from op_race.listing import compute_ops
from op_race.racer import difference
from op_race.standings import standings
from oracle import normal


def call_of(op, attributes=None, **values):
    operands = [Operand(name, x, tf.as_dtype(x.dtype), "fed") for name, x in values.items()]
    return Call(op, operands, attributes or {}, operands[0].dtype)


def grown(call):
    growth, _ = grow(call, attempt(call), 4096)
    return growth.apply(call)


@pytest.fixture(autouse=True)
def growth_that_ignores_time(monkeypatch):
    monkeypatch.setattr("op_race.choose.LONGEST_CALL", np.inf)
    monkeypatch.setattr("op_race.choose.MOST_SECONDS", 0)


def test_only_ops_that_compute_are_listed():
    family = compute_ops()
    assert (family["Conv2D"], family["Tanh"]) == ("convolutions", "math")
    assert family.keys().isdisjoint({"Identity", "Reshape", "While", "VarHandleOp"})


def test_a_call_grows_but_keeps_its_window_and_its_sorted_ids():
    options = {"strides": [1, 1, 1, 1], "padding": "SAME"}
    call = grown(call_of("Conv2D", options, input=normal(2, 6, 7, 3), filter=normal(3, 3, 3, 5)))
    image, weights = (x.value for x in call.operands)
    assert image.size > 1000 and weights.shape[:3] == (3, 3, 3)
    call = grown(call_of("SegmentSum", data=normal(3), segment_ids=np.int32([0, 1, 1])))
    ids = call.operands[1].value
    assert ids.size > 2000 and (np.diff(ids) >= 0).all()


def test_a_sparse_tensor_grows_by_whole_copies():
    parts = {"input_indices": np.int64([[0, 1], [2, 0]]), "input_values": np.float32([5, 7])}
    runnable = Runnable(grown(call_of("SparseReorder", **parts, input_shape=np.int64([3, 2]))))
    dense = tf.sparse.to_dense(tf.SparseTensor(*runnable.inputs)).numpy()
    assert len(dense) > 1000
    np.testing.assert_array_equal(dense, np.tile([[0, 5], [0, 0], [7, 0]], (len(dense) // 3, 1)))


def test_no_wrong_result_agrees():
    want = np.float32([1, np.nan, np.inf, 0])
    assert difference(want * np.float32(1.0001), want) is None
    for wrong in [1.1, np.nan, np.inf, 0], [1, 0, np.inf, 0], [1, np.nan, -np.inf, 0], [1]:
        assert difference(np.float32(wrong), want)
    assert difference(want.astype(float), want)
    assert difference(np.int32([10**6]), np.int32([10**6 + 1]))
    assert difference(np.array([b"a"], object), np.array([b"b"], object))


def test_the_worst_loser_to_the_better_tensorflow_comes_first():
    def result(name, *times):
        seconds = dict(zip(["tensorflow", "onednn", "headrace"], times))
        return {"name": name, "size": "large", "gradient": False, "shapes": [], "seconds": seconds}

    results = [result("Wins", 64, 99, 1), result("Loses", 1, 9, 2), result("Worst", 9, 1, 4)]
    lines = standings(results, {"Absent"}, set()).splitlines()
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]
    assert [row[:2] for row in rows[2:5]] == [["Worst", "0.25×"], ["Loses", "0.50×"], []]
    assert ["all", "3", "2", "2", "2.00×"] in rows and "Absent" in lines[-1]


@pytest.mark.slow
def test_an_op_joins_the_race_with_its_test(tmp_path):
    test = tmp_path / "test_one_op.py"
    test.write_text(
        "from oracle import check_op, normal\ndef test(): check_op('Tanh', x=normal(9))"
    )
    paths = [catalogue.SOURCES, catalogue.SOURCES.parent / "tests" / "python"]
    variables = {"HEADRACE_BENCH_DIR": str(tmp_path), "PYTHONPATH": ":".join(map(str, paths))}

    def race(*words):
        command = [sys.executable, "-m", "op_race", "Tanh", "Exp", *words, "--tests", test]
        printed = subprocess.check_output(command, env=os.environ | variables, text=True)
        lines = (tmp_path / "ops" / "results.jsonl").read_text().splitlines()
        return printed, [json.loads(line) for line in lines]

    printed, first = race("half", "small")
    assert "no case (1): Exp." in printed
    _, both = race("half", "--resume")
    assert [result["name"] for result in both] == ["Tanh float16 small", "Tanh float16 large"]
    assert both[:1] == first and all(len(result["seconds"]) == 3 for result in both)


def test_scaling_is_measured_up_to_the_budget():
    assert [scaling.thread_counts(n) for n in (1, 2, 6, 8)] == [
        [1],
        [1, 2],
        [1, 2, 4, 6],
        [1, 2, 4, 8],
    ]
    engines = {"headrace@1": {"median": 6}, "headrace@2": {"median": 4}, "headrace@3": {}}
    summary = scaling.summary(
        {"cpu": "", "threads": 3, "workloads": {"bert": {"engines": engines}}}
    )
    cells = [cell.strip() for cell in summary.splitlines()[2].split("|")[1:-1]]
    assert cells == ["bert", "headrace", "6 s", "1.50×", ""]
