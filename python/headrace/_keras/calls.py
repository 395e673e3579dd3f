"""Runs `model(x)` on headrace, when that cannot be told from Keras's own eager call."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from headrace._keras.steps import model_function
from headrace._notices import report_fallback
from headrace._tensorflow.bridge import EagerTensor
from headrace._tensorflow.function import reason_to_defer
from headrace._tensorflow.program import Program
from headrace._types import Error, ErrorCode

# Attributes that training sets on a model, and that its `call` does not read.
_BOOKKEEPING = frozenset(
    "history stop_training stop_evaluating stop_predicting train_function test_function"
    " predict_function train_tf_function _eval_epoch_iterator _eval_data_handler _called"
    " _self_setattr_tracking _headrace".split()
)
_MISSING = object()


class Attributes:
    """The attributes of a model's layers at one time. A trace has their values built in."""

    def __init__(self, model: Any) -> None:
        layers = list(model._flatten_layers())
        self._layers = [(vars(layer), dict(vars(layer))) for layer in layers]
        self._lists = [
            (value, len(value))
            for layer in layers
            for name, value in vars(layer).items()
            if isinstance(value, list) and not name.startswith("_")
        ]

    def untouched(self) -> bool:
        """A quick check that may be false though nothing that matters has changed."""
        return (
            all(
                len(now) == len(then) and all(map(operator.is_, now.values(), then.values()))
                for now, then in self._layers
            )
            and not self.lists_changed()
        )

    def lists_changed(self) -> bool:
        return any(len(value) != length for value, length in self._lists)

    def changed(self) -> set[str]:
        """The names of the attributes that have another value now."""
        return {
            name
            for now, then in self._layers
            for name in (now.keys() | then.keys()) - _BOOKKEEPING
            if not _same(now.get(name, _MISSING), then.get(name, _MISSING))
        }

    def restore_public(self) -> None:
        for now, then in self._layers:
            now.update({name: value for name, value in then.items() if not name.startswith("_")})
        for value, length in self._lists:
            while len(value) > length:
                value.pop()


def _same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and isinstance(a, int | float | str) and a == b)


def _mask_of(tensor: Any) -> Any:
    return getattr(tensor, "_keras_mask", None)


def _is_plain_input(leaf: Any) -> bool:
    return type(leaf) is np.ndarray or (type(leaf) is EagerTensor and _mask_of(leaf) is None)


class Caller:
    """The eager calls of one model."""

    def __init__(self, model: Any, plain_call: Callable[..., Any]) -> None:
        self._model = model
        self._plain_call = plain_call
        self._left_to_keras = False
        self._relaxes_shapes = True
        self._has_deferred = False
        self._attributes: Attributes
        self._forget_traces()

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._applies(args, kwargs):
            if not self._attributes.untouched():
                if self._attributes.changed() or self._attributes.lists_changed():
                    self._forget_traces()
                self._attributes = Attributes(self._model)
            program, inputs = self._function._lookup(args, kwargs)
            if program is None:
                return self._trace_and_call(args, kwargs)
            return self._run(program, inputs, args, kwargs)
        return self._plain_call(self._model, *args, **kwargs)

    def _applies(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        if self._left_to_keras or not self._model.built or tf.config.functions_run_eagerly():
            return False
        inputs = args[0] if args else kwargs.get("inputs")
        if not (_is_plain_input(inputs) or all(map(_is_plain_input, tf.nest.flatten(inputs)))):
            return False
        if reason := reason_to_defer():
            if not self._has_deferred:
                report_fallback(self._function._owner.title, reason)
                self._has_deferred = True
            return False
        training = kwargs.get("training")
        return training is None or training is False

    def _forget_traces(self) -> None:
        def call(*args: Any, **kwargs: Any) -> Any:
            self._has_traced = True
            outputs = self._plain_call(self._model, *args, **kwargs)
            return outputs, [_mask_of(output) for output in tf.nest.flatten(outputs)]

        self._function = model_function("call", self._model, call, self._relaxes_shapes)
        self._attributes = Attributes(self._model)

    def _trace_and_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._has_traced = False
        was_relaxed = self._relaxes_shapes and self._function.experimental_get_tracing_count() > 0
        try:
            program, inputs = self._function._resolve(args, kwargs)
            obstacle = self._side_effect(program.concrete) if self._has_traced else None
        except Exception as error:  # Whatever cannot be traced may still run eagerly.
            obstacle = f"tracing it raised {type(error).__name__}"
        if obstacle is None:
            if self._has_traced:
                self._attributes = Attributes(self._model)
            return self._run(program, inputs, args, kwargs)
        self._attributes.restore_public()
        self._forget_traces()
        # If this raises, the mistake is the caller's, and the next call may be traced again.
        outputs = self._plain_call(self._model, *args, **kwargs)
        if was_relaxed:
            # That trace was to serve all the shapes so far. From now on each gets its own.
            self._relaxes_shapes = False
            self._forget_traces()
        else:
            report_fallback(self._function._owner.title, obstacle)
            self._left_to_keras = True
        return outputs

    def _run(
        self, program: Program, inputs: list[Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        try:
            return _with_masks(*program(inputs))
        except Error as error:
            if error.code is not ErrorCode.INVALID_ARGUMENT:
                raise
            failure = error
        # Keras checks shapes that a trace has left open, and has its own exception for them.
        self._plain_call(self._model, *args, **kwargs)
        raise failure

    def _side_effect(self, concrete: Any) -> str | None:
        """What the trace did in Python that each eager call would do again."""
        if names := sorted(n for n in self._attributes.changed() if not n.startswith("_")):
            return f"it sets the attribute {names[0]}"
        if self._attributes.lists_changed():
            return "it changes a list of its own"
        for layer in self._model._flatten_layers():
            for loss in (*layer._losses, *getattr(layer, "_eager_losses", ())):
                if getattr(loss, "graph", None) is concrete.graph:
                    return "it records losses"
        return None


def _with_masks(outputs: Any, masks: list[Any]) -> Any:
    if any(mask is not None for mask in masks):
        for output, mask in zip(tf.nest.flatten(outputs), masks):
            if mask is not None:
                output._keras_mask = mask
    return outputs
