"""Keeps an `AsyncLLM` alive: starts it, notices its death, and starts another."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from triton_stencil import compat
from triton_stencil.engine.features import Features, SelfTestCrash
from triton_stencil.engine.settings import Settings
from triton_stencil.engine.stats import StepRecorder
from triton_stencil.engine.tally import Tally
from triton_stencil.errors import SetupError, Unavailable
from triton_stencil.protocol import READ_COUNTERS, Feature

WATCH_SECONDS = 0.2
LONGEST_BACK_OFF = 30
STOPPED = "the engine stopped and is restarting; retry later"
GAVE_UP = "the engine has failed too often to be restarted; the model must be loaded again"


class Supervisor:
    def __init__(self, settings: Settings, tally: Tally, log: Callable[[str], None]) -> None:
        self._settings = settings
        self._tally = tally
        self._log = log
        self._llm: Any = None
        self._features = Features()
        self._steps = StepRecorder(tally)
        self._why_down = STOPPED
        self._counted: dict[str, int] = {}
        self._stopping = asyncio.Event()
        self.on_death: Callable[[Unavailable], None] = lambda error: None

    @property
    def llm(self) -> Any:
        """Raises `Unavailable`. Safe to read from any thread."""
        llm = self._llm
        if llm is None or llm.errored:
            raise Unavailable(self._why_down)
        return llm

    @property
    def features(self) -> list[str]:
        """The speed-ups that are on, as the log names them."""
        return [feature for feature in self._features.on if feature != Feature.CPU_FIXES]

    async def start(self) -> None:
        for warning in self._settings.warnings:
            self._log(warning)
        try:
            await self._launch()
        except (ValueError, TypeError, OSError) as error:
            raise SetupError(f"model.json: vLLM refused these settings: {error}") from None
        self._tally.add("stencil:engine_restarts_total", 0)
        self._watching = asyncio.create_task(self._keep_alive())

    async def stop(self) -> None:
        self._stopping.set()
        await self._watching
        await self._discard()

    async def collect_counters(self) -> None:
        """Add what the engine process has counted to the tally."""
        totals, levels = await compat.frontend.call_core(self.llm, READ_COUNTERS)
        for name, total in totals.items():
            self._tally.add(f"stencil:{name}_total", total - self._counted.get(name, 0))
        self._counted = totals
        for name, level in levels.items():
            self._tally.set(f"stencil:{name}", level)

    async def _launch(self) -> None:
        while self._llm is None:
            with suppress(SelfTestCrash):  # Each feature is tried once, so this ends.
                await self._launch_once()

    async def _launch_once(self) -> None:
        reports = self._settings.reports_vllm_metrics
        loggers = self._steps.stat_loggers(self._log) if reports else None
        llm = await asyncio.to_thread(
            lambda: compat.frontend.start_engine(self._settings.engine_arguments(), loggers)
        )
        try:
            if compat.frontend.is_diffusion(llm.vllm_config):
                raise SetupError("model.json: model: Stencil does not serve diffusion models")
            if compat.compiling.is_eager_on_cpu(llm.vllm_config):
                compat.compiling.stop_compiling()  # Some models' image processors would, here.
            await self._features.turn_on(llm)
            # The steps of the self-test are not counted.
            self._counted, _ = await compat.frontend.call_core(llm, READ_COUNTERS)
        except BaseException:
            await asyncio.to_thread(llm.shutdown)
            raise
        self._steps.start()
        self._llm = llm

    async def _discard(self) -> None:
        llm, self._llm = self._llm, None
        self._steps.stop()
        if llm is not None:
            await asyncio.to_thread(llm.shutdown)

    async def _keep_alive(self) -> None:
        while await self._pause(WATCH_SECONDS):
            if self._llm.errored and not await self._restart():
                return

    async def _restart(self) -> bool:
        """Return whether an engine is up again.

        Only starts that fail count against `max_restarts`. If deaths did, a client that can crash
        the engine could take the model down for good by retrying.
        """
        attempts = self._settings.own.max_restarts
        self._report_down(STOPPED if attempts else GAVE_UP)
        await self._discard()
        for failures in range(attempts):
            if not await self._pause(min(2**failures, LONGEST_BACK_OFF)):
                return False
            self._tally.add("stencil:engine_restarts_total")
            try:
                await self._launch()
            except Exception as error:
                self._log(f"the engine did not start: {error}")
            else:
                return True
        if attempts:
            self._report_down(GAVE_UP)
        return False

    def _report_down(self, reason: str) -> None:
        self._why_down = reason
        self._log(reason)
        self.on_death(Unavailable(reason))

    async def _pause(self, seconds: float) -> bool:
        """Return False as soon as it is time to stop."""
        try:
            await asyncio.wait_for(self._stopping.wait(), seconds)
        except TimeoutError:
            return True
        return False
