"""One trace of a pure model's call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from headrace._keras.call_arguments import Arguments, attachments
from headrace._keras.graph_ops import reachable_ops
from headrace._keras.steps import model_function
from headrace._tensorflow.graphs import is_table_op

Shape = tuple[int | None, ...]

# Ops that TensorFlow calls stateful, and that do in a trace just what they do eagerly. A random op
# with hidden state is not among them: an eager one draws from another stream.
_REPLAYABLE = frozenset(
    "Assert AssignAddVariableOp AssignSubVariableOp AssignVariableOp Case CheckNumerics If"
    " ReadVariableOp ResourceGather ResourceGatherNd RngReadAndSkip StatefulPartitionedCall"
    " VariableShape While".split()
)


class CallTrace:
    """Takes the tensors of `Arguments`, and returns what the model's eager call would."""

    def __init__(
        self, model: Any, plain_call: Callable[..., Any], example: Arguments, shapes: list[Shape]
    ) -> None:
        # For each tensor that is attached to an output: which output, and under what name.
        self._attached: list[tuple[int, str]] = []
        waiting = [example]

        def call(*tensors: Any) -> Any:
            args, kwargs = waiting[0].with_tensors(tensors)
            outputs = plain_call(model, *args, **kwargs)
            found = {
                (position, name): tensor
                for position, output in enumerate(tf.nest.flatten(outputs))
                for name, tensor in attachments(output)
            }
            self._attached = list(found)
            return (outputs, *found.values()) if found else outputs

        function = model_function("call", model, call)
        specs = [tf.TensorSpec(shape, x.dtype) for shape, x in zip(shapes, example.tensors)]
        self._program = function._program_of(function.get_concrete_function(*specs))
        waiting.clear()  # The trace must not keep its first inputs alive.

    def hidden_state(self) -> str | None:
        """An op of the trace that would not act as it does in an eager call."""
        ops = set(reachable_ops(self._program.concrete.graph))
        unknown = (op for op in sorted(ops - _REPLAYABLE) if not is_table_op(op))
        return next((op for op in unknown if _is_stateful(op)), None)

    def __call__(self, tensors: list[Any]) -> Any:
        results = self._program(tensors)
        if not self._attached:
            return results
        outputs, *extras = results
        flat = [outputs] if isinstance(outputs, tf.Tensor) else tf.nest.flatten(outputs)
        for (position, name), tensor in zip(self._attached, extras):
            setattr(flat[position], name, tensor)
        return outputs


def _is_stateful(op: str) -> bool:
    definition = op_def_registry.get(op)
    return definition is None or bool(definition.is_stateful)
