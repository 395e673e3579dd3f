"""Tells the code of Keras and TensorFlow from a user's, and lists the layers known to be pure.

A layer is pure when its outputs depend only on its inputs, its attributes and its variables, and
when it changes nothing but variables. A trace of such a layer can stand in for its eager call.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import types
from typing import Any

from headrace._tensorflow.bridge import PlainFunction

_PACKAGES = ("keras", "tf_keras", "tensorflow", "headrace")

# Folders of a Keras package whose layers are pure, and take the same path for every size.
_GENERAL_FOLDERS = tuple(
    "layers.activation layers.attention layers.convolutional layers.core layers.locally_connected"
    " layers.merging layers.normalization layers.pooling layers.regularization layers.reshaping"
    " layers.rnn applications ops.core ops.function ops.linalg ops.math ops.nn ops.numpy models"
    " engine.functional engine.input_layer engine.sequential engine.training".split()
)
_GENERAL_PREPROCESSING = frozenset({"Normalization", "Rescaling"})
# These are pure too, but their Python code reads the sizes of their inputs.
_READING_SIZES = frozenset(
    "AutoContrast CategoryEncoding CenterCrop Cropping1D Cropping2D Cropping3D"
    " Discretization Equalization HashedCrossing Hashing IntegerLookup MelSpectrogram"
    " Pipeline RandomBrightness RandomColorJitter RandomContrast RandomCrop RandomErasing"
    " RandomFlip RandomGaussianBlur RandomGrayscale RandomHeight RandomHue RandomInvert"
    " RandomPosterization RandomRotation RandomSaturation RandomSharpness RandomShear"
    " RandomTranslation RandomWidth RandomZoom Resizing STFTSpectrogram Solarization"
    " StringLookup TextVectorization".split()
)

# What a subclass or an instance may replace, because a call of a built layer does not use it.
UNUSED_BY_CALLS = frozenset(
    "__init__ __new__ __module__ __doc__ __dict__ __weakref__ __annotations__"
    " __slotnames__ __abstractmethods__ __firstlineno__ __static_attributes__ __repr__"
    " __str__ _abc_impl build compile fit evaluate predict train_step test_step"
    " predict_step train_on_batch test_on_batch predict_on_batch make_train_function"
    " make_test_function make_predict_function compute_loss compute_metrics metrics"
    " reset_metrics get_config from_config save summary save_weights load_weights loss"
    " compiled_loss compiled_metrics".split()
)


def is_library_module(name: str) -> bool:
    return name.partition(".")[0] in _PACKAGES


def is_library_class(kind: type) -> bool:
    return is_library_module(kind.__module__)


def is_library_code(function: types.FunctionType) -> bool:
    """Goes by the file, because `functools.wraps` gives a wrapper the module of what it wraps."""
    file = function.__code__.co_filename
    return file.startswith(_library_folders(len(sys.modules))) or file == contextlib.__file__


@functools.lru_cache(maxsize=1)
def _library_folders(module_count: int) -> tuple[str, ...]:
    """`module_count` is only the cache's key, so that a package imported later is found too."""
    files = (getattr(sys.modules.get(name), "__file__", None) for name in _PACKAGES)
    return tuple(os.path.dirname(file) + os.sep for file in files if file)


def is_library_export(function: types.FunctionType) -> bool:
    """Whether a function is a library's own, and not one that a library made for a caller."""
    module = str(function.__module__)
    if not is_library_module(module):
        return False
    export = getattr(sys.modules.get(module), function.__name__, None)
    # TensorFlow's dispatch hands Keras the function from within some of its decorators.
    while export is not None and export is not function:
        export = getattr(export, "__wrapped__", None)
    return export is function


def is_pure_layer(kind: type) -> bool:
    """Whether the Keras class that `kind` is, or extends, is a pure layer, op or model."""
    base = _library_base(kind)
    return _is_general(base) or base.__name__ in _READING_SIZES or _place(base) == "ops.image"


def reads_sizes(layer: Any) -> bool:
    """Whether a pure layer may act differently when a trace leaves its input's sizes open."""
    base = _library_base(type(layer))
    if base.__name__ == "Resizing":
        return bool(layer.crop_to_aspect_ratio or getattr(layer, "pad_to_aspect_ratio", False))
    return not _is_general(base)


def _library_base(kind: type) -> type:
    return next(filter(is_library_class, kind.__mro__), object)


def _place(kind: type) -> str:
    return kind.__module__.partition(".src.")[2]


def _is_general(kind: type) -> bool:
    if kind.__name__ == "Lambda" or kind.__name__ in _READING_SIZES:
        return False
    return _place(kind).startswith(_GENERAL_FOLDERS) or kind.__name__ in _GENERAL_PREPROCESSING


class Overrides:
    """Finds a user's code in classes. It remembers each base class, so it must be short-lived."""

    def __init__(self) -> None:
        self._patches: dict[type, str | None] = {}

    def first(self, kind: type) -> str | None:
        """The name of a member of `kind` through which a call could reach a user's code."""
        inherited = [base for base in kind.__mro__ if is_library_class(base)]
        for base in kind.__mro__:
            if base is object:
                continue
            name = self._patch(base) if base in inherited else _override(base, inherited)
            if name:
                return name
        return None

    def _patch(self, base: type) -> str | None:
        if base not in self._patches:
            foreign = (name for name, member in vars(base).items() if _is_foreign(member))
            self._patches[base] = next((n for n in foreign if n not in UNUSED_BY_CALLS), None)
        return self._patches[base]


def _is_foreign(member: Any) -> bool:
    """Whether a member of a library's class is code that something else has put there."""
    if isinstance(member, property):
        member = member.fget
    elif isinstance(member, staticmethod | classmethod):
        member = member.__func__
    elif isinstance(member, PlainFunction):
        member = member.python_function
    if isinstance(member, types.FunctionType):
        return not is_library_code(member)
    return callable(member) and not isinstance(member, type)


def _override(subclass: type, inherited: list[type]) -> str | None:
    """The name of a member of a user's subclass that could change a call, or None.

    A new method or constant is harmless. A new property could hide an instance's attribute.
    """
    for name, member in vars(subclass).items():
        if name not in UNUSED_BY_CALLS and (
            name.startswith("__")
            or hasattr(member, "__set__")
            or any(name in vars(base) for base in inherited)
        ):
            return name
    return None
