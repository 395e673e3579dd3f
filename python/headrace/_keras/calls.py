"""Runs `model(x)` on headrace where the call is known to be pure, and leaves the rest to Keras."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.python.eager import context, record

from headrace._keras import stock
from headrace._keras.call_arguments import Arguments
from headrace._keras.call_trace import CallTrace, Shape
from headrace._keras.flavour import Flavour
from headrace._keras.survey import Survey
from headrace._notices import report_fallback
from headrace._tensorflow import strategies
from headrace._tensorflow.function import reason_to_defer
from headrace._tensorflow.tapes import Unrecordable
from headrace._types import Error, ErrorCode

_MOST_KEYS = 1024
_MOST_TRACES = 64

# Whether Keras is running the call of an accelerated model. The models inside it then count as
# accelerated too.
within_accelerated_call = contextvars.ContextVar("within_accelerated_call", default=False)


class _Replay(NamedTuple):
    trace: CallTrace
    # What the traced call wrote to Keras's call context, such as `training`. Each replay writes it
    # again, because later calls within the same enclosing layer read it.
    context_after: dict[str, Any]


class _Traces:
    """The traces of a model that stay valid until one of its layers changes.

    Calls are of one "kind" if they differ only in their tensors' sizes and values.
    """

    def __init__(self, survey: Survey) -> None:
        self.survey = survey
        self.by_call: dict[Hashable, _Replay] = {}
        self.by_signature: dict[Hashable, _Replay] = {}
        # For each kind, the shapes so far, with None where the sizes have differed.
        self.shapes: dict[Hashable, list[Shape]] = {}
        self.needing_sizes: set[Hashable] = set()
        self.refusals: dict[Hashable, str] = {}
        self.has_tried_building = False


class Caller:
    """The eager calls of one model."""

    def __init__(self, model: Any, flavour: Flavour, plain_call: Callable[..., Any]) -> None:
        self._model = model
        self._flavour = flavour
        self._plain_call = plain_call
        self._traces: _Traces | None = None
        self._reported: set[str] = set()

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        arguments = Arguments(args, kwargs)
        if arguments.form is None or not self._model.built or tf.config.functions_run_eagerly():
            return self._leave_to_keras(arguments)
        if reason := reason_to_defer():
            return self._leave_to_keras(arguments, reason)
        training = kwargs.get("training")
        if training is None:
            training = self._flavour.inherited_training()
        if training is not None and type(training) is not bool:
            return self._leave_to_keras(arguments)
        if context.context().op_callbacks:
            return self._leave_to_keras(arguments, "a debugger is watching each op")
        if scope := self._flavour.foreign_scope():
            return self._leave_to_keras(arguments, f"it was called under {scope}")

        traces = self._current_traces()
        kind = arguments.form, self._flavour.settings(), strategies.place()
        replay = traces.by_call.get((kind, *arguments.shapes))
        if replay is None:
            return self._first_call(traces, kind, arguments)
        return self._run(replay, arguments)

    def _current_traces(self) -> _Traces:
        traces = self._traces
        if traces is None or not traces.survey.untouched():
            survey = Survey(self._model, self._flavour)
            if traces is not None and survey.agrees_with(traces.survey):
                traces.survey = survey
            else:
                traces = self._traces = _Traces(survey)
        return traces

    def _first_call(self, traces: _Traces, kind: Hashable, arguments: Arguments) -> Any:
        """A call whose shapes have no trace yet."""
        if obstacle := traces.survey.obstacle or traces.refusals.get(kind):
            return self._leave_to_keras(arguments, obstacle)
        if not traces.has_tried_building and any(map(_needs_building, traces.survey.layers)):
            traces.has_tried_building = True
            return self._leave_to_keras(arguments)

        shapes = self._shapes_to_trace(traces, kind, arguments)
        replay = traces.by_signature.get((kind, *shapes)) or self._trace(kind, arguments, shapes)
        if isinstance(replay, str):
            # If this raises, the mistake is the caller's, and the next call may be traced again.
            outputs = self._leave_to_keras(arguments)
            traces = self._current_traces()
            if shapes != arguments.shapes:
                traces.needing_sizes.add(kind)
            else:
                traces.refusals[kind] = replay
                self._report(replay, arguments)
            return outputs
        _remember(traces.by_call, (kind, *arguments.shapes), replay, _MOST_KEYS)
        return self._run(replay, arguments)

    def _shapes_to_trace(
        self, traces: _Traces, kind: Hashable, arguments: Arguments
    ) -> list[Shape]:
        """Leaves a size open once it has varied, where that cannot change what the layers do.

        That is the batch size, and any other that the model's inputs declare as None. Sizes 0 and 1
        are never left open, because layers test for them to broadcast, to squeeze or to refuse.
        """
        layers = traces.survey.layers
        if kind in traces.needing_sizes or any(getattr(x, "stateful", False) for x in layers):
            return list(arguments.shapes)
        free_axes = {0}
        if not any(map(stock.reads_sizes, layers)):
            free_axes |= _undeclared_axes(self._model)
        seen = traces.shapes[kind] = [
            tuple(size if size == other else None for size, other in zip(shape, earlier))
            for shape, earlier in zip(arguments.shapes, traces.shapes.get(kind, arguments.shapes))
        ]
        return [
            tuple(
                None if varied[axis] is None and axis in free_axes and size > 1 else size
                for axis, size in enumerate(shape)
            )
            for shape, varied in zip(arguments.shapes, seen)
        ]

    def _trace(self, kind: Hashable, arguments: Arguments, shapes: list[Shape]) -> _Replay | str:
        """A new trace of the model as it is now, or the reason why there can be none."""
        call_context = self._flavour.call_context()
        context_before = dict(call_context)
        # A layer may set attributes in its first call, which outdates the trace, so it gets a
        # second try. If that call changes them again, the layer is not pure.
        for _ in range(2):
            traces = self._current_traces()
            survey = traces.survey
            if survey.obstacle:
                return survey.obstacle
            try:
                trace = CallTrace(self._model, self._plain_call, arguments, shapes)
                op = trace.hidden_state()
                problem = op and f"its {op} op would act differently in a trace"
            except Exception as error:  # Whatever cannot be traced may still run eagerly.
                problem = f"tracing it raised {type(error).__name__}"
            finally:
                context_after = dict(call_context)
                call_context.clear()
                call_context.update(context_before)
            if problem:
                survey.rewind_counters()
                return problem
            if self._current_traces() is traces:
                context_after.pop("entry_layer", None)
                replay = _Replay(trace, context_after)
                _remember(traces.by_signature, (kind, *shapes), replay, _MOST_TRACES)
                return replay
        return "each call changes an attribute of one of its layers"

    def _run(self, replay: _Replay, arguments: Arguments) -> Any:
        try:
            outputs = replay.trace(arguments.tensors)
        except Unrecordable as obstacle:
            return self._leave_to_keras(arguments, str(obstacle))
        except Error as error:
            if error.code is not ErrorCode.INVALID_ARGUMENT:
                raise
            failure = error
        else:
            if replay.context_after:
                self._flavour.call_context().update(replay.context_after)
            return outputs
        # Keras checks shapes that a trace has left open, and has its own exception for them.
        self._leave_to_keras(arguments)
        raise failure

    def _leave_to_keras(self, arguments: Arguments, reason: str | None = None) -> Any:
        if reason is not None:
            self._report(reason, arguments)
        token = within_accelerated_call.set(True)
        try:
            return self._plain_call(self._model, *arguments.args, **arguments.kwargs)
        finally:
            within_accelerated_call.reset(token)

    def _report(self, reason: str, arguments: Arguments) -> None:
        """Only the outermost model reports, since the models inside it are part of its call.

        A training call outside of any tape is no part of training, and is not worth a warning.
        """
        if arguments.kwargs.get("training") and not record.could_possibly_record():
            return
        if reason not in self._reported and not within_accelerated_call.get():
            report_fallback(f"{self._model.name}.call", reason)
            self._reported.add(reason)


def _needs_building(layer: Any) -> bool:
    """Such a layer's first call is left to Keras, as its initialisers may run a user's code."""
    return not getattr(layer, "built", True) and not hasattr(layer.build, "_is_default")


def _undeclared_axes(model: Any) -> set[int]:
    """The axes that are None in every input of a model that has them."""
    shapes = [tuple(x.shape) for x in getattr(model, "inputs", None) or () if x.shape]
    axes = range(max(map(len, shapes), default=0))
    return {axis for axis in axes if all(s[axis] is None for s in shapes if axis < len(s))}


def _remember(cache: dict[Hashable, _Replay], key: Hashable, replay: _Replay, most: int) -> None:
    if len(cache) >= most:
        cache.clear()
    cache[key] = replay
