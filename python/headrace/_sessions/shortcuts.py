"""Skips TensorFlow's Python code for a kind of run that has been seen before.

That code looks up every feed and fetch anew, which takes longer than a small model's step.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.python.client.session import _FetchHandler
from tensorflow.python.framework import ops

from headrace._sessions.graph import Spec
from headrace._sessions.runs import Runs
from headrace._types import Error

_MOST_KEPT = 1024
_ELEMENTS = (ops.SymbolicTensor, tf.Operation, tf.Variable)
# TensorFlow converts these as NumPy does. It checks an int for overflow, as `_converted` does.
_PLAIN_VALUES = (np.ndarray, np.generic, float, int, list, tuple)


class _Feed(NamedTuple):
    tensor: Any
    dtype: Any
    # The shapes that have been found to fit the tensor.
    shapes: set[tuple[int, ...]]


class _Shortcut(NamedTuple):
    native: Callable[[list[Any]], Any]
    feeds: list[_Feed]
    handler: Any
    # The key has the identities of these, which must therefore stay alive.
    elements: list[Any]


class _Unusual(Exception):
    """Only TensorFlow's own code knows what to make of an argument."""


def _key_of(fetches: Any, elements: list[Any]) -> Hashable:
    kind = type(fetches)
    if kind is str:
        return str(fetches)
    if kind is dict:
        return kind, *((type(k), k, _key_of(x, elements)) for k, x in fetches.items())
    if kind is list or isinstance(fetches, tuple):
        return kind, *[_key_of(fetch, elements) for fetch in fetches]
    if not isinstance(fetches, _ELEMENTS):
        raise _Unusual
    elements.append(fetches)
    return id(fetches)


def _converted(feed: _Feed, value: Any) -> Any:
    if not isinstance(value, _PLAIN_VALUES):
        raise _Unusual
    try:
        array = np.asarray(value, feed.dtype)
    except (OverflowError, TypeError, ValueError, NotImplementedError):
        raise _Unusual from None
    if isinstance(value, int) and array != value:
        raise _Unusual
    if array.shape not in feed.shapes:
        if not feed.tensor.shape.is_compatible_with(array.shape):
            raise _Unusual
        if len(feed.shapes) < _MOST_KEPT:
            feed.shapes.add(array.shape)
    return array


class Shortcuts:
    """The kinds of run that one session has seen."""

    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._known: dict[Hashable, _Shortcut] = {}

    def run(self, session: Any, fetches: Any, feed_dict: Any, long_way: Callable[[], Any]) -> Any:
        """Does what `session.run` does. `long_way` does this run through TensorFlow's code."""
        given = {} if feed_dict is None else feed_dict
        elements: list[Any] = []
        key: Hashable
        try:
            if not isinstance(given, dict):
                raise _Unusual
            key = _key_of(fetches, elements), _key_of(tuple(given), elements)
            shortcut = self._known.get(key)
            values = list(map(_converted, shortcut.feeds, given.values())) if shortcut else []
        except _Unusual:
            key = shortcut = None
        if shortcut is not None:
            fetched = None
            # A failed run changes nothing, and the long way knows what to do about it.
            with contextlib.suppress(Error):
                fetched = shortcut.native(values)
            if fetched is not None:
                return shortcut.handler.build_results(session, fetched)
            self._known.pop(key, None)
        results = long_way()
        if key is not None and (found := self._find(session.graph, fetches, given, elements)):
            if len(self._known) >= _MOST_KEPT:
                self._known.clear()
            self._known[key] = found
        return results

    def _find(
        self, graph: Any, fetches: Any, given: dict[Any, Any], elements: list[Any]
    ) -> _Shortcut | None:
        if any(isinstance(feed, tuple) for feed in given):
            return None
        tensors = [graph.as_graph_element(feed) for feed in given]
        handler = _FetchHandler(graph, fetches, {})
        spec = Spec(
            tuple(tensor.name for tensor in tensors),
            tuple(tensor.name for tensor in handler.fetches()),
            tuple(op.name for op in handler.targets()),
        )
        # A run that fetches what it feeds has reached the engine as another Spec.
        if not set(spec.feeds).isdisjoint(spec.fetches):
            return None
        native = self._runs.shortcut(spec)
        feeds = [_Feed(tensor, tensor.dtype.as_numpy_dtype, set()) for tensor in tensors]
        return _Shortcut(native, feeds, handler, elements) if native else None
