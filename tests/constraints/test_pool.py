import json
import os
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import pytest

from support import jobs
from support.server import wait_for
from triton_stencil.constraints.pool import QUICK_JOBS, SLOW_JOBS, WorkerPool
from triton_stencil.constraints.types import Constraint
from triton_stencil.errors import InvalidRequest, StencilError, Unavailable, Violation
from triton_stencil.matching.vocabulary import Vocabulary

SMALL = Constraint("json", '{"type": "boolean"}')


@pytest.fixture(scope="module")
def pool():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path(jobs.__file__).parents[1]))
        workers = WorkerPool(Vocabulary.of_bytes().table(), with_xgrammar=False)
        yield workers
    workers.close()


def test_plans_and_checks(pool):
    assert "true" in pool.plan(SMALL).grammar
    pool.check(SMALL, "true")
    with pytest.raises(Violation):
        pool.check(SMALL, "1")


@pytest.mark.parametrize("job", [jobs.crash, jobs.hoard_memory, jobs.spin])
def test_a_job_past_the_limits_costs_only_itself(pool, job):
    with pytest.raises(InvalidRequest, match="4 s or 1 GiB"):
        pool.run(job, None)
    assert pool.plan(SMALL)


def test_an_unexpected_error_does_not_leak_its_message(pool):
    with pytest.raises(StencilError, match=r"^the constraint could not be processed"):
        pool.run(jobs.fail, "secret")


def test_slow_jobs_leave_room_for_quick_ones(pool, tmp_path):
    signal = tmp_path / "go"
    with ThreadPoolExecutor(QUICK_JOBS + 1) as threads:
        slow = [threads.submit(pool.run, jobs.wait_for_file, signal) for _ in range(QUICK_JOBS)]
        assert threads.submit(pool.plan, SMALL).result(timeout=20)
        assert not any(job.done() for job in slow)
        signal.touch()


def test_a_check_outlasts_a_lane_full_of_slow_compiles(pool, tmp_path):
    never, signal = tmp_path / "never", tmp_path / "go"
    with ThreadPoolExecutor(SLOW_JOBS + 2) as threads:
        compiles = [
            threads.submit(pool.run, jobs.wait_for_file, never) for _ in range(SLOW_JOBS + 1)
        ]
        next(as_completed(compiles))  # One was turned away, so the others hold every slot.
        check = threads.submit(pool.run, jobs.wait_for_file, signal, pool.checks)
        errors = [job.exception() for job in compiles]
        signal.touch()
        assert check.exception() is None
        assert all(isinstance(error, Unavailable) for error in errors)


def test_slow_checks_cannot_take_every_worker(pool, tmp_path):
    signal = tmp_path / "go"
    with ThreadPoolExecutor(SLOW_JOBS + QUICK_JOBS) as threads:
        waiting = [
            threads.submit(pool.run, jobs.wait_for_file, signal, pool.checks)
            for _ in range(SLOW_JOBS)
        ]
        try:
            wait_for(lambda: pool.checks.slow._value == 0)
            pool.check(SMALL, "true")
            with pytest.raises(Unavailable, match="too busy to check"):
                pool.run(jobs.spin, None, pool.checks)
        finally:
            signal.touch()
        assert [job.exception() for job in waiting] == [None] * SLOW_JOBS


def test_a_killed_idle_worker_is_replaced(pool):
    os.kill(pool.run(jobs.process_id, None), 9)
    assert pool.plan(SMALL)


def test_large_and_deep_schemas_are_served_up_to_their_limits(pool):
    def nested(levels):
        schema = {"type": "null"}
        for _ in range(levels):
            schema = {"type": "object", "properties": {"a": schema}, "required": ["a"]}
        return Constraint("json", json.dumps(schema))

    pool.check(nested(60), '{"a": ' * 60 + "null" + "}" * 60)
    assert pool.plan(nested(60))
    with pytest.raises(InvalidRequest, match="deep"):
        pool.plan(nested(256))
    field = {"type": "string", "description": "words " * 80}
    kinds = {
        f"kind{k}": {"properties": {f"f{k}_{n}": field for n in range(40)}} for k in range(100)
    }
    large = json.dumps({"type": "object", "properties": kinds})
    assert len(large) > 2_000_000
    assert pool.plan(Constraint("json", large))
