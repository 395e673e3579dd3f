"""Models with bytes changed or cut off end in a result or an error, never a crash or a hang."""

import collections
import json
import random
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from program import command_line, headrace

MEMORY_CAP = 4 << 30
PATIENCE = 120  # Seconds, for models that take well under one.
LARGEST_MODEL = 1 << 20


@dataclass
class Case:
    folder: Path
    model: str
    options: list

    def words(self):
        return ["run", self.folder / self.model, *self.options, "--threads", 1]

    def files(self):
        model = self.folder / self.model
        return [model] if model.is_file() else sorted(p for p in model.rglob("*") if p.is_file())


def damage(original, generator):
    if generator.random() < 0.25:
        size = generator.randrange(len(original))
        return original[:size], f"cut to {size} bytes"
    changed = bytearray(original)
    notes = []
    for _ in range(generator.choice([1, 1, 1, 2, 4])):
        # Small numbers are lengths, dtypes, extents and attributes; the rest is mostly weights.
        positions = [generator.randrange(len(changed)) for _ in range(generator.choice([1, 8]))]
        at = min(positions, key=lambda position: changed[position] or 255)
        flipped = changed[at] ^ 1 << generator.randrange(8)
        changed[at] = generator.choice([flipped, flipped, 0, 127, 255, generator.randrange(256)])
        notes.append(f"byte {at} = {changed[at]}")
    return bytes(changed), ", ".join(notes)


def outcome(case):
    capped = ["prlimit", f"--as={MEMORY_CAP}", *command_line(*case.words())]
    try:
        done = subprocess.run(capped, capture_output=True, timeout=PATIENCE)
    except subprocess.TimeoutExpired:
        return "hang"
    message = done.stderr.decode()
    if done.returncode == 0:
        return "result"
    # These are the program's words for exceptions that are not headrace's errors.
    is_error = "bug in headrace" not in message and message != "headrace: out of memory\n"
    return "error" if done.returncode == 1 and is_error else f"status {done.returncode}: {message}"


def damage_and_run(cases, count):
    generator = random.Random(1)
    counts = collections.Counter()
    faults = []
    for _ in range(count):
        case = generator.choice(cases)
        files = [file for file in case.files() if file.stat().st_size > 0]
        weights = [8 if file.suffix.startswith(".pb") else 1 for file in files]
        (file,) = generator.choices(files, weights)
        original = file.read_bytes()
        damaged, how = damage(original, generator)
        file.write_bytes(damaged)
        ending = outcome(case)
        file.write_bytes(original)
        counts[ending] += 1
        if ending not in ("result", "error"):
            faults.append(f"{file}, {how}: {ending}")
    print(dict(counts))
    assert faults == []
    assert counts["result"] > 0 and counts["error"] > 0


@pytest.fixture
def own_cases(tmp_path):
    import sample_files

    sample_files.write_affine(tmp_path / "affine")
    sample_files.write_lookup(tmp_path / "lookup")
    np.save(tmp_path / "x.npy", np.linspace(0, 1, 64, dtype=np.float32).reshape(2, 4, 4, 2))
    cases = [
        Case(tmp_path, "affine", ["-i", "x=[[1,2,3]]"]),
        Case(tmp_path, "lookup", ["-i", 'text=["two"]']),
    ]
    for name, graph in sample_files.computing_graphs().items():
        (tmp_path / f"{name}.pb").write_bytes(graph.SerializeToString())
        cases.append(Case(tmp_path, f"{name}.pb", ["-i", tmp_path / "x.npy"]))
    return cases


@pytest.fixture
def corpus_cases(shared, tmp_path):
    cases = []
    for line in (shared / "corpus/cases.jsonl").read_text().splitlines():
        entry = json.loads(line)
        source = shared / "corpus" / entry["name"]
        if not entry["name"].startswith("models/"):
            continue
        if sum(path.stat().st_size for path in source.rglob("*")) > LARGEST_MODEL:
            continue
        folder = tmp_path / entry["name"]
        shutil.copytree(source, folder, copy_function=shutil.copyfile)
        options = []
        if "signature" in entry:
            options += ["--signature", entry["signature"], "--tags", ",".join(entry["tags"])]
        if "outputs" in entry:
            options += ["--fetch", ",".join(entry["outputs"])]
        for key in np.load(folder / "values.npz"):
            if key.startswith("in:"):
                options += ["-i", f"{key[3:]}={folder}/values.npz[{key}]"]
        cases.append(Case(folder, entry["model"], options))
    return cases


def test_a_few_damaged_models(own_cases):
    damage_and_run(own_cases, 40)


@pytest.mark.slow
def test_many_damaged_models(own_cases):
    for case in own_cases:
        headrace(*case.words())
    damage_and_run(own_cases, 2000)


@pytest.mark.slow
def test_many_damaged_models_that_others_wrote(corpus_cases):
    for case in corpus_cases:
        assert outcome(case) == "result", case
    damage_and_run(corpus_cases, 2000)
