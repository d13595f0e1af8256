"""Scores a prompt against a question's labels. docs/replay.md explains each label and figure.

Only the prompt's text is judged, so no model has to answer. Case, width and spacing do not count.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import mean
from typing import Annotated

from pydantic import BaseModel, ConfigDict, StrictInt, StringConstraints

from longtalk_server.errors import InvalidError
from longtalk_server.memory.prompt.snapshot import Prompt
from longtalk_server.text.terms import squeeze

RANKS = 10
_RUN_CHARS, _MOST_RUNS = 16, 0.8
"""A text is quoted if the prompt has this share of its runs of so many characters."""
_SENTENCE_CHARS, _MESSAGE_CHARS = 120, 300
"""Of a long sentence or message, this much is enough."""
_BESIDE_CHARS = 30
_DOUBT = re.compile("superseded|later message|lapsed")

_Words = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class Labels(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    kind: str = "all"
    evidence: tuple[StrictInt, ...] = ()
    answer: str = ""
    expect: tuple[_Words, ...] = ()
    spans: tuple[_Words, ...] = ()
    absent: tuple[_Words, ...] = ()
    not_in_notes: tuple[_Words, ...] = ()
    still_true: tuple[_Words, ...] = ()
    lapsed: tuple[_Words, ...] = ()
    updated: tuple[tuple[_Words, _Words], ...] = ()
    revised: tuple[tuple[_Words, _Words], ...] = ()

    @property
    def can_score(self) -> bool:
        return any(getattr(self, name) for name in Labels.model_fields.keys() - {"kind", "answer"})

    def check(self, texts: Sequence[str], where: str) -> None:
        """Refuses labels that no prompt could satisfy, given the text of each message."""
        for at, index in enumerate(self.evidence):
            if not 0 <= index < len(texts):
                raise InvalidError(
                    f"{where}.evidence.{at}: {index} is no index of the {len(texts)} messages."
                )
            if not texts[index].strip():
                raise InvalidError(f"{where}.evidence.{at}: message {index} has no text.")
        sources = [squeeze(texts[index]) for index in self.evidence]
        for at, wanted in enumerate(self.expect if sources else ()):
            if not any(squeeze(wanted) in source for source in sources):
                raise InvalidError(f"{where}.expect.{at}: none of the messages in `evidence` holds it.")


@dataclass(frozen=True, slots=True)
class Mark:
    score: float
    faults: tuple[str, ...]
    """Why the score is under 1."""
    recall: float | None
    """The share of the evidence among the first messages ranked."""
    stale: tuple[bool, ...]
    """For each pair in `revised`, whether the old sentence stands without the new."""


def mark(labels: Labels, texts: Sequence[str], prompt: Prompt) -> Mark:
    """`texts` are those of the conversation's messages."""
    whole = squeeze("".join(message.content for message in prompt.messages))
    found = dict(_found(labels, {index: squeeze(texts[index]) for index in labels.evidence}, whole))
    share = all(found.values()) if labels.expect and not labels.spans else mean(found.values() or [True])
    misleading = list(_misleading(labels, prompt, whole))
    return Mark(
        score=0 if misleading else float(share),
        faults=(*(f"lacks {name}" for name, is_there in found.items() if not is_there), *misleading),
        recall=mean(each in prompt.ranked[:RANKS] for each in labels.evidence) if labels.evidence else None,
        stale=tuple(
            _quotes(whole, squeeze(old)) and not _quotes(whole, squeeze(new)) for old, new in labels.revised
        ),
    )


def _found(labels: Labels, sources: dict[int, str], prompt: str) -> Iterator[tuple[str, bool]]:
    """Yields each thing that the prompt needs, by the most exact label, and whether it is there."""
    if labels.spans:
        yield from ((repr(each), _quotes(prompt, squeeze(each))) for each in labels.spans)
    elif labels.expect:
        for each in labels.expect:
            in_place = (_keeps_setting(prompt, squeeze(each), source) for source in sources.values())
            yield repr(each), any(in_place) if sources else squeeze(each) in prompt
    else:
        answer = squeeze(labels.answer)
        for index, source in sources.items():
            is_spelled_out = len(answer) > 3 and answer in source
            yield (
                f"message {index}",
                _keeps_setting(prompt, answer, source)
                if is_spelled_out
                else _quotes(prompt, source, _MESSAGE_CHARS),
            )


def _misleading(labels: Labels, prompt: Prompt, whole: str) -> Iterator[str]:
    notes = "\n".join(each.content for each in prompt.messages if each.role == "system")
    lines = (line for each in prompt.messages for line in each.content.splitlines())
    doubted = "".join(line[: doubt.start()] for line in lines if (doubt := _DOUBT.search(line)))
    unmarked = "".join(line for line in notes.splitlines() if "lapsed" not in line)
    for unwanted, text, fault in (
        (labels.absent, whole, "holds {!r}"),
        (labels.not_in_notes, squeeze(notes), "has {!r} in its notes"),
        (labels.still_true, squeeze(doubted), "doubts {!r}"),
        (labels.lapsed, squeeze(unmarked), "does not mark {!r} as lapsed"),
    ):
        yield from (fault.format(each) for each in unwanted if squeeze(each) in text)
    for old, new in labels.updated:
        if squeeze(old) in whole and squeeze(new) not in whole:
            yield f"holds {old!r} without {new!r}"


def _quotes(prompt: str, text: str, enough: int = _SENTENCE_CHARS) -> bool:
    runs = {text[start : start + _RUN_CHARS] for start in range(max(len(text) - _RUN_CHARS, 0) + 1)}
    return sum(run in prompt for run in runs) >= min(_MOST_RUNS * len(runs), enough)


def _keeps_setting(prompt: str, words: str, source: str) -> bool:
    """Whether the words are there with what stood on one side of them, since "12" alone could be anything."""
    reach = len(words) + _BESIDE_CHARS
    for found in re.finditer(re.escape(words), source):
        starts = (found.start() - _BESIDE_CHARS, found.start())
        settings = [source[at : at + reach] for at in starts if 0 <= at <= len(source) - reach]
        if any(each in prompt for each in settings or [source]):
            return True
    return False


@dataclass(slots=True)
class Scorecard:
    """Sums up the marks of a file."""

    _by_kind: defaultdict[str, list[Mark]] = field(default_factory=lambda: defaultdict(list))
    _sizes: list[tuple[int, int]] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self._sizes)

    def add(self, kind: str, given: Mark, tokens: int, fresh_tokens: int) -> None:
        self._by_kind[kind].append(given)
        self._sizes.append((tokens, fresh_tokens))

    @property
    def in_prompt(self) -> float:
        return mean(each.score for marks in self._by_kind.values() for each in marks)

    def lines(self) -> Iterator[str]:
        for kind, marks in sorted(self._by_kind.items()) if len(self._by_kind) > 1 else ():
            yield f"  {kind}: {mean(each.score for each in marks):.3f} of {len(marks)}"
        marks = [each for marks in self._by_kind.values() for each in marks]
        figures = [f"in_prompt {self.in_prompt:.3f}", f"whole {mean(each.score == 1 for each in marks):.3f}"]
        if stale := [pair for each in marks for pair in each.stale]:
            figures.append(f"stale {sum(stale)} of {len(stale)}")
        if recalls := [each.recall for each in marks if each.recall is not None]:
            figures.append(f"recall@{RANKS} {mean(recalls):.3f}")
        tokens, fresh = map(mean, zip(*self._sizes, strict=True))
        yield f"{len(marks)} scored: {', '.join(figures)}, fresh {fresh:.0f}, tokens {tokens:.0f}"
