"""The `train_function`, `test_function` and `predict_function` of an accelerated model."""

from __future__ import annotations

import abc
import contextlib
import contextvars
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from headrace import _core
from headrace._keras.feeds import Feed, without_optionals
from headrace._notices import Owner
from headrace._tensorflow.function import Function
from headrace._tensorflow.program import Program

NO_LIMIT = 2**62
_STOP_FLAGS = {"train": "stop_training", "test": "stop_evaluating", "predict": "stop_predicting"}


@dataclasses.dataclass(frozen=True)
class Loop:
    """A running `fit`, `evaluate` or `predict` of an accelerated model."""

    model: Any
    mode: str
    # True if no callback needs to see each batch, so that executions may be merged.
    unwatched: bool

    @property
    def function(self) -> Any:
        return getattr(self.model, f"{self.mode}_function")

    @property
    def is_stopping(self) -> bool:
        """Whether a callback has asked for a stop, which Keras notices after one more execution."""
        return bool(getattr(self.model, _STOP_FLAGS[self.mode], False))


current_loop: contextvars.ContextVar[Loop | None] = contextvars.ContextVar("loop", default=None)


class Division(abc.ABC):
    """How several processes share the steps of `fit` and `evaluate`."""

    @abc.abstractmethod
    def refuse(self, model: Any, reason: str) -> None:
        """Raises, since steps that Keras runs itself would not be shared."""

    @abc.abstractmethod
    def start_loop(self, model: Any, mode: str, callbacks: Any, is_watched: bool) -> Any:
        """Returns the callbacks to use. `is_watched` says whether one sees each batch."""

    @abc.abstractmethod
    def run_step(self, model: Any, step: Callable[[Any], Any], batch: Any) -> Any:
        """Traces this process's part of a step."""

    @abc.abstractmethod
    def after_trace(self, model: Any) -> None:
        """Is called before a new trace first runs."""


def unconverted(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keeps AutoGraph from converting a function. It still converts what Keras asks it to."""
    vars(function)["autograph_info__"] = None
    return function


def replica_step(model: Any, mode: str, division: Division | None) -> Callable[[Any], Any]:
    """The model's own step, called as Keras calls it."""
    method = getattr(model, f"{mode}_step")

    def step(data: Any) -> Any:
        return model.distribute_strategy.run(method, args=(data,))

    return functools.partial(division.run_step, model, step) if division else step


class _DividedFunction(Function):
    after_trace: Callable[[], None]

    def _program_of(self, concrete: Any) -> Program:
        self.after_trace()
        return super()._program_of(concrete)


def model_function(
    name: str, model: Any, body: Callable[..., Any], division: Division | None = None
) -> Function:
    """Makes `body` a `headrace.function` that warnings and summaries name after the model."""
    kind = _DividedFunction if division else Function
    function = kind(unconverted(body), name, reduce_retracing=True)
    if division:
        function.after_trace = functools.partial(division.after_trace, model)
    function._owner = Owner("Keras model", f"{model.name}.{name}", id(model))
    function._may_use_xla = bool(getattr(model, "jit_compile", False))
    return function


class MergedExecutions:
    """Several executions that run in a single turn of Keras's loop.

    An execution is what Keras normally runs in one turn: `steps_per_execution` steps. The loop
    passes this object to the `StepFunction` where it would pass an iterator of batches.
    """

    def __init__(self, feed: Feed, steps_per_execution: int) -> None:
        self._feed = feed
        self._steps_per_execution = steps_per_execution
        self.restart(1)

    def restart(self, limit: int) -> None:
        """Prepares for a turn of at most `limit` steps. `count` will say how many have run."""
        self._limit = limit
        self._handed_out = False
        self.count = 0

    def __next__(self) -> MergedExecutions:
        """Keras's `predict` draws the batches itself. It gets this object as the only one."""
        if self._handed_out:
            raise StopIteration
        self._handed_out = True
        return self

    def outputs(self, function: StepFunction) -> Any:
        """Runs the steps, unless that has been done."""
        if not self.count:
            self.count, self._outputs = function.run(
                self._feed, self._limit, self._steps_per_execution
            )
        return self._outputs


@dataclasses.dataclass(eq=False)
class StepFunction:
    """Takes an iterator or a list of batches, and runs `steps_per_execution` steps."""

    step: Function
    steps_per_execution: Callable[[], int]
    # Joins the outputs of several steps. Without it, those of the last are returned.
    concatenate: Callable[[list[Any]], Any] | None
    # tf-keras finds the end of the data by starting a step that fails. This applies that step's
    # side effects (see last_step.py), and the execution then raises StopIteration. It is None for
    # Keras 3, where an execution that runs out of data returns what its earlier steps gave.
    fail_step: Callable[[Program, list[Any]], None] | None = None

    def __call__(self, source: Any) -> Any:
        if isinstance(source, list) and source and isinstance(source[0], MergedExecutions):
            source = source[0]
        if isinstance(source, MergedExecutions):
            return source.outputs(self)
        limit = self.steps_per_execution()
        if isinstance(source, Feed):
            return self.run(source, limit, limit)[1]
        batches = source if isinstance(source, list) else _take(source, limit)
        return self._join([self.step(without_optionals(batch)) for batch in batches])

    def run(self, feed: Feed, limit: int, multiple: int) -> tuple[int, Any]:
        """Runs at most `limit` steps, and returns their count and outputs.

        It may stop sooner, after any multiple of `multiple` steps.
        """
        total, outputs = 0, []
        wanted = limit
        try:
            while wanted > 0:
                count, output = feed.run(self.step, wanted, keep_all=self.concatenate is not None)
                outputs.append(output)
                total += count
                wanted = min(limit - total, -total % multiple)
        except StopIteration:
            if self.fail_step is not None:
                if example := feed.example(self.step):
                    self.fail_step(*example)
                raise
        return total, self._join(outputs)

    def _join(self, outputs: list[Any]) -> Any:
        if not outputs:
            raise StopIteration
        if (join := self.concatenate) and len(outputs) > 1:
            return tf.nest.map_structure(lambda *parts: join(list(parts)), *outputs)
        return outputs[-1]


def _take(iterator: Any, count: int) -> Iterator[Any]:
    with contextlib.suppress(StopIteration):
        for _ in range(count):
            yield _core.next_input(iterator)
