"""Which ops race, in which dtypes, and where the race keeps its files. Needs no TensorFlow."""

import re

from catalogue import CACHE, SOURCES

FOLDER = CACHE / "ops"
SAMPLES = FOLDER / "samples"
CASES = FOLDER / "cases"
TESTS = SOURCES.parent / "tests" / "python"

# Each family races as the first of its dtypes that TensorFlow's kernel takes.
DTYPE_FAMILIES = {
    "float": ["float32"],
    "double": ["float64"],
    "half": ["float16", "bfloat16"],
    "integer": ["int32", "int64", "uint8", "int8", "quint8", "qint8"],
    "complex": ["complex64", "complex128"],
    "bool": ["bool"],
    "string": ["string"],
}
# The elements of a case's largest tensor.
SIZES = {"small": 1 << 12, "large": 1 << 19}

# These pass tensors along, hold state or describe shapes.
_IDLE_FAMILIES = {"basic", "checkpoints", "control", "lists", "tensor_arrays"}
_IDLE_OPS = re.compile(
    r"Bitcast|Broadcast(Gradient)?Args|ConcatOffset|DataFormat.*|Empty|ExpandDims|Rank|Reshape"
    r"|ShapeN?|Size|Squeeze|ReadFile|.*HashTable.*|InitializeTable.*|LookupTableSize.*|.*Mutex.*"
    r"|.*CountUpTo|.*TemporaryVariable|DisableCopyOnRead|Var.*|IsVariable.*|_?ReadVariables?Op"
    r"|Assign|AssignVariableOp|Rng.*Skip|StatelessRandomGet.*"
)


def compute_ops() -> dict[str, str]:
    """Each supported op that computes something, and its family, from the generated docs/ops.md."""
    page = (SOURCES.parent / "docs" / "ops.md").read_text()
    return {
        op: section.split()[0]
        for section in page.split("\n### ")[1:]
        for op in re.findall(r"`(\w+)`", section)
        if section.split()[0] not in _IDLE_FAMILIES and not _IDLE_OPS.fullmatch(op)
    }
