"""Makes the peers' own int8 models from an ONNX file, each with its makers' tool.

The static methods are calibrated on the very input that is timed, which favours their accuracy.
"""

from pathlib import Path

import numpy as np

Sample = dict[str, np.ndarray]


def _saturates() -> bool:
    """Whether this CPU adds products of bytes in 16 bits. ONNX Runtime then needs 7-bit weights."""
    flags = Path("/proc/cpuinfo").read_text()
    return "avx2" in flags and "vnni" not in flags


def _optimised(source: Path, folder: Path) -> Path:
    """The graph after ONNX Runtime's portable rewrites, which its quantiser expects."""
    import onnxruntime

    path = folder / "optimised.onnx"
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
    return path


def onnx_dynamic(source: Path, path: Path) -> None:
    """Scales activations at run time. ONNX Runtime recommends this for transformers."""
    from onnxruntime import quantization

    optimised = _optimised(source, path.parent)
    quantization.quantize_dynamic(
        optimised, path, weight_type=quantization.QuantType.QInt8, reduce_range=_saturates()
    )
    optimised.unlink()


def onnx_static(source: Path, sample: Sample, path: Path) -> None:
    """Fixes the scales by calibration. ONNX Runtime recommends this for convolutions."""
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        def __init__(self) -> None:
            self.samples = iter([sample])

        def get_next(self) -> Sample | None:
            return next(self.samples, None)

    optimised = _optimised(source, path.parent)
    quantization.quantize_static(
        optimised,
        path,
        Reader(),
        per_channel=True,
        reduce_range=_saturates(),
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
    )
    optimised.unlink()


def openvino_static(source: Path, sample: Sample, path: Path) -> None:
    """NNCF's post-training quantisation. A model that takes tokens gets its transformer preset."""
    import nncf
    import openvino

    takes_tokens = any(np.issubdtype(x.dtype, np.integer) for x in sample.values())
    model = nncf.quantize(
        openvino.Core().read_model(source),
        nncf.Dataset([sample]),
        subset_size=1,
        model_type=nncf.ModelType.TRANSFORMER if takes_tokens else None,
    )
    openvino.save_model(model, path, compress_to_fp16=False)
