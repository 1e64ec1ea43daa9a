"""The figures as tables of text."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from statistics import fmean, geometric_mean, median

from triton_stencil.bench.compare import Pair, pair_up
from triton_stencil.bench.results import Figures, Result, latency_per_token

Row = dict[str, str]


def progress_line(result: Result) -> str:
    figures = "{rows} rows, {ms a row} ms and {steps} steps a row, {errors} errors"
    return f"{_title(result)}: {figures.format_map(_own_row(result))}"


def tables(figures: Figures) -> str:
    """The settings, each server's own figures, the comparisons, what is doubtful, and the means."""
    results, extras = figures.results, figures.model_dump(exclude={"results"})
    pairs = pair_up(results)
    order = list(dict.fromkeys(result.key for result in results))
    by_case = sorted(results, key=lambda result: order.index(result.key))
    groups = defaultdict(list)
    for pair in pairs:
        groups[pair.ours.server, pair.ours.group, pair.ours.interface, pair.ours.load].append(pair)
    parts = [
        "\n".join(f"{name}: {value}" for name, value in extras.items() if value),
        _aligned(map(_own_row, by_case)),
        _aligned(map(_pair_row, pairs)),
        _aligned(_mixed_row(pair) for pair in pairs if pair.ours.mixed),
        "\n".join(_notes(results, pairs)),
        _aligned(map(_summary_row, groups.values())),
    ]
    return "\n\n".join(filter(None, parts))


def _case(result: Result) -> Row:
    return {
        "server": result.server,
        "task": result.workload,
        "interface": result.interface,
        "at once": result.load,
    }


def _title(result: Result) -> str:
    return "{server}, {task}, {interface}, at once {at once}".format_map(_case(result))


def _own_row(result: Result) -> Row:
    return _case(result) | {
        "rows": str(len(result.answers)),
        "ms a row": _ms(result.time_per_request),
        "floor": _ms(result.floor),
        "latency": _ms(median(answer.latency for answer in result.answers)),
        "first token": _ms(median(answer.first_token for answer in result.answers)),
        "steps": f"{result.steps_per_request:.1f}",
        "tokens": f"{result.tokens / len(result.answers):.1f}",
        "cached": f"{result.cached:.0%}",
        "errors": str(result.errors),
        "cut off": str(result.cut_offs),
    }


def _pair_row(pair: Pair) -> Row:
    def both(figure: Callable[[Result], object]) -> str:
        return f"{figure(pair.ours)} / {figure(pair.peer)}"

    return _case(pair.ours) | {
        "better peer": pair.peer.server,
        "ms a row": both(lambda result: _ms(result.time_per_request)),
        "steps": both(lambda result: f"{result.steps_per_request:.1f}"),
        "tokens": both(lambda result: f"{result.tokens / len(result.answers):.1f}"),
        "same values": f"{pair.same_share:.0%}",
        "speed-up": f"({_times(pair.speed_up)})" if pair.doubt else _times(pair.speed_up),
        "on same rows": _times(pair.same_speed_up),
    }


def _mixed_row(pair: Pair) -> Row:
    rows = (latency_per_token(side.answers) for side in (pair.ours, pair.peer))
    chats = (pair.ours.chat_latency_per_token, pair.best_chat_latency)
    return _case(pair.ours) | {
        "rows' ms a token": " / ".join(map(_ms, rows)),
        "chat's ms a token": " / ".join(map(_ms, chats)),
        "chat's speed-up": _times(pair.chat_speed_up),
    }


def _notes(results: list[Result], pairs: list[Pair]) -> Iterable[str]:
    for result in results:
        if error := next((answer.error for answer in result.answers if answer.error), None):
            yield f"First error of {_title(result)}: {error}"
    for pair in pairs:
        if pair.doubt:
            yield f"Not comparable, so in no mean: {_title(pair.ours)}: {pair.doubt}"


def _summary_row(group: list[Pair]) -> Row:
    first, fair = group[0].ours, [pair for pair in group if not pair.doubt]
    worst = min(fair, key=lambda pair: pair.speed_up, default=None)
    return {
        "server": first.server,
        "group": first.group,
        "interface": first.interface,
        "at once": first.load,
        "tasks": f"{len(fair)} of {len(group)}",
        "speed-up": _mean(pair.speed_up for pair in fair),
        "worst": f"{_times(worst.speed_up)} {worst.ours.workload}" if worst else "-",
        "fewer steps": _mean(pair.fewer_steps for pair in fair),
        "same values": f"{fmean(pair.same_share for pair in group):.0%}",
        "on same rows": _mean(pair.same_speed_up for pair in fair),
        "chat's speed-up": _mean(pair.chat_speed_up for pair in fair),
    }


def _mean(ratios: Iterable[float | None]) -> str:
    known = list(filter(None, ratios))
    return _times(geometric_mean(known) if known else None)


def _times(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.2f}x"


def _ms(seconds: float | None) -> str:
    return "-" if seconds is None else f"{seconds * 1000:.{int(seconds < 0.1)}f}"


def _aligned(rows: Iterable[Row]) -> str:
    """A column with no figure in it is left out."""
    table = list(rows)
    names = [name for name in next(iter(table), ()) if any(row[name] != "-" for row in table)]
    lines = [names, *([row[name] for name in names] for row in table)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.rjust, line, widths)) for line in lines)
