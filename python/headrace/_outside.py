"""Divides the time that a script spends outside headrace, and says what to change.

A thread looks at the main thread's stack every few milliseconds. The frames show what the script
is doing, and which of its lines asked for that.
"""

from __future__ import annotations

import collections
import json
import os
import sys
import sysconfig
import threading
import time
from types import FrameType
from typing import NamedTuple

from headrace import _core

_SECONDS_BETWEEN_SAMPLES = 0.004
# The sampler must get the interpreter's lock promptly. Otherwise it would see Python code only
# where that code calls into a library, and blame the library.
_SWITCH_SECONDS = 0.0002
# Anything that takes less of the wall time than this gets no advice.
_NOTABLE_SHARE = 0.05

_FRAMEWORKS = frozenset({"tensorflow", "keras", "tf_keras"})
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_PART_NAMES = {"imports": "imports", "tracing": "tracing", "tensorflow": "TensorFlow"}


class _Activity(NamedTuple):
    part: str
    title: str
    advice: str


_ACTIVITIES = {
    "imports": _Activity(
        "imports",
        "Importing takes long",
        "Every process pays this once. Do several runs in one process, and import rarely used"
        " packages where they are needed. To only run a saved model, use headrace.load, which does"
        " not import TensorFlow.",
    ),
    "tracing": _Activity(
        "tracing",
        "Tracing takes long",
        "A function is traced again for each new shape or Python number, and a Python loop in it is"
        " unrolled. Pass tensors, give an input_signature, loop with tf.range, and make each"
        " function and model once, outside any loop.",
    ),
    "eager-ops": _Activity(
        "tensorflow",
        "TensorFlow runs ops one at a time",
        "Put this code in a function that is decorated with @tf.function, and headrace runs it.",
    ),
    "input": _Activity(
        "tensorflow",
        "The script waits for tf.data",
        "Batch before mapping, cache what does not change, and end the pipeline with prefetch.",
    ),
    "whole-calls": _Activity(
        "tensorflow",
        "TensorFlow runs whole functions or graphs",
        "The last line names each fallback with its reason; remove that cause. A concrete function"
        " or a loaded SavedModel stays on TensorFlow until it is called from a @tf.function.",
    ),
    "files": _Activity(
        "tensorflow",
        "Saving and loading take long",
        "Save less often, or save only the weights.",
    ),
    "set-up": _Activity(
        "tensorflow",
        "Building models and data sets takes long",
        "Build each once, outside any loop.",
    ),
}

# Parts of "module:function" that mark a frame of TensorFlow or Keras. Earlier activities win.
_MARKS = {
    "files": (".saving.", ".saved_model.", ".checkpoint.", ".training.saver:", ".export."),
    "tracing": (":func_graph_from_py_func", ":_create_op_internal", ":_GradientsHelper"),
    "input": (".iterator_ops:",),
    "whole-calls": (".atomic_function:", ".client.session:"),
    "set-up": (":build_wrapper", ":add_weight", ":symbolic_call", ":compile", ".data.ops."),
}


class Place(NamedTuple):
    """A key of `_ACTIVITIES`, and the line of the script that led to it."""

    activity: str
    line: str


def _place_of(innermost: FrameType) -> Place | None:
    """None for the script's own code, and for time that the engine's profile already counts."""
    line, marks = "", []
    is_importing = is_in_framework = False
    frame: FrameType | None = innermost
    while frame is not None:
        code, module = frame.f_code, str(frame.f_globals.get("__name__"))
        package = module.partition(".")[0]
        if code.co_name == "_find_and_load":
            is_importing, line = True, ""
        elif package in _FRAMEWORKS:
            marks.append(f"{module}:{code.co_name}")
            is_in_framework = True
        elif package == "headrace":
            is_counted = module.endswith(".fallback") or "next_input" in code.co_names
            if not is_importing and (is_counted or not is_in_framework):
                return None
        elif not code.co_filename.startswith(("<", *_INSTALLED)):
            if not is_in_framework and not is_importing and not _is_traced(frame):
                return None
            if "__autograph_generated" not in code.co_filename:
                line = line or f"{os.path.basename(code.co_filename)}:{frame.f_lineno}"
        frame = frame.f_back
    if is_importing:
        return Place("imports", line)
    stack = " ".join(marks)
    marked = (name for name, parts in _MARKS.items() if any(part in stack for part in parts))
    return Place(next(marked, "eager-ops"), line) if marks else None


def _is_traced(frame: FrameType | None) -> bool:
    """Whether a frame of the script runs as part of an import or a trace."""
    while frame and frame.f_code.co_name not in ("_find_and_load", "func_graph_from_py_func"):
        frame = frame.f_back
    return frame is not None


class Sampler:
    """Watches the thread that made it, until `stop`."""

    def __init__(self) -> None:
        self._seconds: dict[Place, float] = collections.defaultdict(float)
        self._watched = threading.get_ident()
        self._stopped = threading.Event()
        sys.setswitchinterval(_SWITCH_SECONDS)
        self._thread = threading.Thread(target=self._run, name="headrace profile", daemon=True)
        self._thread.start()

    def stop(self) -> dict[Place, float]:
        """The seconds that were spent at each place."""
        self._stopped.set()
        self._thread.join()
        return self._seconds

    def _run(self) -> None:
        last = time.perf_counter()
        while not self._stopped.wait(_SECONDS_BETWEEN_SAMPLES):
            frame = sys._current_frames().get(self._watched)
            place = frame and _place_of(frame)
            del frame  # A frame would keep the script's objects alive.
            now = time.perf_counter()
            if place:
                self._seconds[place] += now - last
            last = now


def add_to_profile(profile: _core.Profile, samples: dict[Place, float]) -> None:
    """Gives a finished profile the parts of its time outside headrace, and its findings."""
    for part, name in _PART_NAMES.items():
        within = (s for place, s in samples.items() if _ACTIVITIES[place.activity].part == part)
        profile.add_outside_part(part, name, sum(within))

    measured = json.loads(profile.json())
    wall, inside = measured["wall_seconds"], measured["seconds"]
    findings = []
    for key, activity in _ACTIVITIES.items():
        lines = {place.line: s for place, s in samples.items() if place.activity == key}
        findings.append((sum(lines.values()), key, activity.title, _worst(lines), activity.advice))
    waiting = "headrace waits for its batches"
    findings.append((inside["input"], "batches", waiting, "", _ACTIVITIES["input"].advice))
    findings.append((
        inside["fallback"], "fallback", "TensorFlow runs single ops between stages", "",
        "Replace the ops that the last line names.",
    ))  # fmt: skip
    findings.append((
        inside["lower"] + inside["compile"], "compiling", "Compiling takes long", "",
        "The next run takes its kernels from the cache, so keep that folder (see `headrace env`)."
        " Fewer traces also mean less compiling.",
    ))  # fmt: skip
    for seconds, key, title, where, advice in sorted(findings, reverse=True):
        if seconds >= _NOTABLE_SHARE * wall:
            evidence = f"{seconds:.2f} s, or {seconds / wall:.0%} of the wall time{where}."
            profile.add_finding(key, title, evidence.encode(errors="replace").decode(), advice)


def _worst(lines: dict[str, float]) -> str:
    named = sorted(((seconds, line) for line, seconds in lines.items() if line), reverse=True)
    large = [f"{line} ({s:.2f} s)" for s, line in named[:3] if s >= 0.1 * sum(lines.values())]
    return f", mostly from {' and '.join(large)}" if large else ""
