"""The `train_function`, `test_function` and `predict_function` of an accelerated model."""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from headrace import _core
from headrace._keras.feeds import Feed, without_optionals
from headrace._notices import Owner
from headrace._tensorflow.function import Function

NO_LIMIT = 2**62


@dataclasses.dataclass(frozen=True)
class Loop:
    """A running `fit`, `evaluate` or `predict` of an accelerated model."""

    model: Any
    mode: str
    # Whether no callback needs to see each batch.
    unwatched: bool

    @property
    def function(self) -> Any:
        return getattr(self.model, f"{self.mode}_function")


current_loop: contextvars.ContextVar[Loop | None] = contextvars.ContextVar("loop", default=None)


def model_function(
    name: str, model: Any, body: Callable[..., Any], relaxes_shapes: bool = True
) -> Function:
    """AutoGraph converts what Keras asks it to within `body`, but not `body` itself."""
    vars(body)["autograph_info__"] = None
    function = Function(body, name, reduce_retracing=relaxes_shapes)
    function._owner = Owner("Keras model", f"{model.name}.{name}", id(model))
    function._may_use_xla = bool(getattr(model, "jit_compile", False))
    return function


class Stretch:
    """Several steps that Keras's loop takes for one."""

    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self.restart(1)

    def restart(self, limit: int) -> None:
        self._limit = limit
        self._handed_out = False
        self.count = 0

    def __next__(self) -> Stretch:
        """Keras's `predict` draws the batches itself. It gets this object as the only one."""
        if self._handed_out:
            raise StopIteration
        self._handed_out = True
        return self

    def outputs(self, function: StepFunction) -> Any:
        """Runs the steps, unless that has been done."""
        if not self.count:
            keep_all = function.concatenate is not None
            self.count, self._outputs = self._feed.run(function.step, self._limit, keep_all)
        return self._outputs


@dataclasses.dataclass(eq=False)
class StepFunction:
    """Takes an iterator or a list of batches, and runs `steps_per_execution` steps."""

    step: Function
    steps_per_execution: Callable[[], int]
    # Joins the outputs of several steps. Without it, those of the last are returned.
    concatenate: Callable[[list[Any]], Any] | None

    def __call__(self, source: Any) -> Any:
        if isinstance(source, list) and source and isinstance(source[0], Stretch):
            source = source[0]
        if isinstance(source, Stretch):
            return source.outputs(self)
        limit = self.steps_per_execution()
        if isinstance(source, Feed):
            outputs = self._run_feed(source, limit)
        else:
            batches = source if isinstance(source, list) else _take(source, limit)
            outputs = [self.step(without_optionals(batch)) for batch in batches]
        if not outputs:
            raise StopIteration
        if (join := self.concatenate) and len(outputs) > 1:
            return tf.nest.map_structure(lambda *parts: join(list(parts)), *outputs)
        return outputs[-1]

    def _run_feed(self, feed: Feed, limit: int) -> list[Any]:
        outputs = []
        try:
            while limit > 0:
                count, output = feed.run(self.step, limit, keep_all=self.concatenate is not None)
                outputs.append(output)
                limit -= count
        except StopIteration:
            pass
        return outputs


def _take(iterator: Any, count: int) -> Iterator[Any]:
    with contextlib.suppress(StopIteration):
        for _ in range(count):
            yield _core.next_input(iterator)
