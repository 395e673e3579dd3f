"""Finds the outputs of a trace that an eager call would leave connected on a tape.

A model may return a layer's activations together with its predictions. Grad-CAM then asks for the
gradient of one output with respect to the other, which a tape can give only if the call is several
ops to it, cut at those activations.
"""

from __future__ import annotations

from typing import Any

from headrace._tensorflow.gradients import is_differentiable
from headrace._tensorflow.state_ops import ops_after, ops_behind


class OutputLinks:
    """How a trace's outputs relate to each other, by their positions.

    Attributes:
        inner: The outputs that others are computed from, each after those that it depends on.
        cuts: For each of those, the tensor of the graph that the later ops read.
        repeats: For an output that is the same tensor as an earlier one, that one.
        passed_on: For an output that is one of the graph's inputs, that input.
    """

    def __init__(self, graph: Any, outputs: list[Any], visible: int, watched: list[Any]) -> None:
        """The caller sees only the first `visible` outputs. `watched` has inputs of the graph."""
        self.repeats: dict[int, int] = {}
        self.passed_on: dict[int, int] = {}
        inputs = {id(x): i for i, x in enumerate(graph.inputs)}
        firsts: dict[int, int] = {}
        distinct: dict[int, Any] = {}
        for k, output in enumerate(outputs if visible else ()):
            if not is_differentiable(output):
                continue
            # A trace wraps each tensor that it returns in one Identity op.
            value = output.op.inputs[0] if output.op.type == "Identity" else output
            if id(value) in inputs:
                self.passed_on[k] = inputs[id(value)]
            elif firsts.setdefault(id(value), k) != k:
                self.repeats[k] = firsts[id(value)]
            else:
                distinct[k] = value

        self.inner: list[int] = []
        if len(distinct) > 1:
            reached = ops_after(watched)
            behind = ops_behind([y.op for y in distinct.values()], only_values=True)
            read = {id(x) for op in behind for x in op.inputs}
            self.inner = [
                k for k, y in distinct.items() if k < visible and id(y) in read and y.op in reached
            ]
            self.inner.sort(key=lambda k: distinct[k].op._id)
        self.cuts = [distinct[k] for k in self.inner]

    def can_cut(self) -> bool:
        """TensorFlow stops a gradient at a whole op, so no other result of that op may be used."""
        results = ((cut, y) for cut in self.cuts for y in cut.op.outputs)
        return not any(
            y is not cut and is_differentiable(y) and y.consumers() for cut, y in results
        )
