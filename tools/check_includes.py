"""Fails on an include that goes against the folders' order, which CMakeLists.txt states."""

import re
import sys
from pathlib import Path

from includes import ROOT, includes

API = "include"
# What the fronts may use beside the API. The program reads and writes tensor files itself, and
# the extension writes profiles with base/file.h. The C API takes and gives TensorFlow's messages.
FRONTS = {
    "c": ["formats"],
    "cli": ["formats", "observe", "hotspots", "serve"],
    "python": ["base", "runtime", "data"],
}
# Libraries that one folder keeps to itself.
KEEPERS = {
    "llvm/": "codegen",
    "llvm-c/": "codegen",
    "protozero/": "formats",
    "rapidjson/": "formats",
}
KEEPERS |= dict.fromkeys(["boost/asio", "boost/beast", "nghttp2/", "openssl/"], "serve")
KEEPERS |= dict.fromkeys(
    ["linux/", "asm/", "sys/syscall.h", "dlfcn.h", "link.h", "malloc.h"], "platform"
)


def permissions(root: Path) -> dict[str, set[str]]:
    """For each folder, those that it may include. A folder is declared after all that it uses."""
    pattern = r"^headrace_folder\((\w+)(?: COLD)?(?: USES ([\w ]+))?\)"
    declared = re.findall(pattern, (root / "CMakeLists.txt").read_text(), re.MULTILINE)
    allowed = {API: {API}}
    for folder, uses in ({name: uses.split() for name, uses in declared} | FRONTS).items():
        allowed[folder] = {folder, API}.union(*(allowed[used] for used in uses))
    return allowed


def folder_of(file: Path, root: Path) -> str:
    parts = file.relative_to(root).parts
    return parts[1] if parts[0] == "src" else parts[0]


def violations(root: Path) -> list[str]:
    allowed, found = permissions(root), []
    files = [f for top in ("src", API, *FRONTS) for f in (root / top).rglob("*")]
    for file in sorted(f for f in files if f.suffix in (".cpp", ".h", ".inc")):
        folder, shown = folder_of(file, root), file.relative_to(root)
        if folder not in allowed:
            found.append(f"{shown}: CMakeLists.txt does not declare its folder")
            continue
        for name, target in includes(file, root).items():
            if target:
                permitted = folder_of(target, root) in allowed[folder]
            elif folder == API:
                permitted = name.isidentifier()  # The standard library.
            else:
                permitted = all(folder == f for k, f in KEEPERS.items() if name.startswith(k))
            if not permitted:
                found.append(f"{shown}: {folder} may not include {name}")
    return found


if __name__ == "__main__":
    sys.exit("\n".join(violations(ROOT)) or 0)
