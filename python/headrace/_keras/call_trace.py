"""One trace of a pure model's call."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import record

from headrace._keras import eager_draws
from headrace._keras.call_arguments import Arguments, attachments
from headrace._keras.steps import model_function
from headrace._tensorflow import tapes
from headrace._tensorflow.bridge import EagerTensor
from headrace._tensorflow.program import Program
from headrace._tensorflow.state_ops import hidden_state
from headrace._tensorflow.trace import outputs_of

Shape = tuple[int | None, ...]

_MARK = "_headrace_made"


def came_from_headrace(value: Any) -> bool:
    """Whether a value is the output of a traced call that was made under a tape."""
    return type(value) is EagerTensor and _MARK in value.__dict__


class CallTrace:
    """Takes the tensors of `Arguments`, and returns what the model's eager call would."""

    def __init__(
        self,
        model: Any,
        plain_call: Callable[..., Any],
        example: Arguments,
        shapes: list[Shape],
        is_model: bool = True,
    ) -> None:
        """`is_model` is false for an optimiser or the like, which no summary counts."""
        # For each tensor that is attached to an output: which output, and under what name.
        self._attached: list[tuple[int, str]] = []
        # How many random ops take their seeds from a last input.
        self._draws = 0
        waiting = [example]

        def call(*tensors: Any) -> Any:
            args, kwargs = waiting[0].with_tensors(tensors)
            with eager_draws.drawing_from(tensors[-1]) if self._draws else contextlib.nullcontext():
                outputs = plain_call(model, *args, **kwargs)
            found = {
                (position, name): tensor
                for position, output in enumerate(tf.nest.flatten(outputs))
                for name, tensor in attachments(output)
            }
            self._attached = list(found)
            return (outputs, *found.values()) if found else outputs

        def trace(specs: list[Any]) -> Program:
            function = model_function("call", model, call)
            if not is_model:
                function._owner = function._owner._replace(kind="")
            return function._program_of(function.get_concrete_function(*specs))

        specs = [tf.TensorSpec(shape, x.dtype) for shape, x in zip(shapes, example.tensors)]
        self._program = trace(specs)
        self._draws = eager_draws.count_unseeded(self._program.concrete.graph)
        if self._draws:
            self._program = trace([*specs, tf.TensorSpec([self._draws, 3], tf.uint64)])
        self._own_outputs = len(outputs_of(self._program.concrete)) - len(self._attached)
        waiting.clear()  # The trace must not keep its first inputs alive.

    def hidden_state(self) -> str | None:
        """An op of the trace that would not act as it does in an eager call."""
        return hidden_state(self._program.concrete.graph)

    def __call__(self, tensors: list[Any]) -> Any:
        """Raises `tapes.Unrecordable` if only Keras can run the call."""
        if self._draws:
            tensors = [*tensors, eager_draws.next_seeds(self._draws)]
        results = tapes.call_recorded(self._program, tensors, self._own_outputs)
        is_recorded = record.could_possibly_record()
        if not (self._attached or is_recorded):
            return results
        outputs, *extras = results if self._attached else (results,)
        flat = [outputs] if type(outputs) is EagerTensor else tf.nest.flatten(outputs)
        for output in flat if is_recorded else ():
            if type(output) is EagerTensor:
                setattr(output, _MARK, True)
        for (position, name), tensor in zip(self._attached, extras):
            setattr(flat[position], name, tensor)
        return outputs
