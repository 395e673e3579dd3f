"""Runs clang-tidy on the files that have not passed before.

A pass is remembered in the user's cache under a hash of the file, the project's headers that it
includes, the checks and the tool. No path enters the hash, so every clone shares it.
"""

import argparse
import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from includes import ROOT, closure

TIDY, COMPILER, LLVM_CONFIG = "clang-tidy-19", "clang++-19", "llvm-config-19"
PLUGIN_SOURCE = ROOT / "tools" / "tidy_plugin.cpp"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "headrace-tidy"


def output_of(*command: str) -> str:
    return subprocess.check_output(command, text=True).strip()


def digest(text: str, files) -> str:
    hashed = hashlib.sha256(text.encode())
    for file in sorted(files):
        hashed.update(file.read_bytes() + b"\0")
    return hashed.hexdigest()


def plugin(version: str, flags: list[str]) -> Path:
    library = CACHE / f"{digest(version, [PLUGIN_SOURCE])}.so"
    if not library.exists():
        temporary = library.with_suffix(f".{os.getpid()}")
        command = [COMPILER, *flags, "-fPIC", "-shared", PLUGIN_SOURCE, "-o", temporary]
        subprocess.run(command, check=True)
        temporary.replace(library)
    return library


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="has compile_commands.json")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("files", nargs="+", type=lambda name: Path(name).resolve())
    options = parser.parse_args()

    version = output_of(TIDY, "--version").splitlines()[0]
    settings = ROOT / ".clang-tidy", PLUGIN_SOURCE
    stamps = {file: CACHE / digest(version, [*settings, *closure(file)]) for file in options.files}
    pending = [file for file, stamp in stamps.items() if not stamp.exists()]
    print(f"clang-tidy: {len(pending)} of {len(stamps)} files have not passed before", flush=True)

    CACHE.mkdir(parents=True, exist_ok=True)
    commands = json.loads((options.build / "compile_commands.json").read_text())
    built = {Path(command["file"]).resolve() for command in commands}
    # For what the build does not compile: examples, fuzzers and tools.
    flags = ["-std=c++20", f"-I{ROOT / 'include'}", f"-I{ROOT / 'src'}", f"-I{ROOT / 'c/include'}"]
    flags += ["-isystem", output_of(LLVM_CONFIG, "--includedir")]
    tidy = [TIDY, "--quiet", f"--load={plugin(version, flags)}", "--checks=headrace-own-code-only"]

    def passes(file: Path) -> bool:
        source = ["-p", options.build] if file in built else ["--", *flags]
        result = subprocess.run([*tidy, file, *source], capture_output=True, text=True)
        if result.returncode == 0:
            stamps[file].touch()
        else:
            print(result.stdout or f"{file}: {result.stderr}", flush=True)
        return result.returncode == 0

    with ThreadPoolExecutor(options.jobs) as pool:
        failures = list(pool.map(passes, pending)).count(False)
    if failures:
        print(f"clang-tidy: {failures} files failed")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
