from vllm.v1.metrics import stats

from triton_stencil.engine.stats import StepRecorder
from triton_stencil.engine.tally import Tally


def taken(tally):
    return {name.removeprefix("vllm:"): values for (name, _), values in tally.take().items()}


def test_engines_add_up_and_a_self_test_or_a_dead_engine_counts_for_nothing():
    recorder = StepRecorder(tally := Tally())
    (logger,) = recorder.stat_loggers(print)
    step = stats.IterationStats()
    step.num_generation_tokens = 5
    logger(None, 0).record(None, step)
    assert taken(tally) == {}
    recorder.start()
    for engine, usage in enumerate((0.25, 0.75)):
        load = stats.SchedulerStats(num_running_reqs=2, num_waiting_reqs=1, kv_cache_usage=usage)
        logger(None, engine).record(load, step)
    levels = {
        "num_requests_running": [4],
        "num_requests_waiting": [2],
        "kv_cache_usage_perc": [0.5],
    }
    assert taken(tally).items() >= (levels | {"generation_tokens_total": [10]}).items()
    recorder.stop()
    assert taken(tally) == {name: [0] for name in levels}


def test_a_release_with_other_statistics_loads_without_them(monkeypatch):
    monkeypatch.delattr(stats, "RequestStateStats")
    lines = []
    assert StepRecorder(Tally()).stat_loggers(lines.append) is None
    assert "RequestStateStats" in lines[0]
