"""usage: record.py TEST...

Runs op tests with an `oracle.check` that compares nothing. It notes each op of the test's graph
instead, with the values that reach it, and stores these samples in a file for each op.
"""

import collections
import inspect
import pickle
import re
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
import tensorflow as tf

from op_race.calls import Call, Operand, elements
from op_race.listing import SAMPLES, compute_ops

# An op's main dtype is named by the first of these attributes that it has.
DTYPE_ATTRIBUTES = ["dtype", "T", "Tparams", "SrcT", "Tvalues", "Tcomplex"]
# A larger constant is fed instead, since TensorFlow would fold an op that reads only constants.
LARGEST_CONSTANT = 8
FILLERS = {"AssignVariableOp": "variable", "LookupTableImportV2": "table"}


def sources(tensor: tf.Tensor) -> list[tuple[tf.Tensor, str]]:
    """The tensors whose values stand for an input, and their role. There are none for a variant."""
    if tensor.dtype == tf.resource:
        fillers = [op for op in tensor.consumers() if op.type in FILLERS]
        return [(x, FILLERS[op.type]) for op in fillers[:1] for x in op.inputs[1:]]
    if tensor.dtype == tf.variant or tensor.dtype != tensor.dtype.base_dtype:
        return []
    return [(tensor, "fed" if tf.get_static_value(tensor) is None else "constant")]


def can_race(op: tf.Operation) -> bool:
    """Whether a tf.function can be given the op's inputs, and return its outputs."""
    plain = all(y.dtype not in (tf.variant, tf.resource) for y in op.outputs)
    return plain and hasattr(tf.raw_ops, op.type) and all(map(sources, op.inputs))


def list_length(op: tf.Operation, argument: Any) -> int | None:
    if argument.number_attr:
        return op.get_attr(argument.number_attr)
    return len(op.get_attr(argument.type_list_attr)) if argument.type_list_attr else None


def attribute(op: tf.Operation, definition: Any) -> Any:
    value = op.get_attr(definition.name)
    if definition.type == "list(shape)":
        return [tf.TensorShape(shape) for shape in value]
    return tf.TensorShape(value) if definition.type == "shape" else value


def as_call(op: tf.Operation, values: dict[str, np.ndarray]) -> Call:
    parameters = list(inspect.signature(getattr(tf.raw_ops, op.type)).parameters)
    attributes = {a.name: attribute(op, a) for a in op.op_def.attr if a.name in parameters}
    types = [a.name for a in op.op_def.attr if a.type == "type"]
    main = next((name for name in DTYPE_ATTRIBUTES if name in types), None)
    operands, inputs = [], iter(op.inputs)
    for position, argument in enumerate(op.op_def.input_arg):
        # Python renames a few inputs.
        name = argument.name if argument.name in parameters else parameters[position]
        length = list_length(op, argument)
        if length == 0:
            attributes[name] = []
        for _ in range(1 if length is None else length):
            for tensor, role in sources(next(inputs)):
                value = values[tensor.name]
                role = "fed" if role == "constant" and value.size > LARGEST_CONSTANT else role
                # Neither a variable nor a real threshold names the main attribute.
                follows = argument.type_attr == main or (
                    (role == "variable" or argument.type_attr == "Treal")
                    and main is not None
                    and tensor.dtype == op.get_attr(main)
                )
                operands.append(
                    Operand(name, value, tensor.dtype, role, length is not None, follows)
                )
    largest = max(operands, key=lambda x: elements(x.value), default=None)
    dtype = op.get_attr(main) if main else (largest or op.outputs[0]).dtype
    return Call(op.type, operands, attributes, dtype, main)


class Recorder:
    """A pytest plugin. `samples` holds each op's calls, with the size of their largest tensor.

    A call that does no work has size 0, so that it is chosen last.
    """

    def __init__(self) -> None:
        self.samples: dict[str, list[tuple[Call, int]]] = collections.defaultdict(list)
        self._wanted = compute_ops()

    def pytest_sessionstart(self) -> None:
        import oracle

        self._program = oracle.Program
        oracle.check = self._note
        oracle.check_error = lambda *arguments, **options: None

    def pytest_collection_modifyitems(self, items: list[pytest.Function]) -> None:
        checks = re.compile(r"\bcheck(_op)?\(")
        items[:] = [item for item in items if checks.search(inspect.getsource(item.function))]

    def _note(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> None:
        if options.get("like"):
            return  # TensorFlow has no kernel to race.
        # The ops inside a tf.function could not be fetched.
        program = self._program(getattr(function, "python_function", function), *arguments)
        ops = [op for op in program.graph.get_operations() if op.type in self._wanted]
        ops = list(filter(can_race, ops))
        tensors = [x for op in ops for given in op.inputs for x, _ in sources(given)]
        tensors += [y for op in ops for y in op.outputs]
        with program.session() as session:
            fetched = session.run({x.name: x for x in tensors}, program.feeds)
        values = {
            name: np.array(value, object if isinstance(value, bytes) else None)
            for name, value in fetched.items()
        }
        for op in ops:
            call, results = as_call(op, values), [values[y.name] for y in op.outputs]
            size = max(map(elements, [*results, *(x.value for x in call.operands)]))
            self.samples[op.type].append((call, size if does_work(call, results) else 0))


def does_work(call: Call, results: list[np.ndarray]) -> bool:
    """Whether the call gives something other than nothing, or its own first operand."""
    if not results or not call.operands:
        return True
    given, first = call.operands[0].value, results[0]
    same = len(results) == 1 and given.dtype == first.dtype and np.array_equal(given, first)
    return any(y.size for y in results) and not same


def main(tests: list[str]) -> None:
    recorder = Recorder()
    pytest.main([*tests, "--quiet", "--tb=line", "-p", "no:cacheprovider"], plugins=[recorder])
    if not recorder.samples:
        sys.exit("Error: the tests called no op")
    SAMPLES.mkdir(parents=True, exist_ok=True)
    for op, samples in recorder.samples.items():
        (SAMPLES / f"{op}.pickle").write_bytes(pickle.dumps(samples))


if __name__ == "__main__":
    main(sys.argv[1:])
