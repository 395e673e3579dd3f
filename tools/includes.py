"""The project's C++ files, and what each includes."""

import functools
import re
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*[<"]([^>"]+)[>"]', re.MULTILINE)


@functools.cache
def includes(file: Path, root: Path = ROOT) -> dict[str, Path | None]:
    """Each included name, and its file if that is one of the project's."""
    folders = file.parent, root / "src", root / "include", root, root / "tests" / "cpp"
    folders += (root / "c" / "include",)
    return {
        name: next(((f / name).resolve() for f in folders if (f / name).is_file()), None)
        for name in _INCLUDE.findall(file.read_text())
    }


def closure(file: Path) -> set[Path]:
    """The file, and the project's files that it includes, directly or not."""
    found, pending = {file}, [file]
    while pending:
        new = set(filter(None, includes(pending.pop()).values())) - found
        found |= new
        pending += new
    return found
