"""What a step costs: an 8B model in bfloat16 on one H100, under Model Runner V2.

Every figure is assumed, and none is measured. `--vary` shows how much each matters.
"""

from dataclasses import dataclass, fields, replace
from typing import NamedTuple

# vLLM captures no CUDA graph for a step with more tokens.
MAX_GRAPH_TOKENS = 512


class Shape(NamedTuple):
    """One row of a step."""

    tokens: int
    # With the row's own tokens.
    context: int
    drafts: int = 0


@dataclass(frozen=True)
class Costs:
    """In milliseconds, except for `python`."""

    # On the GPU. A forward pass takes the longer of reading the weights and computing its tokens.
    weights: float = 6.5
    token: float = 0.028
    # A row's attention takes the longer of reading its context and computing each pair of tokens.
    context_token: float = 4.4e-5
    token_pair: float = 1e-6
    logits_row: float = 0.002
    # For each token that MTP or EAGLE drafts: one layer and the logits.
    draft_pass: float = 0.6
    # On the host, in the worker.
    prepare: float = 0.8
    prepare_row: float = 0.002
    new_row: float = 0.03
    new_row_token: float = 3e-5
    launch_full_graph: float = 0.1
    launch_piecewise: float = 3.5
    launch_eager: float = 8.0
    sample: float = 0.3
    speculate: float = 0.3
    # A factor on the scheduler's CPU time on this machine.
    python: float = 1.0

    def scaled(self, group: str, factor: float) -> "Costs":
        """`group` is in `GROUPS`, or is the name of one cost."""
        names = GROUPS.get(group, [group])
        return replace(self, **{name: getattr(self, name) * factor for name in names})

    def prepare_ms(self, rows: int, new_rows: list[int]) -> float:
        """`new_rows` has the length of each request that is new to the worker, or sent again."""
        adding = self.new_row * len(new_rows) + self.new_row_token * sum(new_rows)
        return self.prepare + self.prepare_row * rows + adding

    def launch_ms(self, rows: list[Shape], speculated: int) -> float:
        """A full graph needs each row to be one token and the speculator's usual drafts."""
        if sum(row.tokens for row in rows) > MAX_GRAPH_TOKENS:
            return self.launch_eager
        is_uniform = all(row.tokens - 1 == row.drafts == speculated for row in rows)
        return self.launch_full_graph if is_uniform else self.launch_piecewise

    def forward_ms(self, rows: list[Shape]) -> float:
        attention = sum(
            max(self.context_token * context, self.token_pair * tokens * (context - tokens / 2))
            for tokens, context, _ in rows
        )
        return max(self.weights, self.token * sum(row.tokens for row in rows)) + attention

    def logits_ms(self, rows: list[Shape]) -> float:
        return self.logits_row * sum(1 + row.drafts for row in rows)


NAMES = [field.name for field in fields(Costs)]
# Costs that would be wrong together. Each cost is in one group.
GROUPS = {
    "memory": ["weights", "context_token", "draft_pass"],
    "arithmetic": ["token", "token_pair", "logits_row"],
    "worker": ["prepare", "prepare_row", "new_row", "new_row_token", "sample", "speculate"],
    "launch": ["launch_full_graph", "launch_piecewise", "launch_eager"],
    "python": ["python"],
}
