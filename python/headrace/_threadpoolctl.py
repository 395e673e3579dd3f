"""Lets threadpoolctl see and limit the thread pool."""

from __future__ import annotations

import ctypes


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
            return int(self.dynlib.headrace_get_num_threads())

        def set_num_threads(self, num_threads: int) -> None:
            self.dynlib.headrace_set_num_threads(num_threads)

        def get_version(self) -> str:
            version = self.dynlib.headrace_version
            version.restype = ctypes.c_char_p
            return str(version().decode())

    register_controller(Controller)
