"""What `hr.load` adds to the library's own handling of `.keras` and `.h5` files."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable

from headrace import _core
from headrace._types import Error, ErrorCode


def load_with_keras(path: bytes, load: Callable[[bytes], _core.Model]) -> _core.Model:
    """Calls `load(path)`, which may start another process of this Python to export a Keras file.

    That process lacks the classes which the caller has registered with Keras. A file that needs
    them is exported here instead, and never cached, since their code may change.
    """
    # An application that embeds Python may have no interpreter to start, or be taken for one.
    if sys.executable and not getattr(sys, "frozen", False):
        folders = [os.fsencode(folder) for folder in sys.path if isinstance(folder, str)]
        _core.set_keras_python(os.fsencode(sys.executable), *folders)
    try:
        return load(path)
    except Error as error:
        if error.code != ErrorCode.UNIMPLEMENTED or not {"keras", "tf_keras"} & sys.modules.keys():
            raise
        return _load_with_own_classes(path, load, error)


def _load_with_own_classes(
    path: bytes, load: Callable[[bytes], _core.Model], first_error: Error
) -> _core.Model:
    import tempfile
    from pathlib import Path

    from headrace._keras import export

    if export.LACKS_CLASSES not in str(first_error) or not export.is_keras_file(path):
        raise first_error
    with tempfile.TemporaryDirectory(prefix="headrace-keras-") as scratch:
        folder = Path(scratch, "model")
        try:
            # The other process has already held the file to the limit on its size.
            export.export(Path(os.fsdecode(path)), folder, most_bytes=sys.maxsize)
        except export.Refusal as refusal:
            message = f'cannot load the Keras file "{os.fsdecode(path)}": {refusal}'
            raise Error(message, ErrorCode(refusal.code)) from refusal.__cause__
        return load(os.fsencode(folder))
