"""The public functions. Those that need TensorFlow import it when they are called."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar, overload

from headrace import _core
from headrace._keras.files import load_with_keras
from headrace._notices import report_missing_ops
from headrace._precision import choose_precision
from headrace._threads import adopt_tensorflow_threads
from headrace._types import Error, ErrorCode

if TYPE_CHECKING:
    from headrace._tensorflow.fallback import OpRunner
    from headrace._tensorflow.function import Function

KerasModel = TypeVar("KerasModel")

_MOST_THREADS = 2**31 - 1


def load(
    path: str | os.PathLike[str],
    signature: str = "serving_default",
    tags: str | Iterable[str] | None = None,
    inputs: str | Iterable[str] | None = None,
    outputs: str | Iterable[str] | None = None,
    threads: int | None = None,
    fallback: bool = False,
    precision: str | None = None,
    keep: str | Iterable[str] = (),
    *,
    follow_links: bool = False,
) -> _core.Model:
    """Loads a SavedModel folder, a GraphDef, a `.keras` or `.h5` file, or an archive of one.

    Args:
        path: The folder or the file.
        signature: Which of a SavedModel's signatures to run. It may also name a saved function,
            such as "encoder.call", or one of its traces, such as "encoder.call#0". The
            result's `signatures` gives the others, on the same weights and state.
        tags: Which of a SavedModel's graphs to load, if it has several.
        inputs: The tensors to feed. By default the signature's, or a GraphDef's placeholders.
        outputs: The tensors to return. By default the signature's, or a GraphDef's ends.
        threads: The most threads that one call may use. By default the whole budget.
        fallback: Whether TensorFlow may run the ops that headrace lacks.
        precision: "int8", "int8-weights", "int4-weights" or "bfloat16", which give up some accuracy
            for speed and memory. By default the graph's own types.
        keep: The layers that `precision` leaves alone, by their names or those of their nodes.
        follow_links: Whether the model may read assets that are links to anywhere.
    """
    if not isinstance(signature, str):
        raise Error(f"signature must be a str, not {signature!r}")
    location = os.fsencode(path)
    if b"\0" in location:
        raise Error(f"the path {os.fsdecode(path)!r} holds a zero byte")
    choice = choose_precision(precision, keep)
    adopt_tensorflow_threads()
    options = (
        signature,
        _names("tags", tags.split(",") if isinstance(tags, str) else tags),
        _names("inputs", inputs),
        _names("outputs", outputs),
        _thread_count(threads),
        bool(fallback),
        bool(follow_links),
        choice.name,
        list(choice.keep),
    )
    model = load_with_keras(location, lambda place: _core.load(place, *options))
    report_missing_ops(_core.fallback_ops(model), os.fsdecode(path))
    return model


@overload
def function(func: Callable[..., Any], *args: Any, **options: Any) -> Function: ...
@overload
def function(
    func: None = None, *args: Any, **options: Any
) -> Callable[[Callable[..., Any]], Function]: ...
def function(func: Callable[..., Any] | None = None, *args: Any, **options: Any) -> Any:
    """Stands where `tf.function` stood, and takes the same arguments.

    TensorFlow traces the function and headrace runs the trace. `jit_compile` changes nothing:
    results, random numbers included, are those of TensorFlow's graph mode. It also takes
    `precision` and `keep`, as `load` does.
    """
    from headrace._tensorflow.function import decorator

    decorate = decorator(*args, **options)
    return decorate if func is None else decorate(func)


def accelerate(model: KerasModel) -> KerasModel:
    """Makes a Keras 3 or tf-keras model train, evaluate and predict on headrace, and returns it."""
    from headrace._keras.hooks import accelerate_model

    accelerate_model(model)
    return model


def set_threads(count: int | None) -> None:
    """Sets how many threads compute at once in this process. None or 0 restores the default."""
    _core.set_threads(_thread_count(count))


def threads() -> int:
    """How many threads compute at once in this process, the calling ones included."""
    adopt_tensorflow_threads()
    return _core.threads()


def confined_runner() -> OpRunner:
    """What runs the missing ops of a model that came from a file. The extension calls this."""
    try:
        from headrace._tensorflow.fallback import OpRunner
    except ImportError as error:
        raise Error(
            f"the model has ops that headrace lacks, and fallback=True needs TensorFlow: {error}",
            ErrorCode.UNIMPLEMENTED,
        ) from error
    return OpRunner(confined=True)


def _names(what: str, given: str | Iterable[str] | None) -> list[str] | None:
    if given is None:
        return None
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(name, str) for name in names):
        raise Error(f"{what} must be names, not {given!r}")
    return names


def _thread_count(count: int | None) -> int:
    try:
        number = 0 if count is None else operator.index(count)
    except TypeError:
        number = -1
    if number < 0:
        raise Error(f"a number of threads must be a positive integer or None, not {count!r}")
    return min(number, _MOST_THREADS)
