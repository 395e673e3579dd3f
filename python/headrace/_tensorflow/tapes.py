"""Runs a trace under the caller's GradientTapes and ForwardAccumulators.

A call is one op to a tape. Its forward program returns the trace's outputs and the values that the
gradient reads. Its backward program is a trace like any other, so a tape that watches the backward
call gets second derivatives in the same way. An accumulator derives its tangents from those.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context, forwardprop_util, record
from tensorflow.python.ops import (
    gen_resource_variable_ops,
    gradients_util,
    handle_data_util,
    resource_variable_ops,
)

from headrace._precision import PrecisionChoice
from headrace._tensorflow import gradients
from headrace._tensorflow.bridge import EagerTensor
from headrace._tensorflow.derivatives import Derivatives, Kept
from headrace._tensorflow.gradients import Backward, is_differentiable
from headrace._tensorflow.program import Program
from headrace._tensorflow.state_ops import hidden_state
from headrace._tensorflow.trace import (
    is_fixed,
    is_variable_handle,
    read_variable,
)

_order_of = gradients_util.PossibleTapeGradientTypes
_HIGHER_ORDER = gradients_util.POSSIBLE_GRADIENT_TYPES_HIGHER_ORDER
# Building a gradient adds to the forward graph, which several threads may share.
_building = threading.RLock()
_LINKED = "one of its outputs is computed from another"


class Unrecordable(Exception):
    """Says why headrace cannot run a call under the present tapes. Nothing has run yet."""


def call(program: Program, inputs: list[Any]) -> Any:
    """Runs a trace, and leaves on the tapes what a tf.function would."""
    try:
        return call_recorded(program, inputs, eager_outputs=0)
    except Unrecordable as obstacle:
        reason, may_be_users = str(obstacle), obstacle.__cause__ is not None
    if not may_be_users:
        program.report_once(reason)
    results = program.run_in_tensorflow(inputs)  # It raises for an op that has no gradient.
    program.report_once(reason)
    return results


def call_recorded(program: Program, inputs: list[Any], eager_outputs: int) -> Any:
    """Runs a trace, and records it on any tapes that watch one of its inputs or variables.

    If the trace stands for eager ops, `eager_outputs` counts the flat outputs that the user sees,
    which come first. One of them may then have a gradient with respect to another, and an input
    whose outputs all lack a gradient gets None. With 0, the call is recorded as a tf.function's is.
    """
    if not record.could_possibly_record():
        return program(inputs)
    concrete = program.concrete
    for variable in concrete.graph.variables:
        resource_variable_ops.variable_accessed(variable)
    inputs = program.as_tensors(inputs)
    values = inputs + concrete.captured_inputs
    order = _order_of(values)
    if not order:
        return program(inputs)
    if program.is_left_to_tensorflow:
        return program.run_in_tensorflow(inputs)
    if program.under_tapes is None:
        program.under_tapes = _Variants(program, eager_outputs)
    forward: _Forward = program.under_tapes.forward_for(values, order == _HIGHER_ORDER)
    return forward.record(inputs, values)


class _Variants:
    """The forward programs of one trace, for each set of watched inputs and order of derivative."""

    def __init__(self, program: Program, eager_outputs: int) -> None:
        self._program = program
        self._eager_outputs = eager_outputs
        graph = program.concrete.graph
        self._hidden_state = hidden_state(graph)
        self._candidates = tuple(i for i, x in enumerate(graph.inputs) if is_differentiable(x))
        self._forwards: dict[tuple[tuple[int, ...], bool], _Forward | Unrecordable] = {}

    def forward_for(self, values: list[Any], is_higher_order: bool) -> _Forward:
        # Each program has random streams of its own, and so does each of TensorFlow's forward
        # functions. It has one for all sets of watched inputs, so then there must be one here.
        watched = self._candidates
        if self._hidden_state is None:
            watched = tuple([i for i in watched if _order_of([values[i]])])
        key = watched, is_higher_order
        if key not in self._forwards:
            with _building:
                if key not in self._forwards:
                    self._forwards[key] = self._build(values, *key)
        forward = self._forwards[key]
        if isinstance(forward, Unrecordable):
            raise Unrecordable(str(forward)) from forward.__cause__
        return forward

    def _build(
        self, values: list[Any], watched: tuple[int, ...], is_higher_order: bool
    ) -> _Forward | Unrecordable:
        try:
            derivatives = Derivatives(self._program.concrete, watched, self._eager_outputs)
            if not derivatives.links.can_cut():
                return Unrecordable(f"{_LINKED}, which is one of several results of an op")
            if not derivatives.save_values(is_higher_order):
                if derivatives.links.inner:
                    return Unrecordable(
                        f"{_LINKED}, and its gradient runs through a loop or a branch"
                    )
                if obstacle := self._hidden_state or _changing_resource(values):
                    return Unrecordable(
                        "its gradient runs through a loop or a branch, for which headrace would run"
                        f" it again, and its {obstacle} cannot be repeated"
                    )
                derivatives.recompute()
        except Exception as error:  # An op may have no gradient, or a custom one may raise.
            failure = Unrecordable(f"building its gradient raised {type(error).__name__}")
            failure.__cause__ = error
            return failure
        return _Forward(self._program, derivatives, self._eager_outputs)


def _changing_resource(values: list[Any]) -> str | None:
    resources = (x for x in values if x.dtype == tf.resource)
    are_known = all(is_variable_handle(x) or is_fixed(x) for x in resources)
    return None if are_known else "use of a mutable table or the like"


class _BackwardProgram:
    """A backward function as a tape calls it."""

    def __init__(self, forward: Program, derivatives: Derivatives, backward: Backward) -> None:
        owner = forward.owner._replace(title=f"the gradient of {forward.owner.title}")
        self._program = Program(backward.concrete, owner, forward.may_use_xla, PrecisionChoice())
        self.places = derivatives.places_of(backward)
        self._recomputed = derivatives if derivatives.recomputes else None
        self._forward, self._derivatives = forward, derivatives
        self._narrowed: dict[tuple[int, ...], _BackwardProgram | None] = {}

    def narrowed_to(self, chosen: tuple[int, ...]) -> _BackwardProgram | None:
        """The program for only some of the outputs, if there can be one.

        Zeros for the other outputs would cost time, and give NaN where one of those has overflowed.
        """
        with _building:
            if chosen not in self._narrowed:
                some = self._derivatives.of_some(chosen)
                self._narrowed[chosen] = (
                    _BackwardProgram(self._forward, self._derivatives, some) if some else None
                )
        return self._narrowed[chosen]

    def __call__(self, inputs: list[Any]) -> list[Any]:
        if context.executing_eagerly():
            return list(call(self._program, inputs))
        # `jacobian` traces the backward call, to vectorise it.
        self._program.report_once("it was called inside another trace, such as `jacobian`'s")
        if self._recomputed is not None:
            return self._trace_without_lists(self._recomputed, inputs)
        concrete = self._program.concrete
        return list(concrete._call_flat(inputs, concrete.captured_inputs))

    def _trace_without_lists(self, derivatives: Derivatives, inputs: list[Any]) -> list[Any]:
        """TensorFlow cannot vectorise a graph that makes lists, so the forward call runs now."""
        count = len(derivatives.targets)
        by_position = {i: x for (_, i), x in zip(self.places, inputs[count:])}
        values = [by_position[i] for i in range(len(by_position))]
        sources = [values[i] for i in derivatives.sources]
        with context.eager_mode(), tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(sources)
            outputs = gradients.differentiable_outputs(derivatives.concrete._call_flat(values, []))
        return list(tape.gradient(outputs, sources, inputs[:count]))


class _Forward(Program):
    """The trace with its saved values as further outputs."""

    def __init__(self, plain: Program, derivatives: Derivatives, eager_outputs: int) -> None:
        # Rounded layers would not be the ones that the gradient describes.
        super().__init__(
            plain.concrete, plain.owner, plain.may_use_xla, PrecisionChoice(), derivatives.saved
        )
        self._derivatives = derivatives
        self._of_outputs, self._of_saved = (
            backward and _BackwardProgram(plain, derivatives, backward)
            for backward in (derivatives.of_outputs, derivatives.of_saved)
        )
        self._of_inner = [_BackwardProgram(plain, derivatives, x) for x in derivatives.of_inner]
        self._weight_dtypes = {
            i: need.dtype
            for backward in derivatives.backwards()
            for need, (how, i) in zip(backward.needs, derivatives.places_of(backward))
            if how is Kept.WEIGHT
        }
        self._reach = derivatives.reach() if eager_outputs else None
        has_several_heads = sum(k < eager_outputs for k in derivatives.targets) > 1
        self._notes_arrivals = has_several_heads or self._reach is not None

    def _structured(self, outputs: list[Any]) -> Any:
        return _Flat(outputs)

    def record(self, inputs: list[Any], values: list[Any]) -> Any:
        """Runs a call. `values` has the inputs and then the captures."""
        derivatives, links = self._derivatives, self._derivatives.links
        sources = [values[i] for i in derivatives.sources]
        has_tangents = bool(forwardprop_util.pack_tangents(sources).indices)
        if has_tangents and links.inner:
            raise Unrecordable(f"{_LINKED}, under a ForwardAccumulator")
        kept = list(map(_kept_for_later, values)) if derivatives.recomputes else values
        results = self(inputs)
        if type(results) is not _Flat:
            return results  # TensorFlow has run the call, and recorded it.
        count = len(derivatives.outputs)
        outputs, saved = results[:count], results[count:]
        arrived: set[int] = set()

        def weight(position: int) -> Any:
            dtype = self._weight_dtypes[position]
            return gen_resource_variable_ops.read_variable_op(values[position], dtype)

        def op(backward: _BackwardProgram, targets: list[Any]) -> tuple[Any, ...]:
            needed = [
                saved[i] if how is Kept.SAVED else kept[i] if how is Kept.INPUT else weight(i)
                for how, i in backward.places
            ]
            reach, noted = (self._reach, arrived) if backward is self._of_outputs else (None, set())
            gradient = _Gradient(backward, targets, needed, has_tangents, reach, noted)
            return "HeadraceCall", targets, list(sources), gradient

        ops = []
        for k, backward in zip(links.inner, self._of_inner):
            ops.append(op(backward, [outputs[k]]))
            sources.append(outputs[k])
        if self._of_saved:
            ops.append(op(self._of_saved, [saved[k] for k in derivatives.saved_targets]))
        if self._of_outputs:
            ops.append(op(self._of_outputs, [outputs[k] for k in derivatives.targets]))
        _record_ops(ops, has_tangents)
        for n, k in enumerate(derivatives.targets if self._notes_arrivals else ()):
            outputs[k] = _watched_by(functools.partial(arrived.add, n), outputs[k])
        for k, first in links.repeats.items():
            outputs[k] = outputs[first]
        for k, position in links.passed_on.items():
            outputs[k] = values[position]
        return super()._structured(outputs)


def _record_ops(ops: list[tuple[Any, ...]], has_tangents: bool) -> None:
    if not has_tangents:
        for op in ops:
            record.record_operation(*op)
        return
    # An accumulator runs the backward function at once. A tape that is to differentiate that call
    # must already know where the saved values come from.
    for op in ops:
        record.record_operation_backprop_only(*op)
    for op in ops:
        record.record_operation_forwardprop_only(*op, None)


class _Flat(list[Any]):
    """The outputs and the saved values of a call that ran on headrace."""


class _Gradient:
    """What a tape keeps of one call, and calls with the gradients of `targets`."""

    def __init__(
        self,
        backward: _BackwardProgram,
        targets: list[Any],
        needed: list[Any],
        has_tangents: bool,
        reach: list[set[int]] | None,
        arrived: set[int],
    ) -> None:
        """`arrived` will hold the targets that get a gradient, and `reach` has their sources."""
        self._backward = backward
        self._types = [(y._shape_tuple(), y._datatype_enum()) for y in targets]
        self._needed = needed
        self._has_tangents = has_tangents
        self._reach = reach
        self._arrived = arrived

    def __call__(self, *arriving: Any) -> list[Any]:
        backward, needed = self._backward, self._needed
        arrived = tuple(sorted(self._arrived))
        self._arrived.clear()
        chosen: Sequence[int] = range(len(arriving))
        if 0 < len(arrived) < len(arriving) and context.executing_eagerly():
            if narrowed := backward.narrowed_to(arrived):
                by_place = dict(zip(backward.places, needed))
                backward, needed, chosen = narrowed, [by_place[x] for x in narrowed.places], arrived
        inputs = [_dense(arriving[n], self._types[n]) for n in chosen]
        inputs += [x.variable() if type(x) is _Snapshot else x for x in needed]
        results = backward(inputs)
        if self._has_tangents:  # An accumulator cannot differentiate IndexedSlices.
            results = [None if x is None else tf.convert_to_tensor(x) for x in results]
        if self._reach and arrived:
            reached = set().union(*(self._reach[n] for n in arrived))
            results = [x if n in reached else None for n, x in enumerate(results)]
        return results


def _dense(gradient: Any, shape_and_datatype: tuple[tuple[int, ...], int]) -> Any:
    if type(gradient) is EagerTensor:
        return gradient
    return tf.zeros(*shape_and_datatype) if gradient is None else tf.convert_to_tensor(gradient)


def _watched_by(on_gradient: Callable[[], None], tensor: Any) -> Any:
    """An equal tensor that tells when it gets a gradient. An op sees zeros for those with none."""
    with record.stop_recording():
        result = tf.identity(tensor)

    def backward(gradient: Any) -> list[Any]:
        on_gradient()
        return [gradient]

    record.record_operation("HeadraceOutput", [result], [tensor], backward, lambda x: [x])
    return result


class _Snapshot:
    """A variable as it was before a call. It shares the buffer until the variable is written."""

    def __init__(self, handle: Any) -> None:
        self._handle = handle
        with record.stop_recording():
            self._value = read_variable(handle)

    def variable(self) -> Any:
        """The handle of a new variable with that value, which tapes take for the original."""
        value = self._value
        with tf.init_scope():
            handle = tf.raw_ops.VarHandleOp(
                dtype=value.dtype, shape=value.shape, shared_name=context.anonymous_name()
            )
            handle_data_util.copy_handle_data(self._handle, handle)
            tf.raw_ops.AssignVariableOp(resource=handle, value=value)
        record.record_operation(
            "HeadraceSnapshot", [handle], [self._handle], lambda x: [x], lambda x: [x]
        )
        return handle


def _kept_for_later(value: Any) -> Any:
    return _Snapshot(value) if is_variable_handle(value) else value
