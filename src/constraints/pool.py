"""Compiles and checks in worker processes, so that a slow or crashing one costs only itself."""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, TypeVar, cast

import psutil

from triton_stencil.constraints import worker
from triton_stencil.constraints.types import Constraint, Cut, CutQuery
from triton_stencil.errors import StencilError, Unavailable
from triton_stencil.matching.plan import Plan
from triton_stencil.matching.vocabulary import TokenTable, Vocabulary

Result = TypeVar("Result")

# A job that outlasts this counts as slow: it frees its quick slot, and its priority is lowered.
QUICK_SECONDS = 0.05
# The slots of each lane.
QUICK_JOBS = min(8, max(2, os.cpu_count() or 2))
SLOW_JOBS = 8
# The CPU time that a slow job may use when all of its lane's slow slots are taken.
OVERFLOW_SECONDS = 0.5
IDLE_WORKERS = 4


class Lane:
    """The slots and deadlines of one kind of job. Jobs in different lanes share no slot."""

    def __init__(
        self, work: str, niceness: int, wait: float, overflow_wait: float, starved_below: float
    ) -> None:
        self.work = work
        self.quick = threading.Semaphore(QUICK_JOBS)
        self.slow = threading.Semaphore(SLOW_JOBS)
        # Added to a slow job's niceness.
        self.niceness = niceness
        # The seconds until a slow job is killed, with a slow slot and without one.
        self.wait = wait
        self.overflow_wait = overflow_wait
        # A killed job that had less CPU time than this was starved, and the client is not blamed.
        self.starved_below = starved_below


class Parent:
    """The process that forks the workers."""

    def __init__(self, *, fork: bool = False) -> None:
        """With `fork` it shares our libraries, which saves 400 MB. Fork only before any thread."""
        self.control, theirs = socket.socketpair()
        with theirs:
            self._pid = self._fork(theirs) if fork else self._spawn(theirs)

    def _fork(self, theirs: socket.socket) -> int:
        if pid := os.fork():
            return pid
        try:
            self.control.close()
            worker.fork_workers(theirs)
        finally:
            os._exit(0)

    @staticmethod
    def _spawn(theirs: socket.socket) -> int:
        command = [sys.executable, "-P", "-m", worker.__name__]
        environment = {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        as_stdin = (os.POSIX_SPAWN_DUP2, theirs.fileno(), 0)
        return os.posix_spawn(sys.executable, command, environment, file_actions=[as_stdin])

    def set_up(self, *setup: Any) -> None:
        with Connection(os.dup(self.control.fileno())) as connection:
            connection.send(setup)

    def close(self) -> None:
        self.control.close()
        for kill in (os.killpg, os.kill):  # Just after it starts, it has no process group yet.
            with suppress(ProcessLookupError):
                kill(self._pid, signal.SIGKILL)
        os.waitpid(self._pid, 0)


class WorkerPool:
    """Runs jobs under limits on time and memory. Its methods block, and are thread-safe."""

    def __init__(
        self, table: TokenTable, *, with_xgrammar: bool = True, parent: Parent | None = None
    ) -> None:
        """`with_xgrammar` imports xgrammar once for all workers, not in each that needs it."""
        self._setup = (table, with_xgrammar)
        self._idle: list[Connection] = []
        self._forking = threading.Lock()
        self.compiles = Lane(
            "compile this constraint",
            niceness=2,
            wait=worker.CPU_SECONDS + 0.4,
            overflow_wait=OVERFLOW_SECONDS,
            starved_below=1,
        )
        # Killing a check or a cut throws away a finished answer. So each outranks slow compiles,
        # and waits out a busy machine. The worker's own limit on CPU time still holds.
        patient_lane = partial(
            Lane, niceness=1, wait=60, overflow_wait=60, starved_below=worker.CPU_SECONDS
        )
        self.checks = patient_lane("check the answer")
        self.cuts = patient_lane("close the answer")
        self._parent = parent or Parent()
        self._parent.set_up(*self._setup)

    def plan(self, constraint: Constraint) -> Plan:
        """Raises `InvalidRequest`, or `Unavailable` when the machine is too busy to tell."""
        return self.run(worker.plan, constraint)

    def check(self, constraint: Constraint, text: str) -> None:
        """The final check. Raises `Violation` if the text fails it, and otherwise like `plan`."""
        self.run(worker.check, (constraint, text), self.checks)

    def cut(self, query: CutQuery) -> Cut | None:
        return self.run(worker.cut, query, self.cuts)

    def run(
        self, job: Callable[[Any, Vocabulary], Result], argument: Any, lane: Lane | None = None
    ) -> Result:
        """Call a module-level function in a worker, by default under the limits of a compile."""
        return cast(Result, self._run(lane or self.compiles, job, argument))

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()
        self._parent.close()

    def _run(self, lane: Lane, job: Callable[..., Any], argument: Any) -> Any:
        with ExitStack() as place:
            place.enter_context(lane.quick)
            connection, thread = self._hand_over(job, argument)
            try:
                if not connection.poll(QUICK_SECONDS):
                    place.close()
                    _wait_for_slow(lane, connection, thread)
                outcome, reusable = connection.recv()
            except (EOFError, OSError):  # The worker's limits end it with a signal.
                connection.close()
                raise worker.PastLimits from None
        if reusable and len(self._idle) < IDLE_WORKERS:
            self._idle.append(connection)
        else:
            connection.close()
        if isinstance(outcome, StencilError):
            raise outcome
        return outcome

    def _hand_over(self, job: Callable[..., Any], argument: Any) -> tuple[Connection, int]:
        """Return the worker that took the job, and the id of the thread that runs it."""
        # An idle worker may have been killed; that is no fault of this job.
        for _ in range(IDLE_WORKERS + 2):
            try:
                connection = self._idle.pop()  # The last used has the warmest caches.
            except IndexError:
                connection = self._fork()
            try:
                connection.send((job, argument))
                return connection, connection.recv()
            except (EOFError, OSError):
                connection.close()
        raise Unavailable("no process could be started for the constraint; retry later")

    def _fork(self) -> Connection:
        ours, theirs = socket.socketpair()
        with self._forking, theirs:
            try:
                socket.send_fds(self._parent.control, [b"f"], [theirs.fileno()])
            except OSError:  # The parent died. `_hand_over` will see EOF, and try again.
                self._parent.close()
                self._parent = Parent()
                self._parent.set_up(*self._setup)
        return Connection(ours.detach())


def _wait_for_slow(lane: Lane, connection: Connection, thread: int) -> None:
    """Return once the job has answered or died. Past the lane's limits, kill it and raise."""
    with suppress(OSError):  # The job may just have ended.
        os.setpriority(os.PRIO_PROCESS, thread, os.nice(0) + lane.niceness)
    started = _cpu_seconds(thread)
    has_slot = lane.slow.acquire(blocking=False)
    deadline = time.monotonic() + (lane.wait if has_slot else lane.overflow_wait)
    try:
        while True:
            if connection.poll(QUICK_SECONDS):
                return
            used = _cpu_seconds(thread) - started
            if time.monotonic() > deadline or (not has_slot and used > OVERFLOW_SECONDS):
                break
    finally:
        if has_slot:
            lane.slow.release()
    with suppress(ProcessLookupError):
        os.kill(thread, signal.SIGKILL)
    connection.close()
    if used >= lane.starved_below:
        raise worker.PastLimits
    raise Unavailable(f"the server is too busy to {lane.work}; retry later")


def _cpu_seconds(thread: int) -> float:
    with suppress(psutil.Error):
        return sum(psutil.Process(thread).cpu_times()[:2])
    return 0
