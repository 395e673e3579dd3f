"""Turns a `.keras` or `.h5` file into a SavedModel, without running code that the file brings.

The library holds a copy of this file's text, and runs it as a program in any Python that has Keras.
So it imports nothing of headrace's. Its arguments are the file, the folder to write, the most bytes
that the file may unpack to, and a file for the answer.

Keras's safe mode is not enough by itself. Keras 2 and the early releases of Keras 3 ignore it in
`.h5` files, and let a file name other modules and other files. So the file is checked here first.
"""

from __future__ import annotations

import builtins
import contextlib
import importlib
import io
import json
import os
import re
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

# The numbers of headrace's ErrorCode.
INVALID_ARGUMENT, PERMISSION_DENIED, RESOURCE_EXHAUSTED, UNIMPLEMENTED = 3, 7, 8, 12

LACKS_CLASSES = "it needs a class or a function that is not part of Keras"
_EXPORT_BY_HAND = "load it with Keras yourself and call `model.export`"

_PACKAGES = {"keras", "tf_keras", "keras_hub", "keras_nlp", "keras_cv"}
# The modules whose functions only compute. Others fetch files, or turn safe mode off.
_FUNCTION_MODULES = re.compile(
    r"(tf_)?keras(\.src)?\.(activations|ops|losses|metrics|initializers|regularizers|constraints)\b"
)
_UNSAFE_CLASSES = {
    "__lambda__": "a Python lambda",
    "TFSMLayer": "a layer that reads another model",
    "TorchModuleWrapper": "a pickled PyTorch module",
    "TensorFlowOpLayer": "a layer that may run any op",
    **dict.fromkeys(
        ["InstanceMethod", "InstanceProperty", "ClassMethod"], "a layer that may call any method"
    ),
}
# What Keras 2's TFOpLambda may call. The layer names any function of TensorFlow's.
_TENSORFLOW_FUNCTIONS = re.compile(
    r"(compat\.v[12]\.)?((__operators__|math|nn|linalg|signal|bitwise|dtypes)\.\w+"
    r"|image\.(?!decode|encode)\w+|cast|concat|stack|unstack|split|reshape|transpose|squeeze|shape"
    r"|expand_dims|tile|pad|gather|gather_nd|slice|strided_slice|where|one_hot|identity|fill|range"
    r"|clip_by_value|broadcast_to|zeros|ones|zeros_like|ones_like|convert_to_tensor|stop_gradient"
    r"|einsum|tensordot|norm|reverse|roll|repeat|boolean_mask|sequence_mask|size|sort|argsort)"
)
# Settings of preprocessing layers in which a string is the name of a file.
_FILE_SETTINGS = "vocabulary", "idf_weights", "merges", "proto"


class Refusal(Exception):
    """Why a file cannot be loaded, with the number of an ErrorCode."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


def _unsafe(what: str) -> Refusal:
    advice = f"If you trust the file, {_EXPORT_BY_HAND}"
    return Refusal(PERMISSION_DENIED, f"it holds {what}, which safe mode refuses. {advice}")


def _unknown(what: str) -> Refusal:
    advice = f"Register that with Keras before `hr.load`, or {_EXPORT_BY_HAND}"
    return Refusal(UNIMPLEMENTED, f"{LACKS_CLASSES} ({what}). {advice}")


def _dicts_in(value: Any) -> Iterator[dict[str, Any]]:
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            yield item
            pending += item.values()
        elif isinstance(item, list):
            pending += item


def _check_contents(config: Any) -> None:
    """Refuses a description of a model that holds code or names a file."""
    for item in _dicts_in(config):
        kind = re.split("[.>]", str(item.get("class_name")))[-1]
        settings = item["config"] if isinstance(item.get("config"), dict) else {}
        function = settings.get("function")
        if kind in _UNSAFE_CLASSES:
            raise _unsafe(_UNSAFE_CLASSES[kind])
        if kind in ("TFOpLambda", "SlicingOpLambda"):
            if not _TENSORFLOW_FUNCTIONS.fullmatch(str(function)):
                raise _unsafe(f"a call of tf.{function}")
        elif kind == "Lambda":
            # Keras 3 may name a function here. Keras 2 marks its code with the keys "..._type".
            is_named = isinstance(function, dict) and function.get("class_name") == "function"
            if not is_named or any(key.endswith("_type") for key in settings):
                raise _unsafe("a Lambda layer with Python code")
        for name in _FILE_SETTINGS:
            if isinstance(settings.get(name), str):
                raise _unsafe(f"a layer that reads its {name} from the file {settings[name]!r}")


def _check_names(config: Any, registered: Callable[[str], Any]) -> None:
    """Refuses a description that would make Keras import or call something from elsewhere."""
    for item in _dicts_in(config):
        if "class_name" not in item or item.get("module") is None:
            continue
        module, name = str(item["module"]), str(item["class_name"])
        if name == "function":
            name = str(item.get("config"))
            # Keras looks for a function of "builtins" among its own, and Keras 2 in Python's.
            is_allowed = _FUNCTION_MODULES.match(module) or (
                module == "builtins" and (registered(name) or not hasattr(builtins, name))
            )
        else:
            is_allowed = (
                module.partition(".")[0] in _PACKAGES
                or (name == "__typespec__" and module.startswith("tensorflow."))
                or registered(str(item.get("registered_name")))
            )
        if not is_allowed:
            raise _unknown(f"{module}.{name}")


def _require_size(size: int, most_bytes: int) -> None:
    if size > most_bytes:
        advice = "if you trust it, set HEADRACE_MAX_UNPACKED_BYTES to a higher limit"
        raise Refusal(RESOURCE_EXHAUSTED, f"it unpacks to more than {most_bytes} bytes; {advice}")


def _check_hdf5(root: Any, most_bytes: int) -> None:
    """Refuses weights that lie in other files, or that are far larger than they are stored."""
    import h5py

    size, pending, seen = 0, [root], {root.id}
    while pending:
        group = pending.pop()
        for name in group:
            if not isinstance(group.get(name, getlink=True), h5py.HardLink):
                raise _unsafe(f"the link {name!r}")
            item = group[name]
            if isinstance(item, h5py.Dataset):
                if item.external or item.is_virtual:
                    raise _unsafe(f"weights, {name!r}, that lie in another file")
                size += (item.size or 0) * item.dtype.itemsize
            elif isinstance(item, h5py.Group) and item.id not in seen:
                seen.add(item.id)
                pending.append(item)
    _require_size(size, most_bytes)


def _as_text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _read_h5(source: Path, most_bytes: int) -> tuple[Any, str]:
    """The model's description, and the version of the Keras that wrote it."""
    import h5py

    with h5py.File(source, "r") as root:
        _check_hdf5(root, most_bytes)
        if "model_config" not in root.attrs:
            advice = "Build the model in Python, call `model.load_weights`, then `model.export`"
            raise Refusal(INVALID_ARGUMENT, f"it holds weights at most, but no model. {advice}")
        config = json.loads(_as_text(root.attrs["model_config"]))
        return config, _as_text(root.attrs.get("keras_version", "2"))


def _read_keras(source: Path, most_bytes: int) -> tuple[Any, str]:
    """The same for a `.keras` file."""
    import h5py

    with zipfile.ZipFile(source) as archive:
        _require_size(sum(entry.file_size for entry in archive.infolist()), most_bytes)
        for name in archive.namelist():
            path = PurePosixPath(name)
            if path.is_absolute() or ".." in path.parts:
                raise _unsafe(f"the entry {name!r}, outside its folder")
            if name == "model.weights.npz":
                raise _unsafe("weights that may be pickled")
            if archive.open(name).read(4) == b"\x89HDF":
                with archive.open(name) as stream, h5py.File(stream, "r") as root:
                    _check_hdf5(root, most_bytes)
        config = json.loads(archive.read("config.json"))
        config.pop("compile_config", None)  # Keras does not read it, since it does not compile.
        return config, str(json.loads(archive.read("metadata.json")).get("keras_version"))


def is_keras_file(path: bytes) -> bool:
    """Whether a file is Keras's own, rather than an archive that holds one."""
    with open(path, "rb") as stream:
        if stream.read(4) == b"\x89HDF":
            return True
        return zipfile.is_zipfile(stream) and "config.json" in zipfile.ZipFile(stream).namelist()


def _keras_for(version: str) -> Any:
    """The Keras to load a file with. Keras 3 reads most files of Keras 2, but not all."""
    if version.startswith("2"):
        with contextlib.suppress(ImportError):
            return importlib.import_module("tf_keras")
    return importlib.import_module("keras")


def _rename_inputs(folder: Path, names: dict[str, str]) -> None:
    from tensorflow.core.protobuf import saved_model_pb2

    file = folder / "saved_model.pb"
    saved = saved_model_pb2.SavedModel.FromString(file.read_bytes())
    for signature in saved.meta_graphs[0].signature_def.values():
        for old in names.keys() & set(signature.inputs):
            signature.inputs[names[old]].CopyFrom(signature.inputs[old])
            del signature.inputs[old]
    file.write_bytes(saved.SerializeToString())


def _is_stateful(layer: Any) -> bool:
    """Whether it keeps a state for each row, which fixes the size of a batch."""
    inner = getattr(layer, "layers", [])
    return bool(getattr(layer, "stateful", False)) or any(map(_is_stateful, inner))


def _write_saved_model(keras: Any, model: Any, folder: Path) -> None:
    """Does what `model.export` does, but for any batch size and any names of inputs.

    Keras 2 keeps the batch size of the call that built the model. TensorFlow refuses a name such
    as "petal width (cm)", so that input is exported under another, and renamed afterwards.
    """
    import tensorflow as tf

    if not getattr(model, "inputs", None):  # The model is of a class of its own.
        model.export(str(folder))
        return
    keeps_batch = _is_stateful(model)
    real_names: dict[str, str] = {}

    def spec_of(x: Any) -> Any:
        name = x.name
        if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
            name = f"renamed_input_{len(real_names)}"
            real_names[name] = x.name
        shape = x.shape
        if not keeps_batch and tf.TensorShape(shape).rank:
            shape = [None, *shape[1:]]
        return tf.TensorSpec(shape, x.dtype, name)

    is_chain = isinstance(model, keras.Sequential) and len(model.inputs) == 1
    specs = tf.nest.map_structure(spec_of, model.inputs[0] if is_chain else model.input)
    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("serve", model.__call__, [specs])
    archive.write_out(str(folder))
    if real_names:
        _rename_inputs(folder, real_names)


def _export(source: Path, folder: Path, most_bytes: int) -> None:
    with source.open("rb") as stream:
        is_zip = stream.read(2) == b"PK"
    config, version = (_read_keras if is_zip else _read_h5)(source, most_bytes)
    _check_contents(config)
    keras = _keras_for(version)
    _check_names(config, keras.utils.get_registered_object)
    # Keras goes by a file's name.
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        link = Path(scratch, "model.keras" if is_zip else "model.h5")
        link.symlink_to(source.absolute())
        model = keras.models.load_model(str(link), compile=False, safe_mode=True)
    with contextlib.redirect_stdout(io.StringIO()):
        _write_saved_model(keras, model, folder)


def export(source: Path, folder: Path, most_bytes: int) -> None:
    """Writes the SavedModel `folder`, or raises a Refusal."""
    try:
        _export(source, folder, most_bytes)
    except Refusal:
        raise
    except ImportError as error:
        lack = f"its first load needs Keras and TensorFlow, which {sys.executable} lacks ({error})"
        advice = "Install them, or set HEADRACE_KERAS_PYTHON to a Python that has them"
        raise Refusal(UNIMPLEMENTED, f"{lack}. {advice}") from error
    except Exception as error:
        # Keras's messages may quote the whole model, in colour.
        message = " ".join(re.sub(r"\x1b\[\d*m", "", str(error)).split())
        if lacking := re.search(r"(?:Could not locate|Unknown) [\w ]+:? '([^']*)'", message):
            raise _unknown(lacking[1]) from error
        raise Refusal(INVALID_ARGUMENT, f"{type(error).__name__}: {message[:600]}") from error


def _main(source: str, folder: str, most_bytes: str, answer: str) -> None:
    # The export must not depend on the user's settings, since the cache keeps it.
    os.environ.pop("TF_USE_LEGACY_KERAS", None)
    os.environ.update(
        KERAS_BACKEND="tensorflow", KERAS_HOME=os.path.dirname(answer), CUDA_VISIBLE_DEVICES="-1"
    )
    try:
        export(Path(source), Path(folder), int(most_bytes))
        text = "0"
    except Refusal as refusal:
        text = f"{refusal.code}\n{refusal}"
    Path(answer).write_bytes(text.encode(errors="backslashreplace"))


if __name__ == "__main__":
    _main(*sys.argv[1:5])
