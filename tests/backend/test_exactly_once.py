"""However threads interleave, a request gets its text in order and one final response."""

import json
import random
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from triton_stencil.backend.faults import Faults
from triton_stencil.backend.outbox import Outbox
from triton_stencil.backend.reply import Reply
from triton_stencil.engine.delta import Delta
from triton_stencil.engine.tally import Tally
from triton_stencil.errors import Cancelled, InvalidRequest, StencilError, Unavailable
from triton_stencil.matching.plan import JsonStyle
from triton_stencil.request.generation import parse_request

PIECES = ['{"a"', ": ", '"b", "c"', "", ": 1}"]
PATIENCE = 30


class Client:
    """A `Sender` that keeps what it gets. The sends numbered in `failing` raise instead."""

    def __init__(self, failing=(), before_send=lambda: None):
        self.failing, self.before_send = failing, before_send
        self.sends = self.finals = self.late_calls = 0
        self.texts, self.error, self.gone = {}, None, False
        self.heard, self.ended = threading.Semaphore(0), threading.Event()

    def send(self, request, choices, final):
        self._receive(final)
        for index, choice in enumerate(choices):
            self.texts[index] = self.texts.get(index, "") + choice.text
        self.heard.release()

    def send_error(self, error):
        self._receive(True)
        self.error = error

    def is_cancelled(self):
        self.late_calls += self.finals
        return self.gone

    def _receive(self, final):
        self.before_send()
        self.late_calls += self.finals
        self.sends += 1
        if self.sends in self.failing:
            raise RuntimeError("secret")
        self.finals += final


class Desk:
    """An `Outbox`, with what it logs and the replies that it has reported as ended."""

    def __init__(self):
        self.ended, self.log, self.clients = Counter(), [], {}
        self.outbox = Outbox(self._on_end, Faults(Tally(), self.log.append), longest_pause=0.002)

    def _on_end(self, reply):
        self.ended[reply] += 1
        self.clients[reply].ended.set()

    def open(self, client, stream=True, n=1):
        inputs = {"text_input": "Hi", "stream": stream}
        request = parse_request(inputs, json.dumps({"n": n}), JsonStyle())
        reply = Reply(client, request, self.outbox.announce)
        self.clients[reply] = client
        self.outbox.open(reply)
        return reply


@pytest.fixture
def desk():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    desk = Desk()
    yield desk
    desk.outbox.close()
    sys.setswitchinterval(interval)


def dawdle(rng):
    time.sleep(rng.choice([0, 0, 0, 0.0002, 0.001]))


def run_interleaved(scripts, rng):
    """Run each list of actions in order on a thread of its own, with seeded pauses."""
    start = threading.Barrier(len(scripts))

    def run(script, seed):
        own = random.Random(seed)
        start.wait()
        for action in script:
            dawdle(own)
            action()

    with ThreadPoolExecutor(len(scripts)) as threads:
        list(threads.map(run, scripts, [rng.random() for _ in scripts]))


def writing(reply, choice):
    deltas = [*map(Delta, PIECES), Delta(finish_reason="stop")]
    return [partial(reply.emit, choice, delta) for delta in deltas]


@pytest.mark.parametrize("seed", range(60))
def test_one_final_response_whatever_races_with_the_text(desk, seed):
    rng = random.Random(seed)
    scripts, disturbed = [], set()
    for _ in range(6):
        failing = rng.choice([(), (), (), (1,), (2,), (3,)])
        client = Client(failing, partial(dawdle, random.Random(rng.random())))
        reply = desk.open(client, stream=rng.random() < 0.7, n=rng.randint(1, 3))
        scripts += [writing(reply, choice) for choice in range(reply.request.sampling.n)]
        for error in rng.sample([InvalidRequest("a"), Cancelled("b")], rng.choice([0, 0, 1, 2])):
            scripts.append([reply.keep_alive] * rng.randrange(8) + [partial(reply.fail, error)])
            disturbed.add(reply)
        if failing:
            disturbed.add(reply)
    if seed % 4 == 0:
        engine_dies = partial(desk.outbox.fail_all, Unavailable("c"))
        scripts.append([lambda: None] * rng.randrange(8) + [engine_dies])
        disturbed |= desk.clients.keys()
    run_interleaved(scripts, rng)
    desk.outbox.close()

    whole = "".join(PIECES)
    for reply, client in desk.clients.items():
        assert (client.finals, client.late_calls, desk.ended[reply]) == (1, 0, 1)
        assert client.error is reply.error
        if client.error:
            assert reply in disturbed
            assert all(whole.startswith(text) for text in client.texts.values())
            assert reply.request.stream or not client.texts
        else:
            assert list(client.texts.values()) == [whole] * reply.request.sampling.n


def test_a_send_that_fails_while_closing_still_ends_in_an_error(desk):
    closing = threading.Thread(target=desk.outbox.close)
    # The pause lets `close` ask the thread to stop before the send fails.
    client = Client(failing=(1,), before_send=partial(time.sleep, 0.1))
    desk.open(client).emit(0, Delta("a", finish_reason="stop"))
    closing.start()
    closing.join()
    assert (client.finals, type(client.error)) == (1, StencilError)
    (entry,) = desk.log
    assert entry.startswith("RuntimeError\n")


def test_a_client_that_cannot_be_reached_is_given_up_and_others_are_served(desk):
    unreachable, other = Client(failing=range(100)), Client()
    for client in (unreachable, other):
        desk.open(client).emit(0, Delta("a", finish_reason="stop"))
    desk.outbox.close()
    assert (unreachable.sends, other.texts) == (2, {0: "a"})
    assert list(desk.ended.values()) == [1, 1]


def test_a_silent_stream_is_kept_alive_until_its_client_goes(desk):
    client = Client()
    reply = desk.open(client)
    reply.emit(0, Delta(num_input_tokens=2))
    assert client.heard.acquire(timeout=PATIENCE)
    client.gone = True
    assert client.ended.wait(PATIENCE)
    reply.emit(0, Delta("late", finish_reason="stop"))
    desk.outbox.close()
    assert (client.texts, type(client.error), client.late_calls) == ({0: ""}, Cancelled, 0)


def test_deltas_merge_while_they_wait_but_the_end_is_announced_at_once():
    announced, client = [], Client()
    request = parse_request({"text_input": "Hi", "stream": True}, "{}", JsonStyle())
    reply = Reply(client, request, lambda reply: announced.append(reply.ended))
    for delta in (Delta("a"), Delta("b"), Delta(finish_reason="stop")):
        reply.emit(0, delta)
    assert announced == [False, True]
    assert (reply.send(), client.sends, client.texts) == (True, 1, {0: "ab"})
