"""Scoring, simulation and training on many machines, with Ray. Only training needs TensorFlow."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from headrace._api import load, set_threads
from headrace._core import Model
from headrace._types import Error, ErrorCode

try:
    import ray
except ImportError as error:
    raise ImportError("headrace.ray needs Ray: pip install 'headrace[ray]'") from error

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    Arrays = dict[str, NDArray[Any]]

__all__ = ["Scorer", "simulate", "train"]

_MOST_TASKS = 1024


class Scorer:
    """A callable class for `ray.data.Dataset.map_batches`, which builds one in each worker.

    It adds the model's outputs to each batch as columns, in place of any with the same name.

    Args:
        model: A `Model`, or a path that every worker can read.
        columns: The column for each input, where it is not named after the input.
        **options: For `headrace.load`, when `model` is a path.
    """

    def __init__(
        self,
        model: Model | str | os.PathLike[str],
        columns: Mapping[str, str] | None = None,
        **options: Any,
    ) -> None:
        _keep_to_assigned_cpus()
        if isinstance(model, Model) and options:
            raise Error(f"{_listed(options)} can be given only with a path, not with a Model")
        self._model = model if isinstance(model, Model) else load(model, **options)
        self._columns = {key: key for key in self._model.inputs}
        if unknown := set(columns or {}) - set(self._columns):
            raise Error(f"there is no input {_listed(unknown)}; there are {_listed(self._columns)}")
        self._columns.update(columns or {})

    def __call__(self, batch: Mapping[str, NDArray[Any]]) -> Arrays:
        if missing := set(self._columns.values()) - set(batch):
            raise Error(f"the data has no column {_listed(missing)}; it has {_listed(batch)}")
        outputs = self._model.run({key: _dense(batch[name]) for key, name in self._columns.items()})
        rows = len(next(iter(batch.values())))
        for key, output in outputs.items():
            if output.shape[:1] != (rows,):
                raise Error(
                    f'output "{key}" has shape {list(output.shape)}, but a column needs one entry '
                    f"for each of the batch's {rows} rows"
                )
        return {**batch, **outputs}


def simulate(
    model: Model,
    seeds: Iterable[ArrayLike],
    inputs: Mapping[str, ArrayLike] | None = None,
    seed_input: str = "seed",
    cpus_per_task: int = 1,
) -> list[Arrays]:
    """Runs the model once for each seed on the cluster, and returns the results in seed order.

    They equal `[model.run({**inputs, seed_input: seed}) for seed in seeds]`. Ray repeats the seeds
    of a worker that dies. A model that keeps state between calls is refused.

    Args:
        model: From `headrace.load`, or from `to_model` of a `headrace.function`.
        seeds: The values of the input `seed_input`.
        inputs: The other inputs, which are the same for every seed.
        seed_input: The key of the input that takes the seed.
        cpus_per_task: The CPUs that Ray reserves for a task, and the threads that it uses.
    """
    if not isinstance(model, Model):
        raise Error(f"simulate needs a headrace.Model, not {model!r}; a function has `to_model`")
    if seed_input not in model.inputs:
        raise Error(f'there is no input "{seed_input}"; there are {_listed(model.inputs)}')
    if seed_input in (inputs or {}):
        raise Error(f'"{seed_input}" takes the seeds, so it cannot be among the fixed inputs')
    if not isinstance(cpus_per_task, int) or cpus_per_task < 1:
        raise Error(f"cpus_per_task must be a positive integer, not {cpus_per_task!r}")
    pending = list(seeds)
    if not pending:
        return []

    # Inside a list, the reference reaches a task unresolved, so each worker fetches it only once.
    shared = [ray.put((model, dict(inputs or {}), seed_input))]
    task = ray.remote(num_cpus=cpus_per_task)(_run_seeds)
    size = math.ceil(len(pending) / _MOST_TASKS)
    tasks = [
        task.remote(shared, pending[first : first + size], first == 0)
        for first in range(0, len(pending), size)
    ]
    try:
        parts = ray.get(tasks)
    except BaseException as error:
        for unfinished in tasks:
            ray.cancel(unfinished)
        if isinstance(cause := getattr(error, "cause", None), Error):
            raise cause from error
        raise
    # Arrays in Ray's object store are read-only.
    return [{key: x.copy() for key, x in result.items()} for part in parts for result in part]


def train(
    script: str | os.PathLike[str],
    arguments: Iterable[object] = (),
    *,
    ranks: int,
    cpus_per_rank: int = 1,
    retries: int = 0,
) -> None:
    """Runs a script as `mpirun -n RANKS headrace python --distributed` does, on Ray's machines.

    Rank 0's output is printed here. Raises `headrace.Error` if the script fails.

    Args:
        script: A path that every machine can read, as it can the working folder.
        arguments: The script's own.
        ranks: How many processes share each batch.
        cpus_per_rank: The CPUs that Ray reserves for a rank, and the threads that it uses.
        retries: How often to start again after a failure. With Keras's `BackupAndRestore` callback,
            the script then resumes.
    """
    from headrace._distributed.ray_launch import launch

    for name, count, least in (
        ("ranks", ranks, 1),
        ("cpus_per_rank", cpus_per_rank, 1),
        ("retries", retries, 0),
    ):
        if not isinstance(count, int) or count < least:
            raise Error(f"{name} must be an integer of at least {least}, not {count!r}")
    if isinstance(arguments, str):
        raise Error(f"arguments must be a list of words, not the string {arguments!r}")
    if not os.path.exists(script):
        raise Error(f"there is no script {script}", ErrorCode.NOT_FOUND)
    command = [os.path.abspath(script), *map(str, arguments)]
    for _ in range(retries + 1):
        if (failure := launch(command, ranks, cpus_per_rank)) is None:
            return
    raise Error(f"{script} failed: {failure}", ErrorCode.FAILED_PRECONDITION)


@functools.lru_cache(maxsize=1)
def _fetch(reference: Any) -> Any:
    return ray.get(reference)


def _run_seeds(shared: list[Any], seeds: list[ArrayLike], check: bool) -> list[Arrays]:
    _keep_to_assigned_cpus()
    model, inputs, seed_input = _fetch(shared[0])
    results: list[Arrays] = [model.run({**inputs, seed_input: seed}) for seed in seeds]
    if check:
        again = model.run({**inputs, seed_input: seeds[0]})
        if not all(_identical(again[key], first) for key, first in results[0].items()):
            raise Error(
                "the model gave two results for one seed, so its results would depend on how the "
                "seeds are spread; draw with tf.random.stateless_* and write no variables",
                ErrorCode.FAILED_PRECONDITION,
            )
    return results


def _identical(a: NDArray[Any], b: NDArray[Any]) -> bool:
    return np.array_equal(a, b) if a.dtype.hasobject else a.tobytes() == b.tobytes()


def _keep_to_assigned_cpus() -> None:
    if not ray.is_initialized():
        return
    context = ray.get_runtime_context()
    if context.get_task_id() or context.get_actor_id():
        set_threads(max(1, int(context.get_assigned_resources().get("CPU", 1))))


def _dense(column: NDArray[Any]) -> NDArray[Any]:
    """Ray gives a column of lists as an array of objects."""
    if column.dtype.hasobject and len(column) and isinstance(column[0], np.ndarray | list):
        try:
            return np.stack(list(column))
        except ValueError as error:
            raise Error(f"a column's rows differ in shape, so pad them first: {error}") from None
    return column


def _listed(names: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in sorted(names))
