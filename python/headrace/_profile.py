"""`hr.profile()` and `headrace python --profile`."""

from __future__ import annotations

import argparse
import atexit
import contextlib
import errno
import json
import os
import sys
from collections.abc import Iterator
from typing import Any

from headrace import _core
from headrace._outside import Sampler, add_to_profile
from headrace._types import Error, ErrorCode

_ERRNO = {ErrorCode.NOT_FOUND: errno.ENOENT, ErrorCode.PERMISSION_DENIED: errno.EACCES}


class Report:
    """Where the time of a `profile` block went. `print` shows it as tables."""

    def __init__(self, title: str = "") -> None:
        self._profile = _core.Profile(os.fsencode(title))
        self._recording = True

    def __str__(self) -> str:
        return self._finished().text(15)

    def to_dict(self) -> dict[str, Any]:
        """What `headrace profile --json` prints."""
        return dict(json.loads(self._finished().json()))

    def write_html(self, path: str | os.PathLike[str]) -> None:
        """Writes one page with the layers, a timeline of each thread and a roofline plot."""
        _write(path, self._finished().html())

    def write_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes a Chrome trace, which Perfetto opens."""
        _write(path, self._finished().trace())

    def _stop(self) -> None:
        self._profile.stop()
        self._recording = False

    def _finished(self) -> _core.Profile:
        if self._recording:
            message = "the profile is still recording; read it after the `with` block"
            raise Error(message, ErrorCode.FAILED_PRECONDITION)
        return self._profile


@contextlib.contextmanager
def profile() -> Iterator[Report]:
    """Records what headrace does, on every thread, until the block ends."""
    report = Report()
    try:
        yield report
    finally:
        report._stop()


def _write(path: str | os.PathLike[str], text: str) -> None:
    """Writes a file whole or not at all. It fails with an OSError, as Python's own files do."""
    try:
        _core.write_file(os.fsencode(path), text.encode())
    except Error as error:
        if number := _ERRNO.get(error.code):
            raise OSError(number, os.strerror(number), os.fspath(path)) from None
        raise OSError(str(error)) from None


def _writable(path: str) -> str:
    """Makes a path absolute, since the script may change folder, and refuses a bad one early."""
    path = os.path.abspath(path)
    folder = os.path.dirname(path)
    if os.path.isdir(path) or not os.path.isdir(folder) or not os.access(folder, os.W_OK):
        raise argparse.ArgumentTypeError(f"cannot write {path}")
    return path


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--profile", action="store_true", help="show time by op and layer at exit")
    for form, what in ("html", "a page"), ("trace", "a Chrome trace"), ("json", "JSON"):
        parser.add_argument(
            f"--profile-{form}", type=_writable, metavar="FILE", help=f"write a profile as {what}"
        )


def start_if_asked(options: argparse.Namespace, title: str) -> None:
    """Profiles the rest of the process's life."""
    forms = {
        options.profile_html: _core.Profile.html,
        options.profile_trace: _core.Profile.trace,
        options.profile_json: _core.Profile.json,
    }
    forms.pop(None, None)
    if not options.profile and not forms:
        return
    report, process = Report(title), os.getpid()
    sampler = Sampler()

    @atexit.register
    def finish() -> None:
        if os.getpid() != process:
            return
        samples = sampler.stop()
        report._stop()
        add_to_profile(report._profile, samples)
        for path, make in forms.items():
            _write(path, make(report._profile))
        if options.profile and sys.__stderr__ and not sys.__stderr__.closed:
            print(f"\n{report}", file=sys.__stderr__, flush=True)
