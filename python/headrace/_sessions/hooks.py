"""Hooks TensorFlow's class of sessions.

TensorFlow's Python code still checks a run's arguments and arranges its results. Only its call of
the runtime is replaced, except that a kind of run which has succeeded before takes a shorter way.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from tensorflow.python.client import pywrap_tf_session
from tensorflow.python.client.session import BaseSession

from headrace._notices import report_fallback
from headrace._sessions.engine import TITLE
from headrace._sessions.graph import Spec
from headrace._sessions.runs import Runs, TensorFlowRun, as_array
from headrace._sessions.shortcuts import Shortcuts

_STATE = "_headrace"
_plain_call = BaseSession._call_tf_sessionrun


class _State:
    def __init__(self, session: Any) -> None:
        config = session._config
        threads = config.intra_op_parallelism_threads
        threads = max(threads, config.inter_op_parallelism_threads) if threads > 0 else 0
        self.runs = Runs(session.graph, threads)
        self.shortcuts = Shortcuts(self.runs)


def _in_tensorflow(session: Any, options: Any = None, metadata: Any = None) -> TensorFlowRun:
    graph = session.graph

    def run(spec: Spec, values: list[Any]) -> list[Any]:
        feeds, fetches = (
            [graph.get_tensor_by_name(name)._as_tf_output() for name in names]
            for names in (spec.feeds, spec.fetches)
        )
        arrays = map(as_array, values)
        targets = [graph.get_operation_by_name(name)._c_op for name in spec.targets]
        session._extend_graph()
        return list(
            _plain_call(session, options, dict(zip(feeds, arrays)), fetches, targets, metadata)
        )

    return run


def _name_of(output: Any) -> str:
    return f"{pywrap_tf_session.TF_OperationName(output.oper)}:{output.index}"


def _init(plain: Callable[..., None], session: Any, /, *args: Any, **kwargs: Any) -> None:
    plain(session, *args, **kwargs)
    if session._target:
        report_fallback(TITLE, "its session belongs to a server")
    else:
        vars(session)[_STATE] = _State(session)


def _close(plain: Callable[..., None], session: Any) -> None:
    plain(session)
    vars(session).pop(_STATE, None)


def _run(
    plain: Callable[..., Any],
    session: Any,
    fetches: Any,
    feed_dict: Any = None,
    options: Any = None,
    run_metadata: Any = None,
) -> Any:
    state = vars(session).get(_STATE)
    if state is None or not state.runs.is_native:
        return plain(session, fetches, feed_dict, options, run_metadata)
    return state.shortcuts.run(
        session,
        fetches,
        feed_dict,
        lambda: plain(session, fetches, feed_dict, options, run_metadata),
    )


def _call_runtime(
    plain: Callable[..., Any],
    session: Any,
    options: Any,
    feeds: dict[Any, Any],
    fetches: list[Any],
    targets: list[Any],
    metadata: Any,
) -> Any:
    state = vars(session).get(_STATE)
    if state is None or not state.runs.is_native:
        return plain(session, options, feeds, fetches, targets, metadata)
    spec = Spec(
        tuple(map(_name_of, feeds)),
        tuple(map(_name_of, fetches)),
        tuple(map(pywrap_tf_session.TF_OperationName, targets)),
    )
    return state.runs.run(spec, list(feeds.values()), _in_tensorflow(session, options, metadata))


def _set_up_partial_run(
    plain: Callable[..., Any], session: Any, /, *args: Any, **kwargs: Any
) -> Any:
    if state := vars(session).get(_STATE):
        state.runs.hand_over("it uses partial_run", _in_tensorflow(session))
    return plain(session, *args, **kwargs)


def _make_callable(plain: Callable[..., Any], session: Any, options: Any) -> Any:
    """This is how tf-keras runs a graph when eager execution is off."""
    state = vars(session).get(_STATE)
    if state and options.tensor_connection:
        state.runs.hand_over("it feeds one tensor with another", _in_tensorflow(session))
    if state is None or not state.runs.is_native:
        return plain(session, options)
    feeds, fetches = (
        tuple(name if ":" in name else f"{name}:0" for name in names)
        for names in (options.feed, options.fetch)
    )
    spec = Spec(feeds, fetches, tuple(options.target))

    def call(*values: Any, run_metadata: Any = None) -> list[Any]:
        if session._closed:
            raise RuntimeError("Attempted to use a closed Session.")
        return list(state.runs.run(spec, list(map(as_array, values)), _in_tensorflow(session)))

    return call


def _hook(name: str, hook: Callable[..., Any]) -> None:
    plain = getattr(BaseSession, name)

    @functools.wraps(plain)
    def method(session: Any, /, *args: Any, **kwargs: Any) -> Any:
        return hook(plain, session, *args, **kwargs)

    setattr(BaseSession, name, method)


@functools.cache
def hook_sessions() -> None:
    """Makes every later session of this process run on headrace."""
    _hook("__init__", _init)
    _hook("close", _close)
    _hook("run", _run)
    _hook("_call_tf_sessionrun", _call_runtime)
    _hook("partial_run_setup", _set_up_partial_run)
    _hook("_make_callable_from_options", _make_callable)
