"""Reading the file of requests, and dealing its rows out."""

import gzip
import itertools
import json

import pytest

from triton_stencil.bench.cases import Agenda, Load
from triton_stencil.bench.chats import FORMS, SUBJECTS, plain_chats
from triton_stencil.bench.workloads import BUILT_IN, ChatTask, read_workloads, user_says
from triton_stencil.errors import SetupError


def line(task, text, **body):
    return json.dumps({"task": task, "body": user_says(text) | body, "gold": 1}, ensure_ascii=False)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "own.jsonl"


def test_workload_files(path):
    path.write_bytes(b"\xef\xbb\xbf" + BUILT_IN.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert read_workloads(path) == read_workloads(BUILT_IN)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_chat_rows_are_grouped_by_task_and_kept_once(path, pack, encoding):
    theirs = {"model": "gpt", "stream": True, "user": "u", "max_completion_tokens": 5}
    lines = [line("a", "é\u2028"), line("b", "x", **theirs), line("a", "é\u2028"), line("a", "y")]
    path.write_bytes(pack("\n".join(lines).encode(encoding)))
    first, second = read_workloads(path)
    assert [row["messages"][0]["content"] for row in first.rows] == ["é\u2028", "y"]
    assert second.rows == [user_says("x") | {"temperature": 0, "max_tokens": 5}]
    assert read_workloads(path, ["b"]) == [second]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"id": "c", "promt": "d"}', "unknown key 'promt'.*'prompt'"),
        ('{"task": "a"}', "body: required"),
        ('{"task": "a", "body": {}}', "body/messages: required"),
        (line("a", "b", n=2), "body: n and logprobs"),
        ("[1]", "must be a JSON object"),
        ("{", "is not valid JSON"),
    ],
)
def test_a_bad_line_is_named(path, text, message):
    path.write_text(f"{line('a', 'b')}\n{text}")
    with pytest.raises(SetupError, match=f"line 2: {message}"):
        read_workloads(path)


def test_a_cut_archive_is_refused(path):
    path.write_bytes(gzip.compress(line("a", "b").encode())[:-9])
    with pytest.raises(SetupError, match="ended before"):
        read_workloads(path)


def test_no_chat_row_is_sent_twice_unnoticed():
    loads = [Load(1), Load(4), Load(4, mixed=True)]
    agenda = Agenda(loads, rows=dict.fromkeys(loads, 3), first_row=1, warm_up_rows=1)
    cases = agenda.cases([ChatTask("a", list(range(8)))])
    assert [(case.warm_up, case.rows, case.repeated) for case in cases] == [
        ([1], [2, 3, 4], 0),
        ([], [5, 6, 7], 0),
        ([], [0, 1, 2], 2),
    ]
    assert len({case.key for case in cases}) == 3


def test_a_workloads_prompt_begins_differently_each_time():
    cases = Agenda([Load(1), Load(16)], full=True).cases(read_workloads(BUILT_IN)[:1])
    openings = [row["messages"][0]["content"].split(".")[0] for case in cases for row in case.rows]
    assert len(set(openings)) == len(openings) > 60


def test_the_plain_chats_ask_every_question_before_any_again():
    count = len(FORMS) * len(SUBJECTS)
    texts = (chat["messages"][0]["content"] for chat in itertools.islice(plain_chats(), count))
    assert len({text.partition(". ")[2] for text in texts}) == count
