"""Records a real model's greedy answers to a file of traffic."""

import dataclasses
import gzip
import json
from collections import defaultdict
from pathlib import Path

from replay.jobs import Jobs
from replay.recordings import CHAT, Recording, write_recordings

from support.engines import stencil_engine
from triton_stencil.engine.outputs import retracted
from triton_stencil.engine.params import sampling_params


def read_traffic(path: Path, rows: int, chat_rows: int) -> list[tuple[str, dict]]:
    """The first rows of each task. The chat task has their last messages, with nothing else."""
    tasks = defaultdict(list)
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as lines:
        for row in map(json.loads, lines):
            tasks[row["task"]].append(row["body"])
    in_turn = [body for bodies in zip(*tasks.values(), strict=False) for body in bodies]
    chats = [(CHAT, {"messages": body["messages"][-1:]}) for body in in_turn[::-1][:chat_rows]]
    # The chats come first because they take the most steps.
    return chats + [(task, body) for task, bodies in tasks.items() for body in bodies[:rows]]


def record(traffic: list[tuple[str, dict]], model: str, dtype: str, path: Path) -> None:
    settings = {"model": model, "dtype": dtype, "max_model_len": 4096, "max_num_seqs": 128}
    llm = stencil_engine(settings | {"enable_prefix_caching": True, "block_size": 32})
    maker = Jobs(llm)
    jobs = [maker.make(body) for _, body in traffic]
    prompts = [list(job.prompt["prompt_token_ids"]) for job in jobs]
    answers = [[] for _ in jobs]

    def send(row, retraction=None):
        prompt = {"prompt_token_ids": prompts[row] + answers[row]}
        llm.add_request(str(row), prompt, sampling_params(jobs[row], 0, 0, retraction))

    for row in range(len(jobs)):
        send(row)
    while llm.has_unfinished_requests():
        for output in llm.step():
            row, (new,) = int(output.request_id), output.outputs
            answers[row] += new.token_ids
            if retraction := retracted(answers[row], new.stop_reason):
                answers[row] = list(retraction.kept)
                send(row, retraction)
            elif (left := llm.get_num_unfinished_requests()) % 16 == 0:
                print(f"{left} of {len(jobs)} answers to go", flush=True)
    plans = [job.plan and dataclasses.asdict(job.plan) for job in jobs]
    rows = zip(traffic, prompts, answers, plans, strict=True)
    write_recordings(path, [Recording(*asked, *rest) for asked, *rest in rows])
