"""What differs between Keras 3 and tf-keras."""

from __future__ import annotations

import abc
from collections.abc import Callable, Hashable
from typing import Any

from headrace._keras.steps import Division, StepFunction


class Flavour(abc.ABC):
    """One Keras package. Modes are "train", "test" and "predict"."""

    # The base of all its models, and the class that defines `fit`.
    model_class: Any
    trainer_class: Any
    # The base of all its layers and ops, and the class of the tensors that connect them.
    operation_class: Any
    symbolic_class: Any
    # Classes of objects that layers hold, and in which no change can outdate a trace.
    inert: tuple[type, ...]
    # The classes and the names of the methods that score a model's outputs in an eager loop, and
    # of the one that applies gradients.
    scoring_methods: tuple[tuple[Any, str], ...]
    update_method: tuple[Any, str]

    @abc.abstractmethod
    def hook_data(self) -> None:
        """Makes its loops draw their batches from a Feed whenever `current_loop` is set."""

    @abc.abstractmethod
    def step_function(self, model: Any, mode: str, division: Division | None) -> StepFunction: ...

    @abc.abstractmethod
    def watches_batches(self, callback: Any, mode: str) -> bool:
        """Whether a callback needs to be called for each batch."""

    @abc.abstractmethod
    def plain_call(self) -> Callable[..., Any]:
        """The `__call__` that its models had before they were hooked."""

    @abc.abstractmethod
    def node_parts(self, node: Any) -> tuple[Any, Any]:
        """The layer or op of a node of a functional model, and the arguments of its call."""

    @abc.abstractmethod
    def inherited_training(self) -> Any:
        """The value of `training` for a call that is made now, and does not give one."""

    @abc.abstractmethod
    def settings(self) -> Hashable:
        """All that a pure layer's call reads from outside its model and its arguments."""

    def foreign_scope(self) -> str | None:
        """An active scope under which only Keras can run a call."""
        return None

    def call_context(self) -> dict[str, Any]:
        """The values, such as `training`, that Keras shares among the calls within one layer."""
        return {}
