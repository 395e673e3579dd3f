"""Tells whether a Keras 3 model's step runs only the code of Keras and TensorFlow."""

from __future__ import annotations

from typing import Any

from headrace._keras import stock
from headrace._keras.flavour import Flavour
from headrace._keras.survey import HelperSurvey, Survey

_STEP_METHODS = ("train_step", "test_step", "predict_step", "compute_loss", "compute_metrics")


def has_stock_steps(model: Any, flavour: Flavour) -> bool:
    """True if no code of a user's can run in a step, so that any two traces of it are alike."""
    methods = (getattr(getattr(model, name), "__func__", None) for name in _STEP_METHODS)
    if not stock.is_library_class(type(model)) or Survey(model, flavour).obstacle:
        return False
    if not all(method and stock.is_library_code(method) for method in methods):
        return False
    metrics = getattr(model, "_compile_metrics", None)
    helpers = [getattr(metrics, name, None) for name in ("_user_metrics", "_user_weighted_metrics")]
    helpers += [vars(model).get("optimizer"), vars(model).get("loss")]
    for weight in model.weights:
        helpers += [weight.regularizer, weight.constraint]
    return HelperSurvey(helpers, flavour).obstacle is None
