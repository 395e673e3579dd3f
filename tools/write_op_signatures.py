"""Rewrites c/ops/signatures.txt from the ops that the installed TensorFlow has registered.

The C API needs each op's operands, results and attributes to tell a graph's types and defaults.
c/ops/signature.h explains a line of the file. After `make test-text`, run it as

    PYTHONPATH=.venv/text .venv/bin/python tools/write_op_signatures.py
"""

from pathlib import Path
from typing import Any
from urllib.parse import quote

import tensorflow as tf
import tensorflow_text  # noqa: F401 (It registers the tokenisers.)
from tensorflow.core.framework import op_def_pb2, types_pb2
from tensorflow.python.client import pywrap_tf_session
from tensorflow.python.framework import test_ops

ROOT = Path(__file__).resolve().parent.parent
TABLE = ROOT / "c" / "ops" / "signatures.txt"
FIELDS = {"string": "s", "int": "i", "float": "f", "bool": "b"}


def dtype_text(code: int) -> str:
    return types_pb2.DataType.Name(code).removeprefix("DT_").lower()


def value_text(kind: str, value: Any) -> str:
    if kind == "type":
        return dtype_text(value)
    if kind == "string":
        return "'" + quote(value, safe="/")
    if kind == "shape":
        return "?" if value.unknown_rank else "[" + ";".join(str(d.size) for d in value.dim)
    if kind == "tensor":
        return "'" + quote(value.SerializeToString(), safe="")
    if kind == "func":
        return "'" + quote(value.name)
    return f"{value:.9g}" if kind == "float" else str(int(value))


def values_text(kind: str, attr_value: Any) -> str:
    field = FIELDS.get(kind, kind)
    is_list = attr_value.WhichOneof("value") == "list"
    values = getattr(attr_value.list, field) if is_list else [getattr(attr_value, field)]
    return ",".join(value_text(kind, value) for value in values)


def attr_text(attr: Any) -> str:
    kind = attr.type.removeprefix("list(").removesuffix(")")
    parts = [attr.name, kind + ("*" if kind != attr.type else "")]
    if attr.HasField("default_value"):
        parts.append("=" + values_text(kind, attr.default_value))
    if attr.has_minimum:
        parts.append(f">{attr.minimum}")
    if attr.HasField("allowed_values"):
        parts.append("~" + values_text(kind, attr.allowed_values))
    return ":".join(parts)


def arg_text(arg: Any) -> str:
    if arg.type_list_attr:
        parts = [arg.name, "*" + arg.type_list_attr]
    else:
        parts = [arg.name, "$" + arg.type_attr if arg.type_attr else dtype_text(arg.type)]
    if arg.number_attr:
        parts.append("#" + arg.number_attr)
    return ":".join(parts + ["&"] * arg.is_ref)


def op_line(op: Any) -> str:
    groups = [
        [op.name] + ["stateful"] * op.is_stateful,
        map(arg_text, op.input_arg),
        map(arg_text, op.output_arg),
        map(attr_text, op.attr),
    ]
    return "|".join(" ".join(group) for group in groups) + "\n"


def table_text() -> str:
    """Of the internal ops, whose names start with an underscore, it has those that can run."""
    buffer = pywrap_tf_session.TF_GetAllOpList()
    ops = op_def_pb2.OpList.FromString(pywrap_tf_session.TF_GetBuffer(buffer)).op
    runnable = (ROOT / "docs" / "ops.md").read_text()
    kept = [op for op in ops if not op.name.startswith("_") or f"`{op.name}`" in runnable]
    for_tests = set(vars(test_ops)) - set(dir(tf.raw_ops))
    kept = [op for op in kept if op.name not in for_tests]
    return "".join(op_line(op) for op in sorted(kept, key=lambda op: op.name))


if __name__ == "__main__":
    TABLE.write_text(table_text())
