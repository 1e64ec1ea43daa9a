"""Real vLLM engines in this process, on the model runner and scheduling that a GPU would use.

The model runner is chosen when vLLM is imported, so each set-up needs a process of its own.
"""

import math
import os
import types
from importlib.util import find_spec
from pathlib import Path

from support.server import ON_GPU

VLLM = Path(find_spec("vllm").origin).parent
# The model runners of this release. The first is the quickest on a CPU.
RUNNERS = ["v1", "v2"] if (VLLM / "v1/worker/gpu_model_runner.py").exists() else ["v2"]


def emulate_gpu_scheduling(runner, asynchronous):
    """On a CPU, vLLM runs Model Runner V2 and async scheduling only when it is made to.

    `runner` is "v1" or "v2". Call this before vLLM is imported.
    """
    os.environ |= {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "VLLM_NO_USAGE_STATS": "1"}
    os.environ.setdefault("VLLM_LOGGING_LEVEL", "WARNING")
    os.environ["VLLM_USE_V2_MODEL_RUNNER"] = str(int(runner == "v2"))
    if ON_GPU:
        return
    os.environ["VLLM_CPU_KVCACHE_SPACE"] = "1"
    if runner == "v2":
        _interpret_triton_kernels()
    from vllm.platforms.cpu import CpuPlatform

    update = CpuPlatform.check_and_update_config

    def keep_async(config):
        update(config)
        config.scheduler_config.async_scheduling = asynchronous

    CpuPlatform.check_and_update_config = staticmethod(keep_async)


def _interpret_triton_kernels():
    os.environ["TRITON_INTERPRET"] = "1"
    import triton.backends
    from triton.runtime import interpreter

    driver = types.SimpleNamespace(is_active=lambda: False)
    triton.backends.backends["cpu"] = types.SimpleNamespace(driver=driver, compiler=None)

    # The interpreter swaps all of `triton.language` for its own at every call of a kernel or a
    # helper, which takes longer than running them. Nothing is compiled here, so once is enough.
    patch, patched = interpreter._patch_lang, set()

    def patch_once(function):
        if function not in patched:
            patched.add(function)
            patch(function)
        return types.SimpleNamespace(restore=lambda: None)

    interpreter._patch_lang = patch_once
    from vllm.v1.sample.ops import topk_topp_sampler as sampler

    sampler.HAS_TRITON = False
    sampler.apply_top_k_top_p_cpu = sampler.apply_top_k_top_p_pytorch
    from vllm.v1.worker.gpu.sample import gumbel

    gumbel._gumbel_sample_kernel = _InOneBlock(gumbel._gumbel_sample_kernel)


class _InOneBlock:
    """Runs V2's sampling kernel once for a row, and not once for each 1,024 tokens of it.

    The interpreter's time goes by the number of blocks. A token's noise does not depend on them.
    """

    def __init__(self, kernel):
        self._kernel = kernel

    def __getitem__(self, grid):
        rows, blocks = grid

        def launch(best_tokens, stride, best_values, *arguments, BLOCK_SIZE, **options):
            best_values.fill_(-math.inf)  # For the blocks that no longer run.
            whole = 1 << (blocks * BLOCK_SIZE - 1).bit_length()
            self._kernel[rows, 1](
                best_tokens, stride, best_values, *arguments, BLOCK_SIZE=whole, **options
            )

        return launch


def attach(llm):
    """What the server does to an engine once it is built."""
    from triton_stencil.plugin import scheduler

    core = llm.engine_core.engine_core
    obstacles = scheduler.attach(core)
    assert not obstacles["constraints"], obstacles
    scheduler.use(core, [feature for feature, why in obstacles.items() if not why])


def stencil_engine(settings, **own):
    """An `LLMEngine` with the plug-in. `own` is what model.json has under "stencil"."""
    from vllm.v1.engine.llm_engine import LLMEngine

    from triton_stencil import compat
    from triton_stencil.engine.limits import make_room_for_bad_words
    from triton_stencil.engine.settings import OwnSettings, Settings

    make_room_for_bad_words()
    llm = LLMEngine.from_engine_args(Settings(OwnSettings(**own), settings).engine_arguments())
    attach(llm)
    compat.frontend.skip_constraint_validation(llm)
    return llm


def stock_engine(settings):
    """An `LLMEngine` with nothing of Stencil in it."""
    import torch
    from vllm.engine.arg_utils import EngineArgs
    from vllm.v1.engine.llm_engine import LLMEngine

    if not ON_GPU:  # There, compiling takes minutes.
        torch.compiler.set_stance("force_eager")
    return LLMEngine.from_engine_args(EngineArgs(**{"enforce_eager": not ON_GPU} | settings))


def fix_prices(scheduler):
    """Make jumps and drafts cheap, as on a GPU, whatever this machine's speed."""
    from triton_stencil.drafts.costs import Prices

    prices = Prices(step=1, token=0.001, probe=0.1, waiting=0.2)
    scheduler.costs.prices = lambda running, tokens: prices


def scheduler_of(llm):
    return llm.engine_core.engine_core.scheduler
