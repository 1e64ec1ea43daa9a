"""Splits a growing run of tokens into a model's thoughts and its answer."""

from triton_stencil.matching.thinking import Phase, Place, Run, Thinking
from triton_stencil.matching.vocabulary import Vocabulary


class ThoughtSplitter:
    """Follows one generation through its phases."""

    def __init__(self, thinking: Thinking, vocabulary: Vocabulary) -> None:
        self._thinking = thinking
        self._vocabulary = vocabulary
        self._place = thinking.first_place
        # What the thoughts' label has yet to show.
        self._label = [] if thinking.begun else list(thinking.label)
        # The last tokens since `end` closed an answer, or None unless it has.
        self._after_answer: Run | None = None

    @property
    def phase(self) -> Phase:
        return self._place.phase

    def split(self, tokens: list[int], last: bool = False) -> tuple[list[int], list[int]]:
        """Return the thoughts' tokens and the answer's. The markup and the gap are in neither."""
        thinking, thoughts, answer = self._thinking, [], list[int]()
        for token in tokens:
            place = self._place
            if self._after_answer is not None:
                self._look_for_opening((*self._after_answer, token))
            elif place.phase is Phase.ANSWER and thinking.headers and token == thinking.end:
                self._after_answer = ()
            elif (following := thinking.after(place, token, self._vocabulary)) is None:
                answer += [*place.held, token]
                self._place = Place(Phase.ANSWER)
            else:
                if place.phase is following.phase is Phase.THOUGHTS and not self._is_label(token):
                    thoughts.append(token)
                self._place = following
        if last and not thinking.after_end:  # Otherwise what is held is markup, and no line break.
            answer += self._place.held
        return thoughts, answer

    def _is_label(self, token: int) -> bool:
        is_next = self._label[:1] == [token]
        self._label = self._label[1:] if is_next else []
        return is_next

    def _look_for_opening(self, recent: Run) -> None:
        """An unconstrained model may begin another message."""
        openings = self._thinking.openings
        self._after_answer = recent[-max(map(len, openings)) :]
        for run, phase in openings.items():
            if recent[-len(run) :] == run:
                self._place, self._after_answer = Place(phase), None
