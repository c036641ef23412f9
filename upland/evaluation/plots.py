"""Line plots, drawn without a display or pyplot's global state."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

Curves = Mapping[str, tuple[Sequence[float], Sequence[float]]]


def as_text(text: str) -> str:
    """Matplotlib would read what stands between dollar signs as a formula."""
    return text.replace("$", r"\$")


def plot_curves(path: Path, curves: Curves, *, xlabel: str, ylabel: str, title: str) -> None:
    figure = Figure(figsize=(7, 4.2), dpi=130, layout="constrained")
    axes = figure.subplots()
    lines = [axes.plot(x, y, marker="o", markersize=4)[0] for x, y in curves.values()]
    axes.set(xlabel=as_text(xlabel), ylabel=as_text(ylabel), title=as_text(title))
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(lines, [as_text(name) for name in curves], frameon=False, fontsize="small")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)
