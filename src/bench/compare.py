"""Sets each of Stencil's results beside the better peer's, and says when the ratio is unfair."""

from collections import defaultdict
from dataclasses import dataclass

from triton_stencil.bench.answers import Answer
from triton_stencil.bench.results import Result
from triton_stencil.bench.servers import PEERS

# Where one side wrote this many times the other's tokens, their times measure different work.
UNEQUAL_AMOUNTS = 1.25


@dataclass(frozen=True)
class Pair:
    """One case on Stencil, and on each peer that has run it."""

    ours: Result
    peers: list[Result]

    @property
    def peer(self) -> Result:
        return min(self.peers, key=lambda peer: peer.time_per_request)

    @property
    def speed_up(self) -> float:
        return self.peer.time_per_request / self.ours.time_per_request

    @property
    def fewer_steps(self) -> float | None:
        """A mixed load has none, since its steps count the chats that outlast the rows."""
        steps = self.ours.steps_per_request, self.peer.steps_per_request
        return steps[1] / steps[0] if all(steps) and not self.ours.mixed else None

    @property
    def same_share(self) -> float:
        """Of the rows, those in which both sides wrote the same values."""
        return len(self._agreeing()) / len(self.ours.answers)

    @property
    def same_speed_up(self) -> float | None:
        """On those rows alone. Under load a row's time depends on the others, so there is none."""
        if self.ours.at_once > 1 or not (rows := self._agreeing()):
            return None
        return sum(theirs.latency for _, theirs in rows) / sum(ours.latency for ours, _ in rows)

    @property
    def best_chat_latency(self) -> float | None:
        """Per token, on whichever peer was best for the chat."""
        return min(filter(None, (peer.chat_latency_per_token for peer in self.peers)), default=None)

    @property
    def chat_speed_up(self) -> float | None:
        ours, theirs = self.ours.chat_latency_per_token, self.best_chat_latency
        return theirs / ours if ours and theirs else None

    @property
    def doubt(self) -> str | None:
        """Why `speed_up` is not a measure of speed, if it is not."""
        fewer, more = sorted([self.ours.tokens, self.peer.tokens])
        if self.ours.errors > self.peer.errors:
            return "more requests failed than on the peer"
        if not fewer or more > fewer * UNEQUAL_AMOUNTS:
            return f"{self.ours.tokens} tokens were written, and {self.peer.tokens} by the peer"
        served = [(a, b) for a, b in self._rows() if not (a.error or b.error)]
        if unequal := sum(a.prompt_tokens != b.prompt_tokens for a, b in served):
            return f"in {unequal} rows the two sides' prompts differ in length"
        if repeated := max(self.ours.repeated, self.peer.repeated):
            return f"{repeated} rows had been sent before"
        return None

    def _rows(self) -> list[tuple[Answer, Answer]]:
        return list(zip(self.ours.answers, self.peer.answers, strict=True))

    def _agreeing(self) -> list[tuple[Answer, Answer]]:
        return [(ours, theirs) for ours, theirs in self._rows() if ours.agrees_with(theirs)]


def pair_up(results: list[Result]) -> list[Pair]:
    """A case that no peer has run is left out."""
    peers = defaultdict(list)
    for result in results:
        if result.server in PEERS:
            peers[result.key].append(result)
    return [Pair(r, peers[r.key]) for r in results if r.server not in PEERS and r.key in peers]
