"""The checks of `make lint` and the benchmark harness must be able to fail."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import catalogue
import data_workloads
import programs
import report
import run_streams
import session_workloads
import stream_requests
import streams
import tape_workloads
from check_imports import PACKAGE, find_circle
from check_includes import violations
from worker import relative_error

ROOT = Path(__file__).parents[2]


def test_an_include_in_the_wrong_direction_is_found(tmp_path):
    shutil.copy(ROOT / "CMakeLists.txt", tmp_path)
    files = {
        "include/headrace/a.h": '#include <vector>\n#include <fmt/core.h>\n#include "base/b.h"',
        "src/base/b.h": '#include "headrace/a.h"\n#include "../ir/c.h"',
        "src/base/f.cpp": '#include "platform/g.h"\n#include <linux/futex.h>',
        "src/platform/g.h": '#include <linux/futex.h>\n#include "base/b.h"',
        "src/ir/c.h": '#include "base/b.h"\n#include <llvm/IR/Module.h>',
        "src/codegen/d.h": '#include "ir/c.h"\n#include <llvm/IR/Module.h>',
        "cli/e.cpp": '#include "codegen/d.h"',
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert violations(tmp_path) == [
        "cli/e.cpp: cli may not include codegen/d.h",
        "include/headrace/a.h: include may not include fmt/core.h",
        "include/headrace/a.h: include may not include base/b.h",
        "src/base/b.h: base may not include ../ir/c.h",
        "src/base/f.cpp: base may not include linux/futex.h",
        "src/ir/c.h: ir may not include llvm/IR/Module.h",
        "src/platform/g.h: platform may not include base/b.h",
    ]


def test_the_modules_of_the_package_form_no_circle():
    assert find_circle(PACKAGE) == []


@pytest.mark.parametrize(
    "closing",
    [
        "import top.a",
        "from top import a",
        "from ..a import name",
        "def f():\n    from top.a import name",
        "if TYPE_CHECKING:\n    from .. import a",
    ],
)
def test_a_circle_of_imports_is_found(tmp_path, closing):
    package = tmp_path / "top"
    (package / "inner").mkdir(parents=True)
    files = {
        "__init__.py": "from top.a import name",
        "a.py": "import os\nfrom top.inner import name",
        "inner/__init__.py": "from .b import name",
        "inner/b.py": "from top import extension",
        "extension.pyi": "",
    }
    for name, text in files.items():
        (package / name).write_text(text)
    assert find_circle(package) == []
    (package / "inner" / "b.py").write_text(closing)
    assert find_circle(package) == ["top.a", "top.inner", "top.inner.b", "top.a"]


def test_the_catalogue_lists_every_workload():
    known = {*programs.FUNCTIONS, *programs.FITS, *catalogue.KERNELS}
    known |= {*session_workloads.SCRIPTS, *data_workloads.LOOPS, *tape_workloads.MODELS}
    assert set(catalogue.KIND) == known
    assert list(catalogue.STREAM_ENGINES) == list(streams.STREAMS)
    # A workload and a stream of one name would share a folder.
    assert set(catalogue.KIND).isdisjoint(streams.STREAMS)


def test_no_wrong_output_passes_for_a_small_error():
    expected = [np.float32([1, -4]), np.float32([1])]
    assert relative_error([[2, -4], [1]], expected) == 0.25
    for wrong in [[1, -4], [np.nan]], [[1, -4]], [[[1, -4]], [1]]:
        assert relative_error(wrong, expected) == np.inf


@pytest.mark.slow
def test_the_harness_times_an_engine_only_if_its_outputs_agree(tmp_path):
    def measure():
        options = ["--engines", "headrace", "--rounds", "1", "--seconds", "0.01"]
        command = [sys.executable, ROOT / "bench" / "run.py", "small_mlp", *options]
        environment = os.environ | {"HEADRACE_BENCH_DIR": str(tmp_path)}
        status = subprocess.run([*command, "--json", tmp_path / "a.json"], env=environment)
        results = json.loads((tmp_path / "a.json").read_text())["workloads"]
        return status.returncode, results["small_mlp"]["engines"]["headrace"]

    status, engine = measure()
    assert status == 0 and engine["error"] < 1e-4 and engine["median"] > 0
    outputs = tmp_path / "small_mlp" / "outputs.npz"
    np.savez(outputs, output_0=np.load(outputs)["output_0"] * 1.001)
    status, engine = measure()
    assert status == 1 and "WRONG" in engine["problem"] and "median" not in engine


def test_only_the_timed_requests_of_a_stream_count():
    turns = run_streams.plan_turns(warm_up=100, requests=301)
    samples = iter(range(301))
    replies = [
        {
            "seconds": [1e9] * (count - timed) + [next(samples) for _ in range(timed)],
            "error": 0,
            "peak_bytes": 0,
        }
        for count, timed in turns
    ]
    result = run_streams.summarise(turns, replies)
    assert (result["median"], result["p99"], len(result["seconds"])) == (150, 297, 301)
    assert "p99" not in run_streams.summarise(turns[:2], replies[:2])


def test_a_stream_is_compared_with_the_better_tensorflow():
    times = {
        "tensorflow": (6, 40),
        "onednn": (8, 20),
        "openvino": (3, 3),
        "headrace": (2, 5),
        "headrace-repeated": (1.6, 2),
    }
    engines = {name: {"median": median, "p99": p99} for name, (median, p99) in times.items()}
    run = {"cpu": "", "threads": 1, "warm_up": 1, "requests": 1}
    summary = report.stream_summary(run | {"workloads": {"ranker": {"engines": engines}}})
    cells = [cell.strip() for cell in summary.splitlines()[2].strip("|").split("|")]
    assert cells == ["ranker", "2 s", "1.6 s", "+25%", "3.00×", "4.00×", "1.50×"]


@pytest.mark.slow
def test_a_stream_is_timed_only_if_every_output_agrees(tmp_path):
    def measure():
        options = ["--engines", "headrace", "--warm-up", "1", "--requests", "2"]
        command = [sys.executable, ROOT / "bench" / "run_streams.py", "graphs", *options]
        environment = os.environ | {"HEADRACE_BENCH_DIR": str(tmp_path)}
        status = subprocess.run([*command, "--json", tmp_path / "a.json"], env=environment)
        results = json.loads((tmp_path / "a.json").read_text())["workloads"]
        return status.returncode, results["graphs"]["engines"]["headrace"]

    status, engine = measure()
    assert status == 0 and engine["error"] < 1e-4 and len(engine["seconds"]) == 2
    file = tmp_path / "graphs" / "requests.pickle"
    *earlier, last = stream_requests.read(file)
    stream_requests.write(file, [*earlier, last._replace(expected=last.expected * 1.001)])
    status, engine = measure()
    assert status == 1 and "WRONG" in engine["problem"] and "median" not in engine
