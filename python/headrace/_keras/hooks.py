"""Hooks a Keras package's Model class, so that accelerated models take another path.

A model keeps its class and its configuration, so it saves, copies and pickles as a plain one. The
hooks pass every other model straight through.
"""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from headrace._keras.calls import Caller, within_accelerated_call
from headrace._keras.companions import Companions
from headrace._keras.flavour import Flavour
from headrace._keras.steps import Division, Loop, StepFunction, current_loop
from headrace._notices import report_fallback
from headrace._tensorflow.strategies import runs_here
from headrace._types import Error

_MODES = {"fit": "train", "evaluate": "test", "predict": "predict"}
_STATE = "_headrace"


class State:
    """What headrace keeps with a model. A copy of the model does not inherit it."""

    def __init__(self) -> None:
        # False for a model that has only been called from within an accelerated one.
        self.accelerated = False
        self.caller: Caller | None = None
        self.reported: set[str] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


def _state_of(model: Any) -> State:
    state: State | None = vars(model).get(_STATE)
    if state is None:
        state = vars(model)[_STATE] = State()
    return state


class Hooks:
    """The hooks of one Keras package."""

    def __init__(self, flavour: Flavour) -> None:
        self.everything = False
        self._division: Division | None = None
        self._flavour = flavour
        flavour.hook_data()
        Companions(flavour)
        trainer = flavour.trainer_class
        for method, mode in _MODES.items():
            maker = f"make_{mode}_function"
            setattr(trainer, maker, self._hook_maker(getattr(trainer, maker), mode))
            setattr(trainer, method, self._hook_loop(getattr(trainer, method), mode))
        flavour.model_class.__call__ = self._hook_call(flavour.model_class.__call__)

    def divide(self, division: Division) -> None:
        """Shares the steps of every later `fit` and `evaluate` with other processes."""
        self._division = division

    def adopt(self, model: Any) -> State:
        """Accelerates a model, and drops the step functions that Keras has made for it."""
        state = _state_of(model)
        if not state.accelerated:
            state.accelerated = True
            for mode in _MODES.values():
                vars(model)[f"{mode}_function"] = None
        return state

    def _state(self, model: Any) -> State | None:
        """The state of a model that is accelerated, or else None."""
        state = self.adopt(model) if self.everything else vars(model).get(_STATE)
        return state if state is not None and state.accelerated else None

    def _takes_steps(self, model: Any) -> bool:
        """Whether headrace runs a model's steps. If the model is accelerated, it says why not."""
        state = self._state(model)
        if state is None:
            return False
        if tf.config.functions_run_eagerly():
            if self._division:
                self._division.refuse(model, "functions are set to run eagerly")
            return False
        if model.run_eagerly:
            reason = "it was compiled with run_eagerly=True"
        elif not (runs_here(tf.distribute.get_strategy()) and runs_here(model.distribute_strategy)):
            reason = "it uses a distribution strategy that is not for this process's CPUs"
        else:
            return True
        self._report(model, state, reason)
        return False

    def _report(self, model: Any, state: State, reason: str) -> None:
        if self._division:
            self._division.refuse(model, reason)
        if reason not in state.reported:
            report_fallback(f"the steps of {model.name}", reason)
            state.reported.add(reason)

    def _hook_maker(self, plain: Callable[..., Any], mode: str) -> Callable[..., Any]:
        name = f"{mode}_function"

        @functools.wraps(plain)
        def make_function(model: Any, force: bool = False) -> Any:
            if not self._takes_steps(model):
                if isinstance(getattr(model, name, None), StepFunction):
                    force = True
                return plain(model, force=force)
            if force or getattr(model, name) is None:
                division = None if mode == "predict" else self._division
                vars(model)[name] = self._flavour.step_function(model, mode, division)
            return getattr(model, name)

        return make_function

    def _hook_loop(self, plain: Callable[..., Any], mode: str) -> Callable[..., Any]:
        position = list(inspect.signature(plain).parameters).index("callbacks") - 1

        @functools.wraps(plain)
        def run_loop(model: Any, *args: Any, **kwargs: Any) -> Any:
            loop = None
            if self._takes_steps(model) and self._has_our_steps(model):
                callbacks = args[position] if len(args) > position else kwargs.get("callbacks")
                is_watched = self._any_watches(callbacks, mode)
                if self._division and mode != "predict":
                    callbacks = self._division.start_loop(model, mode, callbacks, is_watched)
                    is_watched = self._any_watches(callbacks, mode)
                    if len(args) > position:
                        args = (*args[:position], callbacks, *args[position + 1 :])
                    else:
                        kwargs["callbacks"] = callbacks
                loop = Loop(model, mode, unwatched=not is_watched)
            token = current_loop.set(loop)
            try:
                return plain(model, *args, **kwargs)
            finally:
                current_loop.reset(token)

        return run_loop

    def _has_our_steps(self, model: Any) -> bool:
        """False if the model makes its own step functions, which need a real tf.data iterator."""
        for mode in _MODES.values():
            maker = f"make_{mode}_function"
            ours = getattr(self._flavour.trainer_class, maker)
            if getattr(getattr(model, maker), "__func__", None) is not ours:
                self._report(model, vars(model)[_STATE], f"it overrides {maker}")
                return False
            if not isinstance(getattr(model, f"{mode}_function"), StepFunction | None):
                return False
        return True

    def _any_watches(self, callbacks: Any, mode: str) -> bool:
        if hasattr(callbacks, "callbacks"):
            if type(callbacks).__name__ != "CallbackList":
                return True
            callbacks = callbacks.callbacks
        listed = tf.nest.flatten(callbacks) if callbacks else []
        return any(self._flavour.watches_batches(callback, mode) for callback in listed)

    def _hook_call(self, template: Callable[..., Any]) -> Callable[..., Any]:
        plain = self._flavour.plain_call()

        @functools.wraps(template)
        def call(model: Any, /, *args: Any, **kwargs: Any) -> Any:
            state = self._state(model)
            if state is None and within_accelerated_call.get():
                state = _state_of(model)
            if state is None or not tf.executing_eagerly():
                return plain(model, *args, **kwargs)
            if state.caller is None:
                state.caller = Caller(model, self._flavour, plain)
            return state.caller(args, kwargs)

        return call


@functools.cache
def hooks_of(package: str) -> Hooks:
    """Hooks "keras" or "tf_keras", once."""
    if package == "tf_keras":
        from headrace._keras.legacy import TfKeras

        return Hooks(TfKeras())
    from headrace._keras.keras3 import Keras3

    return Hooks(Keras3())


def unusable(package: str) -> str | None:
    """Why an imported Keras package cannot be hooked, or None if it can."""
    module = sys.modules[package]
    version = module.__version__
    if package == "keras" and not (3, 3) <= tuple(map(int, version.split(".")[:2])) < (4, 0):
        return f"headrace works with Keras 3 (from 3.3) and tf-keras, and this is Keras {version}"
    if package == "keras" and (backend := module.backend.backend()) != "tensorflow":
        return f"headrace needs Keras's TensorFlow backend, and KERAS_BACKEND is {backend}"
    return None


def accelerate_model(model: Any) -> None:
    for package in ("keras", "tf_keras"):
        if isinstance(model, getattr(sys.modules.get(package), "Model", ())):
            if problem := unusable(package):
                raise Error(problem)
            hooks_of(package).adopt(model)
            return
    raise Error(
        f"accelerate takes a Keras model, not a {type(model).__name__}; use headrace.function for"
        " other TensorFlow code, and headrace.load for a saved model"
    )
