"""One matrix product or convolution on oneDNN 3, through its C API.

oneDNN chooses the layouts of the weights and the images, and no conversion is timed.
"""

import ctypes
from ctypes import byref, c_int, c_int64, c_void_p

import numpy as np

from catalogue import ONEDNN, Convolution, Product

# From dnnl_types.h.
CPU, IN_ORDER, FLOAT32, ANY_LAYOUT, INFERENCE, AUTOMATIC = 1, 1, 3, 1, 96, 3
SOURCE, DESTINATION, WEIGHTS = 1, 17, 33
LAYOUT_QUERY = {SOURCE: 129, WEIGHTS: 131, DESTINATION: 133}
ALLOCATE = c_void_p(-1)

library = ctypes.CDLL(str(ONEDNN / "lib" / "libdnnl.so"))
library.dnnl_primitive_desc_query_md.restype = c_void_p


class Argument(ctypes.Structure):
    _fields_ = [("role", c_int), ("memory", c_void_p)]


def create(function: str, *arguments) -> c_void_p:
    made = c_void_p()
    if status := getattr(library, f"dnnl_{function}")(byref(made), *arguments):
        raise RuntimeError(f"dnnl_{function} failed with status {status}")
    return made


def dims(values):
    return (c_int64 * 12)(*values)


def layout_of(array: np.ndarray) -> c_void_p:
    strides = dims(stride // array.itemsize for stride in array.strides)
    return create(
        "memory_desc_create_with_strides", array.ndim, dims(array.shape), FLOAT32, strides
    )


def any_layout(array: np.ndarray) -> c_void_p:
    return create("memory_desc_create_with_tag", array.ndim, dims(array.shape), FLOAT32, ANY_LAYOUT)


ENGINE = create("engine_create", CPU, ctypes.c_size_t(0))
STREAM = create("stream_create", ENGINE, IN_ORDER)


def runner(description: c_void_p, memories: dict):
    primitive = create("primitive_create", description)
    arguments = (Argument * len(memories))(*(Argument(*pair) for pair in memories.items()))

    def run():
        library.dnnl_primitive_execute(primitive, STREAM, len(arguments), arguments)
        library.dnnl_stream_wait(STREAM)

    return run


def copy(source: tuple, destination: tuple) -> None:
    """Each side is a layout and a memory."""
    reorder = create(
        "reorder_primitive_desc_create", source[0], ENGINE, destination[0], ENGINE, None
    )
    runner(reorder, {SOURCE: source[1], DESTINATION: destination[1]})()


def wrapped(array: np.ndarray) -> tuple:
    layout = layout_of(array)
    return layout, create("memory_create", layout, ENGINE, c_void_p(array.ctypes.data))


def load(kernel: Product | Convolution, x: np.ndarray, weights: np.ndarray, shape: tuple):
    """A function that runs the kernel, and one that fetches its result of that shape."""
    y = result = np.zeros(shape, "float32")
    if isinstance(kernel, Product):
        layouts = layout_of(x), any_layout(weights), None, layout_of(y)
        description = create("matmul_primitive_desc_create", ENGINE, *layouts, None)
    else:
        x, y = x.transpose(0, 3, 1, 2), y.transpose(0, 3, 1, 2)
        if kernel.depthwise:
            weights = weights[..., None].transpose(2, 3, 4, 0, 1)
        else:
            weights = weights.transpose(3, 2, 0, 1)
        layouts = any_layout(x), any_layout(weights), None, any_layout(y)
        padding = dims([kernel.window // 2] * 2)
        window = dims([kernel.stride] * 2), dims([0, 0]), padding, padding
        settings = ENGINE, INFERENCE, AUTOMATIC, *layouts, *window, None
        description = create("convolution_forward_primitive_desc_create", *settings)

    own = {}
    for role, query in LAYOUT_QUERY.items():
        layout = c_void_p(library.dnnl_primitive_desc_query_md(description, query, 0))
        own[role] = layout, create("memory_create", layout, ENGINE, ALLOCATE)
    copy(wrapped(x), own[SOURCE])
    copy(wrapped(weights), own[WEIGHTS])

    def fetch(_):
        copy(own[DESTINATION], wrapped(y))
        return [result]

    return runner(description, {role: memory for role, (_, memory) in own.items()}), fetch
