"""Says what a dataset does, whether Python made it or an op in a graph did.

TensorFlow holds a dataset in a tensor of dtype variant, and passes only that into a function. So
the description, a `Step`, is kept on the tensor.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.python.data.util import nest

from headrace import _core
from headrace._data import function_defs as defs
from headrace._data.code import Code
from headrace._tensorflow import bridge

UNKNOWN = "source of unknown origin"
_TAG = "_headrace_step"
_RANGE = re.compile(r"<RangeDatasetOp\((-?\d+), (-?\d+), (-?\d+)\)::Dataset>")


class Kind(NamedTuple):
    name: str
    # The ops that make such a dataset, and TensorFlow's Python classes for it.
    makers: str
    # The op's inputs that the step needs. Python keeps each in an attribute, after an underscore.
    arguments: str = ""


_KINDS = [
    Kind("range", "RangeDataset _RangeDataset", "start stop step"),
    Kind("slices", "TensorSliceDataset _TensorSliceDataset", "components"),
    Kind("tensors", "TensorDataset _TensorDataset", "components"),
    Kind("records", "TFRecordDataset _TFRecordDataset", "filenames compression_type"),
    Kind("map", "MapDataset _MapDataset"),
    Kind("map", "ParallelMapDatasetV2 _ParallelMapDataset", "num_parallel_calls"),
    Kind("filter", "FilterDataset _FilterDataset"),
    Kind(
        "batch",
        "BatchDatasetV2 ParallelBatchDataset _BatchDataset _ParallelBatchDataset",
        "batch_size drop_remainder",
    ),
    Kind(
        "padded_batch",
        "PaddedBatchDatasetV2 _PaddedBatchDataset",
        "batch_size drop_remainder padded_shapes padding_values",
    ),
    Kind("unbatch", "UnbatchDataset _UnbatchDataset"),
    Kind("shuffle", "ShuffleDatasetV3 _ShuffleDataset", "buffer_size seed seed2"),
    Kind("repeat", "RepeatDataset _RepeatDataset", "count"),
    Kind("take", "TakeDataset _TakeDataset", "count"),
    Kind("skip", "SkipDataset _SkipDataset", "count"),
    Kind("shard", "ShardDataset _ShardDataset", "num_shards index"),
    Kind("cache", "CacheDatasetV2 CacheDataset", "filename"),
    Kind("zip", "ZipDataset _ZipDataset"),
    Kind("concatenate", "ConcatenateDataset _ConcatenateDataset"),
    Kind("prefetch", "PrefetchDataset _PrefetchDataset", "buffer_size"),
    Kind("ignore_errors", "IgnoreErrorsDataset _IgnoreErrorsDataset"),
    Kind("with_options", "OptionsDataset _OptionsDataset"),
    Kind("flat_map", "FlatMapDataset _FlatMapDataset"),
    Kind(
        "interleave",
        "InterleaveDataset _InterleaveDataset"
        " LegacyParallelInterleaveDatasetV2 ParallelInterleaveDataset",
        "cycle_length block_length",
    ),
    Kind(
        "interleave",
        "ParallelInterleaveDatasetV4 _ParallelInterleaveDataset",
        "cycle_length block_length num_parallel_calls",
    ),
    Kind("group_by_window", "GroupByWindowDataset _GroupByWindowDataset"),
]
_KIND_OF = {maker: kind for kind in _KINDS for maker in kind.makers.split()}
_READERS = ("TFRecordDataset", "TextLineDataset", "FixedLengthRecordDatasetV2")
# Each attribute that names a function of an op, and the input with that function's captures.
_FUNCTIONS = {
    "f": "other_arguments",
    "predicate": "other_arguments",
    "key_func": "key_func_other_arguments",
    "window_size_func": "window_size_func_other_arguments",
    "reduce_func": "reduce_func_other_arguments",
}


class Result(NamedTuple):
    """Stands for a tensor that is not known before the function that makes the dataset runs."""

    position: int


class Function(NamedTuple):
    code: Code
    # The tensors that follow an element's parts, unless `code` has them fixed.
    captures: list[Any]


@dataclasses.dataclass(eq=False)
class Step:
    """The last step of a dataset.

    Attributes:
        name: What the method is called that makes it, such as "padded_batch".
        maker: The op or the class that made it.
        is_known: Whether headrace has such a step.
        arguments: Eager tensors or `Result`s, in the order of its `Kind`.
        datatypes: Those of an element's parts, or none if they are not known.
        spec: The dataset's `element_spec`, if Python made it.
    """

    name: str
    maker: str
    is_known: bool
    inputs: list[Dataset]
    arguments: list[Any]
    datatypes: list[int]
    find_functions: Callable[[], list[Function]] = list
    reshuffles: bool = False
    spec: Any = None
    # What the modules that run a step keep with it, such as the elements of a cache.
    kept: dict[Any, Any] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def functions(self) -> list[Function]:
        return self.find_functions()

    @functools.cached_property
    def converted(self) -> list[_core.DataArgument]:
        return list(map(converted, self.arguments))

    def integer(self, position: int) -> int | None:
        """An argument's value, if that is known."""
        value = self.arguments[position]
        return None if isinstance(value, Result) else int(value)


class Dataset(NamedTuple):
    # None for a dataset that a function has yet to make.
    variant: Any
    step: Step

    def upstream(self) -> Iterator[Dataset]:
        """This dataset and all those that it draws from, each once."""
        seen, waiting = set(), [self]
        while waiting:
            dataset = waiting.pop()
            if dataset.step not in seen:
                seen.add(dataset.step)
                waiting += dataset.step.inputs
                yield dataset


def converted(value: Any) -> _core.DataArgument:
    if isinstance(value, Result):
        return _core.DataArgument.result(value.position)
    return _core.DataArgument.constant(value)


def _name_of(maker: str) -> str:
    """Turns "_TextLineDataset" into "text_line"."""
    words = re.findall("[A-Z]+[a-z0-9]*", re.sub(r"Dataset(V\d)?", "", maker))
    return "_".join(words).lower() or maker


def dataset_in(variant: Any) -> Dataset:
    """The dataset that an eager tensor holds."""
    if _TAG not in vars(variant):
        # `enumerate` hides its range behind a rewrite, which leaves only TensorFlow's summary.
        if match := _RANGE.fullmatch(variant._summarize_value()):
            bounds = [tf.constant(int(bound), tf.int64) for bound in match.groups()]
            step = Step("range", "RangeDataset", True, [], bounds, [tf.int64.as_datatype_enum])
        else:
            step = Step(UNKNOWN, "", False, [], [], [])
        vars(variant)[_TAG] = step
    return Dataset(variant, vars(variant)[_TAG])


def describe_object(dataset: Any) -> None:
    """Keeps a `tf.data.Dataset`'s step on its tensor, unless that is a tensor of a graph."""
    # Another library's subclass may lack anything. It then counts as a source of unknown origin.
    with contextlib.suppress(AttributeError, NotImplementedError, TypeError, ValueError):
        _describe_upstream(dataset)


def _describe_upstream(dataset: Any) -> None:
    waiting = [dataset]
    while waiting:
        current = waiting[-1]
        variant = current._variant_tensor_attr
        if type(variant) is not bridge.EagerTensor or _TAG in vars(variant):
            waiting.pop()
        elif inner := _wrapped_by(current):
            waiting[-1] = inner
        elif missing := [x for x in current._inputs() if _lacks_step(x._variant_tensor_attr)]:
            waiting += missing
        else:
            vars(variant)[_TAG] = _step_of_object(waiting.pop())


def is_described(variant: Any) -> bool:
    """Whether an eager tensor is known to hold a dataset."""
    return _TAG in vars(variant)


def _lacks_step(variant: Any) -> bool:
    return type(variant) is bridge.EagerTensor and not is_described(variant)


def _wrapped_by(dataset: Any) -> Any:
    """The dataset that this one, such as a `TFRecordDataset`, is merely another name for."""
    for name in "_impl", "_dataset", "_input_dataset":
        inner = vars(dataset).get(name)
        if getattr(inner, "_variant_tensor_attr", None) is dataset._variant_tensor_attr:
            return inner
    return None


def _step_of_object(dataset: Any) -> Step:
    maker = type(dataset).__name__
    datatypes = [dtype.as_datatype_enum for dtype in dataset._flat_types]
    if maker == "_VariantDataset":
        step = dataset_in(dataset._variant_tensor_attr).step
        step.datatypes = datatypes
        return step
    is_tensorflows = type(dataset).__module__.startswith("tensorflow.python.data.ops.")
    kind = _KIND_OF.get(maker) if is_tensorflows else None
    attributes = [f"_{name}" for name in kind.arguments.split()] if kind else []
    values = [getattr(dataset, name.replace("_components", "_tensors")) for name in attributes]
    traces = [wrapper.function for wrapper in dataset._functions()]
    if maker == "_GroupByWindowDataset":  # Here as in `_FUNCTIONS`, the one that reduces is last.
        traces[1:] = reversed(traces[1:])
    return Step(
        name=kind.name if kind else _name_of(maker),
        maker=maker,
        is_known=kind is not None and all(hasattr(trace, "function_def") for trace in traces),
        inputs=[dataset_in(source._variant_tensor_attr) for source in dataset._inputs()],
        arguments=[x for v in values for x in (v if type(v) is list else nest.flatten(v))],
        datatypes=datatypes,
        find_functions=lambda: [
            Function(Code.of_trace(trace), []) for trace in traces if hasattr(trace, "function_def")
        ],
        reshuffles=getattr(dataset, "_reshuffle_each_iteration", False) in (True, None),
        spec=dataset.element_spec,
    )


def step_of_node(
    node: Any,
    code_named: Callable[[str], Code],
    inputs: list[Any],
    as_dataset: Callable[[Any], Dataset],
    as_value: Callable[[Any, int], Any],
) -> Step:
    """`inputs` has something for each input of the node, which the two functions translate."""
    named = defs.named_inputs(node, inputs)

    def values(name: str) -> list[Any]:
        return [as_value(*pair) for pair in named.get(name, ())]

    kind = _KIND_OF.get(node.op) if node.op != "CacheDataset" else None
    variants = [x for pairs in named.values() for x, datatype in pairs if datatype == tf.variant]
    functions = [
        Function(code_named(node.attr[name].func.name), values(captures))
        for name, captures in _FUNCTIONS.items()
        if name in node.attr
    ]
    listed = next((name for name in ("output_types", "Toutput_types") if name in node.attr), None)
    lines = [tf.string.as_datatype_enum] if node.op in _READERS else []
    return Step(
        name=kind.name if kind else _name_of(node.op),
        maker=node.op,
        is_known=kind is not None,
        inputs=list(map(as_dataset, variants)),
        arguments=[x for name in (kind.arguments.split() if kind else ()) for x in values(name)],
        datatypes=list(node.attr[listed].list.type) if listed else lines,
        find_functions=lambda: functions,
        reshuffles="reshuffle_each_iteration" in node.attr
        and node.attr["reshuffle_each_iteration"].b,
    )


def describe_result(variant: Any, step: Step) -> None:
    """Keeps a step on the tensor that its op has given."""
    vars(variant)[_TAG] = step
