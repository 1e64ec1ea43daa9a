"""The labelled traffic that docs/accuracy.md describes, and how its answers are scored."""

import argparse
import gzip
import json
from collections import defaultdict
from pathlib import Path
from typing import Any

MAX_TOKENS = 200

Row = dict[str, Any]


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("traffic", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--rows", type=int, help="take only this many of each task, from its end")
    return parser


def read_tasks(path: Path, count: int | None) -> dict[str, list[Row]]:
    """The last `count` rows of each task. The wording of prompts was chosen on the first 60.

    `described` is `arguments` without the system message, which has the function in it.
    """
    tasks = defaultdict(list)
    with gzip.open(path, "rt", encoding="utf-8-sig") as lines:
        for row in map(json.loads, filter(str.strip, lines)):
            row["body"] |= {"temperature": 0, "max_tokens": MAX_TOKENS}
            tasks[row["task"]].append(row)
            if row["task"] == "arguments":
                asked = [one for one in row["body"]["messages"] if one["role"] != "system"]
                tasks["described"].append(row | {"body": row["body"] | {"messages": asked}})
    return {name: tasks[name][-(count or 0) :] for name in tasks}


def score(row: Row, text: str, calls: list[list[str]]) -> float:
    """From 0 to 1, for a whole answer. `calls` has each call's name and arguments."""
    task, gold = row["task"], row["gold"]
    if task == "intents":
        return text == gold
    if task == "tools":
        names = [name for name, _ in calls]
        return names == [gold["name"]] and _fits(json.loads(calls[0][1]), gold["arguments"])
    value = json.loads(text)
    if task in ("arguments", "sums"):
        return _fits(value, gold["arguments"]) if task == "arguments" else value["answer"] == gold
    written, wanted = _slots(value), _slots(gold)
    return 2 * len(written & wanted) / len([*written, *wanted]) if written | wanted else 1


def judge_fields(row: Row, text: str, calls: list[list[str]]) -> dict[str, bool]:
    """Whether each field that has a label is right, by its JSON pointer."""
    task, gold = row["task"], row["gold"]
    if task in ("intents", "sums"):
        return {"" if task == "intents" else "/answer": bool(score(row, text, calls))}
    if task == "tools":
        (name, text), root = calls[0], "/0/arguments"
        verdicts = {"/0/name": name == gold["name"]}
        if name != gold["name"]:
            return verdicts
    else:
        root, verdicts = "", {}
    for key, value in json.loads(text).items():
        if task in ("arguments", "tools"):
            is_right = any(_fits(value, one) for one in gold["arguments"].get(key, ()))
        else:
            is_right = _slots({key: value}) == _slots({key: gold.get(key)})
        verdicts[f"{root}/{key.replace('~', '~0').replace('/', '~1')}"] = is_right
    return verdicts


def _slots(value: dict[str, Any]) -> set[tuple[str, str]]:
    return {(key, text.lower()) for key, text in value.items() if text}


def _fits(value: Any, label: Any) -> bool:
    """BFCL lists the right values of each key, with "" among them if the key may be left out."""
    match value, label:
        case dict(), dict():
            given = dict.fromkeys(label, "") | value
            return all(any(_fits(given[key], one) for one in label.get(key, ())) for key in given)
        case list(), list():
            return len(value) == len(label) and all(map(_fits, value, label))
        case str(), str():
            return _letters(value) == _letters(label)
    return not isinstance(label, dict | list) and value == label


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.lower()))
