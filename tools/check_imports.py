"""Fails if modules of the Python package import each other in a circle.

Every import counts, also one inside a function or under `if TYPE_CHECKING`.
"""

import ast
import graphlib
import sys
from collections.abc import Collection, Iterator
from importlib.util import resolve_name
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent.parent / "python" / "headrace"


def modules_of(package: Path) -> dict[str, Path]:
    """Each module's file, by dotted name. An extension is represented by its stub."""
    modules = {}
    for file in sorted([*package.rglob("*.py"), *package.rglob("*.pyi")]):
        parts = file.relative_to(package.parent).with_suffix("").parts
        modules.setdefault(".".join(parts).removesuffix(".__init__"), file)
    return modules


def imports_of(name: str, file: Path, known: Collection[str]) -> Iterator[str]:
    """`from a import b` imports the module a.b if that is `known`, and otherwise the module a."""
    package = name if file.stem == "__init__" else name.rpartition(".")[0]
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                submodule = f"{source}.{alias.name}"
                yield submodule if submodule in known else source


def find_circle(package: Path) -> list[str]:
    """Modules that each import the next, of which the last is the first again. Empty if none do."""
    modules = modules_of(package)
    graph = {name: list(imports_of(name, file, modules)) for name, file in modules.items()}
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1][::-1]
    return []


if __name__ == "__main__":
    if circle := find_circle(PACKAGE):
        sys.exit("these modules import each other in a circle: " + " -> ".join(circle))
