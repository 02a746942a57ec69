"""Draws a chart from a --json report: `precision` from matmul.py's, `models` from models.py's."""

import argparse
import json
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

OURS, PEER = "#1f6fb2", "#8a8a8a"
# For each row of matmul.py: our label, and the peer's if it is a new point.
LEVELS = {
    "highest": ("highest", "cuBLAS fp32"),
    "high": ("high", None),
    "default, beside TF32": ("default", "cuBLAS TF32"),
    "highest, portable back end": ("portable back end", None),
}


def draw_precision(report: dict[str, Any], file: Path) -> None:
    figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
    for row in report["rows"]:
        for side, colour, label in zip(("ocl", "peer"), (OURS, PEER), LEVELS.get(row["name"], ()), strict=False):
            if label:
                point = row["flops"] / row[side]["seconds"] / 1e12, row[side]["error"]
                axes.scatter(*point, color=colour)
                above = label == "portable back end"
                axes.annotate(label, point, (-8, 8) if above else (7, -4), textcoords="offset points", color=colour)
    axes.set(xlabel="TFLOP/s", ylabel="relative error, by norm", yscale="log", xlim=(0, None))
    axes.margins(x=0.15, y=0.1)
    axes.set_title(f"fp32 product, 4096³, {report['ocl']}", loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(file, dpi=110)


def draw_models(report: dict[str, Any], file: Path) -> None:
    groups = list(dict.fromkeys(row["group"] for row in report["rows"]))
    rows = sorted(report["rows"], key=lambda row: groups.index(row["group"]))[::-1]
    figure, axes = plt.subplots(figsize=(8, 1 + 0.32 * len(rows)), layout="constrained")
    ratios = [row["ratio"] for row in rows]
    labels = [f"{row['name']} ({row['group']})" for row in rows]
    axes.bar_label(axes.barh(labels, ratios, color=[OURS if ratio >= 1 else PEER for ratio in ratios]), fmt=" %.2f")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel(f"our speed ÷ the peer's ({report['peer']})")
    axes.set_title(report["ocl"], loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(file, dpi=110)


CHARTS = {"precision": draw_precision, "models": draw_models}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chart", choices=CHARTS)
    parser.add_argument("report", type=Path)
    parser.add_argument("--folder", type=Path, default=Path(__file__).parent.parent / "docs")
    options = parser.parse_args()
    CHARTS[options.chart](json.loads(options.report.read_text()), options.folder / f"{options.chart}.png")
