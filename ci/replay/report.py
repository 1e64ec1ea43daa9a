"""Prints each side's results against the better peer's."""

from collections import defaultdict
from dataclasses import replace
from statistics import geometric_mean

from replay.cases import Case, Result
from replay.costs import GROUPS, NAMES, Costs
from replay.sides import Side

Results = dict[Case, dict[Side, Result]]
LEGEND = """\
speed: the best peer's mean time for a request, over this side's. The peers are stock vLLM's sides
  that need no training. Stencil with a speculator is held to stock vLLM with the same one.
ms, steps: for a request. python: the scheduler's ms for a model step at full load. rows, tokens: in
  such a step. vs no-jumps: python over that of no-jumps.
saving kept: the share of the steps saved without chat that are still saved beside it."""


def report(results: Results, costs: Costs | None) -> None:
    """Cases with other costs than `costs` get only their geometric means."""
    groups = defaultdict(list)
    for case in results:
        groups[replace(case, task="")].append(case)
    print("SIMULATED: the GPU's and the worker's times come from a model." if costs else "MEASURED")
    print(LEGEND)
    varied, ours = (
        [],
        {side.name for sides in results.values() for side in sides if side.is_stencil},
    )
    for group, cases in groups.items():
        lines = [line for case in cases for line in _lines(case, results)]
        means = _means(lines)
        if group.costs == costs:
            print(f"\n{_title(group)}")
            _print_table(lines + means * (len(cases) > 1))
            _print_notes(cases, results)
        else:
            speeds = {mean["side"]: mean["speed"] for mean in means if mean["side"] in ours}
            varied.append({"cost": _change(costs, group.costs), "case": _title(group)} | speeds)
    if varied:
        print("\nGeometric means of speed, with one cost changed")
        _print_table(varied)


def _lines(case: Case, results: Results):
    sides = results[case]
    without_jumps = {s.speculation: sides[s].python_ms for s in sides if s.server == "no-jumps"}
    for side, result in sides.items():
        peers = [sides[other] for other in sides if _is_peer(other, side)]
        best = min((peer.latency_ms for peer in peers), default=None)
        best_chat = min(filter(None, (peer.chat_token_ms for peer in peers)), default=None)
        plain_python = without_jumps.get(side.speculation) if side.is_stencil else None
        line = {"task": case.task, "side": side.name, "speed": best and best / result.latency_ms}
        line |= {"ms": result.latency_ms, "steps": result.request_steps}
        line |= {"model steps": result.model_steps, "python": result.python_ms}
        line["vs no-jumps"] = plain_python and result.python_ms / plain_python
        line |= {"rows": result.step_rows, "tokens": result.step_tokens}
        if case.mixed:
            unmixed, chat = results[replace(case, mixed=False)][side], result.chat_token_ms
            line["saving kept"] = _saved(result) / _saved(unmixed) if _saved(unmixed) > 0 else None
            line["chat ms/token"] = chat
            line["chat speed"] = best_chat and chat and best_chat / chat
        yield line


def _is_peer(other: Side, side: Side) -> bool:
    if side.method == "mtp" or (side.is_stencil and side.method):
        return not other.is_stencil and other.speculation == side.speculation
    return not other.is_stencil and other.method != "mtp"


def _saved(result: Result) -> float:
    """The share of plain decoding's steps that a request did not take."""
    return 1 - result.request_steps / result.answer_tokens


def _means(lines: list[dict]) -> list[dict]:
    means = []
    for side in dict.fromkeys(line["side"] for line in lines):
        mean = {"task": "GEOMEAN", "side": side}
        for column in lines[0].keys() - mean.keys():
            values = [x[column] for x in lines if x["side"] == side and x[column] is not None]
            mean[column] = geometric_mean(values) if values and min(values) > 0 else None
        means.append(mean)
    return means


def _title(case: Case) -> str:
    prompts = f"of {case.prompt_tokens:,} tokens" if case.prompt_tokens else "as recorded"
    return f"{case.load} at once, prompts {prompts}" + (", half of them chat" if case.mixed else "")


def _change(usual: Costs, varied: Costs) -> str:
    changes = ((name, by) for name in [*GROUPS, *NAMES] for by in (0.5, 2))
    return next(f"{name} x{by}" for name, by in changes if usual.scaled(name, by) == varied)


def _print_notes(cases: list[Case], results: Results) -> None:
    notes = {
        "repeats": "Too few rows, so these requests repeat one",
        "unconstrained": "Sent to the peers unconstrained, as their grammar refuses the answer",
        "wrong_answers": "ANSWERS THAT DIFFER FROM THEIR RECORDING",
    }
    for name, note in notes.items():
        worst = {c.task: max(results[c].values(), key=lambda r: getattr(r, name)) for c in cases}
        counts = [f"{t} {n}/{r.requests}" for t, r in worst.items() if (n := getattr(r, name))]
        if counts:
            print(f"{note}: {', '.join(counts)}")


def _print_table(lines: list[dict]) -> None:
    def cell(value) -> str:
        return "-" if value is None else f"{value:.2f}" if isinstance(value, float) else str(value)

    columns = list(lines[0])
    rows = [columns, *([cell(line[column]) for column in columns] for line in lines)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = enumerate(zip(row, widths, strict=True))
        print("  ".join(text.ljust(w) if n < 2 else text.rjust(w) for n, (text, w) in cells))
