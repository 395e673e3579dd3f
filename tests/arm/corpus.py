"""Runs cases of the corpus through run_models.cpp, and compares them with TensorFlow's outputs.

The corpus lists its cases in cases.jsonl. Each has a folder with a model and with values.npz, in
which the inputs' names start with "in:" and those of the outputs with "out:".
"""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

# The error that rounding may cause in one op, as a share of an output's largest magnitude. These
# are the corpus's own bounds, and it allows a whole model five times as much.
ROUNDING = {"float16": 1e-2, "float32": 2e-4, "float64": 1e-7}
MODEL_SLACK = 5
SMALLEST_MAGNITUDE = 1e-2

# Only reduced precisions use the dot products. These models have layers large enough for them.
REDUCIBLE_MODELS = [
    "models/ML-KWS-for-MCU-DNN_S",
    "models/machinelearning-testdata-mnist_conv_model",
]
REDUCTION_ERROR = {"int8": 0.05, "int8-weights": 0.05, "bfloat16": 0.02}


class Case(NamedTuple):
    entry: dict[str, Any]  # Its line of cases.jsonl.
    precision: str = "original"

    def __str__(self) -> str:
        return f"{self.entry['name']} in {self.precision} precision"

    def tolerance(self, dtype: np.dtype) -> float:
        if self.precision != "original":
            return REDUCTION_ERROR[self.precision]
        is_model = self.entry["name"].startswith("models/")
        return ROUNDING[np.finfo(dtype).dtype.name] * (MODEL_SLACK if is_model else 1)


def sample(corpus: Path, step: int, first: int) -> list[Case]:
    """Every `step`th case from the `first`, and a few models in each reduced precision."""
    entries = [json.loads(line) for line in (corpus / "cases.jsonl").read_text().splitlines()]
    by_name = {entry["name"]: entry for entry in entries}
    reduced = [Case(by_name[name], p) for name in REDUCIBLE_MODELS for p in REDUCTION_ERROR]
    return [Case(entry) for entry in entries[first % step :: step]] + reduced


def mismatch(case: Case, result: np.ndarray, wanted: np.ndarray) -> str | None:
    is_text = result.dtype.kind == wanted.dtype.kind == "S"
    if result.shape != wanted.shape or not (is_text or result.dtype == wanted.dtype):
        return f"is {result.dtype}{list(result.shape)}, not {wanted.dtype}{list(wanted.shape)}"
    if np.issubdtype(wanted.dtype, np.inexact):
        exact = wanted.astype(np.complex128)
        magnitude = np.abs(exact[np.isfinite(exact)]).max(initial=SMALLEST_MAGNITUDE)
        allowed = case.tolerance(wanted.dtype) * magnitude
        agrees = np.isclose(result.astype(np.complex128), exact, 0, allowed, equal_nan=True)
    else:
        agrees = result == wanted
    if agrees.all():
        return None
    at = np.argmin(agrees)
    return f"has {result.flat[at]} at element {at}, where TensorFlow has {wanted.flat[at]}"


class Runner:
    """The program of run_models.cpp, which is started again if a model ends it."""

    def __init__(self, command: list[Path], environment: dict[str, str]) -> None:
        self._command, self._environment = command, environment
        self._process: subprocess.Popen[str] | None = None

    def ask(self, request: dict[str, Any]) -> dict[str, Any]:
        self._process = self._process or subprocess.Popen(
            self._command,
            env=self._environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        print(json.dumps(request), file=self._process.stdin, flush=True)
        if reply := self._process.stdout.readline():
            return json.loads(reply)
        return {"error": f"the program ended with status {self.close()}"}

    def close(self) -> int:
        """Gives the program's exit status."""
        process, self._process = self._process, None
        if process is None:
            return 0
        process.communicate()
        return process.returncode


def problem_with(case: Case, corpus: Path, runner: Runner) -> str | None:
    folder = corpus / case.entry["name"]
    with np.load(folder / "values.npz") as values, tempfile.TemporaryDirectory() as scratch:
        inputs = {}
        for number, key in enumerate(key for key in values if key.startswith("in:")):
            inputs[key.removeprefix("in:")] = path = f"{scratch}/{number}.npy"
            np.save(path, values[key])
        request = case.entry | {
            "model": str(folder / case.entry["model"]),
            "inputs": inputs,
            "precision": case.precision,
            "results": f"{scratch}/results.npz",
        }
        reply = runner.ask(request)
        if "error" in reply:
            return reply["error"]
        if case.precision != "original" and reply["reduced_layers"] == 0:
            return "no layer was reduced"
        with np.load(request["results"]) as results:
            for name in (key.removeprefix("out:") for key in values if key.startswith("out:")):
                if problem := mismatch(case, results[name], values[f"out:{name}"]):
                    return f"{name} {problem}"
    return None


def agrees(cases: list[Case], corpus: Path, runner: Runner) -> bool:
    """Prints each case that differs, is refused or crashes, and tells whether there was none."""
    failures = 0
    for case in cases:
        if problem := problem_with(case, corpus, runner):
            print(f"FAILED: {case}: {problem}", flush=True)
            failures += 1
    print(f"{len(cases) - failures} of {len(cases)} cases agree with TensorFlow", flush=True)
    if status := runner.close():
        print(f"FAILED: the program ended with status {status}", flush=True)
    return failures == 0 and status == 0
