"""Lets threadpoolctl see and limit the thread pool."""

from __future__ import annotations

import ctypes


class Budget(int):
    """A number of threads that remembers which limit of threadpoolctl's was in force, or 0.

    On leaving a block, threadpoolctl sets every library to the number that it read on entering,
    even those that it did not limit. Taken as a request, that number would overrule every later
    setting. This class lets the controller tell the two apart, and put back only the limit.
    """

    limit: int = 0

    def __reduce__(self) -> tuple[type[int], tuple[int]]:
        return int, (int(self),)

    def __deepcopy__(self, memo: object) -> Budget:
        return self


def register() -> None:
    """Does nothing unless threadpoolctl 3.2 or later is installed."""
    try:
        from threadpoolctl import LibController
        from threadpoolctl import register as register_controller
    except ImportError:
        return

    class Controller(LibController):  # type: ignore[misc]
        user_api = internal_api = "headrace"
        filename_prefixes = ("libheadrace",)
        check_symbols = ("headrace_get_num_threads",)

        def get_num_threads(self) -> int:
            budget = Budget(self.dynlib.headrace_get_num_threads())
            budget.limit = self.dynlib.headrace_get_thread_limit()
            return budget

        def set_num_threads(self, num_threads: int) -> None:
            limit = num_threads.limit if isinstance(num_threads, Budget) else num_threads
            self.dynlib.headrace_set_thread_limit(limit)

        def get_version(self) -> str:
            version = self.dynlib.headrace_version
            version.restype = ctypes.c_char_p
            return str(version().decode())

    register_controller(Controller)
