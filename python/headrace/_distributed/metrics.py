"""Gives the metrics of a divided step the state that one process would give them.

Keras's own metrics add up something of each row, so each rank adds its rows, and the gains are
summed before anything reads them. Nothing is known of any other metric. It may keep a maximum, or
take a square root of a batch's mean. So it gets the whole batch's arguments, on every rank.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from headrace._distributed.losses import is_keras, treats_rows_apart
from headrace._distributed.step import Part, current_part, undivided
from headrace._keras.steps import unconverted

# These only pass their arguments on to other metrics.
_CONTAINERS = ("CompileMetrics", "MetricsList")
# Keras's classes whose `update_state` adds up something of each row.
_ADDING = frozenset(
    "AUC FBetaScore Mean MeanMetricWrapper Precision R2Score Recall Reduce RootMeanSquaredError"
    " SensitivitySpecificityBase Sum _ConfusionMatrixConditionCount _IoUBase".split()
)


def dividing(plain: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps an `update_state`, which takes its metric first."""

    @functools.wraps(plain)
    def update_state(metric: Any, /, *args: Any, **kwargs: Any) -> Any:
        part = current_part.get()
        if part is None or type(metric).__name__ in _CONTAINERS:
            return plain(metric, *args, **kwargs)

        def update(*args: Any, **kwargs: Any) -> Any:
            with undivided():
                return plain(metric, *args, **kwargs)

        return _update(part, metric, update, list(args), kwargs)

    return unconverted(update_state)


def settling(plain: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a method that needs its metric's state to be whole, such as `result`."""

    @functools.wraps(plain)
    def method(metric: Any, /, *args: Any, **kwargs: Any) -> Any:
        if part := current_part.get():
            part.settle()
        return plain(metric, *args, **kwargs)

    return unconverted(method)


def _update(
    part: Part, metric: Any, update: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]
) -> Any:
    kind = _adding_class(metric)
    takes_values = kind in ("Mean", "Reduce", "Sum")
    if len(args) == (2 if takes_values else 3) and kind:
        kwargs["sample_weight"] = args.pop()
    weight = kwargs.get("sample_weight")
    ranks = [_rank(x) for x in args]

    is_mean = takes_values and any(base.__name__ == "Mean" for base in type(metric).__mro__)
    if is_mean and ranks == [0] and not part.origins.extreme_of(args[0]):
        # A step's loss. Unless a weight counts this rank's rows, it gets the rank's share.
        if not part.is_count(weight):
            kwargs["sample_weight"] = part.weighted(
                tf.cast(1 if weight is None else weight, "float32")
            )
        value = part.as_mean(args[0])
        return part.add_to(metric, lambda: update(value, **kwargs))
    if not part.origins.varies((args, kwargs)):
        part.settle(metric)
        return update(*args, **kwargs)
    if kind and ranks and min(ranks) > 0 and (weight is None or _rank(weight) > 0):
        if takes_values or (ranks[-1] > 1 and treats_rows_apart(metric, "_fn")):
            return part.add_to(metric, lambda: update(*args, **kwargs))

    part.settle(metric)
    kwargs.pop("sample_weight", None)
    args, kwargs, whole_weight = part.whole((args, kwargs, None if _rank(weight) == 0 else weight))
    if weight is not None:
        is_count = _rank(weight) == 0 and part.is_count(weight)
        kwargs["sample_weight"] = (
            part.total(weight) if is_count else weight if whole_weight is None else whole_weight
        )
    return update(*args, **kwargs)


def _adding_class(metric: Any) -> str | None:
    """The name of the class of `_ADDING` that does the metric's updates, if one does."""
    owners = [base for base in type(metric).__mro__ if "update_state" in vars(base)]
    return owners[0].__name__ if is_keras(owners[0]) and owners[0].__name__ in _ADDING else None


def _rank(value: Any) -> int:
    """-1 if it is unknown, or if the value is no tensor or number."""
    if isinstance(value, int | float):
        return 0
    rank = value.shape.rank if tf.is_tensor(value) and hasattr(value.shape, "rank") else None
    return -1 if rank is None else int(rank)
