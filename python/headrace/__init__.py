"""Runs TensorFlow programs on CPUs. Importing it does not import TensorFlow."""

from headrace import _core, _threadpoolctl
from headrace._api import accelerate, function, load, set_threads, threads
from headrace._core import Model
from headrace._profile import profile
from headrace._types import Error, ErrorCode, FallbackWarning, TensorSpec

__version__: str = _core.version

_threadpoolctl.register()

__all__ = [
    "Error",
    "ErrorCode",
    "FallbackWarning",
    "Model",
    "TensorSpec",
    "accelerate",
    "function",
    "load",
    "profile",
    "set_threads",
    "threads",
]
