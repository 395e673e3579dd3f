"""Builds and edits FunctionDefs.

Within a function, a node's input is `argument`, `node:output_name:index`, or `^node` for a node
that must merely run first.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.core.framework import attr_value_pb2, function_pb2
from tensorflow.python.framework import op_def_registry

from headrace._tensorflow import bridge
from headrace._tensorflow.graphs import function_references

Library = dict[str, Any]

CALLS = frozenset({"PartitionedCall", "StatefulPartitionedCall"})
# The ops whose functions are part of the caller's own computation, unlike those of a dataset.
CONTROL_OPS = CALLS | {"If", "StatelessIf", "Case", "StatelessCase", "While", "StatelessWhile"}


def copy_of(message: Any) -> Any:
    copy = type(message)()
    copy.CopyFrom(message)
    return copy


def library_of(graph_def: Any) -> Library:
    return {function.signature.name: copy_of(function) for function in graph_def.library.function}


def types(datatypes: Iterable[int]) -> Any:
    return attr_value_pb2.AttrValue(list={"type": list(datatypes)})


def dtype(value: Any) -> Any:
    return attr_value_pb2.AttrValue(type=tf.as_dtype(value).as_datatype_enum)


def func(name: str) -> Any:
    return attr_value_pb2.AttrValue(func={"name": name})


def shapes(protos: Iterable[Any]) -> Any:
    return attr_value_pb2.AttrValue(list={"shape": list(protos)})


def input_types(function: Any) -> list[int]:
    return [arg.type for arg in function.signature.input_arg]


def output_types(function: Any) -> list[int]:
    return [arg.type for arg in function.signature.output_arg]


def input_shape(function: Any, position: int) -> Any:
    """The TensorShapeProto that a function was traced with."""
    if position in function.arg_attr and "_output_shapes" in function.arg_attr[position].attr:
        return function.arg_attr[position].attr["_output_shapes"].list.shape[0]
    return tf.TensorShape(None).as_proto()


def node_name(source: str) -> str:
    return source.removeprefix("^").partition(":")[0]


def data_inputs(node: Any) -> list[str]:
    return [source for source in node.input if not source.startswith("^")]


def control_inputs(node: Any) -> list[str]:
    return [source for source in node.input if source.startswith("^")]


def named_inputs(node: Any, values: Iterable[Any]) -> dict[str, list[tuple[Any, int]]]:
    """Groups one value for each of a node's inputs by the op's names, each with its dtype."""
    remaining = iter(values)
    return {
        arg.name: [(next(remaining), datatype) for datatype in bridge.types_of(arg, node)]
        for arg in op_def_registry.get(node.op).input_arg
    }


def become(node: Any, op: str, inputs: Sequence[str], /, **attributes: Any) -> None:
    """Gives a node another op. It still runs after the nodes that it had to follow."""
    node.input[:] = [*inputs, *control_inputs(node)]
    node.op = op
    node.ClearField("attr")
    node.ClearField("experimental_type")
    for name, value in attributes.items():
        node.attr[name].CopyFrom(value)


def call_attributes(function: Any) -> dict[str, Any]:
    return {
        "f": func(function.signature.name),
        "Tin": types(input_types(function)),
        "Tout": types(output_types(function)),
    }


def functions_used(nodes: Iterable[Any], library: Library) -> Library:
    """The functions that some nodes name, directly or not."""
    found: Library = {}
    waiting = list(nodes)
    while waiting:
        node = waiting.pop()
        for name in (node.op, *(reference.name for reference in function_references(node.attr))):
            if name in library and name not in found:
                found[name] = library[name]
                waiting.extend(library[name].node_def)
    return found


def nodes_within(function: Any, library: Library) -> Iterator[Any]:
    """The nodes of a function, and of those that it uses."""
    for each in (function, *functions_used(function.node_def, library).values()):
        yield from each.node_def


def behind_identities(source: str, nodes: Mapping[str, Any]) -> str:
    """The tensor of which `source` is a copy. `nodes` has a function's nodes by name."""
    while (node := nodes.get(node_name(source))) is not None and node.op.startswith("Identity"):
        source = node.input[int(source.rpartition(":")[2])]
    return source


def constant_behind(source: str, nodes: Mapping[str, Any]) -> Any:
    """The NumPy value of a tensor if it is a constant, or else None."""
    node = nodes.get(node_name(behind_identities(source, nodes)))
    is_constant = node is not None and node.op == "Const"
    return tf.make_ndarray(node.attr["value"].tensor) if node and is_constant else None


def inlined(function: Any, library: Library) -> Any:
    """A copy of a function under a new name, with the bodies of its calls in their places."""
    flat = copy_of(function)
    flat.signature.name = bridge.unique_name("inlined")
    for call in [node for node in flat.node_def if node.op in CALLS]:
        _inline(call, inlined(library[call.attr["f"].func.name], library), flat)
    return flat


def _inline(call: Any, callee: Any, caller: Any) -> None:
    arguments = dict(zip((arg.name for arg in callee.signature.input_arg), call.input))

    def outside(source: str) -> str:
        if source in arguments:
            return str(arguments[source])
        mark = "^" if source.startswith("^") else ""
        return f"{mark}{call.name}/{source.removeprefix('^')}"

    for inner in callee.node_def:
        node = caller.node_def.add()
        node.CopyFrom(inner)
        node.name = outside("^" + inner.name).removeprefix("^")
        sources = [s for s in inner.input if not (s[0] == "^" and s[1:] in arguments)]
        node.input[:] = [*map(outside, sources), *control_inputs(call)]
        if "_class" in node.attr:
            del node.attr["_class"]
    results = [outside(callee.ret[arg.name]) for arg in callee.signature.output_arg]
    if results:  # An IdentityN calls its results what a call does.
        become(call, "IdentityN", results, T=types(output_types(callee)))
    else:
        become(call, "NoOp", [])
    call.input.extend(outside("^" + name) for name in callee.control_ret.values())


def add_result(function: Any, source: str, datatype: int) -> None:
    name = f"headrace_result_{len(function.ret)}"
    function.signature.output_arg.add(name=name, type=datatype)
    function.ret[name] = source


def drop_results(function: Any) -> None:
    function.signature.ClearField("output_arg")
    function.ClearField("ret")


def pruned_to(function: Any, results: Sequence[tuple[str, int]]) -> Any:
    """A function of the same arguments that computes these tensors, and does nothing else."""
    part = function_pb2.FunctionDef()
    part.signature.name = bridge.unique_name("pruned")
    part.signature.input_arg.extend(function.signature.input_arg)
    nodes = {node.name: node for node in function.node_def}
    waiting = [source for source, _ in results]
    while waiting:
        if (node := nodes.pop(node_name(waiting.pop()), None)) is not None:
            part.node_def.add(name=node.name, op=node.op, input=data_inputs(node), attr=node.attr)
            waiting += data_inputs(node)
    for source, datatype in results:
        add_result(part, source, datatype)
    return part


def add_node(function: Any, op: str, inputs: Sequence[str], /, **attributes: Any) -> str:
    """Returns the node's name."""
    name = f"headrace_{len(function.node_def)}"
    function.node_def.add(name=name, op=op, input=inputs, attr=attributes)
    return name


def add_constant(function: Any, value: Any, kind: Any) -> str:
    """Returns the name of its result."""
    tensor = attr_value_pb2.AttrValue(tensor=tf.make_tensor_proto(value, kind))
    return add_node(function, "Const", [], value=tensor, dtype=dtype(kind)) + ":output:0"


class Script:
    """Writes a function whose steps run one after another, in the order in which they are added."""

    def __init__(self, stem: str, datatypes: Sequence[int], library: Library) -> None:
        self.function = bridge.new_function(stem, datatypes)
        self.arguments = [arg.name for arg in self.function.signature.input_arg]
        self._last: list[str] = []
        library[self.function.signature.name] = self.function

    def step(self, op: str, inputs: Sequence[str], count: int, /, **attributes: Any) -> list[str]:
        """Adds an op whose `count` results are called `output`, and returns their names."""
        name = add_node(self.function, op, [*inputs, *self._last], **attributes)
        bridge.run_always(self.function, name)
        self._last = [f"^{name}"]
        return [f"{name}:output:{i}" for i in range(count)]

    def call(self, function: Any, inputs: Sequence[str]) -> list[str]:
        count = len(function.signature.output_arg)
        return self.step("StatefulPartitionedCall", inputs, count, **call_attributes(function))

    def branch(self, condition: str, then: Any, otherwise: Any, inputs: Sequence[str]) -> list[str]:
        attributes = call_attributes(then)
        attributes["then_branch"] = attributes.pop("f")
        attributes |= {"else_branch": func(otherwise.signature.name), "Tcond": dtype(tf.bool)}
        return self.step("If", [condition, *inputs], len(then.signature.output_arg), **attributes)

    def returning(self, sources: Sequence[str], datatypes: Sequence[int]) -> Any:
        """Ends the function, and returns it."""
        for source, datatype in zip(sources, datatypes, strict=True):
            add_result(self.function, source, datatype)
        return self.function
