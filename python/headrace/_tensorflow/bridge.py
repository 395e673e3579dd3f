"""Connects the extension to TensorFlow's eager runtime."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tensorflow.core.framework import function_pb2
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import context
from tensorflow.python.eager.polymorphic_function import polymorphic_function
from tensorflow.python.framework import errors_impl, ops

from headrace import _core
from headrace._types import Error, ErrorCode

EagerTensor = ops.EagerTensor
PlainFunction = polymorphic_function.Function

_serial_numbers = itertools.count()


@functools.cache
def connect() -> None:
    """Starts TensorFlow's runtime, after which a program can no longer configure it."""
    context.ensure_initialized()
    _core.connect_tensorflow(
        eager_type=EagerTensor,
        to_dlpack=pywrap_tfe.TFE_ToDlpackCapsule,
        from_dlpack=pywrap_tfe.TFE_FromDlpackCapsule,
        from_strings=_strings_to_tensor,
        execute=pywrap_tfe.TFE_Py_Execute,
        context=context.context()._handle,
    )


def _strings_to_tensor(array: Any) -> Any:
    return EagerTensor(array, "", tf.string.as_datatype_enum)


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
