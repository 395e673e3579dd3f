"""The life of one rank: how it joins the others, and how it ends."""

from __future__ import annotations

import atexit
import contextlib
import faulthandler
import os
import random
import secrets
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import IO, TYPE_CHECKING, NoReturn

import numpy as np

from headrace import _core
from headrace._distributed import cores
from headrace._distributed.files import FileChanges
from headrace._types import Error, ErrorCode

if TYPE_CHECKING:
    from headrace._distributed.group import Group
    from headrace._distributed.training import Training

# Launchers tell each process how many there are in one of these.
_LAUNCHED_COUNTS = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE")
# When every rank fails alike, rank 0 has this long to say so for all.
_SECONDS_FOR_LEADER = 3
_SHOWN_BYTES = 8000


def prepare_process() -> None:
    """What must precede any other setting. It may start the interpreter again."""
    # Sets of strings must have one order on all ranks, or each would number a vocabulary its way.
    if os.environ.get("PYTHONHASHSEED", "random") == "random":
        os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONHASHSEED": "0"})
    cores.undo_default_binding()


def _join() -> Group:
    try:
        from headrace._distributed.group import Group
    except (ImportError, RuntimeError, OSError) as error:
        raise Error(
            "--distributed needs an MPI, such as Debian's openmpi-bin, and mpi4py:"
            f" pip install 'headrace[mpi]' ({str(error).splitlines()[0]})",
            ErrorCode.FAILED_PRECONDITION,
        ) from None
    group = Group()
    for name in _LAUNCHED_COUNTS:
        if group.size == 1 and os.environ.get(name, "1") != "1":
            raise Error(
                f"{os.environ[name]} ranks were started, but each finds itself alone; mpirun and"
                " the library that mpi4py loads must belong to the same MPI",
                ErrorCode.FAILED_PRECONDITION,
            )
    return group


class Rank:
    """This process, as one of several that run a script."""

    def __init__(self) -> None:
        self.group = group = _join()
        self._trainings: list[Training] = []
        self._process = os.getpid()
        cores.take_share(group)
        _core.sum_through(group.add_up)
        self._seed = group.leaders("share a seed", secrets.randbits(31))
        _seed_python(self._seed)
        self._terminal = os.fdopen(os.dup(2), "w")
        self._errors = _silence() if group.rank else None
        if self._errors:
            faulthandler.enable(self._terminal)
        self.files = FileChanges(group)
        if group.size > 1:
            self.files.hook_python()
        atexit.register(self._leave)

    @property
    def has_divided_a_step(self) -> bool:
        return any(training.has_divided_a_step for training in self._trainings)

    @property
    def mismatched_steps(self) -> int:
        """In how many steps the ranks were seen to have different batches."""
        return sum(training.mismatched_steps for training in self._trainings)

    def hook(self, package: str) -> None:
        """Takes "tensorflow", "keras" or "tf_keras", which the script has just imported."""
        if self.group.size == 1:
            return
        if package == "tensorflow":
            sys.modules[package].random.set_seed(self._seed)
            self.files.hook_tensorflow()
            return
        from headrace._distributed.training import distribute

        self._trainings.append(distribute(package, self.group, self.files))

    @contextlib.contextmanager
    def ending_all_on_failure(self) -> Iterator[None]:
        """If this rank's script fails, the others would wait for it for ever."""
        try:
            yield
        except (SystemExit, KeyboardInterrupt) as error:
            status = error.code if isinstance(error, SystemExit) else 128 + signal.SIGINT
            if not status or os.getpid() != self._process or self.group.size == 1:
                raise
            if not isinstance(status, int):
                print(status, file=sys.stderr)
            self._fail(status if isinstance(status, int) else 1)

    def _fail(self, status: int) -> NoReturn:
        for stream in sys.stdout, sys.stderr:
            with contextlib.suppress(AttributeError, OSError, ValueError):
                stream.flush()
        if self._errors:
            time.sleep(_SECONDS_FOR_LEADER)
            self._errors.seek(max(0, self._errors.seek(0, os.SEEK_END) - _SHOWN_BYTES))
            self._terminal.write(self._errors.read().decode(errors="replace"))
        message = f"headrace: rank {self.group.rank} of {self.group.size} failed, so all ranks end"
        print(message, file=self._terminal, flush=True)
        self.group.abort(status)

    def _leave(self) -> None:
        if os.getpid() != self._process:
            return
        self.files.is_active = False
        try:
            self.group.meet("end")
        except Error as error:
            print(f"headrace: {error}", file=sys.stderr)
            self._fail(1)


def _seed_python(seed: int) -> None:
    """All ranks must shuffle and split the data alike, even if the script sets no seed."""
    random.seed(seed)
    np.random.seed(seed)
    # This is where `default_rng()` gets its entropy.
    vars(np.random.bit_generator)["randbits"] = random.Random(seed).getrandbits


def _silence() -> IO[bytes]:
    """Drops standard output. Standard error goes to the file that this returns."""
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 1)
    errors = tempfile.TemporaryFile(buffering=0)
    os.dup2(errors.fileno(), 2)
    return errors
