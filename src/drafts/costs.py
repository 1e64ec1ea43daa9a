"""What a step costs, fitted to the steps that the engine takes, and so what saving one is worth."""

from dataclasses import dataclass
from operator import add, mul
from typing import Any, NamedTuple

import numpy as np

# On a GPU, tokens up to about here ride along with reading the weights. The fit finds out.
FREE_TOKENS = 192
# The fit goes by this many of the last steps. What they do not show returns to the prior.
KEPT_STEPS = 512
# The fit, which takes about 0.5 ms, is made again once its errors add up to this many seconds.
REFIT_ERROR = 0.025
# How far a step's time usually strays from the fit, and a cost from its prior, as shares of each.
NOISE, DOUBT = 0.1, 3.0
# A draft that holds saves less than a step, since the next step could have drafted it too.
DRAFT_SHARE = 0.75


class Load(NamedTuple):
    """The work in one step. With seconds in place of amounts, the cost of each part."""

    step: float = 0
    tokens: float = 0
    dense_tokens: float = 0  # Those past FREE_TOKENS.
    rows: float = 0
    sent: float = 0  # Rows that a worker gets as new requests.
    sent_tokens: float = 0  # In thousands, for those that come with their whole context.
    probes: float = 0
    probe_tokens: float = 0
    context: float = 0  # In thousands of tokens, summed over the rows.
    pairs: float = 0  # The same, times each row's tokens.
    wide: float = 0  # 1 if any row has several tokens, which full CUDA graphs cannot take.
    waited: float = 0  # 1 if async scheduling did not overlap it with the step before.


# Where a fit starts from. Only the proportions count, and they lie between a GPU's and a CPU's.
MODEL_PRIOR = Load(1, 0.01, 0.003, 0.003, 0.003, 0.003, 0.003, 0.0003, 0.004, 0.0002, 0.05, 0.12)
SCHEDULER_PRIOR = Load(1, 0.02, 0.001, 0.6, 1, 0.05, 1, 0.2, 0.01, 0.0001, 0.1, 0.1)


@dataclass(frozen=True, slots=True)
class Prices:
    """In seconds that the whole batch waits or is spared."""

    # The gain if one request needs a step less.
    step: float = 1.0
    token: float = 0.0
    probe: float = 0.0
    resend: float = 0.0
    # One row's share of what rows of several tokens cost a step.
    wide: float = 0.0
    # For each token of context that a row reads.
    context: float = 0.0
    sent_token: float = 0.0
    # As a share of a step: what waiting for the last one's tokens adds to it.
    waiting: float = 0.0

    def with_context(self, tokens: int, is_tail: bool) -> "Prices":
        """For a request of that length, which is sent to a worker whole or as a tail."""
        row, sent = self.context * tokens, 0.0 if is_tail else self.sent_token * tokens
        probe, resend = self.probe + row + sent, self.resend + sent
        return Prices(self.step + row, self.token, probe, resend, self.wide)

    def draft_pays(self, chance: float, tokens: int, again: int | None = None) -> bool:
        """Whether a draft should save more than it costs. A fork computes `again` tokens twice."""
        tokens += again or 0
        work = tokens * self.token + (tokens > 1) * self.wide
        # No later step has to compute a draft that holds, unless it is on a fork.
        saved = DRAFT_SHARE * self.step + (work if again is None else 0.0)
        return chance * saved >= work + self.probe

    def jump_pays(self, steps_saved: float) -> bool:
        return steps_saved * self.step > self.resend + self.wide


class CostModel:
    """Two linear fits over the same steps: the scheduler's own time, and all the rest."""

    def __init__(self) -> None:
        self._loads = np.zeros((KEPT_STEPS, len(Load._fields)))
        self._seconds = np.zeros((KEPT_STEPS, 2))
        self._steps, self._error = 0, 0.0
        self.model, self.scheduler = MODEL_PRIOR, Load()
        self._total = MODEL_PRIOR
        # Running means.
        self._tokens = self._wide_rows = 0.0

    def observe(self, load: Load, wide_rows: int, model: float, scheduler: float) -> None:
        """Take in a step, with the seconds that it took in the model and in the scheduler."""
        self._loads[self._steps % KEPT_STEPS] = load
        self._seconds[self._steps % KEPT_STEPS] = model, scheduler
        self._steps += 1
        self._tokens += (min(load.tokens, 2 * FREE_TOKENS) - self._tokens) / 8
        self._wide_rows += (wide_rows - self._wide_rows) / 8
        self._error += abs(sum(map(mul, load, self._total)) - model - scheduler)
        if self._error > REFIT_ERROR:
            loads, seconds = self._loads[: self._steps], self._seconds[: self._steps]
            self.model = _fit(loads, seconds[:, 0], MODEL_PRIOR)
            self.scheduler = _fit(loads, seconds[:, 1], SCHEDULER_PRIOR)
            self._total, self._error = Load(*map(add, self.model, self.scheduler)), 0.0

    def prices(self, running: int, tokens: int) -> Prices:
        """For a step of that many tokens, shared by that many requests."""
        running, own, cost = max(running, 1), self.scheduler, self._total
        # Once steps are dense, most of their time goes by the token, and fewer steps save little.
        overlap = cost.dense_tokens * FREE_TOKENS * (self._tokens > FREE_TOKENS)
        fixed = max(cost.step - overlap, cost.step / 4)
        is_dense = max(tokens, self._tokens) > FREE_TOKENS
        context = (cost.context + cost.pairs) / 1000
        gap = self.model.waited + own.step + running * (own.rows + own.tokens + own.sent / 2)
        return Prices(
            step=fixed / running + cost.rows,
            token=cost.tokens + cost.probe_tokens + cost.dense_tokens * is_dense,
            probe=cost.rows + cost.sent + cost.probes,
            resend=cost.sent,
            wide=cost.wide / (1 + self._wide_rows),
            context=context,
            sent_token=cost.sent_tokens / 1000,
            waiting=gap / fixed,
        )


def _fit(loads: Any, seconds: Any, prior: Load) -> Load:
    """Ridge regression towards the prior, on relative errors, with no cost below zero."""
    seconds = np.maximum(seconds, 1e-9)
    start = np.array(prior) * np.median(seconds / (loads @ prior))
    # Each cost as a multiple of where it starts.
    parts, multiples = loads * start, np.ones(len(start))
    for _ in range(3):
        expected = parts @ multiples
        # A stall, such as a kernel being compiled, is far off, and gets little weight.
        weights = 1 / (NOISE * expected * np.hypot(1, np.log(seconds / expected) / (3 * NOISE)))
        scaled = parts * weights[:, None]
        normal = scaled.T @ scaled + np.eye(len(start)) / DOUBT**2
        target = scaled.T @ (np.minimum(seconds, 3 * expected) * weights) + 1 / DOUBT**2
        multiples = _solve_positive(normal, target)
    return Load(*(start * multiples).tolist())


def _solve_positive(normal: Any, target: Any) -> Any:
    """Solve, and again without whichever unknown came out lowest, until none is below a floor."""
    floor = 0.01
    solution, free = np.full(len(target), floor), np.arange(len(target))
    target = target - normal @ solution
    while len(free):
        above = np.linalg.solve(normal[np.ix_(free, free)], target[free])
        if above.min() >= 0:
            solution[free] += above
            break
        free = np.delete(free, above.argmin())
    return solution
