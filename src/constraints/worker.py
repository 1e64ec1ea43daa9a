"""The processes of `WorkerPool`: a parent that loads the libraries once, and the workers it forks.

Each process exits when its socket closes, so none outlives the server.
"""

import gc
import os
import resource
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import psutil
from cachetools import LRUCache
from setproctitle import setproctitle

from triton_stencil.constraints.types import Constraint, Cut, CutQuery
from triton_stencil.errors import InvalidRequest, StencilError
from triton_stencil.matching.plan import Plan
from triton_stencil.matching.vocabulary import Vocabulary

CPU_SECONDS = 4
MEMORY_BYTES = 1 << 30
# Smaller than the stack that vLLM's engine compiles with, so that a grammar that would overflow
# the engine's overflows a worker's first.
STACK_BYTES = 8 << 20
# A worker that has grown by this much is replaced, which gives the memory back.
RETIRE_BYTES = 96 << 20
PAST_LIMITS = (
    f"the constraint needs more than {CPU_SECONDS} s or {MEMORY_BYTES >> 30} GiB to compile or "
    "check; make it smaller, or loosen its counts and length bounds"
)


class PastLimits(InvalidRequest):
    """A job ran out of time or memory. That can depend on the load, so it is never cached."""

    def __init__(self, message: str = PAST_LIMITS) -> None:
        super().__init__(message)


_checkers: LRUCache[Constraint, Callable[[str], None]] = LRUCache(128)


def plan(constraint: Constraint, vocabulary: Vocabulary) -> Plan:
    from triton_stencil.constraints.compile import plan_constraint

    return plan_constraint(constraint, vocabulary)


def check(answer: tuple[Constraint, str], vocabulary: Vocabulary) -> None:
    from triton_stencil.constraints.compile import checker

    constraint, text = answer
    if constraint not in _checkers:
        _checkers[constraint] = checker(constraint, vocabulary)
    _checkers[constraint](text)


def cut(query: CutQuery, vocabulary: Vocabulary) -> Cut | None:
    from triton_stencil.constraints.closing.job import find_cut

    return find_cut(query, vocabulary)


def fork_workers(control: socket.socket) -> None:
    """The parent's main loop: fork a worker for each socket that arrives over `control`."""
    os.setpgid(0, 0)
    gc.freeze()  # A collection would copy every page that is shared with another process.
    setproctitle("Stencil::Compiler")
    with Connection(os.dup(control.fileno())) as setup:
        table, with_xgrammar = setup.recv()
    vocabulary = Vocabulary.from_table(table)
    # One small job of each kind, so that workers inherit what is loaded on first use.
    samples = [Constraint("json", '{"const": 1}'), Constraint("lark", 'start: "1"')]
    if with_xgrammar:
        samples.append(Constraint("gbnf", 'root ::= "1"'))
    for sample in samples:
        plan(sample, vocabulary)
        check((sample, "1"), vocabulary)
        cut(CutQuery(sample, [], "latest", (0, 1)), vocabulary)
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while descriptors := socket.recv_fds(control, 1, 1)[1]:
        if os.fork() == 0:
            control.close()
            try:
                _serve(Connection(descriptors[0]), vocabulary)
            finally:
                os._exit(0)
        os.close(descriptors[0])


def _serve(connection: Connection, vocabulary: Vocabulary) -> None:
    """A worker's main loop. For each job it sends the thread's id, and then the outcome."""
    process = psutil.Process()
    address_space = process.memory_info().vms + MEMORY_BYTES
    with suppress(ValueError):  # A tighter cap is already in force.
        resource.setrlimit(resource.RLIMIT_AS, (address_space, address_space))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    retire_above = process.memory_info().rss + RETIRE_BYTES
    threading.stack_size(STACK_BYTES)

    def answer(job: Callable[[Any, Vocabulary], Any], argument: Any) -> None:
        connection.send(threading.get_native_id())
        outcome = _outcome(job, argument, vocabulary)
        connection.send((outcome, process.memory_info().rss < retire_above))

    while True:
        # A thread for each job, because a lowered priority cannot be raised again.
        thread = threading.Thread(target=answer, args=connection.recv())
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)  # Its signal ends the process.
        thread.start()
        thread.join()


def _outcome(job: Callable[[Any, Vocabulary], Any], argument: Any, vocabulary: Vocabulary) -> Any:
    try:
        return job(argument, vocabulary)
    except StencilError as error:
        return error
    except MemoryError:
        return PastLimits()
    except RecursionError:
        return InvalidRequest("the constraint is nested too deeply; flatten it")
    except BaseException as error:  # Rust panics are not `Exception`s.
        # The frames without the message, which may quote the user's text.
        print(type(error).__name__, *traceback.format_tb(error.__traceback__), file=sys.stderr)
        return StencilError("the constraint could not be processed; the server's log says where")


if __name__ == "__main__":
    # Jobs are unpickled from this module under its real name, so run that copy, not `__main__`.
    from triton_stencil.constraints import worker

    worker.fork_workers(socket.socket(fileno=0))
