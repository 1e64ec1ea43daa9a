"""Sets each of the product's results beside the better peer's: as a table and as a chart."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

from triton_stencil.bench.measure import COUNTERPARTS, Result
from triton_stencil.bench.servers import PRODUCT

HEADINGS = (
    "workload,interface,at once,ms,peer ms,floor ms,first token ms,peer's,req/s,peer's,"
    "tokens,peer's,steps,peer's,speed-up,best peer"
)


@dataclass(frozen=True)
class Pair:
    ours: Result
    peer: Result

    @property
    def speed_up(self) -> float:
        return self.ours.requests_per_second / self.peer.requests_per_second

    @property
    def load(self) -> str:
        return "1, first seen" if self.ours.first_seen else str(self.ours.at_once)


def pair_up(results: list[Result]) -> list[Pair]:
    peers = defaultdict(list)
    for r in results:
        if r.server != PRODUCT:
            peers[r.workload, r.interface, r.at_once, r.first_seen].append(r)
    pairs = []
    for r in results:
        if r.server == PRODUCT:
            rivals = peers[r.workload, COUNTERPARTS[r.interface], r.at_once, r.first_seen]
            pairs.append(Pair(r, max(rivals, key=lambda rival: rival.requests_per_second)))
    return pairs


def table(pairs: list[Pair]) -> str:
    rows = [HEADINGS.split(","), *map(_row, pairs)]
    groups = defaultdict(list)
    for pair in pairs:
        groups[pair.ours.group, pair.ours.interface, pair.load].append(pair)
    summary = [["group", "interface", "at once", "geometric mean", "worst", "fewer steps"]]
    for key, group in groups.items():
        ratios = [pair.speed_up for pair in group]
        steps = geometric_mean(p.peer.steps_per_request / p.ours.steps_per_request for p in group)
        summary.append([*key, *(f"{x:.2f}x" for x in (geometric_mean(ratios), min(ratios), steps))])
    return f"{_aligned(rows)}\n\n{_aligned(summary)}"


def _row(pair: Pair) -> list[str]:
    ours, peer = pair.ours, pair.peer
    seconds = (ours.latency, peer.latency, ours.floor or 0, ours.first_token, peer.first_token)
    return [
        *(ours.workload, ours.interface, pair.load),
        *(f"{value * 1000:.0f}" for value in seconds),
        *(f"{result.requests_per_second:.2f}" for result in (ours, peer)),
        *(f"{result.tokens_per_request:.0f}" for result in (ours, peer)),
        *(f"{result.steps_per_request:.1f}" for result in (ours, peer)),
        f"{pair.speed_up:.2f}x",
        peer.server,
    ]


def _aligned(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.rjust, row, widths)) for row in rows)


def draw_chart(pairs: list[Pair], path: Path) -> None:
    from matplotlib.figure import Figure

    shown = [p for p in pairs if p.ours.interface == pairs[0].ours.interface]
    workloads = list(dict.fromkeys(pair.ours.workload for pair in shown))
    loads = list(dict.fromkeys(pair.load for pair in shown if not pair.ours.first_seen))
    figure = Figure(figsize=(8, 1.2 + 0.2 * len(workloads) * (len(loads) + 0.5)), layout="tight")
    axes = figure.subplots()
    height = 0.8 / len(loads)
    for number, load in enumerate(loads):
        series = [pair for pair in shown if pair.load == load]
        places = [workloads.index(p.ours.workload) - 0.4 + (number + 0.5) * height for p in series]
        bars = axes.barh(places, [p.speed_up for p in series], height, label=f"{load} at once")
        axes.bar_label(bars, fmt="%.1fx", padding=2, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(workloads)), workloads)
    axes.invert_yaxis()
    axes.set_xlabel("Requests per second, relative to the best set-up of vLLM's server")
    axes.legend()
    figure.savefig(path, dpi=110)
