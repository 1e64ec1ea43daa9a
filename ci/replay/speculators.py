"""The drafts of vLLM's speculators on a GPU.

The kernels of the two that need no training are too slow to interpret, so this follows their rules.
All draft the same number of tokens at each step, which keeps async scheduling and full CUDA graphs.
"""

import random
from collections import Counter, defaultdict, deque

from replay.scripts import Script


class Speculator:
    # Whether a model writes the drafts, with a pass for each.
    is_trained = False

    def __init__(self, count: int):
        self.count = count

    def propose(self, history: str, script: Script) -> list[int]:
        raise NotImplementedError

    def learn(self, finished: Script) -> None:
        pass


class Trained(Speculator):
    """Stands in for MTP or EAGLE: each draft is the recorded token, with a given chance."""

    is_trained = True

    def __init__(self, count: int, chance: float):
        super().__init__(count)
        self._chance = chance

    def propose(self, history: str, script: Script) -> list[int]:
        place = len(history) - len(script.prompt)
        # Seeded by the place in the answer, so that every side has the same luck there.
        luck = random.Random(ascii((script.prompt[-32:], script.answer, place)))
        right = script.answer[place : place + self.count].ljust(self.count, "\0")
        return [ord(token) ^ (luck.random() >= self._chance) for token in right]


class Ngram(Speculator):
    """Drafts what followed the latest earlier place of the history's longest suffix."""

    # A short match drafts more often, and a wrong draft costs no more than padding does.
    SHORTEST, LONGEST = 1, 5

    def propose(self, history: str, script: Script) -> list[int]:
        _, following = self._match(history)
        return [ord(token) for token in following.ljust(self.count, history[-1])]

    def _match(self, history: str) -> tuple[int, str]:
        """The length of the match, and what follows it."""
        best = 0, ""
        for length in range(self.SHORTEST, min(self.LONGEST, len(history)) + 1):
            if (place := history.rfind(history[-length:], 0, -1)) < 0:
                break
            best = length, history[place + length : place + length + self.count]
        return best


class Suffix(Ngram):
    """Matches further back, and also in finished answers, which vote on what follows."""

    LONGEST = 24
    KEY_LENGTHS = (2, 4)
    # How many answers are kept for a key.
    SLOTS = 8

    def __init__(self, count: int):
        super().__init__(count)
        self._answers: list[str] = []
        # For a key, the numbers of the answers that have it and where it last ends in each.
        self._places = defaultdict(lambda: deque(maxlen=self.SLOTS))

    def learn(self, finished: Script) -> None:
        text = finished.prompt[1 - max(self.KEY_LENGTHS) :] + finished.answer
        ends = {text[end - n : end]: end for n in self.KEY_LENGTHS for end in range(n, len(text))}
        for key, end in ends.items():
            self._places[key].append((len(self._answers), end))
        self._answers.append(text)

    def _match(self, history: str) -> tuple[int, str]:
        places = {place for n in self.KEY_LENGTHS for place in self._places.get(history[-n:], ())}
        candidates = []
        for number, end in sorted(places, reverse=True):  # The newest wins a tie.
            text = self._answers[number]
            lengths = range(min(self.LONGEST, end), 0, -1)
            length = next(n for n in lengths if history.endswith(text[end - n : end]))
            candidates.append((length, text[end : end + self.count]))
        chains = []
        for least in {length for length, _ in candidates}:
            score, chain = _vote([text for length, text in candidates if length >= least])
            chains.append((score, least, chain))
        own, (_, length, chain) = super()._match(history), max(chains, default=(0, 0, ""))
        return (length, chain) if length > own[0] else own


def _vote(texts: list[str]) -> tuple[float, str]:
    """The commonest way on at each token, and how many of its tokens a text shares on average."""
    chain, votes = "", 0
    while ways := Counter(t[len(chain)] for t in texts if t.startswith(chain) and t != chain):
        ((token, count),) = ways.most_common(1)
        chain, votes = chain + token, votes + count
    return votes / len(texts), chain


SPECULATORS = {"ngram": Ngram, "suffix": Suffix, "mtp": Trained}
