"""What can be measured, on which engines, and where the exported files go. Needs no TensorFlow."""

import os
from dataclasses import dataclass
from pathlib import Path

SOURCES = Path(__file__).resolve().parent
CACHE = Path(os.environ.get("HEADRACE_BENCH_DIR", SOURCES.parent / "build" / "bench")).resolve()
PEERS = CACHE / "peers"
ONEDNN = CACHE / "onednn"
# The Python of another build of headrace, which then races as the engine "headrace-baseline".
BASELINE = os.environ.get("HEADRACE_BASELINE")


@dataclass(frozen=True)
class Product:
    rows: int
    depth: int
    columns: int

    def __str__(self) -> str:
        return f"matmul_{self.rows}x{self.depth}x{self.columns}"


@dataclass(frozen=True)
class Convolution:
    """On one square NHWC image, padded by half the window on every side."""

    size: int
    channels: int
    filters: int
    window: int
    stride: int = 1
    depthwise: bool = False

    def __str__(self) -> str:
        kind = "depthwise" if self.depthwise else "conv"
        return f"{kind}{self.window}s{self.stride}_{self.size}x{self.channels}x{self.filters}"


# The shapes of BERT, a recurrent cell, ResNet-50 and MobileNetV2.
KERNELS = {
    str(kernel): kernel
    for kernel in (
        Product(128, 768, 768),
        Product(128, 768, 2304),
        Product(128, 768, 3072),
        Product(128, 3072, 768),
        Product(16, 768, 3072),
        Product(1024, 768, 768),
        Product(1, 2048, 1000),
        Product(100, 128, 512),
        Convolution(224, 3, 64, 7, 2),
        Convolution(56, 64, 64, 3),
        Convolution(56, 64, 256, 1),
        Convolution(28, 128, 128, 3),
        Convolution(28, 256, 256, 3, 2),
        Convolution(14, 256, 256, 3),
        Convolution(14, 1024, 256, 1),
        Convolution(7, 512, 512, 3),
        Convolution(56, 144, 144, 3, depthwise=True),
        Convolution(112, 96, 96, 3, 2, depthwise=True),
    )
}

# Each group's kind, and its workloads.
_GROUPS = {
    "models": ("model", "bert resnet50 mobilenet_v2 lstm small_mlp"),
    "simulations": ("simulation", "asian_option loan_book"),
    "training": ("fit", "mnist_mlp mnist_cnn"),
    "more-models": (
        "model",
        "bert_batch8 bert_length16 bert_length384 bert_length512 lstm_batch16 lstm_units256 "
        "resnet50_batch16 efficientnet_v2_b0 densenet121 convnext_tiny unet minilm",
    ),
    "more-simulations": ("simulation", "heston basket greeks euler hmc"),
    "science": ("simulation", "gp_regression split_step"),
    "finance": ("simulation", "tff_heston tff_hull_white tff_longstaff_schwartz"),
    "more-training": (
        "fit",
        "residual_net embedding_lstm small_transformer large_embedding augmented_images "
        "augmented_jpegs jpeg_files",
    ),
    "datasets": ("dataset", "dataset_loop"),
    "tapes": ("tape", "tape_cnn tape_batch_norm"),
    "sessions": ("session", "tf1_mnist_softmax tf1_mnist tf1_mnist_mlp tf1_mnist_cnn"),
    "kernels": ("kernel", " ".join(KERNELS)),
}
GROUPS = {group: names.split() for group, (_, names) in _GROUPS.items()}
KIND = {name: kind for kind, names in _GROUPS.values() for name in names.split()}

_TENSORFLOW = ["tensorflow", "onednn", "xla"]
CONVERTED = ["onnxruntime", "openvino", "openvino-onnx"]
ENGINES = {
    "model": [*_TENSORFLOW, *CONVERTED, "headrace", "headrace-frozen", "headrace-function"],
    "simulation": ["tensorflow", "xla", "headrace"],
    "fit": [*_TENSORFLOW, *(f"{engine}-125" for engine in _TENSORFLOW), "headrace"],
    "dataset": [*_TENSORFLOW, "headrace"],
    "tape": ["tensorflow", "onednn", "headrace"],
    "session": [*_TENSORFLOW, *(f"{engine}-inline" for engine in _TENSORFLOW), "headrace"],
    "kernel": ["onednn3", "headrace"],
}
if BASELINE:
    ENGINES = {kind: [*names, "headrace-baseline"] for kind, names in ENGINES.items()}
# Engines that give up some accuracy. They race only if they are named, or under the word "int8".
PEERS_IN_INT8 = ["onnxruntime-int8", "onnxruntime-int8-static", "openvino-int8"]
PRECISION_OF = {
    f"headrace-{name}": name for name in ("int8", "int8-weights", "int4-weights", "bfloat16")
}
INT8_RACE = [*PEERS_IN_INT8, "headrace", "headrace-int8"]
INT8_WORKLOADS = ["bert", "minilm", "resnet50"]
# The simulations that drjit_simulations.py has, and the error allowed. Two prices from different
# random numbers differ with a standard deviation of 0.6%, and four of those are allowed.
IN_DRJIT = {"asian_option": 0.025, "loan_book": 1e-4}

# The streams of streams.py, and the engines that run each.
_HEADRACE = ["headrace", "headrace-repeated", *(["headrace-baseline"] if BASELINE else [])]
STREAM_ENGINES = {
    name: ["tensorflow", "onednn", *(CONVERTED if name == "sentences" else []), *_HEADRACE]
    for name in "ranker photos sentences graphs decoder".split()
}
STREAM_TOLERANCE = 1e-4  # A share of TensorFlow's largest output for the same request.

# The file that an engine needs, beyond the SavedModel.
MODEL_FILE = {
    "drjit": "inputs.npz",
    "headrace-frozen": "frozen.pb",
    "onnxruntime": "model.onnx",
    "onnxruntime-int8": "dynamic_int8.onnx",
    "onnxruntime-int8-static": "static_int8.onnx",
    "openvino-int8": "int8.xml",
    "openvino": "from_tensorflow.xml",
    "openvino-onnx": "from_onnx.xml",
}


def engines_of(workload: str) -> list[str]:
    return [*(["drjit"] if workload in IN_DRJIT else []), *ENGINES[KIND[workload]]]


def reduced_engines_of(workload: str) -> list[str]:
    return [*PEERS_IN_INT8, *PRECISION_OF] if KIND[workload] in ("model", "kernel") else []


def tolerance(workload: str, engine: str) -> float:
    """The error allowed, as a share of TensorFlow's largest output."""
    if engine == "drjit":
        return IN_DRJIT[workload]
    if engine in PEERS_IN_INT8 or engine == "headrace-int4-weights":
        return 1.0  # The report shows the error. Only an answer that means nothing is refused.
    if engine in PRECISION_OF:
        return 0.25  # Random weights magnify rounding. accuracy.py measures trained models.
    if KIND[workload] in ("fit", "dataset"):
        return 0.05  # The first epoch's loss. Rounding makes runs drift apart.
    if KIND[workload] == "tape":
        return 1e-3  # The losses of the first ten steps.
    if KIND[workload] == "session":
        return 0.1 if engine.startswith("xla") else 1e-3  # XLA draws other dropout masks.
    if KIND[workload] == "simulation" and engine == "xla":
        return 0.1  # XLA draws other random numbers.
    return 1e-2 if workload == "hmc" else 1e-4  # A last bit can flip a proposal's acceptance.


def environment(engine: str, threads: int | None) -> dict[str, str]:
    """The variables of an engine's process. Without `threads`, it keeps its default."""
    variables = {
        "CUDA_VISIBLE_DEVICES": "",
        "HEADRACE_STRICT": "1",
        "NNCF_CI": "1",  # Turns its telemetry off.
        "ORT_DISABLE_TELEMETRY": "1",
        # The scripts in folders of bench/ import its modules too.
        "PYTHONPATH": os.pathsep.join(filter(None, [str(SOURCES), os.environ.get("PYTHONPATH")])),
        "TF_CPP_MIN_LOG_LEVEL": "2",
        "TF_ENABLE_ONEDNN_OPTS": "1" if engine.startswith("onednn") else "0",
        # NumPy's own pool would otherwise spin beside the engine's while the process starts.
        "OPENBLAS_NUM_THREADS": "1",
    }
    if threads:
        names = ("HEADRACE_THREADS", "TF_NUM_INTRAOP_THREADS", "OMP_NUM_THREADS")
        variables |= dict.fromkeys(names, str(threads))
    return os.environ | variables


def settled(path: Path) -> bool:
    """Whether the file has been made, or its conversion has failed."""
    return path.exists() or path.with_name(f"{path.name}.failed").exists()
