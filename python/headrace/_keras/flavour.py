"""What differs between Keras 3 and tf-keras."""

from __future__ import annotations

import abc
from collections.abc import Callable
from typing import Any

from headrace._keras.steps import StepFunction


class Flavour(abc.ABC):
    """One Keras package. Modes are "train", "test" and "predict"."""

    # The base of all its models, and the class that defines `fit`.
    model_class: Any
    trainer_class: Any

    @abc.abstractmethod
    def hook_data(self) -> None:
        """Makes its loops draw their batches from a Feed whenever `current_loop` is set."""

    @abc.abstractmethod
    def step_function(self, model: Any, mode: str) -> StepFunction: ...

    @abc.abstractmethod
    def watches_batches(self, callback: Any, mode: str) -> bool:
        """Whether a callback needs to be called for each batch."""

    @abc.abstractmethod
    def plain_call(self) -> Callable[..., Any]:
        """The `__call__` that its models had before they were hooked."""

    @abc.abstractmethod
    def inside_call(self) -> bool:
        """Whether this thread is inside a layer's `__call__`."""
