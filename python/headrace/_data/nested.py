"""Takes apart a function that makes a dataset, as that of `flat_map` does.

`lambda name: TFRecordDataset(name + ".tfrecord").take(5)` becomes a function that gives the tensor
`name + ".tfrecord"`, and the steps `records(first result).take(5)`.
"""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple

import tensorflow as tf

from headrace._data import function_defs as defs
from headrace._data.code import Code
from headrace._data.steps import Dataset, Result, Step, step_of_node
from headrace._tensorflow import bridge

_VARIANT = tf.variant.as_datatype_enum
_parts: weakref.WeakKeyDictionary[Code, Parts] = weakref.WeakKeyDictionary()


class Parts(NamedTuple):
    # Computes the `Result`s that the dataset's steps use.
    code: Code
    dataset: Dataset


def parts_of(code: Code, has_window: bool) -> Parts:
    """With `has_window`, the second argument is the dataset that `group_by_window` passes."""
    if code not in _parts:
        _parts[code] = _Splitter(code, has_window).parts
    return _parts[code]


class _Splitter:
    def __init__(self, code: Code, has_window: bool) -> None:
        self._library = code.library
        self._function = function = defs.inlined(code.function, code.library)
        self._nodes = {node.name: defs.copy_of(node) for node in function.node_def}
        self._window = function.signature.input_arg[1].name if has_window else None
        (made,) = function.ret.values()
        defs.drop_results(function)
        dataset = self._dataset(made)
        self._remove_datasets()
        self.parts = Parts(Code(function, code.library, code.fixed), dataset)
        self.parts.code.error_code = tf.errors.INTERNAL if has_window else None  # As in TensorFlow.

    def _dataset(self, source: str) -> Dataset:
        source = defs.behind_identities(source, self._nodes)
        node = self._nodes.get(defs.node_name(source))
        if source == self._window:
            return Dataset(None, Step("window", "", True, [], [], []))
        if node is None or "Dataset" not in node.op:
            return Dataset(None, Step("a dataset that a function chooses", "", False, [], [], []))
        inputs = defs.data_inputs(node)
        return Dataset(None, step_of_node(node, self._code, inputs, self._dataset, self._value))

    def _code(self, name: str) -> Code:
        return Code(self._library[name], self._library)

    def _value(self, source: str, datatype: int) -> Any:
        if (known := defs.constant_behind(source, self._nodes)) is not None:
            return tf.constant(known, tf.as_dtype(datatype))
        defs.add_result(self._function, source, datatype)
        return Result(len(self._function.ret) - 1)

    def _remove_datasets(self) -> None:
        """Their ops become NoOps, so that the assertions which those waited for still run."""
        function = self._function
        for node in function.node_def:
            copies_one = node.op.startswith("Identity") and _VARIANT in _copied_types(node)
            if "Dataset" in node.op or copies_one:
                defs.become(node, "NoOp", [])
                if node.name not in function.control_ret:
                    bridge.run_always(function, node.name)
        if self._window:
            shapes = {i: defs.copy_of(attributes) for i, attributes in function.arg_attr.items()}
            del function.signature.input_arg[1]
            function.ClearField("arg_attr")
            for position in shapes.keys() - {1}:
                function.arg_attr[max(position - 1, 0)].CopyFrom(shapes[position])


def _copied_types(node: Any) -> list[int]:
    return list(node.attr["T"].list.type) if node.op == "IdentityN" else [node.attr["T"].type]
