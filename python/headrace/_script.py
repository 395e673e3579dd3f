"""`headrace python`: runs a script with its tf.functions and Keras models on headrace."""

from __future__ import annotations

import argparse
import atexit
import contextlib
import importlib.abc
import importlib.machinery
import importlib.util
import os
import runpy
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from headrace import _api, _core, _profile
from headrace._distributed.rank import Rank, prepare_process
from headrace._notices import ledger
from headrace._types import Error

_PACKAGES = ("tensorflow", "keras", "tf_keras")


class _AfterImport(importlib.abc.MetaPathFinder):
    """Hooks each package just after the script has imported it.

    Importing one any sooner would ignore the environment variables that the script sets for it.
    """

    def __init__(self, rank: Rank | None) -> None:
        self._rank = rank
        self._waiting = list(_PACKAGES)
        self._searching = False
        # The packages import each other, and none is whole until the outermost import ends.
        self._depth = 0

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name not in self._waiting or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec and isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            self._watch(spec.loader)
        return spec

    def _watch(self, loader: Any) -> None:
        def exec_module(module: ModuleType) -> None:
            del loader.exec_module
            if module.__name__ == "tensorflow":
                _fit_tensorflow_pools()
            self._depth += 1
            try:
                loader.exec_module(module)
            finally:
                self._depth -= 1
            if self._depth == 0:
                self.hook_imported()

        loader.exec_module = exec_module

    def hook_imported(self) -> None:
        while "tensorflow" in sys.modules and (
            name := next((name for name in self._waiting if name in sys.modules), None)
        ):
            self._waiting.remove(name)
            _hook(name)
            if self._rank:
                self._rank.hook(name)


def _hook(package: str) -> None:
    if package == "tensorflow":
        # Our module must be imported while `tf.function` is still TensorFlow's own.
        import headrace._tensorflow.function  # noqa: F401
        from headrace._data.hooks import take_over_iteration
        from headrace._sessions.hooks import hook_sessions

        take_over_iteration()
        hook_sessions()
        tf = sys.modules[package]
        for module in (tf, tf.compat.v1, tf.compat.v2):
            vars(module)["function"] = _api.function
        return
    from headrace._keras.hooks import hooks_of, unusable

    if unusable(package) is None:
        hooks_of(package).everything = True


def _fit_tensorflow_pools() -> None:
    """TensorFlow still runs input pipelines and eager ops, on pools that it sizes from these."""
    budget = _core.threads()
    for name in ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"):
        asked = os.environ.get(name, "")
        if not (asked.isdecimal() and 0 < int(asked) <= budget):
            os.environ[name] = str(budget)


def summary(rank: Rank | None = None) -> str:
    """One line that says what ran where."""
    counts = [(len(owners), kind) for kind, owners in sorted(ledger.native.items())]
    native = " and ".join(f"{n} {kind}{'s' * (n != 1)}" for n, kind in counts)
    native = native.replace(" and ", ", ", max(len(counts) - 2, 0))
    threads = _core.threads()
    line = "headrace: no tf.function or Keras model ran on headrace"
    where = f"{threads} thread{'s' * (threads != 1)}"
    if rank:
        where = f"{rank.group.size} rank{'s' * (rank.group.size != 1)}, of which this has {where}"
    if native:
        line = f"headrace: {native} ran on headrace ({where})"
    if rank and rank.group.size > 1 and not rank.has_divided_a_step:
        line += "; every rank did all the work, since only Keras's fit and evaluate are divided"
    if rank and (steps := rank.mismatched_steps):
        line += (
            f"; the ranks made different batches in {steps} step{'s' * (steps != 1)}, so rows may"
            " have been repeated or left out: give all the ranks the same data in the same order"
        )
    fallbacks = ", ".join(f"{what} ({'; '.join(why)})" for what, why in ledger.fallbacks.items())
    ending = f"TensorFlow ran {' '.join(fallbacks.split())}" if fallbacks else "no fallback"
    return f"{line}; {ending}"


def _report(process: int, rank: Rank | None) -> None:
    if os.getpid() == process and sys.__stderr__ and not sys.__stderr__.closed:
        if sys.stdout and not sys.stdout.closed:
            sys.stdout.flush()
        print(summary(rank), file=sys.__stderr__, flush=True)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m headrace",
        description="Runs a script with its tf.functions and Keras models on headrace.",
        allow_abbrev=False,
    )
    parser.add_argument("--threads", type=int, metavar="N", help="the thread budget")
    parser.add_argument("--cpus", metavar="LIST", help="confine the process, as in 0-3,8")
    parser.add_argument("--distributed", action="store_true", help="train on all of MPI's ranks")
    _profile.add_options(parser)
    parser.add_argument("-m", dest="module", action="store_true", help="SCRIPT is a module")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="SCRIPT [ARGUMENT ...]")
    return parser


def _run(target: str, is_module: bool) -> None:
    try:
        if is_module:
            runpy.run_module(target, run_name="__main__", alter_sys=True)
        else:
            _run_file(target)
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        raise SystemExit(1) from None


def _run_file(path: str) -> None:
    """Unlike runpy, this leaves the script as `__main__` for its threads and exit handlers."""
    if not os.path.isfile(path):
        runpy.run_path(path, run_name="__main__")
        return
    full_path = os.path.abspath(path)
    if not getattr(sys.flags, "safe_path", False):
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    with open(path, "rb") as file:
        code = compile(file.read(), full_path, "exec", dont_inherit=True)
    module = sys.modules["__main__"] = ModuleType("__main__")
    module.__file__ = full_path
    module.__loader__ = importlib.machinery.SourceFileLoader("__main__", full_path)
    exec(code, vars(module))


def main() -> None:
    parser = _parser()
    options = parser.parse_args()
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command:
        parser.error("name a script to run")
    if not options.module and not os.path.exists(command[0]):
        parser.error(f"there is no script {command[0]}")
    if options.threads is not None and options.threads < 1:
        parser.error("--threads must be at least 1")
    if options.distributed:
        prepare_process()
    try:
        if options.cpus is not None:
            _core.set_cpus(options.cpus)
        rank = Rank() if options.distributed else None
        if options.threads is not None:
            _api.set_threads(options.threads)
    except Error as error:
        parser.error(str(error))

    ledger.enabled = True
    finder = _AfterImport(rank)
    sys.meta_path.insert(0, finder)
    finder.hook_imported()
    atexit.register(_report, os.getpid(), rank)
    if not rank or rank.group.rank == 0:
        _profile.start_if_asked(options, " ".join(command))
    sys.argv = command
    with rank.ending_all_on_failure() if rank else contextlib.nullcontext():
        _run(command[0], options.module)
