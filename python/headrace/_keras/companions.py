"""Runs the optimiser, the loss and the metrics of an eager training loop on headrace.

Keras spends more time on their dozens of small eager ops than headrace does on a small model. So
where a loop's model has run on headrace, a call of one of Keras's own such objects is traced too.
In any doubt Keras runs it as always, which is no fallback: the user has asked only for the model.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context, record

from headrace._keras.call_arguments import Arguments
from headrace._keras.call_trace import CallTrace, came_from_headrace
from headrace._keras.flavour import Flavour
from headrace._keras.survey import HelperSurvey, Survey
from headrace._tensorflow import strategies
from headrace._tensorflow.bridge import EagerTensor
from headrace._tensorflow.program import is_mirrored
from headrace._tensorflow.tapes import Unrecordable
from headrace._types import Error

# Each change of an attribute or a shape costs a trace, which is worth about twenty eager calls. An
# object that keeps changing gets no more than this.
_MOST_TRACES = 8
_STATE = "_headrace"


class _Replays:
    """The traces of one object. A copy of the object does not inherit them."""

    def __init__(self) -> None:
        self.survey: Survey | None = None
        self.traces: dict[Hashable, CallTrace | None] = {}
        self.traces_left = _MOST_TRACES

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


class _LeftToKeras(Exception):
    """Nothing has run."""


class Companions:
    """The hooks on one Keras package's optimisers, losses and metrics."""

    def __init__(self, flavour: Flavour) -> None:
        self._flavour = flavour
        for kind, name in flavour.scoring_methods:
            setattr(kind, name, self._hook_score(getattr(kind, name)))
        kind, name = flavour.update_method
        hook = self._hook_apply if name == "apply" else self._hook_apply_gradients
        setattr(kind, name, hook(getattr(kind, name)))

    def _hook_score(self, plain: Callable[..., Any]) -> Callable[..., Any]:
        def run(owner: Any, given: tuple[Any, Any]) -> Any:
            return plain(owner, *given[0], **given[1])

        @functools.wraps(plain)
        def score(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
            if any(map(came_from_headrace, (*args, *kwargs.values()))):
                try:
                    return self._replay(owner, run, (args, kwargs), plain)
                except _LeftToKeras:
                    pass
            return plain(owner, *args, **kwargs)

        return score

    def _hook_apply(self, plain: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(plain)
        def apply(optimizer: Any, grads: Any, trainable_variables: Any = None) -> Any:
            if type(grads) in (list, tuple) and isinstance(trainable_variables, list | tuple):
                if self._update(optimizer, plain, grads, trainable_variables):
                    return None
            return plain(optimizer, grads, trainable_variables)

        return apply

    def _hook_apply_gradients(self, plain: Callable[..., Any]) -> Callable[..., Any]:
        def apply(optimizer: Any, grads: Any, variables: Any) -> None:
            plain(optimizer, zip(grads, variables))

        @functools.wraps(plain)
        def apply_gradients(optimizer: Any, grads_and_vars: Any, *args: Any, **kwargs: Any) -> Any:
            if context.executing_eagerly() and not args and not kwargs:
                grads_and_vars = list(grads_and_vars)
                if grads_and_vars and self._update(optimizer, apply, *zip(*grads_and_vars)):
                    return optimizer.iterations
            return plain(optimizer, grads_and_vars, *args, **kwargs)

        return apply_gradients

    def _update(self, optimizer: Any, plain: Callable[..., Any], grads: Any, weights: Any) -> bool:
        """Applies the gradients on headrace, unless it returns False."""
        is_built = getattr(optimizer, "built", False) or getattr(optimizer, "_built", False)
        if not (is_built and context.executing_eagerly()) or record.could_possibly_record():
            return False
        if len(grads) != len(weights) or not all(map(_is_plain_weight_of_ours, weights)):
            return False
        if not all(x is None or type(x) in (EagerTensor, tf.IndexedSlices) for x in grads):
            return False
        parts = [(x.values, x.indices) if type(x) is tf.IndexedSlices else x for x in grads]
        weights = list(weights)

        def run(optimizer: Any, parts: list[Any]) -> None:
            grads = [
                tf.IndexedSlices(*x, tf.constant(list(weight.shape))) if type(x) is tuple else x
                for x, weight in zip(parts, weights)
            ]
            plain(optimizer, grads, weights)

        try:
            # The trace holds the weights, so their addresses stay their own.
            self._replay(optimizer, run, parts, tuple(map(id, weights)))
        except _LeftToKeras:
            return False
        return True

    def _replay(self, owner: Any, run: Callable[..., Any], given: Any, purpose: Hashable) -> Any:
        """Gives what `run(owner, given)` would. `purpose` tells apart the functions `run`."""
        flavour = self._flavour
        if not context.executing_eagerly() or strategies.place() or flavour.foreign_scope():
            raise _LeftToKeras
        if tf.config.functions_run_eagerly() or context.context().op_callbacks:
            raise _LeftToKeras
        arguments = Arguments((given,), {})
        if arguments.form is None:
            raise _LeftToKeras
        if vars(owner).get(_STATE) is None:
            # A loop may make a new loss for each step, so a first call is not worth a trace.
            vars(owner)[_STATE] = _Replays()
            raise _LeftToKeras
        replays: _Replays = vars(owner)[_STATE]
        key = purpose, arguments.form, flavour.settings(), *arguments.shapes
        if not self._is_pure(owner, replays):
            raise _LeftToKeras
        if key not in replays.traces and replays.traces_left > 0:
            replays.traces_left -= 1
            replays.traces[key] = self._trace(owner, run, arguments)
            self._is_pure(owner, replays)  # It drops the trace if that has changed an attribute.
        if (trace := replays.traces.get(key)) is None:
            raise _LeftToKeras
        try:
            return trace(arguments.tensors)
        except (Unrecordable, Error):  # A failed call has written nothing. Keras words the error.
            raise _LeftToKeras from None

    def _is_pure(self, owner: Any, replays: _Replays) -> bool:
        """Also drops the traces that a change of the object has outdated."""
        if replays.traces_left == 0 and not replays.traces:
            return False
        if replays.survey is None or not replays.survey.untouched():
            survey = HelperSurvey(owner, self._flavour)
            if replays.survey is None or not survey.agrees_with(replays.survey):
                replays.traces.clear()
            replays.survey = survey
        return replays.survey.obstacle is None

    @staticmethod
    def _trace(owner: Any, run: Callable[..., Any], arguments: Arguments) -> CallTrace | None:
        try:
            trace = CallTrace(owner, run, arguments, list(arguments.shapes), is_model=False)
            return None if trace.hidden_state() else trace
        except Exception:  # Whatever cannot be traced may still run eagerly.
            return None


def _is_plain_weight_of_ours(weight: Any) -> bool:
    """Whether a trace on headrace uses a variable, and its update runs none of a user's code."""
    variable = getattr(weight, "_value", weight)
    handle = getattr(variable, "_handle", None)
    if type(handle) is not EagerTensor or not is_mirrored(handle):
        return False
    return weight.constraint is None and not getattr(weight, "overwrite_with_gradient", False)
