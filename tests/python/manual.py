"""Runs the examples of one page of the manual, in order, in the working folder.

A `python` block runs in this process, and shares its names with the page's other blocks. An `sh`
block runs in a shell. A `console` block has commands after "$ ", each followed by what it must
print. The page's first `cpp` block is score.cpp, and the others continue its `main`. A block whose
first line starts with NOT_RUN is left out, and that line says why.
"""

import contextlib
import os
import re
import shlex
import subprocess
from pathlib import Path
from types import SimpleNamespace

from serving import Server

ROOT = Path(__file__).parents[2]
NOT_RUN = "# Not run by the tests: "


def blocks(page):
    """The language and the code of each block that can run."""
    found = re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)
    unknown = {language for language, _ in found} - {"python", "sh", "console", "cpp", "cmake", ""}
    assert not unknown, f"nothing runs the {unknown} examples of {page}"
    # A block without a language shows output, and the C++ test installed_package covers CMake.
    return [
        (language, code)
        for language, code in found
        if language not in ("", "cmake") and not code.startswith(NOT_RUN)
    ]


def shell(commands):
    environment = {**os.environ, "no_proxy": "*"}
    done = subprocess.run(["sh", "-ec", commands], capture_output=True, text=True, env=environment)
    assert done.returncode == 0, f"{commands}\n{done.stderr}"
    return done.stdout + done.stderr, done.stdout


def run_console(text):
    with contextlib.ExitStack() as servers:
        server = None
        for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.M):
            words = shlex.split(command)
            if words[0] == "cd":
                os.chdir(words[1])
            elif words[:2] == ["headrace", "serve"] and words[-1] == "&":
                server = servers.enter_context(Server(*words[2:-1]))
            else:
                if words[0] == "curl":  # The usual port may be someone else's.
                    assert server and "http://localhost:8501" in command
                    command = command.replace("http://localhost:8501", server.url)
                assert shell(command)[1].strip() == shown.strip(), command


def run_page(page):
    """The names that the page's Python has set, and in `printed` what its shell blocks wrote."""
    examples = blocks(page)
    if cpp := [code for language, code in examples if language == "cpp"]:
        Path("score.cpp").write_text(cpp[0].removesuffix("}\n") + "".join(cpp[1:]) + "}\n")
    names, printed = {"__name__": "__main__"}, ""
    for number, (language, code) in enumerate(examples):
        if language == "python":
            source = Path(f"example_{number}.py").resolve()  # AutoGraph reads a function's file.
            source.write_text(code)
            exec(compile(code, source, "exec"), names)
        elif language == "sh":
            printed += shell(code)[0]
        elif language == "console":
            run_console(code)
    return SimpleNamespace(**names, printed=printed)
