"""The step with which tf-keras finds that the data has ended.

tf-keras fetches each batch inside the graph of its step. When the fetch fails, TensorFlow still
runs every op that does not wait for the batch: the optimiser counts a step and decays the weights,
and a dropout of a fixed shape draws a mask. Later steps depend on that, so it happens here too.
"""

from __future__ import annotations

import warnings
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import auto_control_deps

from headrace._keras.steps import model_function
from headrace._tensorflow.bridge import EagerTensor
from headrace._tensorflow.graphs import PYTHON_OPS
from headrace._tensorflow.program import Program
from headrace._tensorflow.state_ops import reachable_ops
from headrace._tensorflow.trace import is_variable_handle, read_variable
from headrace._types import Error

_WRITES = frozenset(
    {"AssignAddVariableOp", "AssignSubVariableOp", "AssignVariableOp", "RngReadAndSkip"}
)
_DRAWS = auto_control_deps.LEGACY_RANDOM_OPS
# Ops with effects that cannot be taken back.
_IRREVERSIBLE = ("Print", "Write", "LookupTableInsert", "IteratorGetNext", *PYTHON_OPS)


class StepWithoutBatch:
    """The effects of one traced step that do not depend on its batch."""

    def __init__(self, model: Any, program: Program) -> None:
        self._program = program
        self._name = model.name
        concrete = program.concrete
        graph = concrete.graph
        batch = graph.inputs[: len(graph.inputs) - len(concrete.captured_inputs)]
        self._shapes = [x.shape if x.shape.rank else () for x in batch]

        waiting = {placeholder.op for placeholder in batch}
        for op in graph.get_operations():
            if any(x.op in waiting for x in op.inputs) or not waiting.isdisjoint(op.control_inputs):
                waiting.add(op)
        free = [op for op in graph.get_operations() if op not in waiting]
        writes = [op.name for op in free if op.type in _WRITES]
        self._write = writes and model_function("last_step", model, _part_of(concrete, writes))

        ops = list(reachable_ops(graph))
        self._free_draws = sum(op.type in _DRAWS for op in free)
        self._all_draws = sum(op in _DRAWS for op in ops)
        self._is_reversible = not any(op.startswith(_IRREVERSIBLE) for op in ops)

    def run(self, inputs: list[Any], draws: bool) -> None:
        """`inputs` are those of any earlier step. Without `draws`, random streams stay put."""
        if draws and self._free_draws and _is_seeded(self._program.concrete.graph):
            self._draw(inputs)
        if self._write:
            self._write()

    def _draw(self, inputs: list[Any]) -> None:
        """Advances the random ops' streams, by running a step and then restoring the variables.

        A stream belongs to the step's program, so only a call of that program can advance it.
        """
        if self._free_draws < self._all_draws:
            # An op whose shape comes from the batch draws nothing for an empty one.
            inputs = [
                x[tuple(slice(0 if size is None else None) for size in shape)]
                for x, shape in zip(inputs, self._shapes)
            ]
        if not (self._is_reversible and self._run_and_undo(inputs)):
            warnings.warn(
                f"headrace cannot repeat the step with which {self._name} finds its data at an end,"
                " so later random draws differ from tf-keras's; steps_per_epoch avoids that step",
                RuntimeWarning,
                stacklevel=2,
            )

    def _run_and_undo(self, inputs: list[Any]) -> bool:
        captures = self._program.concrete.captured_inputs
        handles = [x for x in captures if isinstance(x, EagerTensor) and is_variable_handle(x)]
        values = [read_variable(handle).numpy() for handle in handles]
        try:
            self._program(inputs)
        except (Error, tf.errors.OpError):
            return False
        finally:
            for handle, value in zip(handles, values):
                tf.raw_ops.AssignVariableOp(resource=handle, value=value)
        return True


def _is_seeded(graph: Any) -> bool:
    """Whether any random op has a seed. If none has, a skipped draw cannot be noticed."""
    draws = (op for op in graph.get_operations() if op.type in _DRAWS)
    return any(op.get_attr("seed") or op.get_attr("seed2") for op in draws)


def _part_of(concrete: Any, names: list[str]) -> Any:
    """A function of no arguments that runs some ops of a trace, and what they need."""
    graph = concrete.graph
    kept = set(names)
    for op in reversed(graph.get_operations()):
        if op.name in kept:
            kept.update(x.op.name for x in op.inputs)
            kept.update(earlier.name for earlier in op.control_inputs)
    whole = graph.as_graph_def()
    nodes = [node for node in whole.node if node.name in kept]
    part = type(whole)(node=nodes, library=whole.library, versions=whole.versions)
    captures = [(value, inner.name) for value, inner in graph.captures if inner.op.name in kept]

    def run_part() -> None:
        outer = tf.compat.v1.get_default_graph()
        inputs = {name: outer.capture(value) for value, name in captures}
        tf.graph_util.import_graph_def(part, inputs)

    return run_part
