"""Plot accuracy against time from `benchmarks.peers --json`, with the peers' published accuracy."""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure

PUBLISHED_ON_CIFAR_100 = {"HILAND": 50.88, "RanPAC": 89.0}
ADAPTED = {"AnaCP, adapted": 92.75, "RanPAC, adapted": 92.2}
"""Not timed here. Each trains its backbone on the first step, on top of a frozen one's cost."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path)
    parser.add_argument("picture", type=Path)
    args = parser.parse_args()

    figure = Figure(figsize=(7.5, 4.4), dpi=120, layout="constrained")
    axes = figure.subplots()
    for name, found in json.loads(args.figures.read_text()).items():
        peer, _, arithmetic = name.partition(", ")
        published = PUBLISHED_ON_CIFAR_100.get(peer)
        point = found["seconds"], published or 100 * found["accuracy"]
        colour = "#555555" if published else "#1b7f5c"
        axes.plot(
            *point, "o", color=colour, markersize=8, fillstyle="none" if arithmetic else "full"
        )
        label = name if published else f"Upland {name}"
        axes.annotate(label, point, (0, -16), textcoords="offset points", ha="center", color=colour)
    for above, (name, accuracy) in zip((3, -10), ADAPTED.items(), strict=True):
        axes.axhline(accuracy, color="#999999", linestyle=":", linewidth=1)
        axes.annotate(
            f"{name}: {accuracy}, not timed",
            (0.55, accuracy),
            (0, above),
            xycoords=("axes fraction", "data"),
            textcoords="offset points",
            color="#777777",
            size=8,
        )
    axes.set(
        xscale="log",
        xlim=(100, 20_000),
        ylim=(44, 97),
        title="CIFAR-100 in ten steps, on two CPU cores",
    )
    axes.set(xlabel="Seconds to learn 50,000 images", ylabel="Final accuracy (%)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(args.picture)


if __name__ == "__main__":
    main()
