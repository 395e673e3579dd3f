"""Each engine, set up at its best for one stream. An engine imports only what it needs."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from engines import onnxruntime_session, openvino_compiled


class Server(NamedTuple):
    # Turns a request's arguments into the form that the engine takes. This is not timed.
    convert: Callable[[tuple[Any, ...]], Any]
    # Takes that form, and returns the output.
    call: Callable[[Any], np.ndarray]


def traced_function(stream: str, engine: str, threads: int) -> Server:
    """`tf.function` or `headrace.function`, traced once for the stream's open shapes."""
    import tensorflow as tf

    from streams import STREAMS

    decorate = tf.function
    if engine.startswith("headrace"):
        import headrace

        decorate = headrace.function
    function, signature, _ = STREAMS[stream]()
    compiled = decorate(function, input_signature=signature)
    return Server(
        lambda arguments: [tf.constant(x, spec.dtype) for x, spec in zip(arguments, signature)],
        lambda tensors: compiled(*tensors).numpy(),
    )


def onnxruntime_model(stream: str, engine: str, threads: int) -> Server:
    session = onnxruntime_session(stream, engine, threads)
    names = [port.name for port in session.get_inputs()]
    return Server(
        lambda arguments: dict(zip(names, arguments)), lambda inputs: session.run(None, inputs)[0]
    )


def openvino_model(stream: str, engine: str, threads: int) -> Server:
    request = openvino_compiled(stream, engine, threads).create_infer_request()
    # The output is not shared: it is checked after later requests, which would overwrite it.
    return Server(list, lambda inputs: request.infer(inputs, share_inputs=True)[0])


def load(stream: str, engine: str, threads: int) -> Server:
    by_family = {"onnxruntime": onnxruntime_model, "openvino": openvino_model}
    return by_family.get(engine.split("-")[0], traced_function)(stream, engine, threads)
