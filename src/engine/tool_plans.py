"""Compiles a request's tools, and leaves out a broken one that the request can do without."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import NamedTuple

from cachetools import LRUCache

from triton_stencil.chat.family import Family
from triton_stencil.chat.signatures import Signature
from triton_stencil.chat.tools import ToolCallPlan, plan_calls
from triton_stencil.errors import InvalidRequest
from triton_stencil.matching.plan import Plan
from triton_stencil.request.fields import quoted
from triton_stencil.request.generation import GenerationRequest
from triton_stencil.request.spellings import ConstraintSpec
from triton_stencil.request.tools import Custom, OfferedTool

LOGGED_TOOLS = 4096
LOGGED_CHARACTERS = 200

Compile = Callable[[ConstraintSpec], Awaitable[Plan]]


class PlannedTools(NamedTuple):
    """Both plans are None if no tool can be called, and `plan` also if calls are not enforced."""

    call_plan: ToolCallPlan | None = None
    plan: Plan | None = None
    # The tools that the prompt must not show, lest the model be forced to call another instead.
    left_out: frozenset[str] = frozenset()


class ToolPlans:
    """Plans the tools of one model's requests."""

    def __init__(self, family: Family, log: Callable[[str], None]) -> None:
        self._family = family
        self._log = log
        self._logged: LRUCache[tuple[str, int], bool] = LRUCache(LOGGED_TOOLS)

    async def plan(self, request: GenerationRequest, compile: Compile) -> PlannedTools:
        """Raises `InvalidRequest`, naming the tool at fault if there is one."""
        if not request.sampling.callable_functions:
            return PlannedTools()
        attempt = _Attempt(request, self._family, compile, {})
        planned = await attempt.plan()
        for name, (tool, error) in attempt.broken.items():
            if not self._logged.get(key := (name, hash(tool.definition))):
                self._logged[key] = True
                reason = ascii(str(error)[:LOGGED_CHARACTERS])
                self._log(f"The tool {quoted(name)} is left out, and cannot be called: {reason}")
        return planned


@dataclass
class _Attempt:
    """All tools are compiled together. Only if that fails is each tried alone."""

    request: GenerationRequest
    family: Family
    compile: Compile
    broken: dict[str, tuple[OfferedTool, InvalidRequest]]

    async def plan(self) -> PlannedTools:
        signatures = await asyncio.to_thread(self._signatures)
        try:
            return await self._compile_all(signatures)
        except InvalidRequest as error:
            failure = error
        if self.request.spec:
            await self.compile(self.request.spec)
        # A bad schema fails by itself, which names it best. One that the family's notation cannot
        # write fails only inside a call; if every call fails, the fault is not the tools'.
        for trial, fewest in ((self._check_alone, 0), (self._compile_alone, 1)):
            fitting = [one for one in signatures if await self._passes(trial, one)]
            if fewest <= len(fitting) < len(signatures):
                try:
                    return await self._compile_all(signatures := fitting)
                except InvalidRequest as error:
                    failure = error
        raise failure

    def _signatures(self) -> list[Signature]:
        signatures = []
        for tool in self.request.sampling.callable_functions:
            try:
                signatures.append(Signature.of(tool))
            except InvalidRequest as error:
                self._leave_out(tool, error)
        return signatures

    async def _compile_all(self, signatures: list[Signature]) -> PlannedTools:
        request, left_out = self.request, frozenset(self.broken)
        if not signatures:
            if request.sampling.must_call:
                raise next(iter(self.broken.values()))[1]
            return PlannedTools(left_out=left_out)
        call_plan = await asyncio.to_thread(
            plan_calls, request.sampling, request.spec, self.family, request.style, signatures
        )
        if call_plan.spec:
            return PlannedTools(call_plan, await self.compile(call_plan.spec), left_out)
        for spec in call_plan.schemas.values():
            await self.compile(spec)
        return PlannedTools(call_plan, None, left_out)

    async def _check_alone(self, signature: Signature) -> None:
        await self.compile(await asyncio.to_thread(signature.check, self.request.style))

    async def _compile_alone(self, signature: Signature) -> None:
        await self._compile_all([signature])

    async def _passes(
        self, trial: Callable[[Signature], Awaitable[None]], signature: Signature
    ) -> bool:
        try:
            await trial(signature)
        except InvalidRequest as error:
            self._leave_out(signature.tool, error)
            return False
        return True

    def _leave_out(self, tool: OfferedTool, error: InvalidRequest) -> None:
        """A strict tool, or a custom one, was written to be enforced."""
        if isinstance(tool.definition, Custom) or tool.definition.strict:
            raise error from None
        self.broken[tool.name] = tool, error
