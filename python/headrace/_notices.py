"""Tells the user when work runs in TensorFlow, and keeps count of what ran where."""

from __future__ import annotations

import os
import sys
import warnings
from typing import NamedTuple

from headrace._types import Error, ErrorCode, FallbackWarning

_LIBRARIES = frozenset({"headrace", "tensorflow", "keras", "tf_keras"})


class Owner(NamedTuple):
    """The function or the model that a trace belongs to."""

    kind: str
    title: str
    identity: int


class Ledger:
    """What has run where in this process, for the last line of `headrace python`."""

    def __init__(self) -> None:
        # True under `headrace python`, where fallbacks are recorded here and give no warning.
        self.enabled = False
        self.native: dict[str, set[int]] = {}
        # What TensorFlow ran, and its reasons, each in the order in which it was first reported.
        self.fallbacks: dict[str, dict[str, None]] = {}

    def note_native(self, owner: Owner) -> None:
        if self.enabled:
            self.native.setdefault(owner.kind, set()).add(owner.identity)


ledger = Ledger()


def strict() -> bool:
    """Whether HEADRACE_STRICT forbids running anything in TensorFlow."""
    return os.environ.get("HEADRACE_STRICT", "").lower() not in ("", "0", "false", "no", "off")


def report_fallback(what: str, reason: str) -> None:
    """Warns that `what` runs in TensorFlow, or raises if that is forbidden."""
    if strict():
        raise Error(
            f"{what} would run in TensorFlow, which HEADRACE_STRICT forbids: {reason}",
            ErrorCode.UNIMPLEMENTED,
        )
    if ledger.enabled:
        ledger.fallbacks.setdefault(what, {})[reason] = None
    else:
        message = f"TensorFlow runs {what}: {reason}"
        warnings.warn(message, FallbackWarning, stacklevel=_depth_of_user())


def note_input_in_tensorflow(what: str, reason: str) -> None:
    """Records a part of an input pipeline that TensorFlow runs, for the last line.

    Such a part feeds headrace as any other source does, so it gives no warning and no error.
    """
    if ledger.enabled:
        ledger.fallbacks.setdefault(what, {})[reason] = None


def report_missing_ops(ops: list[str], owner: str) -> None:
    """Reports the ops of a model or a function that TensorFlow runs between headrace's stages."""
    in_python = [op for op in ops if "PyFunc" in op]
    if in_python:
        report_fallback(f"{', '.join(in_python)} in {owner}", "it calls your Python code")
    if lacking := [op for op in ops if op not in in_python]:
        reason = "headrace lacks these ops, or their tables are TensorFlow's"
        report_fallback(f"{', '.join(lacking)} in {owner}", reason)


def _depth_of_user() -> int:
    frame = sys._getframe(1)
    depth = 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        frame = frame.f_back
        depth += 1
    return depth
