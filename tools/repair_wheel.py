"""usage: repair_wheel.py WHEEL FOLDER

Writes to FOLDER a manylinux wheel that holds the libraries which WHEEL needs, and their licences.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

PACKAGES = Path(__file__).with_name("packages.txt")
DOCUMENTS = Path("/usr/share/doc")
COMMON_LICENCES = Path("/usr/share/common-licenses")


def run(*command) -> str:
    return subprocess.check_output(command, text=True).strip()


def unpack(wheel: Path, folder: Path) -> Path:
    run(sys.executable, "-m", "wheel", "unpack", wheel, "--dest", folder)
    (tree,) = folder.iterdir()
    return tree


def restore_program(tree: Path, original: Path) -> None:
    """auditwheel hides a program behind a Python script. Ours is to start without Python."""
    hidden = tree / "headrace.scripts"
    if not hidden.exists():
        return
    (before,) = original.glob("*.data/scripts/headrace")
    (program,) = tree.glob("*.data/scripts/headrace")
    (hidden / "headrace").replace(program)
    hidden.rmdir()
    search_path = run("patchelf", "--print-rpath", before).split(":")
    packages = [folder for folder in search_path if folder.endswith("/headrace")]
    search_path = [folder + suffix for folder in packages for suffix in ("", ".libs")]
    run("patchelf", "--set-rpath", ":".join(search_path), program)


def add_licences(tree: Path) -> None:
    """Debian's copyright file for each library that is compiled in or copied in."""
    listed = [line.split() for line in PACKAGES.read_text().splitlines() if line[:1].isalpha()]
    packages = {words[0] for words in listed if len(words) == 2}
    for library in (tree / "headrace.libs").iterdir():
        stem = library.name.partition(".so")[0].rpartition("-")[0]  # Without auditwheel's hash.
        packages.add(run("dpkg-query", "--search", f"*/{stem}.so.*").partition(":")[0])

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
        run(sys.executable, "-m", "auditwheel", "repair", wheel, "--wheel-dir", scratch)
        (repaired,) = scratch.glob("*.whl")
        tree = unpack(repaired, scratch / "repaired")
        restore_program(tree, unpack(Path(wheel), scratch / "original"))
        add_licences(tree)
        Path(destination).mkdir(parents=True, exist_ok=True)
        print(run(sys.executable, "-m", "wheel", "pack", tree, "--dest-dir", destination))


if __name__ == "__main__":
    main(*sys.argv[1:])
