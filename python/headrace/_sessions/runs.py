"""Runs one session's requests: on headrace if it can, and in TensorFlow's own session if not.

The variables and tables live in the engine. TensorFlow's session keeps what only it has, such as
iterators and queues. It also gets the tables and the counters that those use. If an op needs one of
them and any other variable, all the state moves to TensorFlow for good.
"""

from __future__ import annotations

import dataclasses
import functools
import os
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from headrace import _core
from headrace._notices import Owner, ledger, report_fallback, report_missing_ops, strict
from headrace._sessions.engine import TITLE, Engine
from headrace._sessions.gate import Gate
from headrace._sessions.graph import (
    NeedsState,
    Spec,
    Split,
    ancestors,
    roots_of,
    split,
    unimplemented,
)
from headrace._tensorflow import bridge
from headrace._tensorflow.file_schemes import met_a_scheme
from headrace._types import Error, ErrorCode

# Runs a Spec in TensorFlow's session, on one value for each feed.
TensorFlowRun = Callable[[Spec, list[Any]], list[Any]]

_MOST_PLANS = 1024
_OUR_FAULT = (ErrorCode.UNIMPLEMENTED, ErrorCode.INTERNAL)
_CHECKED_PATHS = frozenset({"MergeV2Checkpoints", "RestoreV2", "SaveV2", "WriteFile"})


@dataclasses.dataclass
class Plan:
    """How one Spec runs."""

    # None if TensorFlow's part is the whole run.
    native: _core.SessionRun | None
    parts: Split | None
    # The types of the ops that it needs.
    ops: set[str]
    # The gate's count of moves when it was made.
    moves: int
    # Whether a run has succeeded. Until one has, TensorFlow checks each error.
    is_proven: bool = False


class Runs:
    """What headrace keeps for one session."""

    def __init__(self, graph: Any, threads: int) -> None:
        self._graph = graph
        # None once TensorFlow has taken over.
        self._engine: Engine | None = Engine(graph, threads)
        self._plans: dict[Spec, Plan] = {}
        self._lock = threading.RLock()
        self._gate = Gate()
        self._owner = Owner("session", TITLE, id(self))

    @property
    def is_native(self) -> bool:
        return self._engine is not None

    def shortcut(self, spec: Spec) -> Callable[[list[Any]], Any] | None:
        """What runs a Spec, if it has succeeded and needs nothing else of this class.

        That function gives None, and does nothing, once state has moved to TensorFlow.
        """
        plan = self._plans.get(spec)
        if plan is None or plan.native is None or not plan.is_proven or plan.parts:
            return None
        is_plain = plan.ops.isdisjoint(_CHECKED_PATHS) and not plan.native.fallback_ops
        return (
            functools.partial(self._gate.run, plan.native, moves=plan.moves) if is_plain else None
        )

    def run(self, spec: Spec, values: list[Any], in_tensorflow: TensorFlowRun) -> list[Any]:
        """The fetches' values. Its errors are those of `tf.errors`."""
        if (engine := self._engine) is None:
            return _run_with_fed_fetches(spec, values, in_tensorflow)
        plan, effects = self._plans.get(spec), engine.effects
        try:
            plan = plan or self._plan(engine, spec, in_tensorflow)
            _check_paths(plan, values)
            if plan.native is None:
                return _run_with_fed_fetches(spec, values, in_tensorflow)
            if plan.parts:
                # Should TensorFlow take over, it must not draw these from its iterators again.
                values = values + list(map(as_array, in_tensorflow(plan.parts.theirs, values)))
                spec = plan.parts.ours
            results: list[Any] | None = self._gate.run(plan.native, values, plan.moves)
        except Error as error:
            failure = error
        else:
            if results is None:
                return self.run(spec, values, in_tensorflow)
            if not plan.is_proven:
                plan.is_proven = True
                ledger.note_native(self._owner)
            return results

        is_doubtful = failure.code == ErrorCode.INVALID_ARGUMENT and not (plan and plan.is_proven)
        may_repeat = engine.effects == effects and not strict()
        if not (
            may_repeat and (failure.code in _OUR_FAULT or is_doubtful or met_a_scheme(failure))
        ):
            raise bridge.tensorflow_error(str(failure), failure.code) from None
        with self._gate.closed(), self._lock:
            # If TensorFlow fails too, the mistake is the script's, and the state stays here.
            if self._engine is not None:
                engine.copy_state(in_tensorflow)
            if failure.code == ErrorCode.UNIMPLEMENTED:
                self._leave(str(failure))
            else:
                results = _run_with_fed_fetches(spec, values, in_tensorflow)
                self._leave(str(failure))
                return results
        return _run_with_fed_fetches(spec, values, in_tensorflow)

    def hand_over(self, reason: str, in_tensorflow: TensorFlowRun) -> None:
        """Moves the state to TensorFlow's session, which does all later runs."""
        with self._gate.closed(), self._lock:
            if self._engine is not None:
                self._engine.copy_state(in_tensorflow)
                self._leave(reason)

    def _leave(self, reason: str) -> None:
        report_fallback(TITLE, reason)
        self._engine = None
        self._forget_plans()

    def _forget_plans(self) -> None:
        self._gate.moves += 1
        self._plans.clear()

    def _plan(self, engine: Engine, spec: Spec, in_tensorflow: TensorFlowRun) -> Plan:
        while True:
            try:
                return self._plan_in_place(engine, spec)
            except NeedsState as need:
                with self._gate.closed(), self._lock:
                    if self._engine is not None:
                        engine.copy_state(in_tensorflow, need.ops)
                    engine.given_up.update(op.name for op in need.ops)
                    self._forget_plans()

    def _plan_in_place(self, engine: Engine, spec: Spec) -> Plan:
        with self._lock:
            ops = {op.type for op in ancestors(roots_of(self._graph, spec), spec.feeds)}
            whole = engine.prepare(spec)
            parts = None
            if whole.fallback_ops or engine.given_up:
                parts = split(self._graph, spec, whole.fallback_ops, engine.given_up)
            ours = parts.ours if parts else spec
            native = engine.prepare(ours) if parts else whole
            self._check(ours, native, parts)
            # A plan that was begun before TensorFlow took over must never run.
            plan = Plan(native, parts, ops, self._gate.moves if self._engine else -1)
            if parts and not ours.targets and set(ours.fetches) <= set(ours.feeds):
                plan.native = None
            if parts and parts.causes:
                what = f"{', '.join(sorted(parts.causes))} in {TITLE}"
                report_fallback(what, "TensorFlow keeps a session's iterators, queues and readers")
            report_missing_ops(native.fallback_ops, TITLE)
            if len(self._plans) >= _MOST_PLANS:
                self._plans.clear()
            self._plans[spec] = plan
            return plan

    def _check(self, ours: Spec, native: _core.SessionRun, parts: Split | None) -> None:
        for name in (*ours.feeds, *ours.fetches):
            dtype = self._graph.get_tensor_by_name(name).dtype
            if dtype in (tf.resource, tf.variant) or dtype.is_quantized:
                raise unimplemented(f"{name}, of dtype {dtype.name}, enters or leaves the run")
        if parts and (left := parts.causes.intersection(native.fallback_ops)):
            raise unimplemented(f"headrace lacks {min(left)}, which a function of the graph uses")


def as_array(value: Any) -> Any:
    """Turns a fetched value, which may be a scalar, into one that can be fed."""
    return np.array(value, object) if isinstance(value, bytes) else np.asarray(value)


def _run_with_fed_fetches(spec: Spec, values: list[Any], in_tensorflow: TensorFlowRun) -> list[Any]:
    """TensorFlow refuses to fetch a tensor that is fed."""
    known = {name: as_array(value)[()] for name, value in zip(spec.feeds, values)}
    rest = spec._replace(fetches=tuple(name for name in spec.fetches if name not in known))
    known |= zip(rest.fetches, in_tensorflow(rest, values))
    return [known[name] for name in spec.fetches]


def _check_paths(plan: Plan, values: list[Any]) -> None:
    """Refuses the checkpoints that only TensorFlow can read or write."""
    if plan.ops.isdisjoint(_CHECKED_PATHS):
        return
    for value in values:
        if value.dtype.hasobject and value.ndim == 0 and isinstance(value[()], str | bytes):
            path = os.fsdecode(value[()])
            if "://" in path[:32]:
                raise unimplemented("the name of its file has a scheme, such as file:// or gs://")
            if "RestoreV2" in plan.ops and "\0" not in path and os.path.isfile(path):
                raise unimplemented("its checkpoint has the format of TensorFlow 0")
