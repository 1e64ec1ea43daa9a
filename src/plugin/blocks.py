"""KV blocks for tokens that the plug-in adds to a step after vLLM has scheduled it."""

from triton_stencil.compat.hooks import if_present
from triton_stencil.plugin.views import Request, Scheduler, SchedulerOutput


def reserve(scheduler: Scheduler, request: Request, scheduled: int, extra: int) -> bool:
    """Find slots for `extra` tokens beyond the request's `scheduled` ones in this step."""
    if if_present(scheduler, "need_mamba_block_aligned_split"):
        # vLLM has chosen the block for the recurrent state that the step ends with, and may have
        # put it in the prefix cache. Both stay right only while the end stays inside a hashed
        # block, where the slots are there already.
        last = request.num_computed_tokens + scheduled - 1
        size: int = if_present(scheduler, "hash_block_size")
        return last // size == (last + extra + 1) // size
    manager = scheduler.kv_cache_manager
    return manager.allocate_slots(request, scheduled, num_lookahead_tokens=extra) is not None


def zero_late_blocks(scheduler: Scheduler, step: SchedulerOutput) -> None:
    """Have this step zero the blocks that were allocated since vLLM listed its own.

    The next step would otherwise zero them, and with them the KV that this one writes.
    """
    if if_present(scheduler, "needs_kv_cache_zeroing") and (
        late := scheduler.kv_cache_manager.take_new_block_ids()
    ):
        step.new_block_ids_to_zero = [*(step.new_block_ids_to_zero or ()), *late]
