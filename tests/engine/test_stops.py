import random

import pytest

from triton_stencil.engine.stops import StopScanner


def first_stop(text, stops, earliest_end):
    for end in range(earliest_end, len(text) + 1):
        for stop in stops:
            if text[:end].endswith(stop):
                return stop, end
    return "", len(text)


@pytest.mark.parametrize("include", [True, False])
def test_any_chunks_give_the_text_up_to_the_first_stop(include):
    rng = random.Random(0)

    def word(shortest, longest):
        return "".join(rng.choices("abé", k=rng.randint(shortest, longest)))

    for _ in range(3000):
        stops = [word(1, 5) for _ in range(rng.randint(1, 3))]
        chunks, exempt = [word(0, 3) for _ in range(8)], rng.randrange(4)
        scanner, sent = StopScanner(stops, include), ""
        for number, chunk in enumerate(chunks):
            if not scanner.found:
                sent += scanner.feed(chunk, may_stop=number >= exempt)
        text = "".join(chunks)
        stop, end = first_stop(text, stops, len("".join(chunks[:exempt])) + 1)
        assert scanner.found == stop
        assert sent + scanner.flush() == text[: end if include else end - len(stop)]


def test_only_the_beginning_of_a_stop_string_is_held_back():
    scanner = StopScanner(["END OF TEXT"])
    assert [scanner.feed(text) for text in ("The E", "ND", " is near")] == [
        "The ",
        "",
        "END is near",
    ]
