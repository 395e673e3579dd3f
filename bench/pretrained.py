"""Lets Hugging Face's TensorFlow classes load weights that PyTorch saved."""

import contextlib
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def readable_safetensors() -> Iterator[None]:
    """The converter iterates over its weights, which an open safetensors file does not allow."""
    from transformers import modeling_tf_pytorch_utils as converter

    convert = converter.load_pytorch_state_dict_in_tf2_model

    def convert_as_dict(model: Any, weights: Any, **options: Any) -> Any:
        names = weights.keys()
        return convert(model, {name: weights.get_tensor(name) for name in names}, **options)

    converter.load_pytorch_state_dict_in_tf2_model = convert_as_dict
    try:
        yield
    finally:
        converter.load_pytorch_state_dict_in_tf2_model = convert
