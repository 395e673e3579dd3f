"""Runs the ops of a trace that make datasets and iterators. loops.py has marked them."""

from __future__ import annotations

import functools
from typing import Any

import tensorflow as tf
from tensorflow.core.framework import node_def_pb2
from tensorflow.python.eager import context

from headrace import _core
from headrace._data import caches, iterator, shared_state, steps
from headrace._data import function_defs as defs
from headrace._data import tensorflow_passes as passes
from headrace._data.code import Code
from headrace._data.loops import PREFIX, makes_dataset
from headrace._data.pipeline import Pipeline
from headrace._types import Error, ErrorCode

# Marks the handle of an iterator that the trace has made, and that only our ops will get.
_IS_OURS = "_headrace_is_ours"
_RESULT_COUNTS = {"Open": 2, "Advance": 2, "Publish": 0}


class DataRunner:
    """Stands in front of a trace's `OpRunner`, which still gets every other op."""

    def __init__(self, runner: Any, library: defs.Library, written: list[Any]) -> None:
        """`written` has the handles of the variables that the trace writes."""
        self._runner = runner
        self._written = {id(handle): handle for handle in written}
        self._code = functools.cache(lambda name: Code(library[name], library))
        self._nodes: dict[bytes, Any] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._runner, name)

    def describe(self, serialized: bytes) -> tuple[list[tuple[str, int]], bool]:
        node = node_def_pb2.NodeDef.FromString(serialized)
        if not node.op.startswith(PREFIX):
            described: tuple[list[tuple[str, int]], bool] = self._runner.describe(serialized)
            return described
        node.op = node.op.removeprefix(PREFIX)
        self._nodes[serialized] = node
        if node.op in (*_RESULT_COUNTS, "Unpack", "Next"):
            count = _RESULT_COUNTS.get(node.op, len(node.attr["output_types"].list.type))
            return [("output", count)], True
        return self._runner.describe(node.SerializeToString())[0], True

    def runs_python(self, serialized: bytes) -> bool:
        if (node := self._nodes.get(serialized)) is None:
            return bool(self._runner.runs_python(serialized))
        return bool(node.op == "Publish")

    def run(self, serialized: bytes, library: bytes, inputs: list[Any]) -> list[Any]:
        if (node := self._nodes.get(serialized)) is None:
            caches.give_those_in(inputs)
            return list(self._runner.run(serialized, library, inputs))
        if node.op == "Publish":
            self._runner.python_calls += 1
            return []
        with context.eager_mode():
            if node.op == "Open":
                datatypes = node.attr["output_types"].list.type
                handle = tf.raw_ops.AnonymousIteratorV3(**passes.structure(datatypes))
                pipeline = self._open(inputs[0], handle)
                return [handle, tf.constant(pipeline.runs_python and bool(self._written))]
            if node.op == "MakeIterator" and _IS_OURS in vars(inputs[1]):
                self._open(*inputs)
                return []
            results = self._run_in_tensorflow(node, library, inputs)
            if node.op == "AnonymousIteratorV3":
                vars(results[0])[_IS_OURS] = True
            elif makes_dataset(node.op) and node.op != "RewriteDataset":
                step = steps.step_of_node(
                    node, self._code, inputs, steps.dataset_in, lambda x, _: x
                )
                steps.describe_result(results[0], step)
            return results

    def source_of(self, serialized: bytes, handle: Any) -> passes.Draw:
        """What the extension is to draw the next element from, for one of its ops."""
        self._runner.has_effects = True
        self._runner.consumed += 1
        if (behind := iterator.pass_behind(handle)) is None:
            return passes.drawing_from(
                handle, self._nodes[serialized].attr["output_types"].list.type
            )
        self._refuse_written_variables(behind[0])
        return behind[1]

    def _open(self, variant: Any, handle: Any) -> Pipeline:
        pipeline = Pipeline(steps.dataset_in(variant))
        self._refuse_written_variables(pipeline)
        self._runner.has_effects = True
        native: _core.DataIterator | None = pipeline.start()
        if native is None:
            tf.raw_ops.MakeIterator(dataset=variant, iterator=handle)
        else:
            iterator.stand_for(handle, pipeline, native)
        return pipeline

    def _refuse_written_variables(self, pipeline: Pipeline) -> None:
        """The pipeline and the call would each work on a value of its own."""
        if any(id(handle) in self._written for handle in pipeline.variables):
            reason = "it writes a variable that the functions of its dataset use"
            raise Error(reason, ErrorCode.UNIMPLEMENTED)

    def _run_in_tensorflow(self, node: Any, library: bytes, inputs: list[Any]) -> list[Any]:
        if node.op != "ShuffleDatasetV3":
            had_effects = self._runner.has_effects
            results = self._runner.run(node.SerializeToString(deterministic=True), library, inputs)
            self._runner.has_effects = had_effects
            return list(results)
        # The op must run as it does in eager code, for its generator of seeds to be found.
        named = {name: pairs[0][0] for name, pairs in defs.named_inputs(node, inputs).items()}
        reshuffles = node.attr.get("reshuffle_each_iteration")
        make = functools.partial(
            tf.raw_ops.ShuffleDatasetV3,
            **named,
            reshuffle_each_iteration=reshuffles is None or reshuffles.b,
            output_types=list(node.attr["output_types"].list.type),
            output_shapes=list(map(tf.TensorShape, node.attr["output_shapes"].list.shape)),
        )
        return [shared_state.make_noting_handle("shuffle", make)]
