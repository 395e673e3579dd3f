"""`headrace.function`: a tf.function whose eager calls run on headrace."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context, record
from tensorflow.python.eager.polymorphic_function import function_type_utils
from tensorflow.python.ops.op_selector import UnliftableError
from tensorflow.python.saved_model import save_context
from tensorflow.python.util import tf_decorator

from headrace import _core
from headrace._data.caches import give_those_in
from headrace._data.hooks import describe_datasets
from headrace._data.runner import DataRunner
from headrace._notices import Owner, ledger, report_fallback
from headrace._precision import PrecisionChoice, choose_precision
from headrace._tensorflow import bridge, strategies, tapes
from headrace._tensorflow.call_key import CallKeys, conversions, convert, same_inputs
from headrace._tensorflow.program import Program
from headrace._tensorflow.strategies import within_our_trace
from headrace._tensorflow.trace import Trace, standalone_model

Trace.data_runner = DataRunner
Program.hand_over_caches = give_those_in
describe_datasets()

_MOST_CALL_KEYS = 1024
_UNSEEN: tuple[None, list[tuple[int, int]]] = None, []


@contextlib.contextmanager
def _tracing() -> Iterator[None]:
    strategies.sum_without_collectives()
    token = within_our_trace.set(True)
    try:
        yield
    finally:
        within_our_trace.reset(token)


def reason_to_defer() -> str | None:
    """Why TensorFlow must run a call that is made now, or None if headrace may."""
    if not context.executing_eagerly():
        return "it was called inside another trace"
    if not strategies.runs_here(tf.distribute.get_strategy()):
        return "it was called under a distribution strategy that is not for this process's CPUs"
    return None


class Function(bridge.PlainFunction):  # type: ignore[misc,valid-type]
    """Extends the class behind tf.function, so tracing, saving and methods work as usual."""

    _may_use_xla = False
    _precision = PrecisionChoice()
    _created_variables: Any
    # Asked after a first trace that has made variables: would a second one give the same graph?
    traces_alike: Callable[[], bool] | None = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._start()

    def _start(self) -> None:
        parameters = self._function_type.parameters.values()
        self._call_keys = CallKeys(
            [p.name for p in parameters if p.kind is not p.KEYWORD_ONLY],
            self.input_signature,
        )
        # For each kind of call, its program and the conversions that its leaves need.
        self._by_key: dict[Hashable, tuple[Program, list[tuple[int, int]]]] = {}
        self._by_trace: dict[int, Program] = {}
        self._has_deferred = False
        self._under_xla: Any = None
        self._owner = Owner("function", f"{self._name}()", id(self))

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()
        return {**state, "_by_key": {}, "_by_trace": {}, "_under_xla": None}

    def __get__(self, instance: Any, owner: Any) -> Any:
        # TensorFlow binds a method by making a new function from the arguments that it knows.
        bound = super().__get__(instance, owner)
        bound._precision = self._precision
        return bound

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._run_functions_eagerly:
            return super().__call__(*args, **kwargs)
        if reason := reason_to_defer():
            self._report_deferral(reason)
            with _tracing():
                return super().__call__(*args, **kwargs)
        program, inputs = self._resolve(args, kwargs)
        return tapes.call(program, inputs) if record.could_possibly_record() else program(inputs)

    def _initialize(self, args: Any, kwds: Any, add_initializers_to: Any = None) -> None:
        """TensorFlow traces again after making variables, which may take seconds for nothing."""
        super()._initialize(args, kwds, add_initializers_to)
        # With that list, the variables' initialisers run apart from the trace.
        if self._created_variables and add_initializers_to is not None:
            if self.traces_alike and self.traces_alike():
                self._created_variables.clear()

    def _clone(self, python_function: Callable[..., Any] | None) -> Any:
        """MirroredStrategy's `run` calls a copy of a function, with all the replicas inside it."""
        clone = super()._clone(python_function)
        clone.__class__ = type(self)
        clone._start()
        clone._precision, clone._owner = self._precision, self._owner
        return clone

    def get_concrete_function(self, /, *args: Any, **kwargs: Any) -> Any:
        """As in tf.function. TensorFlow runs the result, and headrace that of `to_model`."""
        try:
            with _tracing():
                return super().get_concrete_function(*args, **kwargs)
        except Exception:
            # Only a function's first trace may make variables. If that one failed, reset the
            # function so that the next trace counts as the first.
            if not self._created_variables and not self.experimental_get_tracing_count():
                self._created_variables = self._variable_creation_config = None
            raise

    def experimental_get_compiler_ir(self, /, *args: Any, **kwargs: Any) -> Any:
        """As in tf.function: what XLA would make of the function, though headrace runs it."""
        if not self._may_use_xla:
            return super().experimental_get_compiler_ir(*args, **kwargs)
        # Any variables must be made by this function's trace, which then keeps track of them.
        self.get_concrete_function(*args, **kwargs)
        if self._under_xla is None:
            self._under_xla = super()._clone(None)
            self._under_xla._jit_compile = True
        with _tracing():
            return self._under_xla.experimental_get_compiler_ir(*args, **kwargs)

    @property
    def function_spec(self) -> Any:
        """As in tf.function. It keeps the author's `jit_compile`, also for a SavedModel."""
        jit_compile = self._may_use_xla or self._jit_compile
        return function_type_utils.FunctionSpec(
            self._function_type, self._default_values, False, self._name, jit_compile
        )

    def to_model(self, /, *args: Any, **kwargs: Any) -> _core.Model:
        """The trace for these arguments, or `tf.TensorSpec`s, as a Model that needs no TensorFlow.

        Its inputs are named after the parameters. Its outputs are the keys of a returned dict, or
        else `output_0` and so on. It has its own variables, which start from the current values.
        """
        concrete = self.get_concrete_function(*args, **kwargs)
        placeholders = concrete.graph.inputs[: -len(concrete.captured_inputs) or None]
        arguments: list[Any] = [None] * len(placeholders)
        if any(placeholder.dtype == tf.resource for placeholder in placeholders):
            arguments = self._flat_inputs(concrete, self._bind(args, kwargs))
        return standalone_model(concrete, arguments, self._precision)

    def _lookup(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Program | None, list[Any]]:
        """The program and the flat inputs of a call, if one like it has been seen."""
        key, leaves = self._call_keys.split(args, kwargs, strategies.place())
        program, wanted = self._by_key.get(key, _UNSEEN)
        return None if wanted and not convert(leaves, wanted) else program, leaves

    def _resolve(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Program, list[Any]]:
        """The program and the flat inputs of a call. It traces if need be."""
        key, leaves = self._call_keys.split(args, kwargs, strategies.place())
        program, wanted = self._by_key.get(key, _UNSEEN)
        if program is not None and (not wanted or convert(leaves, wanted)):
            return program, leaves

        bound = self._bind(args, kwargs)
        try:
            concrete = self.get_concrete_function(*bound.args, **bound.kwargs)
        except UnliftableError:
            return self._first_trace(bound)
        inputs = self._flat_inputs(concrete, bound)
        program = self._program_of(concrete)
        captures_by_reference = bool(self._function_captures.capture_types)
        if key is not None and not captures_by_reference and same_inputs(leaves, inputs):
            if len(self._by_key) >= _MOST_CALL_KEYS:
                self._by_key.clear()
            self._by_key[key] = program, conversions(leaves, inputs)
        return program, inputs

    def _first_trace(self, bound: Any) -> tuple[Program, list[Any]]:
        """For a first call that makes variables out of its inputs, which only TensorFlow can do."""
        concrete = self._concrete_variable_creation_fn
        program = Program(concrete, self._owner, self._may_use_xla, self._precision)
        program.leave_to_tensorflow(None)
        return program, self._flat_inputs(concrete, bound)

    def _program_of(self, concrete: Any) -> Program:
        with self._lock:
            if id(concrete) not in self._by_trace:
                self._by_trace[id(concrete)] = Program(
                    concrete, self._owner, self._may_use_xla, self._precision
                )
            return self._by_trace[id(concrete)]

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return function_type_utils.canonicalize_function_inputs(
            args, kwargs, self._function_type, self._default_values, self._is_pure
        )

    @staticmethod
    def _flat_inputs(concrete: Any, bound: Any) -> list[Any]:
        function_type = concrete.function_type
        return list(function_type.unpack_inputs(function_type.bind(*bound.args, **bound.kwargs)))

    def _report_deferral(self, reason: str) -> None:
        # Within our own trace the call is inlined and compiled, and a save runs nothing.
        if self._has_deferred or within_our_trace.get() or save_context.in_save_context():
            return
        # `headrace python` replaces every tf.function, so one that is traced inside TensorFlow's
        # own graphs, such as an input pipeline, is nothing to report.
        if ledger.enabled and not context.executing_eagerly():
            return
        report_fallback(self._owner.title, reason)
        self._has_deferred = True


class _XlaFunction(Function):
    """A function that was given `jit_compile=True`.

    This is a subclass and not an attribute, because TensorFlow binds a method by making a new
    object of the same class, which would lose the attribute.
    """

    _may_use_xla = True


def decorator(
    input_signature: Any = None,
    autograph: bool = True,
    jit_compile: bool | None = None,
    reduce_retracing: bool = False,
    experimental_implements: Any = None,
    experimental_autograph_options: Any = None,
    experimental_attributes: Any = None,
    experimental_relax_shapes: bool | None = None,
    experimental_compile: bool | None = None,
    experimental_follow_type_hints: bool | None = None,
    *,
    precision: str | None = None,
    keep: str | Iterable[str] = (),
) -> Callable[[Callable[..., Any]], Function]:
    """Takes the arguments of tf.function that follow the function itself, and two of `load`."""
    choice = choose_precision(precision, keep)
    del experimental_follow_type_hints  # TensorFlow ignores it too.
    asks_for_xla = experimental_compile if jit_compile is None else jit_compile
    kind = _XlaFunction if asks_for_xla else Function

    def decorate(python_function: Callable[..., Any]) -> Function:
        function = kind(
            python_function,
            getattr(python_function, "__name__", "function"),
            input_signature=input_signature,
            autograph=autograph,
            jit_compile=None if asks_for_xla else asks_for_xla,
            reduce_retracing=bool(reduce_retracing or experimental_relax_shapes),
            experimental_implements=experimental_implements,
            experimental_autograph_options=experimental_autograph_options,
            experimental_attributes=experimental_attributes,
        )
        function._precision = choice
        tf_decorator.make_decorator(python_function, function, decorator_name="tf.function")
        return function

    return decorate
