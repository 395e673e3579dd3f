"""Decides which steps of a pipeline run on headrace, and follows TensorFlow's rewrites of it.

TensorFlow runs a step only together with all that lies upstream of it, and then feeds the rest.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.core.framework import dataset_options_pb2
from tensorflow.python.data.ops import iterator_ops

from headrace._data import nested, packed, shared_state
from headrace._data.code import SCHEME, is_dense, is_passable, starts_with_a_scheme
from headrace._data.steps import Dataset, Function, Result, Step
from headrace._notices import ledger

_MAKE_DATASETS = ("flat_map", "interleave", "group_by_window")
# Each step takes a few levels of Python's stack while a pipeline is put together.
_MOST_STEPS = 100
_NOT_DENSE = "its elements are not all dense tensors"
# The key under which a cache remembers that TensorFlow has been asked to go through it.
GIVEN_TO_TENSORFLOW = "given to TensorFlow"


class Cause(NamedTuple):
    """Why TensorFlow runs the start of a pipeline."""

    step: str
    reason: str


@dataclasses.dataclass(eq=False)
class Placed:
    """A step in one pipeline.

    Attributes:
        cause: If TensorFlow runs the step, why.
        body: The dataset that its last function makes.
        epochs: For a shuffle, the count of the `repeat` that has been joined with it.
    """

    dataset: Dataset
    inputs: list[Placed]
    functions: list[Function]
    cause: Cause | None = None
    body: Placed | None = None
    epochs: int = 1

    @property
    def step(self) -> Step:
        return self.dataset.step

    def parts(self) -> Iterator[Placed]:
        """This and the steps before it, down to the last of each stretch that TensorFlow runs."""
        yield self
        if self.cause is None:
            for source in [*self.inputs, *([self.body] if self.body else [])]:
                yield from source.parts()

    @functools.cached_property
    def computes(self) -> bool:
        """Whether headrace runs a function here or upstream."""
        return not self.cause and any([self.functions, *(x.computes for x in self.inputs)])

    @functools.cached_property
    def is_fed(self) -> bool:
        """Whether TensorFlow runs anything here or upstream."""
        return self.cause is not None or any(source.is_fed for source in self.inputs)

    @functools.cached_property
    def reshuffles(self) -> bool:
        return self.step.reshuffles or any(source.reshuffles for source in self.inputs)

    @functools.cached_property
    def has_effects(self) -> bool:
        own = self.cause is not None or any(code.has_effects for code, _ in self.functions)
        return own or any(source.has_effects for source in self.inputs)

    @functools.cached_property
    def shows_lookahead(self) -> bool:
        """Whether a program could tell that elements were made which it never asked for."""
        restarts = self.step.name in ("repeat", "concatenate", "cache") or self.epochs != 1
        own = self.has_effects or (restarts and self.reshuffles)
        return own or any(source.shows_lookahead for source in self.inputs)

    @functools.cached_property
    def calls_with_variables(self) -> bool:
        return any(code.variables for x in self.parts() if not x.cause for code, _ in x.functions)

    @functools.cached_property
    def has_scheme(self) -> bool:
        """Whether the names of files that come from here are likely to have a scheme."""
        constants = [x for x in self.step.arguments if not isinstance(x, Result)]
        if "has scheme" not in self.step.kept:
            self.step.kept["has scheme"] = any(map(starts_with_a_scheme, constants)) or any(
                code.has_scheme for code, _ in self.step.functions
            )
        return self.step.kept["has scheme"] or any(source.has_scheme for source in self.inputs)


class Options:
    """A pipeline's `tf.data.Options`. The last that were given apply to all of its steps."""

    def __init__(self, dataset: Dataset) -> None:
        kept = dataset.step.kept
        if Options not in kept:
            serialised = tf.raw_ops.GetOptions(input_dataset=dataset.variant).numpy()
            kept[Options] = dataset_options_pb2.Options.FromString(serialised)
        self.proto = kept[Options]

    def rewrites_anything(self) -> bool:
        chosen = self.proto.optimization_options
        is_sloppy = self.proto.HasField("deterministic") and not self.proto.deterministic
        keeps_defaults = not chosen.HasField("apply_default_optimizations")
        return is_sloppy or keeps_defaults or any(value for _, value in chosen.ListFields())

    def applies(self, rewrite: str) -> bool:
        """Whether TensorFlow would make one of the rewrites that it makes by default."""
        chosen, tuning = self.proto.optimization_options, self.proto.autotune_options
        needs_tuning = rewrite in ("map_parallelization", "inject_prefetch")
        if needs_tuning and tuning.HasField("enabled") and not tuning.enabled:
            return False
        for name in rewrite, "apply_default_optimizations":
            if chosen.HasField(name):
                return bool(getattr(chosen, name))
        return True


def place_last(dataset: Dataset, options: Options) -> Placed:
    """Places a whole pipeline, whose elements go to the program."""
    if dataset.step.is_known and not _can_cross(dataset.step):
        return Placed(dataset, [], [], Cause(dataset.step.name, _NOT_DENSE))
    if sum(1 for _ in dataset.upstream()) > _MOST_STEPS:
        return Placed(dataset, [], [], Cause(dataset.step.name, "it has too many steps"))
    placed = place(dataset, options)
    # The branches of a pipeline get random streams of their own only when TensorFlow rewrites it.
    seeded = [x.step for x in placed.parts() if any(f.code.has_seeded_ops for f in x.functions)]
    if len(set(seeded)) < len(seeded) and not options.rewrites_anything():
        return Placed(dataset, [], [], Cause(dataset.step.name, "its branches share random ops"))
    return placed


def _can_cross(step: Step) -> bool:
    """Whether headrace and TensorFlow can give each other the step's elements."""
    return bool(step.datatypes) and all(map(is_dense, step.datatypes))


def _has_variants(step: Step) -> bool:
    return tf.variant.as_datatype_enum in step.datatypes


def _on_headrace(dataset: Dataset) -> Placed:
    return Placed(dataset, list(map(_on_headrace, dataset.step.inputs)), dataset.step.functions)


def place(dataset: Dataset, options: Options) -> Placed:
    step = dataset.step
    if step.name == "slices" and step.spec is not None and _has_variants(step):
        repacked = packed.repacked_slices(step)
        if repacked and not any(
            f.code.refusal for _, x in repacked.upstream() for f in x.functions
        ):
            return _on_headrace(repacked)
    if step.is_known and options.applies("noop_elimination") and _does_nothing(step):
        return place(step.inputs[0], options)
    placed = Placed(dataset, [place(source, options) for source in step.inputs], step.functions)
    if step.is_known and step.name in _MAKE_DATASETS:
        code, captures = step.functions[-1]
        parts = nested.parts_of(code, has_window=step.name == "group_by_window")
        placed.functions = [*step.functions[:-1], Function(parts.code, captures)]
        placed.body = place(parts.dataset, options)
    placed.cause = _cause(placed)
    if step.name == "repeat" and not placed.cause and options.applies("shuffle_and_repeat_fusion"):
        (source,) = placed.inputs
        if source.step.name == "shuffle" and source.epochs == 1 and (count := step.integer(0)):
            return Placed(source.dataset, source.inputs, [], epochs=count)
    return placed


def _does_nothing(step: Step) -> bool:
    if step.name == "map":
        return step.functions[0].code.is_identity
    if step.name == "take":
        return (step.integer(0) or 0) < 0
    neutral = {"skip": 0, "repeat": 1, "shard": 1}
    return step.name in neutral and step.integer(0) == neutral[step.name]


def _cause(placed: Placed) -> Cause | None:
    step = placed.step
    if any("GeneratorDataset" in code.ops for code, _ in step.functions):
        return Cause("from_generator", "it runs Python code")
    if not step.is_known:
        return Cause(step.name, "headrace lacks this step")
    if not all(map(is_passable, step.datatypes)) or (_has_variants(step) and step.name == "cache"):
        return Cause(step.name, _NOT_DENSE)
    if uncrossed := [x.cause for x in placed.inputs if x.cause and not _can_cross(x.step)]:
        return uncrossed[0]
    if any(not isinstance(x, Result) and x.dtype == tf.variant for x in step.arguments):
        return Cause(step.name, _NOT_DENSE)
    # To pass an element from TensorFlow to headrace costs more than to shuffle or batch it there.
    is_fed = any(source.cause for source in placed.inputs)
    if is_fed and not placed.functions and not any(source.computes for source in placed.inputs):
        return next(source.cause for source in placed.inputs if source.cause)
    reason = next(filter(None, (code.refusal for code, _ in placed.functions)), None)
    if reason := reason or _reason_of_step(placed):
        return Cause(step.name, reason)
    if placed.body and (inner := next((x.cause for x in placed.body.parts() if x.cause), None)):
        return inner
    return None


def _reason_of_step(placed: Placed) -> str | None:
    step = placed.step
    if placed.dataset.variant is None:
        if step.name in ("shuffle", "cache") or any(f.code.has_effects for f in placed.functions):
            return "it has state, and lies within the function of another step"
    elif step.name == "shuffle" and needs_generator(placed.dataset):
        if generator_of(placed.dataset) is None:
            return "its seeds are out of reach, as it was made before headrace was in use"
    elif step.name == "cache":
        return _reason_of_cache(placed)
    if step.name == "repeat" and any(map(_keeps_streams, placed.inputs[0].parts())):
        return "it repeats a step of TensorFlow's that has seeded random ops"
    if step.name == "interleave" and cycle_length(step) is None:
        return "the length of its cycle is not known"
    reads = any("ReadFile" in code.ops for code, _ in placed.functions)
    reads |= bool(placed.body and any(x.step.name == "records" for x in placed.body.parts()))
    return SCHEME if reads and placed.has_scheme else None


def _keeps_streams(placed: Placed) -> bool:
    """A new iterator of TensorFlow's would start those again, where a `repeat` lets them run on."""
    steps = [step for _, step in placed.dataset.upstream()] if placed.cause else []
    return any(code.has_seeded_ops for step in steps for code, _ in step.functions)


def _reason_of_cache(placed: Placed) -> str | None:
    if placed.step.arguments[0].numpy():
        return "it keeps its elements in a file"
    # Outside `headrace python`, the program's own loops go through TensorFlow's side of the cache.
    is_shared = not ledger.enabled or GIVEN_TO_TENSORFLOW in placed.step.kept
    if is_shared and (placed.reshuffles or placed.has_effects):
        return "each pass would fill it differently, and TensorFlow goes through it too"
    return None


def needs_generator(shuffle: Dataset) -> bool:
    """Whether a shuffle's seeds must be TensorFlow's, being neither fixed nor merely random."""
    is_seeded = any(shuffle.step.integer(i) for i in (1, 2))
    if shuffle.step.reshuffles:
        return is_seeded or shared_state.has_noted_handle(shuffle)
    return not is_seeded


def generator_of(shuffle: Dataset) -> shared_state.SeedGenerator | None:
    kept = shuffle.step.kept
    if "generator" not in kept:
        handle = shared_state.handle_of(shuffle)
        kept["generator"] = None if handle is None else shared_state.SeedGenerator(handle)
    generator: shared_state.SeedGenerator | None = kept["generator"]
    return generator


def cycle_length(step: Step) -> int | None:
    length = step.integer(0)
    if length != tf.data.AUTOTUNE:
        return length
    if len(step.arguments) < 3:
        return _automatic_cycle(None)
    return (calls := step.integer(2)) and _automatic_cycle(calls)


@functools.cache
def _automatic_cycle(parallel_calls: Any) -> int | None:
    """The length that TensorFlow chooses on this machine. It shows in when 0 comes round again."""
    twice = tf.autograph.experimental.do_not_convert(
        lambda number: tf.data.Dataset.from_tensors(number).repeat(2)
    )
    dataset = tf.data.Dataset.counter().interleave(twice, num_parallel_calls=parallel_calls)
    try:
        numbers = iterator_ops.OwnedIterator(dataset)
        return next(i for i, number in enumerate(numbers) if i > 0 and number == 0)
    except tf.errors.OpError:
        return None
