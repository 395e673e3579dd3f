"""Lets only rank 0 make the changes to files that every rank's script asks for.

Another rank that is about to change a file first waits until rank 0 has come to their next
meeting. If rank 0 has made that same change on the way, this rank skips it, and can read the
result at once. Any other change is the rank's own, such as a file named after it, and takes place.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import glob
import io
import os
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from headrace._distributed.group import Group

_CLOCK_SKEW_SECONDS = 600
_plain_open = io.open


class _Builtin:
    """Stands for a built-in function, which does not become a method when a class holds it."""

    def __init__(self, plain: Callable[..., Any], hooked: Callable[..., Any]) -> None:
        functools.update_wrapper(self, plain)
        self._hooked = hooked

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._hooked(*args, **kwargs)


class FileChanges:
    """The hooks on the functions that change files."""

    def __init__(self, group: Group) -> None:
        self.is_active = True
        self._group = group
        self._process = os.getpid()
        self._before_start = time.time() - _CLOCK_SKEW_SECONDS
        self._is_changing = False
        # The files and folders that this rank has made for itself.
        self._own: set[str] = set()

    def hook_python(self) -> None:
        for module in builtins, io:
            vars(module)["open"] = _Builtin(_plain_open, self._open)
        vars(os)["mkdir"] = _Builtin(os.mkdir, functools.partial(self._mkdir, os.mkdir))
        for name in "rename", "replace", "remove", "unlink", "rmdir":
            plain = getattr(os, name)
            setattr(os, name, _Builtin(plain, functools.partial(self._remove, name, plain)))
        vars(shutil)["rmtree"] = _Builtin(
            shutil.rmtree, functools.partial(self._remove, "rmtree", shutil.rmtree)
        )

    def hook_tensorflow(self) -> None:
        tf = sys.modules["tensorflow"]
        self.hook_saver(tf.saved_model, "save", "export_dir")
        self.hook_saver(tf.train.Checkpoint, "save", "file_prefix")
        self.hook_saver(tf.train.Checkpoint, "write", "file_prefix")
        self.hook_saver(tf.train.CheckpointManager, "save", lambda manager: manager.directory)
        if self._group.rank:
            tf.summary.create_file_writer = lambda *_, **__: tf.summary.create_noop_writer()

    def hook_saver(self, owner: Any, name: str, where: str | Callable[[Any], Any]) -> None:
        """`where` names its second parameter, which is the path, or finds that from the first."""
        plain = getattr(owner, name)

        @functools.wraps(plain)
        def save(*args: Any, **kwargs: Any) -> Any:
            if isinstance(where, str):
                path = args[1] if len(args) > 1 else kwargs.get(where)
            else:
                path = where(args[0])
            return self._change("save", path, lambda: plain(*args, **kwargs), _is_saved)

        setattr(owner, name, save)

    def _open(self, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        def open_file() -> Any:
            return _plain_open(file, mode, *args, **kwargs)

        def open_nothing() -> Any:
            # Writers of archives seek, which /dev/null would only pretend to do.
            with tempfile.TemporaryFile() as nameless:
                return _plain_open(os.dup(nameless.fileno()), mode, *args, **kwargs)

        if not isinstance(mode, str) or set(mode).isdisjoint("wax") or kwargs.get("opener"):
            return open_file()
        return self._change("write", file, open_file, os.path.exists, open_nothing)

    def _mkdir(self, plain: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
        path = _path_in(args, kwargs)
        with contextlib.suppress(OSError, TypeError, ValueError):
            if os.stat(path).st_mtime < self._before_start:  # Rank 0 cannot have made it.
                path = None
        if path is not None and sys._getframe(2).f_globals.get("__name__") == "tempfile":
            self._own.add(os.path.abspath(os.fsdecode(path)))
        self._change("mkdir", path, lambda: plain(*args, **kwargs), os.path.exists)

    def _remove(self, kind: str, plain: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        path = _path_in(args, kwargs)
        return self._change(kind, path, lambda: plain(*args, **kwargs), lambda _: True)

    def _change(
        self,
        kind: str,
        path: Any,
        make: Callable[[], Any],
        shows_here: Callable[[str], bool],
        skip: Callable[[], Any] | None = None,
    ) -> Any:
        """Makes a change, or skips it if rank 0 has made it on a disk that this rank sees."""
        if not (self._applies() and isinstance(path, str | bytes | os.PathLike)):
            return make()
        path = os.fsdecode(path)
        path = path if "://" in path else os.path.abspath(path)
        if path.startswith(("/dev/", "/proc/")) and not path.startswith("/dev/shm/"):
            return make()
        if self._group.rank and not self._is_own(path) and _may_wait():
            news = self._group.ask_leader()
            if (kind, path) in news and (shows_here(path) or _was_renamed(path, news)):
                return skip() if skip else news[kind, path]
            self._own.add(path)
        self._is_changing = True
        try:
            result = make()
        finally:
            self._is_changing = False
        if self._group.rank == 0:
            self._group.news[kind, path] = result if isinstance(result, str) else None
        return result

    def _applies(self) -> bool:
        is_main = threading.current_thread() is threading.main_thread()
        return self.is_active and is_main and not self._is_changing and os.getpid() == self._process

    def _is_own(self, path: str) -> bool:
        return path in self._own or any(str(folder) in self._own for folder in Path(path).parents)


def _path_in(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The first argument, or None if it is relative to an open folder."""
    if any(name.endswith("dir_fd") and value is not None for name, value in kwargs.items()):
        return None
    return args[0] if args else kwargs.get("path", kwargs.get("src"))


def _was_renamed(path: str, news: dict[Any, Any]) -> bool:
    places = path, *map(str, Path(path).parents)
    return any((kind, place) in news for kind in ("rename", "replace") for place in places)


def _is_saved(path: str) -> bool:
    """A checkpoint's files only begin with its path."""
    return "://" in path or bool(glob.glob(glob.escape(path) + "*"))


def _may_wait() -> bool:
    """False if rank 0 could be waiting for this rank, in the script's MPI calls or for a lock."""
    for value in list(vars(sys.modules["__main__"]).values()):
        name = value.__name__ if type(value) is type(sys) else type(value).__module__
        if str(name).startswith("mpi4py"):
            return False
    for description in glob.glob("/proc/self/fdinfo/*"):
        with contextlib.suppress(OSError), _plain_open(description) as lines:
            if any(line.startswith("lock:") and "WRITE" in line for line in lines):
                return False
    return True
