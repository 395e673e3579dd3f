"""Rewrites the dataset ops of a trace, so that the engine compiles the loops over them.

AutoGraph turns `for x in dataset: body` into `reduce(scan(dataset, body))`, which TensorFlow would
run as one op. Here it becomes a `While`:

    iterator, runs_python = Open(dataset)
    more, element = Advance(iterator, True)
    while more:
        state = body(state, *Unpack(element))
        if runs_python: Publish()
        more, element = Advance(iterator, no break was taken)

`Publish` hands the variables to TensorFlow, so that a generator sees what the loop has written.
`Next(iterator)` gives an element's parts, or fails at the end. The extension runs `Advance`,
`Unpack` and `Next` (iterator_ops.cpp), and `runner.py` the others, and the ops that make datasets.
"""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from headrace._data import function_defs as defs
from headrace._data import random_ops
from headrace._tensorflow import bridge
from headrace._tensorflow.file_schemes import IN_TENSORFLOW
from headrace._tensorflow.graphs import all_nodes, function_references
from headrace._types import Error, ErrorCode

# The engine knows no op whose type starts so, and hands it to the runner.
PREFIX = IN_TENSORFLOW + "Data>"
PUBLISH = PREFIX + "Publish"

_BOOL, _RESOURCE, _VARIANT = (t.as_datatype_enum for t in (tf.bool, tf.resource, tf.variant))
_DRAWS = frozenset({"IteratorGetNext", "IteratorGetNextAsOptional"})
_OPENS = frozenset({"AnonymousIteratorV3", "MakeIterator"})
_HELPERS = frozenset({"DummySeedGenerator", "DummyMemoryCache", "DatasetCardinality"})


def makes_dataset(op: str) -> bool:
    definition = op_def_registry.get(op) if "Dataset" in op else None
    return definition is not None and [arg.type for arg in definition.output_arg] == [_VARIANT]


def _is_about_data(op: str) -> bool:
    return op in _DRAWS or op == "ReduceDataset" or op in _OPENS | _HELPERS or makes_dataset(op)


def rewrite_datasets(graph_def: Any) -> defs.Library | None:
    """Returns the functions that the graph had before, or None if it has no dataset ops."""
    if not any(_is_about_data(n.op) or "Dataset" in n.op for n in all_nodes(graph_def)):
        return None
    library = defs.library_of(graph_def)
    _Rewriter(library, graph_def).rewrite(graph_def.node, None, None)
    used = defs.functions_used(graph_def.node, library)
    graph_def.library.ClearField("function")
    graph_def.library.function.extend(used.values())
    return library


def _refusal(reason: str) -> Error:
    return Error(reason, ErrorCode.UNIMPLEMENTED)


def _are_plain(datatypes: Sequence[int]) -> bool:
    return _VARIANT not in datatypes and _RESOURCE not in datatypes


class _Stage(NamedTuple):
    """One of the functions that an element goes through, and the graph's tensors that it gets."""

    function: Any
    state: list[tuple[str, int]]
    captures: list[tuple[str, int]]

    @property
    def element_positions(self) -> range:
        return range(len(self.state), len(self.function.signature.input_arg) - len(self.captures))


class _Rewriter:
    def __init__(self, library: defs.Library, graph_def: Any) -> None:
        self._library = library
        # An iterator that the graph makes can be headrace's only if every op that gets it is ours.
        self._owns_iterators = all(
            node.op in _OPENS
            or (node.op in _DRAWS and _are_plain(node.attr["output_types"].list.type))
            for node in all_nodes(graph_def)
            if "Iterator" in node.op
        )

    def rewrite(self, nodes: Any, function: Any, streams: list[random_ops.Stream] | None) -> None:
        """`function` holds `nodes`, unless the graph does.

        TensorFlow starts the seeded ops of a loop's body afresh for each run of the loop. Within
        such a body, `streams` collects those.
        """
        by_name = {node.name: node for node in nodes}
        uses = collections.Counter(defs.node_name(s) for n in nodes for s in defs.data_inputs(n))
        uses.update(map(defs.node_name, function.ret.values() if function else ()))
        private = {name: node for name, node in by_name.items() if uses[name] == 1}
        for node in sorted(by_name.values(), key=lambda node: node.op != "ReduceDataset"):
            if node.op == "ReduceDataset":
                self._rewrite_loop(node, private, function)
            elif node.op in _DRAWS:
                self._rewrite_draw(node, function)
            elif node.op in defs.CONTROL_OPS:
                for reference in function_references(node.attr):
                    reference.name = self._rewritten(reference.name, streams).signature.name
            elif _is_about_data(node.op):
                self._pass_to_runner(node)
            elif streams is not None and random_ops.is_seeded(node):
                if (stream := random_ops.draw_from_variable(node, function)) is None:
                    raise _refusal(f"it has a seeded {node.op} in a loop over a dataset")
                streams.append(stream)

    def _rewritten(self, name: str, streams: list[random_ops.Stream] | None) -> Any:
        """A copy, since a dataset may have the same function, and each use has its own streams."""
        function = self._library[name]
        if any(
            _is_about_data(node.op) or (streams is not None and random_ops.is_seeded(node))
            for node in defs.nodes_within(function, self._library)
        ):
            function = defs.copy_of(function)
            function.signature.name = bridge.unique_name(name)
            self.rewrite(function.node_def, function, streams)
            self._library[function.signature.name] = function
        return function

    def _pass_to_runner(self, node: Any) -> None:
        listed = [value for name, value in node.attr.items() if name.endswith("arguments")]
        if any(_RESOURCE in value.list.type for value in listed):
            raise _refusal(f"it makes a {node.op} whose function uses a variable or a table")
        if node.op not in _OPENS or self._owns_iterators:
            node.op = PREFIX + node.op

    def _rewrite_draw(self, node: Any, function: Any) -> None:
        element = {
            name: defs.copy_of(node.attr[name]) for name in ("output_types", "output_shapes")
        }
        datatypes = list(element["output_types"].list.type)
        if not _are_plain(datatypes):
            return
        if node.op == "IteratorGetNext":
            defs.become(node, PREFIX + "Next", defs.data_inputs(node), **element)
            _rename_results(function, node, "components")
            return
        some, none = (defs.Script(stem, [_VARIANT], self._library) for stem in ("some", "none"))
        parts = some.step(PREFIX + "Unpack", some.arguments, len(datatypes), **element)
        made = defs.add_node(
            some.function, "OptionalFromValue", parts, Toutput_types=defs.types(datatypes)
        )
        some.returning([f"{made}:optional:0"], [_VARIANT])
        none.returning(
            [defs.add_node(none.function, "OptionalNone", []) + ":optional:0"], [_VARIANT]
        )
        draw = defs.Script("draw", [_RESOURCE], self._library)
        always = defs.add_constant(draw.function, True, tf.bool)
        more, drawn = draw.step(PREFIX + "Advance", [*draw.arguments, always], 2, **element)
        draw.returning(draw.branch(more, some.function, none.function, [drawn]), [_VARIANT])
        _call(node, draw.function, defs.data_inputs(node))
        _rename_results(function, node, "optional")

    def _rewrite_loop(self, reduce: Any, private: dict[str, Any], function: Any) -> None:
        """`private` has the nodes whose result is used once."""
        chain = {"ReduceDataset": reduce}
        for op in "TakeWhileDataset", "ScanDataset":
            source = private.get(defs.node_name([*chain.values()][-1].input[0]))
            if source is not None and source.op == op:
                chain[op] = source
        first = [*chain.values()][-1]
        streams: list[random_ops.Stream] = []
        stages = {op: self._stage(node, streams) for op, node in chain.items()}
        loop = _Loop(stages, self._library)
        if not _are_plain(loop.element["output_types"].list.type):
            return
        inputs = [first.input[0], *(source for source, _ in loop.carried)]
        _call(reduce, loop.function(streams), inputs)
        for node in [*chain.values()][1:]:
            defs.become(node, "NoOp", [])
            reduce.input.append(f"^{node.name}")
        _rename_results(function, reduce, "components")

    def _stage(self, node: Any, streams: list[random_ops.Stream]) -> _Stage:
        named = defs.named_inputs(node, defs.data_inputs(node))
        name = node.attr["predicate" if "predicate" in node.attr else "f"].func.name
        function = self._rewritten(name, streams)
        return _Stage(function, named.get("initial_state", []), named["other_arguments"])


def _call(node: Any, callee: Any, inputs: list[str]) -> None:
    defs.become(node, "StatefulPartitionedCall", inputs, **defs.call_attributes(callee))


def _rename_results(function: Any, node: Any, old: str) -> None:
    """Within a function, a tensor's name includes what its op calls it. Ours all say `output`."""
    if function is None:
        return
    before, after = f"{node.name}:{old}:", f"{node.name}:output:"

    def renamed(source: str) -> str:
        return after + source.removeprefix(before) if source.startswith(before) else source

    for user in function.node_def:
        user.input[:] = list(map(renamed, user.input))
    function.ret.update({key: renamed(source) for key, source in function.ret.items()})


class _Loop:
    """Writes the functions of the loop that stands for a reduce, and the steps just before it.

    Attributes:
        carried: Each stage's state and then its captures, which the loop passes on unchanged.
        element: The attributes that describe an element of the dataset.
    """

    def __init__(self, stages: dict[str, _Stage], library: defs.Library) -> None:
        self._stages, self._library = stages, library
        self.carried = [pair for stage in stages.values() for pair in stage.state + stage.captures]
        first = [*stages.values()][-1]
        positions = first.element_positions
        self.element = {
            "output_types": defs.types(defs.input_types(first.function)[i] for i in positions),
            "output_shapes": defs.shapes(defs.input_shape(first.function, i) for i in positions),
        }
        self._carried_types = [datatype for _, datatype in self.carried]
        # The loop's first variables are the results of `Advance` and of `Open`.
        self._types = [_BOOL, _VARIANT, _RESOURCE, _BOOL, *self._carried_types]

    def function(self, streams: list[random_ops.Stream]) -> Any:
        """It takes the dataset and `carried`, and gives the last state of the reduce."""
        condition = defs.Script("more", self._types, self._library)
        condition.returning(condition.arguments[:1], [_BOOL])
        script = defs.Script("loop", [_VARIANT, *self._carried_types], self._library)
        dataset, *carried = script.arguments
        for stream in streams:
            stream.rewind(script)
        iterator, runs_python = script.step(PREFIX + "Open", [dataset], 2, **self.element)
        always = defs.add_constant(script.function, True, tf.bool)
        self._publish_if(runs_python, script)
        first = script.step(PREFIX + "Advance", [iterator, always], 2, **self.element)
        last = script.step(
            "While",
            [*first, iterator, runs_python, *carried],
            len(self._types),
            T=defs.types(self._types),
            cond=defs.func(condition.function.signature.name),
            body=defs.func(self._body().signature.name),
        )
        count = len(self._stages["ReduceDataset"].state)
        return script.returning(last[4 : 4 + count], self._carried_types[:count])

    def _publish_if(self, condition: str, script: defs.Script) -> None:
        publish, nothing = (defs.Script(stem, [], self._library) for stem in ("publish", "nothing"))
        publish.step(PUBLISH, [], 0)
        script.branch(condition, publish.function, nothing.function, [])

    def _body(self) -> Any:
        script = defs.Script("body", self._types, self._library)
        _, element, iterator, runs_python, *carried = script.arguments
        remaining = iter(carried)
        state, captures = {}, {}
        for op, stage in self._stages.items():
            state[op] = [next(remaining) for _ in stage.state]
            captures[op] = [next(remaining) for _ in stage.captures]
        count = len(self.element["output_types"].list.type)
        parts = script.step(PREFIX + "Unpack", [element], count, **self.element)

        def arguments(op: str) -> list[str]:
            return [*state[op], *parts, *captures[op]]

        if scan := self._stages.get("ScanDataset"):
            results = script.call(scan.function, arguments("ScanDataset"))
            state["ScanDataset"], parts = results[: len(scan.state)], results[len(scan.state) :]
        reduce = self._stages["ReduceDataset"]
        if take_while := self._stages.get("TakeWhileDataset"):
            (goes_on,) = script.call(take_while.function, arguments("TakeWhileDataset"))
            keep = defs.Script("keep", defs.input_types(reduce.function), self._library)
            keep.returning(keep.arguments[: len(reduce.state)], defs.output_types(reduce.function))
            given = arguments("ReduceDataset")
            state["ReduceDataset"] = script.branch(goes_on, reduce.function, keep.function, given)
        else:
            goes_on = defs.add_constant(script.function, True, tf.bool)
            state["ReduceDataset"] = script.call(reduce.function, arguments("ReduceDataset"))
        self._publish_if(runs_python, script)
        following = script.step(PREFIX + "Advance", [iterator, goes_on], 2, **self.element)
        passed_on = [source for op in self._stages for source in state[op] + captures[op]]
        return script.returning([*following, iterator, runs_python, *passed_on], self._types)
