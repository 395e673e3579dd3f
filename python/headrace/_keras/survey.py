"""Walks everything that a model's call can read, to learn if it is pure and when it changes."""

from __future__ import annotations

import enum
import itertools
import operator
import re
import types
from collections.abc import Collection
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.trackable import data_structures, resource

from headrace._keras import stock
from headrace._keras.flavour import Flavour
from headrace._tensorflow.bridge import EagerTensor

# Attributes that do not bear on the result of a built layer's call: what training, tracking and
# saving keep, the specs that check inputs, and what was used up in making weights or tables.
_BOOKKEEPING = frozenset(
    "history stop_training stop_evaluating stop_predicting train_function test_function"
    " predict_function train_tf_function _eval_epoch_iterator _eval_data_handler _headrace"
    " _jit_compile _called _path _parent_path _tracker _tracked _trainable_variables"
    " _non_trainable_variables _trainable_weights _non_trainable_weights _metrics"
    " _metrics_lock _seed_generators _loss_ids _losses_override _callable_losses _updates"
    " _thread_local _obj_reference_counts_dict _inbound_nodes _outbound_nodes"
    " _inbound_nodes_value _outbound_nodes_value _auto_config _call_signature"
    " call_signature_parameters _call_spec _call_context_args _call_has_context_arg"
    " _build_shapes_dict _build_input_shape _saved_model_inputs_spec _saved_model_arg_spec"
    " _captured_weight_regularizer _dropout_mask_cache _name_scope"
    " _recurrent_dropout_mask_cache _self_setattr_tracking _self_name_based_restores"
    " _self_unconditional_checkpoint_dependencies _self_unconditional_dependency_names"
    " _self_unconditional_deferred_dependencies _self_saveable_object_factories"
    " _self_update_uid input_vocabulary input_idf_weights _adapt_function build"
    " _input_spec state_spec constants_spec".split()
)
_WEIGHT_OPTIONS = ("initializer", "_regularizer", "_constraint")
_CHILD_LISTS = ("_layers", "_self_tracked_trackables")

_SCALARS = (int, float, complex, str, bytes, np.generic)
_CONSTANTS = (*_SCALARS, types.NoneType, types.EllipsisType, range, enum.Enum, np.dtype)
_TENSORFLOW_CONSTANTS = (EagerTensor, tf.DType, tf.TensorShape, tf.TypeSpec)
# A trace reads these anew at each call.
_RESOURCES = (tf.Variable, tf.random.Generator, resource.TrackableResource)

_entry_points = operator.attrgetter("call", "__call__")


class _Impure(Exception):
    """Ends the walk. Its text says what the layer at hand has that is not known to be pure."""


class Survey:
    """A snapshot of all the Python values that a model's call can read.

    A trace holds those values as constants, so it is valid only while they stay the same.

    Attributes:
        obstacle: Why the model's call is not known to be pure, or None if it is.
        layers: Its layers and ops, with the model first. An obstacle cuts the list short.
    """

    def __init__(self, model: Any, flavour: Flavour) -> None:
        self.obstacle: str | None = None
        self.layers: list[Any] = []
        self._flavour = flavour
        self._overrides = stock.Overrides()
        self._seen: set[int] = set()
        # Every name and value that bears on the call, in the order of the walk.
        self._facts: list[Any] = []
        self._containers: list[Collection[Any]] = []
        self._arrays: list[tuple[Any, bytes]] = []
        self._counters: list[tuple[dict[str, Any], str, int]] = []
        try:
            self._visit(model, model)
        except _Impure as impure:
            self.obstacle = str(impure)
        self._lengths = list(map(len, self._containers))
        self._contents = list(itertools.chain.from_iterable(self._containers))
        self._classes = list(set(map(type, self.layers)))
        self._methods = list(map(_entry_points, self._classes))

    def untouched(self) -> bool:
        """True if nothing has changed. False may be a false alarm, which `agrees_with` settles."""
        contents = itertools.chain.from_iterable(self._containers)
        return (
            list(map(len, self._containers)) == self._lengths
            and all(map(operator.is_, contents, self._contents))
            and list(map(_entry_points, self._classes)) == self._methods
            and all(array.tobytes() == content for array, content in self._arrays)
        )

    def agrees_with(self, other: Survey) -> bool:
        """Whether a trace that was made under one survey is right under the other."""
        return (
            self.obstacle == other.obstacle
            and len(self._facts) == len(other._facts)
            and all(map(_same, self._facts, other._facts))
        )

    def rewind_counters(self) -> None:
        """Undoes a trace's effect on Python's seeds, which tf-keras increases at each use."""
        for attributes, name, value in self._counters:
            attributes[name] = value

    def _visit(self, value: Any, layer: Any) -> None:
        """Records `value`, which `layer` holds, and all that can be reached from it."""
        self._facts.append(value)
        if isinstance(value, _CONSTANTS + _TENSORFLOW_CONSTANTS) or id(value) in self._seen:
            return
        if isinstance(value, tuple | frozenset):
            for item in value:
                self._visit(item, layer)
            return
        self._seen.add(id(value))
        if isinstance(value, self._flavour.operation_class):
            self._visit_layer(value)
        elif isinstance(value, list | set | dict):
            for item in self._watch(value):
                self._visit(item, layer)
        elif isinstance(value, slice):
            for item in value.start, value.stop, value.step:
                self._visit(item, layer)
        elif type(value) is np.ndarray and not value.dtype.hasobject:
            self._arrays.append((value, value.tobytes()))
            self._facts.append(self._arrays[-1][1])
        elif isinstance(value, types.FunctionType | types.MethodType):
            self._visit_function(value, layer)
        elif not _is_dtype_or_backend(value):
            self._visit_helper(value, layer)

    def _watch(self, container: Any) -> list[Any]:
        """Has `untouched` look at a list, a set or a dict, and returns what is in it."""
        if isinstance(container, data_structures.List):
            container = container._storage
        container = getattr(container, "__wrapped__", container)
        views = [container]
        if isinstance(container, dict):
            views.append(container.values())
        self._containers += filter(lambda view: view is container or len(view), views)
        return list(itertools.chain.from_iterable(views))

    def _attributes(self, owner: Any) -> list[tuple[str, Any]]:
        """Has `untouched` look at an object's attributes, and returns those that matter."""
        self._containers.append(vars(owner).values())
        return [
            (name, value)
            for name, value in list(vars(owner).items())
            if name not in _BOOKKEEPING and not name.endswith(_WEIGHT_OPTIONS)
        ]

    def _visit_layer(self, layer: Any) -> None:
        kind = type(layer)
        self.layers.append(layer)
        self._facts += [kind, *_entry_points(kind)]
        if name := self._overrides.first(kind):
            raise _Impure(f"{layer.name} ({kind.__name__}) has a `{name}` of its own")
        if not stock.is_pure_layer(kind):
            raise _Impure(f"{layer.name} ({kind.__name__}) is not known to be a pure layer")
        attributes = self._attributes(layer)
        if getattr(layer, "activity_regularizer", None) is not None:
            raise _Impure(f"{layer.name} records losses")
        if isinstance(layer, self._flavour.model_class):
            self._visit_model(layer, attributes)
            return
        for name, value in attributes:
            if name not in _CHILD_LISTS:
                self._facts.append(name)
                self._visit(value, layer)

    def _visit_model(self, model: Any, attributes: list[tuple[str, Any]]) -> None:
        """A model also holds its optimiser, its loss and more, which its call does not read."""
        for name, value in attributes:
            self._facts += [name, value]
            is_method = callable(getattr(type(model), name, None))
            if name in ("_functional", "_dtype_policy", "_losses") or (
                is_method and name not in stock.UNUSED_BY_CALLS
            ):
                self._visit(value, model)
            elif name in _CHILD_LISTS:
                self._watch(value)
        for layer in model.layers:
            self._visit(layer, model)
        for nodes in vars(model).get("_nodes_by_depth", {}).values():
            for node in nodes:
                operation, arguments = self._flavour.node_parts(node)
                self._visit(operation, model)
                for argument in tf.nest.flatten(arguments):
                    if not isinstance(argument, self._flavour.symbolic_class):
                        self._visit(argument, operation)

    def _visit_function(self, function: Any, layer: Any) -> None:
        if isinstance(function, types.MethodType):
            self._visit(function.__self__, layer)
            self._visit(function.__func__, layer)
        elif not stock.is_library_code(function):
            raise _Impure(f"{_name_of(layer)} holds the function {function.__name__}")
        elif not stock.is_library_export(function):
            for cell in function.__closure__ or ():
                self._visit(cell.cell_contents, layer)

    def _visit_helper(self, helper: Any, layer: Any) -> None:
        """An object of Keras's own, such as a seed generator or a dtype policy."""
        kind = type(helper)
        if stock.is_library_class(kind) and isinstance(helper, _RESOURCES + self._flavour.inert):
            return
        if not (
            kind.__module__.startswith(("keras.", "tf_keras.")) and hasattr(helper, "__dict__")
        ):
            raise _Impure(f"{_name_of(layer)} holds a {kind.__name__}")
        for name, value in self._attributes(helper):
            self._facts.append(name)
            self._visit(value, layer)
            if type(value) is int:
                self._counters.append((vars(helper), name, value))


class HelperSurvey(Survey):
    """A survey of optimisers, losses, metrics and the like, in place of a model."""

    def _visit_helper(self, helper: Any, layer: Any) -> None:
        if isinstance(helper, re.Pattern | tf.distribute.Strategy):
            return
        if not isinstance(helper, _RESOURCES + self._flavour.inert):
            if name := self._overrides.first(type(helper)):
                raise _Impure(f"{type(helper).__name__} has a `{name}` of its own")
        super()._visit_helper(helper, layer)


def _name_of(holder: Any) -> str:
    return str(getattr(holder, "name", "it"))


def _is_dtype_or_backend(value: Any) -> bool:
    if isinstance(value, types.ModuleType):
        return stock.is_library_module(value.__name__)
    return isinstance(value, type) and issubclass(value, _SCALARS)


def _same(a: Any, b: Any) -> bool:
    """Compares floats by their text, which tells 0.0 from -0.0."""
    if a is b:
        return True
    if type(a) is not type(b) or not isinstance(a, _SCALARS):
        return False
    return bool(a == b if isinstance(a, bytes) else repr(a) == repr(b))
