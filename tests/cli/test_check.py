import argparse
import json
import re

import pytest

from triton_stencil.cli import check


@pytest.fixture
def stencil_check(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(files, *options):
        for name, content in files.items():
            if content is not None:
                (tmp_path / name).write_bytes(content)
        parser = argparse.ArgumentParser()
        check.add_arguments(parser)
        status = check.run(parser.parse_args([*files, *options]))
        printed = capsys.readouterr()
        return status, printed.out + printed.err

    return run


def samples(printed):
    return re.findall(r"^  sample: (.*)$", printed, re.MULTILINE)


def test_files_are_read_as_people_save_them(stencil_check):
    schema = json.dumps({"enum": ["é"]}, ensure_ascii=False, indent=2).replace("\n", "\r\n")
    files = {
        "bom.json": schema.encode("utf-8-sig"),
        "powershell.json": schema.encode("utf-16"),
        "pattern.txt": "é{2}\r\n  \r\n".encode("utf-8-sig"),
        "choices": b'["yes"]\n',
        "grammar": b'# a comment\r\nroot ::= "a"\r\n  "b"\r\n',
        "g.lark": b'start: "c"\r\n',
    }
    status, printed = stencil_check(files)
    assert status == 0
    assert samples(printed) == ['"é"', '"é"', "éé", "yes", "ab", "c"]


def test_one_refusal_fails_the_run_and_names_its_place(stencil_check):
    files = {"bad.txt": b"a**", "good.txt": b"[0-9]{3}-[a-z]+", "huge.txt": b"a" * (16 << 20)}
    status, printed = stencil_check(files, "--kind", "regex", "--samples", "5")
    assert status == 1
    assert "bad.txt: this regex is refused: column 3" in printed
    assert "huge.txt: this regex is refused: it is over" in printed
    assert "note: a repetition has no upper bound" in printed
    assert len(set(samples(printed))) == 5
    assert all(re.fullmatch("[0-9]{3}-[a-z]+", sample) for sample in samples(printed))


@pytest.mark.parametrize(
    ("content", "words"), [(None, "No such file"), ("é+".encode("latin-1"), "save it as UTF-8")]
)
def test_an_unreadable_file_has_a_status_of_its_own(stencil_check, content, words):
    status, printed = stencil_check({"pattern.txt": content})
    assert status == 2 and words in printed
