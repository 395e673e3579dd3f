"""Turns the measurements of run.py and run_streams.py into tables."""

import statistics

from catalogue import CONVERTED, PEERS_IN_INT8

NOTES = {
    "onednn": "onednn is TensorFlow with TF_ENABLE_ONEDNN_OPTS=1.",
    "xla": "xla draws its own random numbers, so simulations and dropout agree only roughly.",
    "drjit": "drjit is written by hand, and draws its own random numbers from PCG32.",
    "tensorflow-125": "-125 is steps_per_execution=125. A training workload's call is an epoch.",
    "onnxruntime": "ONNX Runtime and OpenVINO get GELU written with Erf, the form that they fuse.",
    "openvino-onnx": "openvino reads TensorFlow's frozen graph, openvino-onnx the ONNX file.",
    "headrace-function": "headrace-function is the Keras model under hr.function, not its export.",
    "onnxruntime-int8": "onnxruntime-int8 scales activations at run time; -static is calibrated.",
    "openvino-int8": "openvino-int8 is calibrated by NNCF, on the input that is timed.",
    "onednn3": "onednn3 is oneDNN 3 on the layouts that it prefers, with no conversion timed.",
}


def timed(result: dict) -> dict[str, dict]:
    return {name: engine for name, engine in result["engines"].items() if "median" in engine}


def fastest_peer(result: dict) -> str | None:
    """Among those that keep the graph's own precision."""
    peers = {
        name: engine["median"]
        for name, engine in timed(result).items()
        if not name.startswith("headrace") and name not in PEERS_IN_INT8
    }
    return min(peers, key=peers.get, default=None)


def speedup(result: dict) -> float | None:
    """How many times as fast as the fastest other engine headrace is."""
    engines, peer = timed(result), fastest_peer(result)
    if peer and "headrace" in engines:
        return engines[peer]["median"] / engines["headrace"]["median"]
    return None


def duration(seconds: float) -> str:
    for unit, size in ("s", 1), ("ms", 1e-3), ("µs", 1e-6):
        if seconds >= size * 0.9995 or unit == "µs":
            return f"{seconds / size:.3g} {unit}"


def table(rows: list[list[str]]) -> str:
    """Markdown, padded so that it reads well in a terminal too."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    lines = []
    for first, *rest in rows[0], rule, *rows[1:]:
        cells = [first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]
        lines.append("| " + " | ".join(cells) + " |")
    return "\n".join(lines)


def problems(result: dict) -> list[str]:
    return [f"{n}: {e['problem']}" for n, e in result["engines"].items() if "problem" in e]


def notes(run: dict) -> list[str]:
    """What a reader must know about the errors, and about the engines that ran."""
    used = {name for result in run["workloads"].values() for name in timed(result)}
    on_engines = [text for name, text in NOTES.items() if name in used]
    return ["An error is a share of TensorFlow's largest output.", *on_engines]


def details(workload: str, result: dict) -> str:
    engines = timed(result)
    base = engines.get("headrace") or next(iter(engines.values()), None)
    titles = "median,ratio,error,first call,start to result,peak memory,cores,of FMA peak"
    rows = [[workload, *titles.split(",")]]
    for name, engine in engines.items():
        rows.append(
            [
                name,
                duration(engine["median"]),
                f"{engine['median'] / base['median']:.2f}",
                f"{engine['error']:.0e}",
                duration(engine["first_call"]),
                duration(engine["start_to_result"]),
                f"{engine['peak_bytes'] / 1e6:.0f} MB",
                f"{engine['cores']:.2f}",
                f"{engine['peak_share']:.0%}" if "peak_share" in engine else "",
            ]
        )
    return "\n".join([table(rows), *problems(result)])


def against_baseline(run: dict) -> list[list[str]]:
    """A change is the median over the rounds, in each of which the two builds took turns."""
    rows = [["workload", "headrace", "baseline", "change in time"]]
    for workload, result in run["workloads"].items():
        pair = [timed(result).get(name) for name in ("headrace", "headrace-baseline")]
        if all(pair):
            ratio = statistics.median(a / b for a, b in zip(*(e["rounds"] for e in pair)))
            rows.append([workload, *(duration(e["median"]) for e in pair), f"{ratio - 1:+.1%}"])
    return rows


def in_int8(run: dict) -> list[list[str]]:
    titles = "workload,int8,over our float32,its memory,fastest int8 peer,its time,speed-up"
    rows = [titles.split(",")]
    for workload, result in run["workloads"].items():
        engines = timed(result)
        if not {"headrace", "headrace-int8"} <= engines.keys():
            continue
        ours, wide = engines["headrace-int8"], engines["headrace"]
        peers = {name: engines[name]["median"] for name in PEERS_IN_INT8 if name in engines}
        peer = min(peers, key=peers.get, default="")
        rows.append(
            [
                workload,
                duration(ours["median"]),
                f"{wide['median'] / ours['median']:.2f}×",
                f"{ours['peak_bytes'] / wide['peak_bytes']:.0%}",
                peer,
                duration(peers[peer]) if peer else "",
                f"{peers[peer] / ours['median']:.2f}×" if peer else "",
            ]
        )
    return rows


def summary(run: dict) -> str:
    rows = [["workload", "headrace", "fastest other", "its time", "speed-up", "error"]]
    kernels = []
    for workload, result in run["workloads"].items():
        if ratio := speedup(result):
            peer, engines = fastest_peer(result), timed(result)
            times = [duration(engines[name]["median"]) for name in ("headrace", peer)]
            error = f"{engines['headrace']['error']:.0e}"
            rows.append([workload, times[0], peer, times[1], f"{ratio:.2f}×", error])
            kernels += [ratio] if result["kind"] == "kernel" else []
    tables = rows, in_int8(run), against_baseline(run)
    lines = [f"{table(each)}\n" for each in tables if len(each) > 1]
    if kernels:
        mean = statistics.geometric_mean(kernels)
        lines.append(f"Geometric mean of the speed-up on {len(kernels)} kernels: {mean:.2f}×.")
    lines.append(f"{run['cpu']}, {run['threads']} threads, FMA peak {run['peak']:.0f} GFLOP/s.")
    return "\n".join(lines + notes(run))


def stream_details(stream: str, result: dict) -> str:
    rows = [[stream, "median", "99th percentile", "error", "peak memory"]]
    for name, engine in timed(result).items():
        times = [duration(engine[key]) if key in engine else "" for key in ("median", "p99")]
        rows.append(
            [name, *times, f"{engine['error']:.0e}", f"{engine['peak_bytes'] / 1e6:.0f} MB"]
        )
    return "\n".join([table(rows), *problems(result)])


def stream_speedup(engines: dict[str, dict], peers: list[str], key: str) -> str:
    """How many times as fast as the best of `peers` headrace is, by "median" or by "p99"."""
    times = [engines[name][key] for name in peers if key in engines.get(name, {})]
    return f"{min(times) / engines['headrace'][key]:.2f}×" if times else ""


def stream_summary(run: dict) -> str:
    titles = "stream,headrace,repeated,new shape,over TensorFlow,at 99th percentile,over the others"
    rows = [titles.split(",")]
    for stream, result in run["workloads"].items():
        engines = timed(result)
        if "headrace" not in engines:
            continue
        fresh, repeated = engines["headrace"]["median"], ["", ""]
        if "headrace-repeated" in engines:
            again = engines["headrace-repeated"]["median"]
            repeated = [duration(again), f"{fresh / again - 1:+.0%}"]
        speedups = [
            stream_speedup(engines, ["tensorflow", "onednn"], "median"),
            stream_speedup(engines, ["tensorflow", "onednn"], "p99"),
            stream_speedup(engines, CONVERTED, "median"),
        ]
        rows.append([stream, duration(fresh), *repeated, *speedups])
    lines = [f"{table(each)}\n" for each in (rows, against_baseline(run)) if len(each) > 1]
    lines += [
        f"{run['cpu']}, {run['threads']} threads, {run['requests']} requests after a warm-up of "
        f"{run['warm_up']}.",
        "Times are medians. A new shape's cost is the time that it adds to a repeated request.",
        "A speed-up is over the better of oneDNN on and off, or of ONNX Runtime and OpenVINO.",
    ]
    return "\n".join(lines + notes(run))
