"""Draws the speed-ups as bars."""

from pathlib import Path

from triton_stencil.bench.compare import Pair


def draw_chart(pairs: list[Pair], path: Path) -> None:
    """Of the first pair's server and interface."""
    from matplotlib.figure import Figure

    first = pairs[0].ours
    shown = [
        p for p in pairs if (p.ours.server, p.ours.interface) == (first.server, first.interface)
    ]
    workloads = list(dict.fromkeys(pair.ours.workload for pair in shown))
    loads = list(dict.fromkeys(pair.ours.load for pair in shown if not pair.ours.first_seen))
    figure = Figure(figsize=(8, 1.2 + 0.2 * len(workloads) * (len(loads) + 0.5)), layout="tight")
    axes = figure.subplots()
    height = 0.8 / max(1, len(loads))
    for number, load in enumerate(loads):
        series = [pair for pair in shown if pair.ours.load == load]
        places = [workloads.index(p.ours.workload) - 0.4 + (number + 0.5) * height for p in series]
        bars = axes.barh(places, [p.speed_up for p in series], height, label=f"{load} at once")
        labels = [f"{p.speed_up:.1f}x{', not comparable' if p.doubt else ''}" for p in series]
        axes.bar_label(bars, labels, padding=2, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(workloads)), workloads)
    axes.invert_yaxis()
    axes.set_xlabel("Requests per second, relative to the best set-up of vLLM's server")
    axes.legend()
    figure.savefig(path, dpi=110)
