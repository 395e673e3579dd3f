"""Each engine, set up at its best for one workload. An engine imports only what it needs.

A loader returns the call to time, and a function from what that call returns to a list of outputs.
"""

import sys
from typing import Any

import numpy as np

from catalogue import CACHE, KERNELS, KIND, MODEL_FILE, PEERS, PRECISION_OF

sys.path.append(str(PEERS))


def arrays(workload: str, name: str) -> dict[str, np.ndarray]:
    return dict(np.load(CACHE / workload / f"{name}.npz"))


def values(outputs) -> list:
    return list(outputs.values())


def headrace_model(workload, engine, threads):
    import headrace

    inputs = arrays(workload, "inputs")
    path = CACHE / workload / MODEL_FILE.get(engine, "saved_model")
    options = {"precision": PRECISION_OF[engine]} if engine in PRECISION_OF else {}
    run = headrace.load(path, outputs=["Identity"] if engine in MODEL_FILE else None, **options).run
    return lambda: run(inputs), values


def headrace_function(workload, engine, threads):
    """The Keras model itself under `hr.function`, so that its weights are variables."""
    import tensorflow as tf

    import headrace
    import programs

    function = headrace.function(programs.function(workload)[0])
    inputs = [tf.constant(x) for x in arrays(workload, "inputs").values()]
    return lambda: function(*inputs), tf.nest.flatten


def tensorflow_model(workload, engine, threads):
    import tensorflow as tf

    inputs = [tf.constant(x) for x in arrays(workload, "inputs").values()]
    model = tf.saved_model.load(str(CACHE / workload / "saved_model"))
    function = tf.function(lambda *xs: model.serve(*xs), jit_compile=engine == "xla")
    return lambda: function(*inputs)["output_0"].numpy(), lambda output: [output]


def onnxruntime_session(workload: str, engine: str, threads: int) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = threads
    path = CACHE / workload / MODEL_FILE[engine]
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def onnxruntime_model(workload, engine, threads):
    run = onnxruntime_session(workload, engine, threads).run
    inputs = arrays(workload, "inputs")
    return lambda: run(None, inputs), list


def openvino_compiled(workload: str, engine: str, threads: int) -> Any:
    import openvino

    options = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
    }
    if engine == "openvino-int8":  # It may choose bfloat16 for what NNCF left as floats.
        del options["INFERENCE_PRECISION_HINT"]
    return openvino.Core().compile_model(CACHE / workload / MODEL_FILE[engine], "CPU", options)


def openvino_model(workload, engine, threads):
    model = openvino_compiled(workload, engine, threads)
    request = model.create_infer_request()
    given = arrays(workload, "inputs")
    for port in model.inputs:  # Filling the request's own tensors once is its fastest way.
        request.get_tensor(port).data[...] = given[port.any_name.split(":")[0]]
    return lambda: request.infer(share_outputs=True), values


def onednn_kernel(workload, engine, threads):
    import onednn3

    x, weights = arrays(workload, "inputs")["input_0"], np.load(CACHE / workload / "weights.npy")
    return onednn3.load(
        KERNELS[workload], x, weights, arrays(workload, "outputs")["output_0"].shape
    )


def simulation(workload, engine, threads):
    import tensorflow as tf

    import programs

    function, arguments = programs.function(workload)
    if engine.startswith("headrace"):
        import headrace

        compiled = headrace.function(function)
    else:
        compiled = tf.function(function, jit_compile=engine == "xla")
    tensors = [tf.constant(x) for x in arguments]
    return lambda: compiled(*tensors), tf.nest.flatten


def drjit_simulation(workload: str, threads: int) -> tuple[Any, Any]:
    import drjit_simulations

    arguments = values(arrays(workload, "inputs"))
    return drjit_simulations.load(workload, arguments, threads), lambda output: [output]


def without_fallback():
    """Gives `list`, but fails if TensorFlow has run a part of an input pipeline."""
    from headrace._notices import ledger

    def outputs(result):
        if ledger.fallbacks:
            raise RuntimeError(f"TensorFlow ran {ledger.fallbacks}")
        return list(result)

    ledger.enabled = True
    return outputs


def fit(workload, engine, threads):
    """headrace gets Keras's defaults, progress bar included. TensorFlow is spared the bar."""
    import programs

    if engine.startswith("headrace"):
        import headrace

        return programs.epoch(workload, headrace.accelerate), without_fallback()

    def configure(model):
        model.jit_compile = engine.startswith("xla")
        model.steps_per_execution = 125 if engine.endswith("-125") else 1

    return programs.epoch(workload, configure, verbose=0), list


def dataset(workload, engine, threads):
    import tensorflow as tf

    import data_workloads

    if engine.startswith("headrace"):
        import headrace

        return data_workloads.LOOPS[workload](headrace.function), without_fallback()
    return data_workloads.LOOPS[workload](tf.function, jit_compile=engine == "xla"), list


def tape(workload, engine, threads):
    import tape_workloads

    return tape_workloads.load(workload, engine), list


def session(workload, engine, threads):
    import session_workloads

    return session_workloads.load(workload, engine), list


def load(workload: str, engine: str, threads: int):
    if engine == "headrace-function":
        return headrace_function(workload, engine, threads)
    if engine == "drjit":
        return drjit_simulation(workload, threads)
    by_kind = {"simulation": simulation, "fit": fit}
    by_family = {
        "headrace": headrace_model,
        "onnxruntime": onnxruntime_model,
        "openvino": openvino_model,
        "onednn3": onednn_kernel,
    }
    by_kind["session"] = session
    by_kind["tape"] = tape
    by_kind["dataset"] = dataset
    loader = by_kind.get(KIND[workload]) or by_family.get(engine.split("-")[0], tensorflow_model)
    return loader(workload, engine, threads)
