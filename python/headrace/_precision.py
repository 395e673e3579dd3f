"""The `precision` and `keep` arguments of `load` and `function`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from headrace import _core
from headrace._types import Error


class PrecisionChoice(NamedTuple):
    name: str = "original"
    keep: tuple[str, ...] = ()


def choose_precision(precision: str | None, keep: str | Iterable[str] | None) -> PrecisionChoice:
    """Checks what a user has given. The error for an unknown precision lists the valid ones."""
    name = "original" if precision is None else precision
    if not isinstance(name, str):
        name = repr(name)
    _core.check_precision(name.encode(errors="backslashreplace").decode())
    is_list = isinstance(keep, Iterable) and not isinstance(keep, str)
    layers = () if keep is None else tuple(keep) if is_list else (keep,)
    names = tuple(layer for layer in layers if isinstance(layer, str))
    if len(names) < len(layers):
        raise Error(f"keep must be names, not {keep!r}")
    return PrecisionChoice(name, names)
