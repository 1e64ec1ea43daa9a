"""Compiles and checks in worker processes, so that a slow or crashing one costs only itself."""

import os
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from typing import Any, TypeVar, cast

import psutil

from triton_stencil.constraints import worker
from triton_stencil.constraints.types import Constraint
from triton_stencil.errors import StencilError, Unavailable
from triton_stencil.matching.plan import Plan
from triton_stencil.matching.vocabulary import TokenTable, Vocabulary

Result = TypeVar("Result")

# A job that outlasts this gives up its place and its priority to the quick ones.
QUICK_SECONDS = 0.05
SLOW_NICENESS = 2
QUICK_JOBS = min(8, max(2, os.cpu_count() or 2))
SLOW_JOBS = 8
WAIT_SECONDS = worker.CPU_SECONDS + 0.4
# A job that had less CPU time than this when the wait ended was starved, not slow.
STARVED_SECONDS = 1
IDLE_WORKERS = 4


class Parent:
    """The process that forks the workers."""

    def __init__(self, *, fork: bool = False) -> None:
        """A fork shares this process's libraries, which saves 400 MB. It is safe before threads."""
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
        for kill in (os.killpg, os.kill):  # It has no group of its own at first.
            with suppress(ProcessLookupError):
                kill(self._pid, signal.SIGKILL)
        os.waitpid(self._pid, 0)


class WorkerPool:
    """Its methods block, and are safe to call from many threads."""

    def __init__(
        self, table: TokenTable, *, with_xgrammar: bool = True, parent: Parent | None = None
    ) -> None:
        """`with_xgrammar` loads it once for all workers; otherwise each job that needs it does."""
        self._setup = (table, with_xgrammar)
        self._idle: list[Connection] = []
        self._forking = threading.Lock()
        self._compiling = threading.Semaphore(QUICK_JOBS)
        self._checking = threading.Semaphore(QUICK_JOBS)
        self._slow = threading.Semaphore(SLOW_JOBS)
        self._parent = parent or Parent()
        self._parent.set_up(*self._setup)

    def plan(self, constraint: Constraint) -> Plan:
        """Raises `InvalidRequest`, or `Unavailable` when the machine is too busy to tell."""
        return self.run(worker.plan, constraint)

    def check(self, constraint: Constraint, text: str) -> None:
        """Raises `Violation`."""
        self._run(self._checking, worker.check, (constraint, text))

    def run(self, job: Callable[[Any, Vocabulary], Result], argument: Any) -> Result:
        """Call a module-level function under the limits of a compile."""
        return cast(Result, self._run(self._compiling, job, argument))

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()
        self._parent.close()

    def _run(self, lane: threading.Semaphore, job: Callable[..., Any], argument: Any) -> Any:
        with ExitStack() as place:
            place.enter_context(lane)
            connection, thread = self._hand_over(job, argument)
            try:
                if not connection.poll(QUICK_SECONDS):
                    place.close()
                    self._wait_for_slow(connection, thread)
                outcome, reusable = connection.recv()
            except (EOFError, OSError):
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
        raise Unavailable("no process could be started to compile the constraint; retry later")

    def _wait_for_slow(self, connection: Connection, thread: int) -> None:
        with suppress(OSError):  # It may just have ended.
            os.setpriority(os.PRIO_PROCESS, thread, os.nice(0) + SLOW_NICENESS)
        started = _cpu_seconds(thread)
        if self._slow.acquire(blocking=False):
            try:
                if connection.poll(WAIT_SECONDS):
                    return
            finally:
                self._slow.release()
        elif connection.poll(QUICK_SECONDS * 10):  # A busy machine makes quick jobs look slow.
            return
        starved = _cpu_seconds(thread) - started < STARVED_SECONDS
        with suppress(ProcessLookupError):
            os.kill(thread, signal.SIGKILL)
        connection.close()
        if not starved:
            raise worker.PastLimits
        raise Unavailable("the server is too busy to compile this constraint; retry later")

    def _fork(self) -> Connection:
        ours, theirs = socket.socketpair()
        with self._forking, theirs:
            try:
                socket.send_fds(self._parent.control, [b"f"], [theirs.fileno()])
            except OSError:  # It has died. `_hand_over` sees a closed socket, and tries again.
                self._parent.close()
                self._parent = Parent()
                self._parent.set_up(*self._setup)
        return Connection(ours.detach())


def _cpu_seconds(thread: int) -> float:
    with suppress(psutil.Error):
        return sum(psutil.Process(thread).cpu_times()[:2])
    return 0
