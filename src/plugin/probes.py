"""Sends drafts to the workers as probes.

A probe is a one-step request that shares the real one's KV blocks and starts where its draft would
leave it. A layer writes the KV of a whole step before it attends, which prefix caching relies on
too, so a probe sees the drafts before it.

Two drafts for one place cannot share a KV slot. The less likely one forks: it takes a spare block
in place of the one that they fall in, and computes that block from its start.
"""

import copy
import itertools
from dataclasses import dataclass, field
from typing import Any

from triton_stencil.drafts.drafter import Draft
from triton_stencil.plugin.views import BlockPool, NewRequestData, SchedulerOutput

_numbers = itertools.count()


@dataclass
class SpareBlocks:
    """KV blocks that forks hold until their step is back."""

    pool: BlockPool
    block_size: int
    # How many blocks of the pool to leave free.
    margin: int
    _held: list[Any] = field(default_factory=list)

    def cover(self, probe: NewRequestData) -> bool:
        """Give the probe blocks up to its last token, unless too few are free."""
        (ids,) = probe.block_ids
        if lacking := -(-len(probe.prefill_token_ids) // self.block_size) - len(ids):
            if self.pool.get_num_free_blocks() < lacking + self.margin:
                return False
            blocks = self.pool.get_new_blocks(lacking)
            self._held += blocks
            probe.block_ids = (ids + [block.block_id for block in blocks],)
        return True

    def free(self) -> None:
        if self._held:
            self.pool.free_blocks(self._held)


@dataclass
class Probes:
    """Those of one request in one step."""

    root: Draft
    spare: SpareBlocks
    ids: dict[Draft, str] = field(default_factory=dict)

    def send(self, step: SchedulerOutput, data: NewRequestData) -> None:
        """Add a row to the step for each draft. `data` describes the real request."""
        stack = [(self.root, data, False)]
        while stack:
            parent, before, is_forked = stack.pop()
            for draft in parent.children:
                forks = draft is not parent.children[0]
                probe = self._probe(before, draft.tokens, forks)
                if (forks or is_forked) and not self.spare.cover(probe):
                    continue
                tokens = len(probe.prefill_token_ids) - probe.num_computed_tokens
                step.scheduled_new_reqs.append(probe)
                step.num_scheduled_tokens[probe.req_id] = tokens
                step.total_num_scheduled_tokens += tokens
                self.ids[draft] = probe.req_id
                stack.append((draft, probe, forks or is_forked))

    def _probe(self, before: NewRequestData, tokens: list[int], forks: bool) -> NewRequestData:
        probe = copy.copy(before)
        probe.req_id = f"stencil-probe-{next(_numbers)}"
        probe.num_computed_tokens = len(before.prefill_token_ids)
        probe.prefill_token_ids = before.prefill_token_ids + tokens
        if forks:
            shared = probe.num_computed_tokens // self.spare.block_size
            probe.num_computed_tokens = shared * self.spare.block_size
            probe.block_ids = (probe.block_ids[0][:shared],)
        return probe
