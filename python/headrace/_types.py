"""The plain classes of the public interface. The extension imports this module."""

from __future__ import annotations

import enum
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import numpy as np


class ErrorCode(enum.IntEnum):
    """The kind of an error. The values are TensorFlow's status codes."""

    CANCELLED = 1
    INVALID_ARGUMENT = 3
    NOT_FOUND = 5
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    OUT_OF_RANGE = 11
    UNIMPLEMENTED = 12
    INTERNAL = 13
    DATA_LOSS = 15


class Error(Exception):
    """Every error that a model or an input can cause. `code` says which kind."""

    __module__ = "headrace"

    def __init__(self, message: str = "", code: int = ErrorCode.INVALID_ARGUMENT) -> None:
        super().__init__(message)
        self.code = ErrorCode(code)


class FallbackWarning(UserWarning):
    """Some ops run in TensorFlow. The message says which, and why."""

    __module__ = "headrace"


class TensorSpec(NamedTuple):
    """An input or an output. None stands for a dtype, a rank or an extent that is not fixed."""

    dtype: np.dtype[Any] | None
    shape: tuple[int | None, ...] | None
