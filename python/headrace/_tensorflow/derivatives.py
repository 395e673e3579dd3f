"""Decides what a call under a tape must keep for its backward functions."""

from __future__ import annotations

import enum
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import auto_control_deps_utils

from headrace._tensorflow import gradients
from headrace._tensorflow.gradients import Backward, is_differentiable
from headrace._tensorflow.graphs import PYTHON_OPS
from headrace._tensorflow.output_links import OutputLinks
from headrace._tensorflow.state_ops import ops_after, ops_behind, reachable_ops
from headrace._tensorflow.trace import outputs_of


class Kept(enum.Enum):
    """How a value gets from a forward call to a backward one."""

    INPUT = "it is one of the call's inputs or captures"
    WEIGHT = "it is the value of one of those, a variable, and shares that variable's buffer"
    SAVED = "the forward program returns it"


class Derivatives:
    """The backward functions of a trace for some of its inputs, and what they need of a call.

    Attributes:
        sources: The positions of those inputs.
        links: The outputs that others are computed from, which are further sources.
        of_inner: A backward function for each of those. Its further sources are the earlier ones.
        targets: The positions of the other differentiable outputs.
        saved: The tensors that the forward program must return too.
        of_outputs: The backward function, unless nothing is differentiable.
        of_saved: The same for `saved_targets`. A second derivative reaches the inputs through the
            saved values, so a call that may have one records them as the outputs of a second op.
        recomputes: Whether the backward function runs the trace again.
    """

    def __init__(self, concrete: Any, sources: tuple[int, ...], eager_outputs: int) -> None:
        """`eager_outputs` is as in `tapes.call_recorded`."""
        self.concrete = concrete
        self._graph = concrete.graph
        self._inputs = [self._graph.inputs[i] for i in sources]
        self.sources = sources
        self.outputs = outputs_of(concrete)
        self.links = OutputLinks(self._graph, self.outputs, eager_outputs, self._inputs)
        self.of_inner: list[Backward] = []
        self.targets = [
            k
            for k, y in enumerate(self.outputs)
            if is_differentiable(y) and k not in self.links.inner
        ]
        self.saved: list[Any] = []
        self.saved_targets: list[int] = []
        self.of_outputs: Backward | None = None
        self.of_saved: Backward | None = None
        self.recomputes = False
        self._places = {id(x): (Kept.INPUT, i) for i, x in enumerate(self._graph.inputs)}

    def places_of(self, backward: Backward) -> list[tuple[Kept, int]]:
        """For each of its needs, a position among the inputs or else among the saved values."""
        return [self._places[id(x)] for x in backward.needs]

    def save_values(self, is_higher_order: bool) -> bool:
        """False if the gradient needs the lists that a loop keeps, or a branch's optionals."""
        if not (self.targets and self.sources):
            return True
        outputs = [self.outputs[k] for k in self.targets]
        cuts = self.links.cuts
        self.of_outputs = gradients.from_saved(self._graph, outputs, self._inputs, cuts)
        self.of_inner = [
            gradients.from_saved(self._graph, [self.outputs[k]], self._inputs, cuts[:n])
            for n, k in enumerate(self.links.inner)
        ]
        steady = _steady_inputs(self._graph)
        while new := self._needs_without_a_place():
            if any(x.dtype in (tf.variant, tf.resource) for x in new):
                return False
            for x in new:
                if x.op.type == "ReadVariableOp" and id(x.op.inputs[0]) in steady:
                    self._places[id(x)] = Kept.WEIGHT, steady[id(x.op.inputs[0])]
                else:
                    self._places[id(x)] = Kept.SAVED, len(self.saved)
                    self.saved.append(x)
            if not is_higher_order:
                break
            # The gradient of the saved values may need further values, which have a gradient too.
            reached = ops_after(self._inputs)
            targets = [
                k for k, x in enumerate(self.saved) if is_differentiable(x) and x.op in reached
            ]
            if targets != self.saved_targets:
                self.saved_targets = targets
                saved = [self.saved[k] for k in targets]
                self.of_saved = gradients.from_saved(self._graph, saved, self._inputs, cuts)
        return True

    def backwards(self) -> list[Backward]:
        return list(filter(None, (self.of_outputs, *self.of_inner, self.of_saved)))

    def _needs_without_a_place(self) -> list[Any]:
        needs = {id(x): x for backward in self.backwards() for x in backward.needs}
        return [x for x in needs.values() if id(x) not in self._places]

    def recompute(self) -> None:
        """Lists cannot leave a program, so the backward one makes them again from the inputs."""
        outputs = [self.outputs[k] for k in self.targets]
        self.of_outputs = gradients.from_inputs(self.concrete, outputs, self._inputs)
        self.saved, self.saved_targets, self.of_saved = [], [], None
        self.recomputes = True

    def of_some(self, chosen: tuple[int, ...]) -> Backward | None:
        """`of_outputs` for only those of its targets. None if it would need further values."""
        if self.recomputes or self.of_outputs is None:
            return None  # A trace that runs again is one op, whose outputs all take a gradient.
        outputs = [self.outputs[self.targets[n]] for n in chosen]
        kept = set(map(id, self.of_outputs.needs))
        some = gradients.from_saved(self._graph, outputs, self._inputs, self.links.cuts, kept)
        return some if kept.issuperset(map(id, some.needs)) else None

    def reach(self) -> list[set[int]] | None:
        """For each target, which of the sources it depends on. None if all depend on the same."""
        if len(self.targets) < 2:
            return None
        behind = [ops_behind([self.outputs[k].op], only_values=True) for k in self.targets]
        sources = [*self._inputs, *self.links.cuts]
        sets = [{n for n, x in enumerate(sources) if x.op in ops} for ops in behind]
        return None if all(one == sets[0] for one in sets) else sets


def _steady_inputs(graph: Any) -> dict[int, int]:
    """The positions of the resources that no call of a graph changes, by their placeholders' id."""
    if not PYTHON_OPS.isdisjoint(reachable_ops(graph)):
        return {}
    positions = auto_control_deps_utils.get_read_only_resource_input_indices_graph(graph)
    return {id(graph.inputs[i]): i for i in positions}
