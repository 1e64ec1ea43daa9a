"""The file of recorded answers: one JSON line for each request."""

import dataclasses
import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

# The task whose requests have no constraint.
CHAT = "chat"
MAX_TOKENS = 200


@dataclass(frozen=True, eq=False)
class Recording:
    task: str
    # An OpenAI chat request.
    body: dict
    prompt_token_ids: list[int]
    # With the end token, unless the answer ran to `MAX_TOKENS`.
    answer_token_ids: list[int]
    plan: dict | None


def write_recordings(path: Path, recordings: list[Recording]) -> None:
    partial = path.with_name(path.name + ".partial")
    partial.write_text("".join(json.dumps(dataclasses.asdict(r)) + "\n" for r in recordings))
    partial.rename(path)


def read_recordings(path: Path) -> dict[str, list[Recording]]:
    """By task."""
    tasks = defaultdict(list)
    with path.open() as lines:
        for line in lines:
            recording = Recording(**json.loads(line))
            tasks[recording.task].append(recording)
    return dict(tasks)
