"""The benchmark's clients and its timer, on a real server."""

import asyncio

import aiohttp
import tritonclient.grpc.aio as triton

from support.schemas import TOOLS
from triton_stencil.bench import servers
from triton_stencil.bench.cases import INTERFACES, Agenda, Load
from triton_stencil.bench.clients import timed
from triton_stencil.bench.measure import Timer
from triton_stencil.bench.workloads import ChatTask, user_says

ASK = user_says("Weather in Oslo?") | {"temperature": 0, "max_tokens": 40}


def with_bench_server(server, work):
    async def run():
        async with (
            aiohttp.ClientSession() as session,
            triton.InferenceServerClient(server.address("grpc")) as channel,
        ):
            urls = {service: f"http://{server.address(service)}" for service in server.ports}
            ways = servers.our_clients(session, channel, urls)
            return await work(
                servers.Server("stencil", server.process, f"{urls['metrics']}/metrics", ways)
            )

    return asyncio.run(run())


def test_every_interface_gives_a_chat_the_same_answer(server):
    calling = ASK | {"tools": TOOLS, "tool_choice": "required", "parallel_tool_calls": False}

    async def ask(bench):
        bodies = (calling, ASK | {"guided_regex": "("})
        return [
            await asyncio.gather(*(timed(bench.clients[way], body) for way in INTERFACES))
            for body in bodies
        ]

    answers, refusals = with_bench_server(server, ask)
    assert answers[0].calls and all(map(answers[0].agrees_with, answers))
    assert len({(answer.tokens, answer.prompt_tokens) for answer in answers}) == 1
    assert all("guided_regex" in answer.error for answer in refusals)


def test_a_mixed_load_keeps_its_rows_apart_from_its_chat(server):
    task = ChatTask("a", [ASK | {"guided_choice": [word]} for word in ("one", "two", "three")])
    load = Load(4, mixed=True)
    (case,) = Agenda([load], rows={load: 3}, warm_up_rows=0).cases([task])
    result = with_bench_server(server, lambda bench: Timer(bench, str, list).measure(case))
    assert [answer.text for answer in result.answers] == ["one", "two", "three"]
    assert result.chat_latency_per_token and result.steps_per_request and not result.errors
