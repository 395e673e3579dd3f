"""Keeps a session's state from moving to TensorFlow while another thread's run is changing it."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

_SECONDS_BETWEEN_LOOKS = 0.001


class Gate:
    """Lets any number of runs pass at once, or one move.

    Attributes:
        moves: Counts the moves. A plan that is older than the last one may use state that has left.
    """

    def __init__(self) -> None:
        self.moves = 0
        self._lock = threading.RLock()
        self._mover: int | None = None
        # A thread for each run that is under way. A list needs no lock, which would slow each run.
        self._runners: list[int] = []

    def run(self, native: Callable[[list[Any]], Any], values: list[Any], moves: int) -> Any:
        """Gives None, and runs nothing, if state has moved since `moves` was read."""
        thread = threading.get_ident()
        while True:
            self._runners.append(thread)
            try:
                # A run inside another, from a py_func, goes on: the move waits for the outer one.
                if self._mover in (None, thread) or self._runners.count(thread) > 1:
                    return native(values) if moves == self.moves else None
            finally:
                self._runners.remove(thread)
            with self._lock:
                pass

    @contextlib.contextmanager
    def closed(self) -> Iterator[None]:
        """Waits for the runs of other threads to end, and holds up new ones."""
        with self._lock:
            outer, self._mover = self._mover, threading.get_ident()
            try:
                while set(self._runners) - {self._mover}:
                    time.sleep(_SECONDS_BETWEEN_LOOKS)
                yield
            finally:
                self._mover = outer
