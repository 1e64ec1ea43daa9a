from collections.abc import Sequence


class Guard:
    @classmethod
    def start(cls, rules: str) -> "Guard":
        return cls()

    def feed(self, data: bytes) -> "Guard":
        return self

    def forbidden(self) -> Sequence[bytes]:
        return ()
