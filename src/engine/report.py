"""What a client is told about its prompt, once for all of a request's choices."""

from dataclasses import dataclass, field

from triton_stencil.engine.delta import Delta


@dataclass
class PromptReport:
    """Filled in as the request runs, and sent with its deltas."""

    # Of the first generation only. Later choices and attempts find what that one left in the cache.
    cached_tokens: int | None = None
    # By the name of the output.
    unsent: dict[str, str] = field(default_factory=dict)

    def added_to(self, delta: Delta) -> Delta:
        delta.num_cached_tokens = self.cached_tokens or 0
        if self.unsent:
            delta.of_prompt, self.unsent = self.unsent, {}
        return delta
