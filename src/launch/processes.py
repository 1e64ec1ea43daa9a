"""Runs a server so that none of its processes outlives the block that started it."""

import ctypes
import itertools
import os
import random
import signal
import socket
import subprocess
import time
import urllib.request
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psutil

from triton_stencil.errors import SetupError

# Below the ports that Linux hands out, which vLLM could be given while the model loads.
SPARE_PORTS = range(20_000, 29_000)
# Triton's default exit timeout, and the further time that a server gets before it is killed.
EXIT_SECONDS = 30
GRACE_SECONDS = 10
PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@contextmanager
def running(
    command: Sequence[str], exit_seconds: float = EXIT_SECONDS, **options: Any
) -> Iterator[subprocess.Popen[bytes]]:
    # A session of its own: Ctrl-C then reaches only us, and we can name all that it starts.
    server = subprocess.Popen(
        command,
        start_new_session=True,
        stdin=subprocess.DEVNULL,
        preexec_fn=_end_with_parent,
        **options,
    )
    try:
        yield server
    finally:
        try:
            server.terminate()
            with suppress(subprocess.TimeoutExpired):
                server.wait(exit_seconds + GRACE_SECONDS)
        finally:
            members = session_members(server.pid)
            for member in members:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            server.wait()
            deadline = time.monotonic() + 5
            while session_members(server.pid) and time.monotonic() < deadline:
                time.sleep(0.05)


def _end_with_parent() -> None:
    _prctl(PR_SET_PDEATHSIG, signal.SIGTERM)  # For when we are killed and cannot stop it.


def session_members(leader: int) -> list[psutil.Process]:
    members = []
    for process in psutil.process_iter():
        with suppress(ProcessLookupError, psutil.NoSuchProcess):
            if os.getsid(process.pid) == leader and process.status() != psutil.STATUS_ZOMBIE:
                members.append(process)
    return members


def total_by_name(root: int, measure: Callable[[psutil.Process], float]) -> dict[str, float]:
    """Sums over a process and its descendants, by their names."""
    totals: defaultdict[str, float] = defaultdict(float)
    parent = psutil.Process(root)
    for process in [parent, *parent.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            totals[process.name()] += measure(process)
    return totals


def memory_mb(process: psutil.Process) -> float:
    """Shared pages are split among those that share them."""
    return float(process.memory_full_info().pss // 1_000_000)


def exit_on_termination() -> None:
    """Make SIGTERM and a closed terminal unwind the program as Ctrl-C does."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)


def fetch(url: str, method: str = "GET", body: bytes | None = None) -> bytes:
    """Ask a server that we started. Raises `OSError`."""
    with _direct.open(urllib.request.Request(url, body, method=method), timeout=10) as response:
        return bytes(response.read())


def wait_until_ready(server: subprocess.Popen[bytes], url: str) -> None:
    while server.poll() is None:
        with suppress(OSError):
            fetch(url)
            return
        time.sleep(0.2)
    raise SetupError(f"the server exited with status {server.returncode}; its log says why")


def listen(host: str, port: int, flag: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        raise SetupError(f"cannot listen on {host}:{port} ({error}); set {flag}") from None
    # Connections inherit it. Without it a small write can wait 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def free_ports(count: int) -> list[int]:
    candidates = random.SystemRandom().sample(SPARE_PORTS, len(SPARE_PORTS))
    return list(itertools.islice(filter(_is_free, candidates), count))


def _is_free(port: int) -> bool:
    with suppress(OSError), socket.create_server(("127.0.0.1", port)):
        return True
    return False
