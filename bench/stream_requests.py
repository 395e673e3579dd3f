"""The file of a stream's requests and TensorFlow's outputs, which every engine reads.

It holds a pickle of their number, and then a pickle for each, so an engine keeps few in memory.
"""

import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from catalogue import CACHE


class Request(NamedTuple):
    arguments: tuple[Any, ...]
    expected: np.ndarray


def path(stream: str) -> Path:
    return CACHE / stream / "requests.pickle"


def write(file: Path, requests: list[Request]) -> None:
    with file.open("wb") as output:
        for item in len(requests), *requests:
            pickle.dump(item, output)


def count(stream: str) -> int:
    if not path(stream).exists():
        return 0
    with path(stream).open("rb") as source:
        return pickle.load(source)


def read(file: Path) -> Iterator[Request]:
    with file.open("rb") as source:
        for _ in range(pickle.load(source)):
            yield pickle.load(source)
