"""Turns the measurements of run.py into tables."""

import statistics

NOTES = {
    "onednn": "onednn is TensorFlow with TF_ENABLE_ONEDNN_OPTS=1.",
    "xla": "xla draws its own random numbers, so simulations and dropout agree only roughly.",
    "tensorflow-125": "-125 is steps_per_execution=125. A training workload's call is an epoch.",
    "onnxruntime": "ONNX Runtime and OpenVINO get GELU written with Erf, the form that they fuse.",
    "openvino-onnx": "openvino reads TensorFlow's frozen graph, openvino-onnx the ONNX file.",
    "onednn3": "onednn3 is oneDNN 3 on the layouts that it prefers, with no conversion timed.",
}


def timed(result: dict) -> dict[str, dict]:
    return {name: engine for name, engine in result["engines"].items() if "median" in engine}


def fastest_peer(result: dict) -> str | None:
    peers = {n: e["median"] for n, e in timed(result).items() if not n.startswith("headrace")}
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
    problems = [f"{n}: {e['problem']}" for n, e in result["engines"].items() if "problem" in e]
    return "\n".join([table(rows), *problems])


def against_baseline(run: dict) -> list[list[str]]:
    """A change is the median over the rounds, in each of which the two builds took turns."""
    rows = [["workload", "headrace", "baseline", "change in time"]]
    for workload, result in run["workloads"].items():
        pair = [timed(result).get(name) for name in ("headrace", "headrace-baseline")]
        if all(pair):
            ratio = statistics.median(a / b for a, b in zip(*(e["rounds"] for e in pair)))
            rows.append([workload, *(duration(e["median"]) for e in pair), f"{ratio - 1:+.1%}"])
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
    lines = [table(rows), ""] if len(rows) > 1 else []
    if len(changes := against_baseline(run)) > 1:
        lines += [table(changes), ""]
    if kernels:
        mean = statistics.geometric_mean(kernels)
        lines.append(f"Geometric mean of the speed-up on {len(kernels)} kernels: {mean:.2f}×.")
    lines.append(f"{run['cpu']}, {run['threads']} threads, FMA peak {run['peak']:.0f} GFLOP/s.")
    lines.append("An error is a share of TensorFlow's largest output.")
    used = {name for result in run["workloads"].values() for name in timed(result)}
    return "\n".join(lines + [text for name, text in NOTES.items() if name in used])
