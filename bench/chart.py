"""Draws headrace's speed-up over the fastest other engine, from the files of `run.py --json`."""

import argparse
import json
from pathlib import Path

from matplotlib import rcParams
from matplotlib.figure import Figure

import report

WIN, LOSS = "#2a6f97", "#c8553d"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="+", type=Path)
    parser.add_argument("-o", "--output", type=Path, default=Path("docs/speedup.svg"))
    options = parser.parse_args()
    runs = [json.loads(path.read_text()) for path in options.results]
    results = {n: r for run in runs for n, r in run["workloads"].items() if report.speedup(r)}
    if not results:
        parser.error("no workload has times for both headrace and another engine")

    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "headrace", "font.size": 10})
    figure = Figure(figsize=(8, 1.2 + 0.32 * len(results)), layout="constrained")
    axes = figure.subplots()
    ratios = [report.speedup(result) for result in results.values()]
    colours = [WIN if ratio >= 1 else LOSS for ratio in ratios]
    # Bars start at equal speed, on a log scale, so that a loss looks as large as the same win.
    axes.barh(list(results), [ratio - 1 for ratio in ratios], left=1, height=0.65, color=colours)
    for row, (ratio, result) in enumerate(zip(ratios, results.values())):
        label = f"{ratio:.2f}× {report.fastest_peer(result)}"
        axes.annotate(label, (max(ratio, 1), row), (5, 0), textcoords="offset points", va="center")
    axes.set_xscale("log", base=2)
    axes.set_xlim(min(*ratios, 1) / 1.1, max(*ratios, 2) * 2.2)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params(left=False)
    axes.set_title("headrace's speed over that of the fastest other engine", loc="left")
    axes.set_xlabel(f"{runs[0]['cpu']}, {runs[0]['threads']} threads")
    figure.savefig(options.output, metadata={"Date": None})


if __name__ == "__main__":
    main()
