"""usage: choose.py OP...

Picks each op's cases from its samples: one for each dtype family and size, and one for its
gradient. TensorFlow decides what the op takes, by running each proposal.
"""

import functools
import json
import math
import multiprocessing
import pickle
import resource
import signal
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from op_race.calls import Call, Runnable, elements
from op_race.growth import Growth, growable_extents, is_sparse_or_ragged
from op_race.listing import CASES, DTYPE_FAMILIES, SAMPLES, SIZES, compute_ops

LONGEST_CALL = 0.008  # A case stops growing once TensorFlow takes this many seconds of CPU time.
SAMPLES_TRIED = 3
# A process that passes one of these limits, of CPU seconds for a call or of memory, is ended.
MOST_SECONDS, MOST_BYTES = 2, 4 << 30
FAMILY = compute_ops()
WITHOUT_ORACLE = {("Round", "integer")}  # TensorFlow rounds every integer to 0.
# Repeated slices make ties, which these ops may break either way.
UNDECIDED_BY_TIES = {"CTCBeamSearchDecoder"}
# Ways to move a test's values into the domain of a function such as Log, Acosh or Asin.
DOMAINS = [lambda x: x, np.abs, lambda x: 1 + np.abs(x), lambda x: np.abs(x) / (1.1 + np.abs(x))]

Case = tuple[dict[str, Any], Call, Growth]


@dataclass(frozen=True)
class Trial:
    size: int
    seconds: float
    finite: bool


def is_inexact(value: np.ndarray) -> bool:
    return value.dtype.kind in "fc" or value.dtype.name == "bfloat16"


def attempt(call: Call) -> Trial | None:
    """Runs the call in TensorFlow. Gives None if that refuses it."""
    signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
    try:
        runnable = Runnable(call)
        start = time.process_time()
        results = runnable.function(*runnable.inputs)
        seconds = time.process_time() - start
    except (tf.errors.OpError, LookupError, TypeError, ValueError, NotImplementedError):
        return None
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    if not (outcome := runnable.outcome(results)):
        return None
    size = max(map(elements, [*outcome, *(x.value for x in call.operands)]))
    return Trial(size, seconds, all(np.isfinite(y).all() for y in outcome[:1] if is_inexact(y)))


def in_domain(call: Call) -> tuple[Call, Trial] | None:
    """The call with ordinary numbers for operands, and if possible for results."""
    first = None
    for move in DOMAINS:
        values = [
            np.asarray(move(np.where(np.isfinite(x.value), x.value, 1))).astype(x.value.dtype)
            if is_inexact(x.value) and x.value.ndim
            else x.value
            for x in call.operands
        ]
        moved = call.with_values(values)
        if not (trial := attempt(moved)):
            break
        if trial.finite:
            return moved, trial
        first = first or (moved, trial)
    return first


def grow(call: Call, trial: Trial, target: int) -> tuple[Growth, Trial]:
    """Doubles the shortest extent that TensorFlow lets change, until the call is large enough."""
    growth = Growth()

    def is_done() -> bool:
        slow = trial.seconds > LONGEST_CALL and growth != Growth()
        return slow or trial.size * math.sqrt(2) > target

    def adopt(proposal: Growth) -> bool:
        nonlocal growth, trial
        tried = attempt(proposal.apply(call))
        if accepted := tried is not None and tried.finite >= trial.finite:
            growth, trial = proposal, tried
        return accepted

    if is_sparse_or_ragged(call):
        while not is_done() and growth.copies < target and adopt(Growth({}, 2 * growth.copies)):
            pass
        return growth, trial
    for extents in growable_extents(call, FAMILY[call.op]):
        while extents and not is_done():
            extent = min(extents, key=lambda e: e * growth.factor(e))
            grew = adopt(growth.doubled(extent, "cycle")) or adopt(
                growth.doubled(extent, "stretch")
            )
            if not grew or extent * growth.factor(extent) > target:
                extents.remove(extent)
    return growth, trial


def can_stand_for(call: Call, dtype: tf.DType) -> bool:
    """Whether the call has that dtype, or numbers that can be converted to it."""
    if call.dtype == dtype:
        return True
    if call.dtype_attribute is None or not all(
        t.is_floating or t.is_complex or t.is_integer for t in (call.dtype, dtype)
    ):
        return False
    named = [value for value in call.attributes.values() if isinstance(value, tf.DType)]
    if dtype in named:
        return False  # A cast would become a copy.
    (attribute,) = (a for a in op_def_registry.get(call.op).attr if a.name == call.dtype_attribute)
    allowed = attribute.allowed_values.list.type or [dtype.as_datatype_enum]
    return dtype.as_datatype_enum in allowed and dtype.is_complex >= call.dtype.is_complex


def with_a_fed_operand(call: Call) -> Call:
    """TensorFlow would compute an op on constants once, and then only copy the result."""
    if op_def_registry.get(call.op).is_stateful or any(x.role == "fed" for x in call.operands):
        return call
    *others, last = call.operands
    return replace(call, operands=[*others, replace(last, role="fed")])


def over_all_steps(call: Call) -> Call:
    """TensorFlow leaves a recurrent op's results unwritten past its limit."""
    values = [x.value for x in call.operands]
    if call.op not in ("BlockLSTM", "BlockLSTMV2"):
        return call
    return call.with_values([np.array(len(values[1]), np.int64), *values[1:]])


def best_case(
    samples: list[tuple[Call, int]], dtype: tf.DType, target: int, gradient: bool, may_grow: bool
) -> tuple[Call, Growth, int] | None:
    def merit(sample: tuple[Call, int]) -> tuple:
        call, size = sample
        same_kind = (call.dtype.is_integer, call.dtype.is_complex) == (
            dtype.is_integer,
            dtype.is_complex,
        )
        constants = sum(x.role == "constant" for x in call.operands)
        nearness = size if size <= 2 * target else -size
        filled = all(x.value.size for x in call.operands)
        return filled, same_kind and size > 1, nearness, call.dtype == dtype, constants

    suitable = [sample for sample in samples if can_stand_for(sample[0], dtype)]
    best = None
    for call, _ in sorted(suitable, key=merit, reverse=True)[:SAMPLES_TRIED]:
        call = call if call.dtype == dtype else call.in_dtype(dtype)
        if not (
            found := in_domain(replace(with_a_fed_operand(over_all_steps(call)), gradient=gradient))
        ):
            continue
        call, trial = found
        growth, trial = grow(call, trial, target) if may_grow else (Growth(), trial)
        if best is None or trial.size > best[2]:
            best = call, growth, trial.size
        if 2 * trial.size > target or trial.seconds > LONGEST_CALL:
            break
    return best


@functools.lru_cache(maxsize=1)
def samples_of(op: str) -> list[tuple[Call, int]]:
    return pickle.loads((SAMPLES / f"{op}.pickle").read_bytes())


def family_cases(op: str, family: str, gradient: bool, may_grow: bool) -> list[Case]:
    """The small and the large case of an op in one dtype family, as far as there are any."""
    cases: list[Case] = []
    if (op, family) in WITHOUT_ORACLE:
        return cases
    may_grow &= op not in UNDECIDED_BY_TIES
    for size in ["large"] if gradient else SIZES:
        found = (
            best_case(samples_of(op), tf.as_dtype(dtype), SIZES[size], gradient, may_grow)
            for dtype in DTYPE_FAMILIES[family]
        )
        if not (best := next(filter(None, found), None)):
            break
        call, growth, reached = best
        description = {
            "name": f"{op} {call.dtype.name} {size}" + " gradient" * gradient,
            "op": op,
            "dtypes": family,
            "size": size,
            "gradient": gradient,
            "elements": reached,
            "shapes": [list(x.value.shape) for x in growth.apply(call).operands if x.value.ndim],
        }
        if not cases or reached > cases[0][0]["elements"]:
            cases.append((description, call, growth))
    return cases


class Child:
    """Runs TensorFlow in another process, since some proposals make it abort or never end."""

    def __init__(self) -> None:
        self._start()

    def _start(self) -> None:
        limit = resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES)
        fork = multiprocessing.get_context("fork")
        self._pool = ProcessPoolExecutor(1, fork, resource.setrlimit, limit)

    def cases(self, op: str, family: str, gradient: bool) -> list[Case]:
        for may_grow in True, False:
            try:
                return self._pool.submit(family_cases, op, family, gradient, may_grow).result()
            except (BrokenProcessPool, MemoryError):
                self._start()
        return []


def main(ops: list[str]) -> None:
    """Stores each op's cases, and beside them their descriptions, which need no TensorFlow."""
    CASES.mkdir(parents=True, exist_ok=True)
    child = Child()
    variants = [*((family, False) for family in DTYPE_FAMILIES), ("float", True)]
    for op in ops:
        cases = [case for variant in variants for case in child.cases(op, *variant)]
        by_name = {description["name"]: (call, growth) for description, call, growth in cases}
        (CASES / f"{op}.pickle").write_bytes(pickle.dumps(by_name))
        (CASES / f"{op}.json").write_text(json.dumps([description for description, *_ in cases]))


if __name__ == "__main__":
    main(sys.argv[1:])
