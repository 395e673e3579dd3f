"""Runs one trace: on headrace if it can, and in TensorFlow if not."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import tensorflow as tf
from tensorflow.python.eager import context

from headrace import _core
from headrace._notices import Owner, ledger, report_fallback, report_missing_ops, strict
from headrace._precision import PrecisionChoice
from headrace._tensorflow import bridge
from headrace._tensorflow.fallback import OpRunner
from headrace._tensorflow.file_schemes import IN_TENSORFLOW, met_a_scheme
from headrace._tensorflow.trace import Trace, outputs_of, read_variable, variable_dtype
from headrace._threads import adopt_tensorflow_threads
from headrace._types import Error, ErrorCode

_OUR_FAULT = (ErrorCode.UNIMPLEMENTED, ErrorCode.INTERNAL)
_ONLY_XLA_HAS_IT = re.compile("No (registered .*)?OpKernel|Unsupported algorithm|counter must")
# Below this many variables, one op for each is cheaper than one function for all.
_FEWEST_ASSIGNED_AT_ONCE = 4


def _mirror_of(handle: Any) -> _core.Mirror:
    """The mirror that traces share to read a variable. It lives as long as the handle.

    A mirror is the engine's counterpart of a TensorFlow variable, brought up to date at each call.
    """
    mirror: _core.Mirror = handle.__dict__.setdefault("_headrace_mirror", _core.Mirror())
    return mirror


def is_mirrored(handle: Any) -> bool:
    """Whether any trace on headrace has used the variable behind a handle."""
    return "_headrace_mirror" in handle.__dict__


def _use_of(trace: Trace, position: int) -> tuple[_core.Mirror, _core.VariableUse]:
    """The mirror that a trace has for one of its variables, and how it uses that."""
    handle = trace.values[position]
    datatype = variable_dtype(handle).as_datatype_enum
    # Another variable may be passed at each call, so such a position shares no mirror.
    shared = None if trace.varies(position) else _mirror_of(handle)
    if position in trace.written:
        own, update = _core.Mirror(), trace.uses[position].update
        return own, _core.VariableUse(own, datatype, update, shared)
    mirror = shared or _core.Mirror()
    return mirror, _core.VariableUse(mirror, datatype, None, None)


def _seed_epoch() -> object:
    """An object that `tf.random.set_seed` replaces."""
    return getattr(context.context(), "_rng", None)


class Program:
    """A concrete function that takes flat inputs and returns structured outputs."""

    # Gives TensorFlow what headrace has cached of the datasets among some tensors. The functions of
    # a dataset are programs in turn, so function.py supplies it.
    hand_over_caches: ClassVar[Callable[[list[Any]], None]]

    def __init__(
        self,
        concrete: Any,
        owner: Owner,
        may_use_xla: bool,
        precision: PrecisionChoice,
        saved: Sequence[Any] = (),
    ) -> None:
        """`saved` has tensors of the graph that the engine is to return after the outputs."""
        self._saved = saved
        self._precision = precision
        self.concrete = concrete
        self.owner = owner
        self.may_use_xla = may_use_xla
        self._under_xla: Callable[..., Any] | None = None
        self._native: _core.Program | None = None
        self.is_left_to_tensorflow = False
        self._reported: set[str] = set()
        # What tapes.py keeps for this trace.
        self.under_tapes: Any = None
        # Whether a call has succeeded on headrace. Until one has, TensorFlow checks each error.
        self._proven = False
        self._returns_tensor = isinstance(concrete.function_type.output, tf.TensorSpec)
        dtypes = [output.dtype for output in (*outputs_of(concrete), *saved)]
        self._quantized_outputs = dtypes if any(dtype.is_quantized for dtype in dtypes) else None
        self._runner = OpRunner(confined=False, title=owner.title)

    def leave_to_tensorflow(self, reason: str | None) -> None:
        """Makes TensorFlow run all later calls, and says why unless `reason` is None."""
        if reason is not None:
            report_fallback(self.owner.title, reason)
        self._native = None
        self.is_left_to_tensorflow = True

    def report_once(self, reason: str) -> None:
        """Says why TensorFlow runs one call, unless that has been said of an earlier one."""
        if reason not in self._reported:
            report_fallback(self.owner.title, reason)
            self._reported.add(reason)

    @property
    def can_loop(self) -> bool:
        """Whether `run_batches` and `run_stream` may be tried."""
        if self._native is None or self._writes_around_python:
            return False
        return self._proven and self._plain and not _core.visiting()

    @functools.cached_property
    def outputs_concatenate(self) -> bool:
        """Whether the outputs of any two calls can be joined along their first axis."""
        return all(
            isinstance(output, tf.Tensor)
            and output.dtype != tf.string
            and output.shape.rank
            and output.shape[1:].is_fully_defined()
            for output in tf.nest.flatten(self.concrete.structured_outputs)
        )

    def __call__(self, inputs: list[Any]) -> Any:
        consumed, python_calls = self._runner.consumed, self._runner.python_calls
        try:
            if self._native is None and not self.is_left_to_tensorflow:
                self._load(inputs)
            native = self._native
            if native is not None and not (self._handles and _core.visiting()):
                self._follow_seed()
                if self._plain:
                    outputs = native.call(inputs, self._handles)
                elif split := self._split(inputs):
                    outputs = self._call_translated(native, *split)
                else:
                    return self.run_in_tensorflow(inputs)
                if not self._proven:
                    self._note_first_success()
                return self._pack(outputs)
        except Error as error:
            failure = error
        else:
            return self.run_in_tensorflow(inputs)
        harm = None
        if self._native is not None:
            if self._runner.consumed > consumed and self._has_foreign_resources:
                harm = "skip the elements that it has already taken from an iterator or a queue"
            elif self._runner.python_calls > python_calls and self._writes_around_python:
                harm = "write the variables twice that it wrote before it ran Python code"
        return self._recover(failure, inputs, harm)

    def run_batches(
        self, batches: _core.Batches, first: int, options: _core.StepOptions
    ) -> tuple[int, Any]:
        """Runs steps on batches from `first` on. Returns how many, and their outputs."""
        return self._loop(lambda native: native.run_batches(batches, first, self._handles, options))

    def run_stream(
        self,
        inputs: list[Any],
        next_inputs: Callable[[], list[Any] | None],
        options: _core.StepOptions,
    ) -> tuple[int, Any]:
        """The same for `inputs`, and then for what `next_inputs` returns until that is None."""
        return self._loop(
            lambda native: native.run_stream(inputs, next_inputs, self._handles, options)
        )

    def _loop(self, run: Callable[[_core.Program], tuple[int, list[Any]]]) -> tuple[int, Any]:
        """A count of 0 asks the caller to run the first step by itself."""
        if self._native is None:
            return 0, None
        self._follow_seed()
        try:
            count, outputs = run(self._native)
        except Error as error:
            if error.code in _OUR_FAULT:
                return 0, None
            raise bridge.tensorflow_error(str(error), error.code) from None
        return count, self._pack(outputs)

    def _load(self, inputs: list[Any]) -> None:
        adopt_tensorflow_threads()
        trace = Trace(self.concrete, [x if tf.is_tensor(x) else None for x in inputs], self._saved)
        uses = [_use_of(trace, i) for i in trace.variables]
        self._moved = trace.number_moved_strings()
        self._model = trace.load([mirror for mirror, _ in uses], self._runner, self._precision)
        in_tensorflow = _core.fallback_ops(self._model)
        self._missing_ops = [op for op in in_tensorflow if not op.startswith(IN_TENSORFLOW)]
        if strict():
            report_missing_ops(self._missing_ops, self.owner.title)
        # TensorFlow cannot run a single op on one of the engine's variables. Refuse that now, since
        # the engine would notice only in mid-call, after earlier ops have had their effects.
        for op in self._missing_ops:
            if any(op in use.ops for use in trace.uses.values()):
                raise Error(f"headrace lacks {op}, which uses a variable", ErrorCode.UNIMPLEMENTED)

        written = tuple(
            variable_dtype(trace.values[i]).as_datatype_enum for i in sorted(trace.written)
        )
        at_once = len(written) >= _FEWEST_ASSIGNED_AT_ONCE
        self._has_foreign_resources = trace.has_foreign_resources
        # Such a call keeps some of its writes if it fails, so it can never be run again.
        self._writes_around_python = trace.runs_python and bool(trace.written)
        self._fed, self._variables, self._written = trace.fed, trace.variables, trace.written
        self._handles = [None if trace.varies(i) else trace.values[i] for i in trace.variables]
        # Whether a call's inputs are just the tensors to feed, so that `_split` is not needed.
        self._plain = trace.fed == list(range(len(inputs))) and not trace.captures_vary
        self._plain &= self._moved is None
        self._seed_epoch = _seed_epoch()
        self._native = _core.Program(
            self._model,
            [use for _, use in uses],
            bridge.assigning_function(written) if at_once else None,
            exclusive=any(map(trace.varies, trace.variables)),
        )

    def _follow_seed(self) -> None:
        epoch = _seed_epoch()
        if epoch is not self._seed_epoch:
            self._seed_epoch = epoch
            _core.reset_random(self._model)

    def _split(self, inputs: list[Any]) -> tuple[list[Any], list[Any]] | None:
        """The tensors to feed and the variables' handles, or None if headrace must not run them."""
        values = inputs + self.concrete.captured_inputs
        handles = [values[i] for i in self._variables]
        if self._written and len(set(map(id, handles))) < len(handles):
            self.report_once("it captures a variable that it was also passed")
            return None
        return [values[i] for i in self._fed], handles

    def _call_translated(
        self, native: _core.Program, fed: list[Any], handles: list[Any]
    ) -> list[Any]:
        if self._moved is None:
            return native.call(fed, handles)
        return self._moved.call(lambda numbers: native.call(numbers, handles), fed)

    def _note_first_success(self) -> None:
        self._proven = True
        if self.owner.kind:
            ledger.note_native(self.owner)
        report_missing_ops(self._missing_ops, self.owner.title)

    def _pack(self, outputs: list[Any]) -> Any:
        if self._quantized_outputs:
            outputs = list(map(bridge.with_dtype, outputs, self._quantized_outputs))
        return self._structured(outputs)

    def _structured(self, outputs: list[Any]) -> Any:
        if self._returns_tensor:
            return outputs[0]
        return self.concrete.function_type.pack_output(outputs)

    def _recover(self, error: Error, inputs: list[Any], harm: str | None) -> Any:
        """Raises what TensorFlow would raise, or returns what it would return.

        `harm` is what it would do to run the failed call again, if anything.
        """
        loaded = self._native is not None
        if not loaded and error.code == ErrorCode.NOT_FOUND and self._precision.keep:
            raise error  # The name of a layer is wrong, which TensorFlow would not notice.
        if not strict() and (error.code in _OUR_FAULT or met_a_scheme(error) or not loaded):
            self.leave_to_tensorflow(str(error))
            if harm:
                message = (
                    f"{error}; TensorFlow will run later calls, but to repeat this one would {harm}"
                )
                raise bridge.tensorflow_error(message, error.code) from None
            return self.run_in_tensorflow(inputs)
        if strict() or self._proven or self._runner.has_effects:
            raise bridge.tensorflow_error(str(error), error.code) from None

        # No call has worked yet, so the mistake could be headrace's. TensorFlow decides.
        try:
            if self._written:
                self._rehearse(inputs)
            outputs = self.run_in_tensorflow(inputs)
        except tf.errors.OpError as theirs:
            raise bridge.tensorflow_error(str(error), theirs.error_code) from None
        self.leave_to_tensorflow(str(error))
        return outputs

    def _rehearse(self, inputs: list[Any]) -> None:
        """Runs a call in TensorFlow on copies of the variables, so a failure changes none."""
        values = self.as_tensors(inputs) + self.concrete.captured_inputs
        copies = {
            i: tf.Variable(read_variable(values[i]), shape=tf.TensorShape(None))
            for i in self._written
        }
        values = [copies[i].handle if i in copies else value for i, value in enumerate(values)]
        count = len(inputs)

        # Wrapping the trace in a new function leaves the trace's own random streams where they are.
        def call() -> Any:
            return self.concrete._call_flat(values[:count], values[count:])

        try:
            bridge.PlainFunction(call, "rehearsal", autograph=False)()
        except tf.errors.OpError as error:
            if not self._needs_xla(error):
                raise

    def _needs_xla(self, error: Any) -> bool:
        return self.may_use_xla and bool(_ONLY_XLA_HAS_IT.search(error.message))

    def as_tensors(self, inputs: list[Any]) -> list[Any]:
        placeholders = self.concrete.graph.inputs
        return [
            x if type(x) is bridge.EagerTensor else tf.convert_to_tensor(x, p.dtype)
            for x, p in zip(inputs, placeholders)
        ]

    def run_in_tensorflow(self, inputs: list[Any]) -> Any:
        tensors = self.as_tensors(inputs)
        concrete = self.concrete
        Program.hand_over_caches([*tensors, *concrete.captured_inputs])
        if self._under_xla is None:
            try:
                return concrete._call_flat(tensors, concrete.captured_inputs)
            except tf.errors.OpError as error:
                if not self._needs_xla(error):
                    raise
            self._under_xla = bridge.PlainFunction(
                lambda *flat: concrete._call_flat(list(flat), concrete.captured_inputs),
                "under_xla",
                autograph=False,
                jit_compile=True,
            )
        return self._under_xla(*tensors)
