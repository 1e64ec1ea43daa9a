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
class Probes:
    """Those of one request in one step."""

    root: Draft
    ids: dict[Draft, str] = field(default_factory=dict)
    # To be freed once the step is back.
    spare_blocks: list[Any] = field(default_factory=list)

    def send(self, step: SchedulerOutput, data: NewRequestData, pool: BlockPool, size: int) -> None:
        """Add a row to the step for each draft. `data` describes the real request."""
        stack = [(self.root, data, False)]
        while stack:
            parent, before, is_forked = stack.pop()
            for draft in parent.children:
                probe = copy.copy(before)
                probe.req_id = self.ids[draft] = f"stencil-probe-{next(_numbers)}"
                probe.num_computed_tokens = len(before.prefill_token_ids)
                probe.prefill_token_ids = before.prefill_token_ids + draft.tokens
                if forks := draft is not parent.children[0]:
                    shared = probe.num_computed_tokens // size
                    probe.num_computed_tokens = shared * size
                    probe.block_ids = (probe.block_ids[0][:shared],)
                if forks or is_forked:
                    self._add_spare_blocks(probe, pool, size)
                tokens = len(probe.prefill_token_ids) - probe.num_computed_tokens
                step.scheduled_new_reqs.append(probe)
                step.num_scheduled_tokens[probe.req_id] = tokens
                step.total_num_scheduled_tokens += tokens
                stack.append((draft, probe, forks or is_forked))

    def _add_spare_blocks(self, probe: NewRequestData, pool: BlockPool, size: int) -> None:
        (ids,) = probe.block_ids
        if lacking := -(-len(probe.prefill_token_ids) // size) - len(ids):
            blocks = pool.get_new_blocks(lacking)
            self.spare_blocks += blocks
            probe.block_ids = (ids + [block.block_id for block in blocks],)
