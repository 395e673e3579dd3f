import os
from collections.abc import Callable, Mapping
from typing import Any

from numpy.typing import ArrayLike, NDArray

from headrace._types import TensorSpec

version: str

class Model:
    @property
    def inputs(self) -> dict[str, TensorSpec]: ...
    @property
    def outputs(self) -> dict[str, TensorSpec]: ...
    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, NDArray[Any]]: ...
    def __call__(self, /, **inputs: ArrayLike) -> dict[str, NDArray[Any]]: ...
    def save_checkpoint(self, prefix: str | os.PathLike[str]) -> None: ...

def load(
    path: bytes,
    signature: str,
    tags: list[str] | None,
    inputs: list[str] | None,
    outputs: list[str] | None,
    threads: int,
    fallback: bool,
    follow_links: bool,
) -> Model: ...
def fallback_ops(model: Model, /) -> list[str]: ...
def reset_random(model: Model, /) -> None: ...
def threads() -> int: ...
def set_threads(count: int, /) -> None: ...
def set_tensorflow_threads(intra_op: int, inter_op: int, /) -> None: ...
def set_cpus(cpus: str, /) -> None: ...
def connect_tensorflow(
    eager_type: type,
    to_dlpack: Callable[..., Any],
    from_dlpack: Callable[..., Any],
    from_strings: Callable[..., Any],
    execute: Callable[..., Any],
    context: object,
) -> None: ...

class Mirror: ...

class VariableUse:
    def __init__(self, mirror: Mirror, datatype: int, written: bool) -> None: ...

class Stint:
    def __init__(self, steps: int, seconds: float, keep_all: bool) -> None: ...

class Batches:
    def __init__(
        self, arrays: list[NDArray[Any]], order: NDArray[Any] | None, batch_size: int
    ) -> None: ...

class Program:
    def __init__(
        self, model: Model, uses: list[VariableUse], assign_all: str | None, exclusive: bool
    ) -> None: ...
    def call(self, inputs: list[Any], handles: list[Any], /) -> list[Any]: ...
    def run_batches(
        self, batches: Batches, first: int, handles: list[Any], stint: Stint, /
    ) -> tuple[int, list[Any]]: ...
    def run_stream(
        self,
        inputs: list[Any],
        next_inputs: Callable[[], list[Any] | None],
        handles: list[Any],
        stint: Stint,
        /,
    ) -> tuple[int, list[Any]]: ...

class Profile:
    def __init__(self, title: bytes, /) -> None: ...
    def stop(self) -> None: ...
    def text(self, top: int, /) -> str: ...
    def json(self) -> str: ...
    def trace(self) -> str: ...
    def html(self) -> str: ...

def next_input(iterator: Any, /) -> Any:
    """`next`, which profiles count as waiting for input."""

def visiting() -> bool: ...
def from_graph_def(
    graph_def: bytes,
    inputs: list[str],
    outputs: list[str],
    targets: list[str],
    input_keys: list[str],
    output_keys: list[str],
    initializers: list[str],
    constants: dict[str, Any],
    variables: dict[str, Any],
    runner: object,
    forced_ops: list[str],
) -> Model: ...
