"""usage: repair_wheel.py WHEEL FOLDER

Writes to FOLDER a manylinux wheel that holds the libraries which WHEEL needs, and their licences.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

MOST_BYTES = 50_000_000
PACKAGES = Path(__file__).with_name("packages.txt")
DOCUMENTS = Path("/usr/share/doc")
COMMON_LICENCES = Path("/usr/share/common-licenses")


def run(*command) -> str:
    return subprocess.check_output(command, text=True).strip()


def unpack(wheel: Path, folder: Path) -> Path:
    run(sys.executable, "-m", "wheel", "unpack", wheel, "--dest", folder)
    (tree,) = folder.iterdir()
    return tree


def pack(tree: Path, folder: Path) -> str:
    folder.mkdir(parents=True, exist_ok=True)
    return run(sys.executable, "-m", "wheel", "pack", tree, "--dest-dir", folder)


def move_program(source: Path, destination: Path, search_path: list[str]) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    source.replace(destination)
    run("patchelf", "--set-rpath", ":".join(search_path), destination)


def add_licences(tree: Path) -> None:
    """Debian's copyright file for each library that is compiled in or copied in."""
    listed = [line.split() for line in PACKAGES.read_text().splitlines() if line[:1].isalpha()]
    packages = {words[0] for words in listed if len(words) == 2}
    for library in (tree / "headrace.libs").iterdir():
        name = re.sub(r"-[0-9a-f]{8}(?=\.)", "", library.name)  # Without auditwheel's hash.
        packages.add(run("dpkg-query", "--search", f"*/{name}").partition(":")[0])

    (metadata,) = tree.glob("*.dist-info")
    folder = metadata / "licenses" / "third-party"
    folder.mkdir(parents=True, exist_ok=True)
    for package in packages:
        notice = (DOCUMENTS / package / "copyright").read_text()
        (folder / f"{package}.txt").write_text(notice)
        for licence in COMMON_LICENCES.iterdir():
            if str(licence) in notice:
                shutil.copy(licence, folder)


def main(wheel: str, destination: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        # auditwheel would put a Python script in front of the program, which is to start without
        # Python. So the program spends the repair inside the package.
        tree = unpack(Path(wheel), scratch / "original")
        (program,) = (path.relative_to(tree) for path in tree.glob("*.data/scripts/headrace"))
        search_path = run("patchelf", "--print-rpath", tree / program).split(":")
        move_program(tree / program, tree / "headrace" / "program", ["$ORIGIN"])
        pack(tree, scratch / "before")

        options = ["--wheel-dir", scratch / "after", "--zip-compression-level", "0"]
        run(sys.executable, "-m", "auditwheel", "repair", *options, *scratch.glob("before/*"))

        tree = unpack(next(scratch.glob("after/*")), scratch / "repaired")
        packages = [folder for folder in search_path if folder.endswith("/headrace")]
        search_path = [folder + suffix for folder in packages for suffix in ("", ".libs")]
        move_program(tree / "headrace" / "program", tree / program, search_path)
        add_licences(tree)
        pack(tree, scratch / "finished")
        (finished,) = scratch.glob("finished/*")
        size = finished.stat().st_size
        if size >= MOST_BYTES:
            sys.exit(f"the wheel has {size:,} bytes, but is to stay under {MOST_BYTES:,}")
        Path(destination).mkdir(parents=True, exist_ok=True)
        print(f"{shutil.copy(finished, destination)}: {size / 1e6:.1f} MB")


if __name__ == "__main__":
    main(*sys.argv[1:])
