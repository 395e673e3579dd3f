"""The ranks of a run, and all that they say to each other. MPI is the only transport."""

from __future__ import annotations

import os
import time
import zlib
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

from headrace._types import Error, ErrorCode

T = TypeVar("T")

# A waiting rank keeps its core for this long. It then sleeps for a small share of its wait so far.
_BUSY_SECONDS = 0.005
_SLEEPING_SHARE = 0.02
_LONGEST_SLEEP = 0.02
# MPI counts elements in 32 bits.
_MOST_ELEMENTS = 2**30


def _wait_until(is_over: Callable[[], bool]) -> None:
    """Unlike MPI's own waits, this lets signal handlers run and frees the core in a long wait."""
    start = time.monotonic()
    while not is_over():
        waited = time.monotonic() - start
        if waited < _BUSY_SECONDS:
            os.sched_yield()
        else:
            time.sleep(min(waited * _SLEEPING_SHARE, _LONGEST_SLEEP))


class Group:
    """All the ranks. Each must call the same methods in the same order, except `ask_leader`.

    Attributes:
        news: What rank 0 has to tell the others about its time since the last meeting.
    """

    def __init__(self) -> None:
        # A communicator of our own keeps our messages apart from any that the script sends.
        self._world = MPI.COMM_WORLD.Dup()
        self.rank: int = self._world.Get_rank()
        self.size: int = self._world.Get_size()
        self.news: dict[Any, Any] = {}
        self._has_asked = False
        # Messages carry this as their tag. A rank is never more than one meeting ahead of another.
        self._parity = 0

    def meet(self, purpose: str) -> None:
        """Waits for all the ranks, and raises if they have not all come for the same purpose."""
        code = zlib.crc32(purpose.encode())
        codes = np.array([code, -code], np.int64)
        request = self._world.Iallreduce(MPI.IN_PLACE, codes, MPI.MAX)

        def have_all_come() -> bool:
            if self.rank == 0 and (question := self._world.improbe(tag=self._parity)):
                self._world.send(self.news, question.recv(), self._parity)
            return bool(request.Test())

        _wait_until(have_all_come)
        self.news, self._has_asked, self._parity = {}, False, 1 - self._parity
        if codes[0] != -codes[1]:
            purposes = self._world.allgather(purpose)
            other = next(rank for rank, theirs in enumerate(purposes) if theirs != purposes[0])
            raise Error(
                f"the ranks are out of step: rank 0 is about to {purposes[0]}, but rank {other} is"
                f" about to {purposes[other]}. Every rank must run the same models on as many"
                " batches",
                ErrorCode.FAILED_PRECONDITION,
            )

    def ask_leader(self) -> dict[Any, Any]:
        """Waits until rank 0 has come to the next meeting, and returns its `news`."""
        if not self._has_asked:
            self._world.send(self.rank, 0, self._parity)
            _wait_until(lambda: bool(self._world.iprobe(0, self._parity)))
            self.news, self._has_asked = self._world.recv(source=0, tag=self._parity), True
        return self.news

    def add_up(self, terms: list[NDArray[Any]], sums: list[NDArray[Any]]) -> None:
        """Fills each of `sums` with the sum of that flat array of `terms` over all the ranks."""
        self.meet(f"sum {sum(term.size for term in terms)} numbers in a step")
        for term, total in zip(terms, sums):
            for first in range(0, term.size, _MOST_ELEMENTS):
                span = slice(first, first + _MOST_ELEMENTS)
                self._world.Allreduce(term[span], total[span])

    def gather(self, purpose: str, value: T) -> list[T]:
        """Every rank's value."""
        self.meet(purpose)
        return list(self._world.allgather(value))

    def leaders(self, purpose: str, value: T) -> T:
        """Rank 0's value."""
        self.meet(purpose)
        result: T = self._world.bcast(value)
        return result

    def copy_from_leader(self, array: NDArray[Any]) -> None:
        """Overwrites a dense array with rank 0's. The ranks must have met to do so."""
        octets = array.reshape(-1).view(np.uint8)
        for first in range(0, octets.size, _MOST_ELEMENTS):
            self._world.Bcast(octets[first : first + _MOST_ELEMENTS])

    def abort(self, status: int) -> NoReturn:
        """Ends every rank."""
        MPI.COMM_WORLD.Abort(status)
        os._exit(status)
