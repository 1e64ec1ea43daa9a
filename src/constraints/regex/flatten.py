"""Turns any expression into a plain one, by way of its smallest automaton."""

from typing import Any

import interegular.fsm

from triton_stencil.constraints.regex import charsets, tree
from triton_stencil.constraints.regex.automaton import Automaton
from triton_stencil.constraints.regex.tree import Node, UnsupportedPattern

Machine = Any  # An interegular.FSM, whose own annotations cannot be met.

MAX_STATES = 1500
MAX_SIZE = 30_000
_TOO_LARGE = (
    "the pattern's look-arounds need too large an automaton; "
    "move them out of repetitions, or lower the counts"
)


def explore(automaton: Automaton, limit: int = MAX_STATES) -> Machine:
    """Every state, with symbols that index `automaton.alphabet`. Raises `UnsupportedPattern`."""
    samples = [chr(group[0][0]) for group in automaton.alphabet]
    states, numbers = [automaton.start], {automaton.start: 0}
    moves: dict[int, dict[int, int]] = {}
    for number, state in enumerate(states):
        if number > limit:
            raise UnsupportedPattern(_TOO_LARGE)
        moves[number] = {}
        for symbol, sample in enumerate(samples):
            target = automaton.step(state, sample)
            if target.formula:
                if target not in numbers:
                    numbers[target] = len(states)
                    states.append(target)
                moves[number][symbol] = numbers[target]
    finals = {number for number, state in enumerate(states) if state.accepts}
    symbols: Any = {sample: symbol for symbol, sample in enumerate(samples)}
    return interegular.FSM(interegular.fsm.Alphabet(symbols), set(moves), 0, finals, moves)


def _leading_to(machine: Machine, goals: set[int]) -> set[int]:
    sources: dict[int, set[int]] = {}
    for state, moves in machine.map.items():
        for target in moves.values():
            sources.setdefault(target, set()).add(state)
    found, waiting = set(goals), list(goals)
    while waiting:
        new = sources.get(waiting.pop(), set()) - found
        found |= new
        waiting.extend(new)
    return found


def _classes(machine: Machine) -> dict[int, int]:
    """Number the live states so that equivalent ones agree. FSM.reduce can be exponential."""
    live = sorted(_leading_to(machine, set(machine.finals)))
    classes = {state: int(state in machine.finals) for state in live}
    while True:
        names: dict[object, int] = {}
        refined = {}
        for state in live:
            moves = machine.map[state].items()
            future = tuple((symbol, classes[to]) for symbol, to in moves if to in classes)
            refined[state] = names.setdefault((classes[state], future), len(names))
        if len(names) == len(set(classes.values())):
            return refined
        classes = refined


def flatten(node: Node) -> Node:
    """The same language without Look, Both or Not. Raises `UnsupportedPattern`."""
    automaton = Automaton(node)
    machine = explore(automaton)
    classes = _classes(machine)
    if not classes:
        return tree.NOTHING
    graph = _Graph()
    entry, exit = -1, -2
    graph.add(entry, classes[0], tree.EMPTY, 0)
    for name, state in {name: state for state, name in classes.items()}.items():
        if state in machine.finals:
            graph.add(name, exit, tree.EMPTY, 0)
        spans: dict[int, list[tuple[int, int]]] = {}
        for symbol, target in machine.map[state].items():
            if target in classes:
                spans.setdefault(classes[target], []).extend(automaton.alphabet[symbol])
        for target, ranges in spans.items():
            graph.add(name, target, tree.Chars(charsets.union(ranges)), 1)
    remaining = set(classes.values())
    while remaining:
        cheapest = min(remaining, key=graph.cost)
        remaining.remove(cheapest)
        graph.bypass(cheapest)
    return graph.edges[entry][exit][0]


class _Graph:
    """States joined by expressions, each with its size when written out."""

    def __init__(self) -> None:
        self.edges: dict[int, dict[int, tuple[Node, int]]] = {}
        self.sources: dict[int, set[int]] = {}

    def add(self, source: int, target: int, label: Node, size: int) -> None:
        earlier, earlier_size = self.edges.setdefault(source, {}).get(target, (tree.NOTHING, 0))
        if size + earlier_size > MAX_SIZE:
            raise UnsupportedPattern(_TOO_LARGE)
        self.edges[source][target] = tree.either([earlier, label]), size + earlier_size
        self.sources.setdefault(target, set()).add(source)

    def cost(self, state: int) -> tuple[int, int]:
        """How much longer the expressions get without `state`, and then how long its own are."""
        ins = [self.edges[source][state][1] for source in self.sources[state] - {state}]
        outs = [size for target, (_, size) in self.edges[state].items() if target != state]
        loop = self.edges[state].get(state, (tree.NOTHING, 0))[1]
        growth = sum(ins) * (len(outs) - 1) + sum(outs) * (len(ins) - 1)
        return growth + loop * (len(ins) * len(outs) - 1), sum(ins) + sum(outs)

    def bypass(self, state: int) -> None:
        outs = self.edges.pop(state)
        loop, loop_size = outs.pop(state, (tree.NOTHING, 0))
        for target in outs:
            self.sources[target].remove(state)
        for source in self.sources.pop(state) - {state}:
            before, size = self.edges[source].pop(state)
            for target, (after, after_size) in outs.items():
                path = tree.sequence([before, tree.repeat(loop, 0, None), after])
                self.add(source, target, path, size + loop_size + after_size)
