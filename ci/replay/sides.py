"""The set-ups that are compared. A side's name is a server, or SERVER+SPECULATOR."""

import re
from dataclasses import dataclass

from replay.speculators import SPECULATORS, Speculator

from triton_stencil.protocol import DraftSource

# Stencil's servers, with what model.json has for them under "stencil".
STENCIL = {
    "stencil": {},
    "no-drafts": {"drafts": False},
    "no-jumps": {"jump_forward": False},
    # Its scheduler is also told that the model's state cannot be rewound.
    "hybrid": {"drafts": False},
    **{f"no-{out}": {"drafts": [s.value for s in DraftSource if s != out]} for out in DraftSource},
    **{f"only-{source}": {"drafts": [source.value]} for source in DraftSource},
}
# Stock vLLM's, with their grammar backends. "auto" tries xgrammar first.
STOCK = {"vllm": "auto", "guidance": "guidance"}
GROUPS = {
    # Which number of drafts is best depends on the load, so each case is held to its best.
    "peers": ["vllm", *(f"vllm+ngram{count}" for count in (1, 3, 8, 16, 32))],
    "more-peers": ["guidance", "guidance+ngram8", *(f"vllm+suffix{n}" for n in (3, 8, 16))],
    "ablation": ["stencil", *(f"no-{source}" for source in DraftSource), "no-drafts", "no-jumps"],
}
_NAME = re.compile(
    rf"(?P<server>{'|'.join(STENCIL | STOCK)})"
    rf"(\+(?P<method>{'|'.join(SPECULATORS)})(?P<count>[1-9]\d*)(@(?P<chance>0\.\d+))?)?"
)
HELP = (
    f"of {', '.join(STENCIL | STOCK)}, each alone or with +ngramN, +suffixN or +mtpN@CHANCE; "
    f"or the groups {', '.join(GROUPS)}"
)


@dataclass(frozen=True)
class Side:
    name: str
    server: str
    # The speculator, the number of tokens that it drafts, and for "mtp" the chance of each.
    method: str | None
    count: int
    chance: float | None

    @property
    def is_stencil(self) -> bool:
        return self.server in STENCIL

    @property
    def speculation(self) -> tuple:
        return self.method, self.count, self.chance

    @property
    def engine(self) -> tuple:
        """Sides for which this is the same can take turns on one engine."""
        return STOCK.get(self.server), self.count

    def new_speculator(self) -> Speculator | None:
        options = [self.chance] if self.chance else []
        return SPECULATORS[self.method](self.count, *options) if self.method else None


def parse_sides(names: list[str]) -> list[Side]:
    """Raises `ValueError` for a name that is neither a side nor a group."""
    sides = []
    for name in dict.fromkeys(one for given in names for one in GROUPS.get(given, [given])):
        parts = _NAME.fullmatch(name)
        if not parts or (parts["method"] == "mtp") != bool(parts["chance"]):
            raise ValueError(f"{name} is not a side. Use any {HELP}")
        count, chance = int(parts["count"] or 0), parts["chance"] and float(parts["chance"])
        sides.append(Side(name, parts["server"], parts["method"], count, chance))
    return sides
