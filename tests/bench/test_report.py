import pytest

from triton_stencil.bench import report
from triton_stencil.bench.measure import Result
from triton_stencil.bench.workloads import BUILT_IN, read_workloads
from triton_stencil.errors import SetupError


def result(server, workload, interface, latency):
    figures = (latency, latency / 2, 1 / latency, 20, 10 * latency, 0.01, 0.01, 0.1, "")
    return Result(server, workload, "structured", interface, 1, False, *figures)


def test_each_workload_meets_its_own_best_peer(tmp_path):
    pairs = report.pair_up(
        [
            result("stencil", "a", "grpc", 1),
            result("stencil", "b", "grpc", 1),
            result("one", "a", "completions_stream", 2),
            result("two", "a", "completions_stream", 3),
            result("two", "a", "completions", 0.1),
            result("one", "b", "completions_stream", 9),
            result("two", "b", "completions_stream", 8),
        ]
    )
    assert [(pair.peer.server, pair.speed_up) for pair in pairs] == [("one", 2), ("two", 8)]
    assert report.table(pairs).split()[-3:] == ["4.00x", "2.00x", "4.00x"]
    report.draw_chart(pairs, tmp_path / "chart.png")
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


def test_workload_files(tmp_path):
    path = tmp_path / "own.jsonl"
    path.write_bytes(b"\xef\xbb\xbf" + BUILT_IN.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert read_workloads(path) == read_workloads(BUILT_IN)
    path.write_text('{"id": "a", "prompt": "b"}\n{"id": "c", "promt": "d"}')
    with pytest.raises(SetupError, match=r"line 2: .*'prompt'"):
        read_workloads(path)
