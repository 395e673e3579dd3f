"""Builds the backward function of a trace, out of TensorFlow's own gradient of each op."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.core.function.polymorphism import function_type
from tensorflow.python.eager import backprop_util, record
from tensorflow.python.eager.polymorphic_function import concrete_function
from tensorflow.python.framework import func_graph
from tensorflow.python.ops import default_gradient, gradients_util

from headrace._tensorflow.state_ops import live_ops

_READ_ONLY_SHAPES = frozenset({"Shape", "ShapeN", "Size", "Rank"})

is_differentiable: Callable[[Any], bool] = backprop_util.IsTrainable


class Backward:
    """A function from the gradients of some tensors of a forward graph to those of its inputs.

    Attributes:
        concrete: It takes a gradient for each target, and then the value of each of `needs`. It
            returns a gradient, or None, for each source.
        needs: The tensors of the forward graph that it reads.
    """

    def __init__(
        self,
        forward: Any,
        targets: Sequence[Any],
        body: Callable[..., Any],
        kept: Container[int] = (),
    ) -> None:
        """`kept` has the ids of the forward graph's tensors that a call keeps in any case."""
        specs = [tf.TensorSpec(*default_gradient.shape_and_dtype(y)) for y in targets]
        name = f"{forward.name}_gradient"
        graph = func_graph.func_graph_from_py_func(name, body, [], {}, signature=specs)
        live = live_ops(graph)
        forward_inputs = {id(x) for x in forward.inputs}
        placeholders = graph.inputs[: len(specs)]
        self.needs: list[Any] = []
        for outer, inner in list(graph.captures):
            if getattr(outer, "op", None) is None or outer.graph is not forward:
                continue
            graph.function_captures.pop(id(outer))
            readers = [op for op in inner.consumers() if op in live]
            if not readers:
                continue
            if id(outer) not in kept and _reads_only_shape(readers, inner):
                outer, inner = _pass_only_shape(outer, inner, readers)
            elif id(outer) not in forward_inputs and (value := _constant(outer)) is not None:
                graph.add_capture(value, inner)
                continue
            if outer is not None:
                self.needs.append(outer)
                placeholders.append(inner)
        graph.inputs = placeholders + graph.internal_captures + graph.deferred_internal_captures
        signature = function_type.from_structured_signature(
            ((), {}), graph.structured_outputs, graph.function_captures.capture_types
        )
        self.concrete = concrete_function.ConcreteFunction.from_func_graph(graph, signature, {})


def from_saved(
    forward: Any,
    targets: Sequence[Any],
    sources: Sequence[Any],
    cuts: Sequence[Any],
    kept: Container[int] = (),
) -> Backward:
    """The backward function that reads what the forward one has computed on its way.

    `cuts` are further sources, within the graph. No gradient goes on from them.
    """

    def body(*gradients: Any) -> Any:
        with tf.device(None):
            return gradients_util._GradientsHelper(
                list(targets),
                [*sources, *cuts],
                grad_ys=list(gradients),
                stop_gradients=list(cuts),
                src_graph=forward,
            )

    return Backward(forward, targets, body, kept)


def from_inputs(concrete: Any, targets: Sequence[Any], sources: Sequence[Any]) -> Backward:
    """The backward function that runs the forward one again, and so needs only its inputs.

    `targets` are all the differentiable outputs.
    """
    forward = concrete.graph

    def body(*gradients: Any) -> Any:
        graph = tf.compat.v1.get_default_graph()
        with record.stop_recording():
            inputs = {id(x): graph.capture(x) for x in forward.inputs}
            results = concrete._call_flat(list(inputs.values()), [])
        outputs = differentiable_outputs(results)
        return tf.gradients(outputs, [inputs[id(x)] for x in sources], list(gradients))

    return Backward(forward, targets, body)


def differentiable_outputs(results: Any) -> list[Any]:
    """Those of the tensors in a call's results that can have a gradient."""
    return [y for y in func_graph.flatten(results) if y is not None and is_differentiable(y)]


def _constant(tensor: Any) -> Any:
    """The value of a tensor of a graph as an eager tensor, if it is the same in every call."""
    if is_differentiable(tensor) and tensor.op.type != "Const":
        return None
    value = tf.get_static_value(tensor)
    with tf.init_scope():
        return None if value is None else tf.constant(value, tensor.dtype)


def _reads_only_shape(readers: list[Any], tensor: Any) -> bool:
    is_plain = tensor.dtype.is_numeric and tensor.shape.rank is not None
    return is_plain and all(op.type in _READ_ONLY_SHAPES for op in readers)


def _pass_only_shape(outer: Any, inner: Any, readers: list[Any]) -> tuple[Any, Any]:
    """Gives `readers` zeros in place of `inner`, so that the forward graph need not store `outer`.

    An open shape crosses as that of an empty tensor, whose last extent is a further 0. Returns that
    tensor in each of the two graphs, or None twice if the shape is fixed.
    """
    empty = placeholder = None
    shape = inner.shape
    if not shape.is_fully_defined():
        # A graph's second backward function finds the tensor that the first one made.
        made = outer.graph._headrace_shapes = getattr(outer.graph, "_headrace_shapes", {})
        if outer.name not in made:
            with outer.graph.as_default():
                made[outer.name] = tf.fill(tf.concat([tf.shape(outer), [0]], 0), False)
        empty = made[outer.name]
    with inner.graph.as_default():
        if empty is not None:
            placeholder = tf.compat.v1.placeholder(tf.bool, shape.concatenate([0]))
            shape = tf.shape(placeholder)[:-1]
        zeros = tf.raw_ops.Fill(dims=tf.cast(shape, tf.int32), value=tf.zeros([], inner.dtype))
    zeros.set_shape(inner.shape)
    for op in readers:
        for position, x in enumerate(list(op.inputs)):
            if x is inner:
                op._update_input(position, zeros)
    return empty, placeholder
