"""Connects the extension to TensorFlow's eager runtime."""

from __future__ import annotations

import functools
import itertools
import os
import threading
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tensorflow.core.framework import function_pb2
from tensorflow.python import _pywrap_tfe, pywrap_tfe
from tensorflow.python.eager import context
from tensorflow.python.eager.polymorphic_function import polymorphic_function
from tensorflow.python.framework import errors_impl, ops

from headrace import _core
from headrace._types import Error, ErrorCode

EagerTensor = ops.EagerTensor
PlainFunction = polymorphic_function.Function

_serial_numbers = itertools.count()
_connecting = threading.RLock()
os.register_at_fork(
    before=_connecting.acquire,
    after_in_parent=_connecting.release,
    after_in_child=_connecting.release,
)


def connect() -> None:
    """Starts TensorFlow's runtime, after which a program can no longer configure it."""
    with _connecting:
        _connect_once()


@functools.cache
def _connect_once() -> None:
    context.ensure_initialized()
    _core.connect_tensorflow(
        eager_type=EagerTensor,
        runtime=pywrap_tfe,
        from_strings=_strings_to_tensor,
        context=context.context()._handle,
        library=_pywrap_tfe.__file__,
    )
    _probe_variables()
    # A child process must not inherit variables that another thread has locked or half written.
    os.register_at_fork(
        before=_core.before_fork,
        after_in_parent=functools.partial(_core.after_fork, in_child=False),
        after_in_child=functools.partial(_core.after_fork, in_child=True),
    )


def _probe_variables() -> None:
    """Lets the extension find out whether it can lock this TensorFlow's variables."""
    with context.eager_mode(), tf.device("CPU:0"):
        handle = tf.raw_ops.VarHandleOp(
            dtype=tf.float32, shape=[3], shared_name=context.anonymous_name()
        )
        tf.raw_ops.AssignVariableOp(resource=handle, value=tf.constant([1.0, 2.0, 3.0]))
        _core.probe_variables(_pywrap_tfe.__file__, handle)


def _strings_to_tensor(array: Any) -> Any:
    return EagerTensor(array, "", tf.string.as_datatype_enum)


def with_dtype(tensor: Any, dtype: Any) -> Any:
    """Gives a quantised tensor its dtype back. The engine knows only the integers behind it."""
    return tf.bitcast(tensor, dtype) if dtype.is_quantized else tensor


def types_of(arg: Any, node: Any) -> list[int]:
    """The dtype of each tensor in one of an op's inputs or outputs."""
    if arg.type_list_attr:
        return list(node.attr[arg.type_list_attr].list.type)
    datatype = node.attr[arg.type_attr].type if arg.type_attr else arg.type
    count = node.attr[arg.number_attr].i if arg.number_attr else 1
    if not 0 <= count <= 2**16:
        raise Error(f'node "{node.name}" claims {count} outputs')
    return [datatype] * count


def unique_name(stem: str) -> str:
    """A name that no other function of TensorFlow's runtime has."""
    return f"__headrace_{next(_serial_numbers)}_{stem}"


def new_function(stem: str, input_types: Sequence[int]) -> Any:
    """A FunctionDef with no body, whose arguments are `input_0` and so on."""
    function = function_pb2.FunctionDef()
    function.signature.name = unique_name(stem)
    for i, datatype in enumerate(input_types):
        function.signature.input_arg.add(name=f"input_{i}", type=datatype)
    return function


def run_always(function: Any, node_name: str) -> None:
    """Makes a node of a FunctionDef run though no result needs it."""
    function.signature.is_stateful = True
    function.signature.control_output.append(node_name)
    function.control_ret[node_name] = node_name


@functools.cache
def assigning_function(datatypes: tuple[int, ...]) -> str:
    """Names a function of variables' handles and then values, which assigns them all in one op."""
    count = len(datatypes)
    function = new_function("assign", [tf.resource.as_datatype_enum] * count + list(datatypes))
    for i, datatype in enumerate(datatypes):
        node = function.node_def.add(
            name=f"assign_{i}", op="AssignVariableOp", input=[f"input_{i}", f"input_{count + i}"]
        )
        node.attr["dtype"].type = datatype
        run_always(function, node.name)
    context.context().add_function_def(function)
    return str(function.signature.name)


def tensorflow_error(message: str, code: int) -> Error:
    """An exception that is both a `headrace.Error` and the `tf.errors` class of its code."""
    error: Error = _error_class(code)(None, None, message)
    error.args = (message,)
    error.code = next((known for known in ErrorCode if known == code), ErrorCode.INTERNAL)
    return error


@functools.cache
def _error_class(code: int) -> Any:
    theirs = errors_impl.exception_type_from_error_code(code)

    def pickle_as_theirs(error: Any) -> tuple[Any, ...]:
        return theirs, (None, None, error.message)

    members = {"__module__": "headrace", "__reduce__": pickle_as_theirs}
    return type(theirs.__name__, (theirs, Error), members)
