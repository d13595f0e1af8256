"""Finds the image that a message means: by its place among its kind, by what it shows, or as the newest."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from longtalk_server.domain.events import Message, body
from longtalk_server.domain.images import Picture
from longtalk_server.domain.spans import Span
from longtalk_server.memory.search.archive import Passage
from longtalk_server.memory.search.scorer import Candidate
from longtalk_server.text.terms import is_character, terms

_ANY = re.compile(
    r"\b(?:image|picture|pic|photo(?:graph)?|screenshot)s?\b|图片|照片|相片|截图|图像|(?<=[张幅个那这])图(?![表书])",
    re.I,
)
_KINDS = (
    re.compile(r"\b(?:plot|chart|graph|histogram|diagram|figure)s?\b|图表|[线状形点饼方]图", re.I),
    re.compile(r"\b(?:table|spreadsheet)s?\b|表格|(?<=张)表", re.I),
)
"""A kind's names are used for each other, and a description may be in the other language."""
_PLACES = "first second third fourth fifth sixth seventh eighth ninth tenth".split()  # noqa: SIM905
_ORDINAL = re.compile(
    rf"\b(?:(?P<word>(?a:{'|'.join(_PLACES)}))|(?P<digits>\d\d?)(?:st|nd|rd|th)|last|latest|previous)"
    r" (?P<noun>\w+(?: \w+)?)"
    r"|(?:第(?P<han>[一二三四五六七八九十]|\d\d?)|最后一?|上一)(?P<measured>[张幅个份]\w{1,4})",
    re.I,
)
_POINTS = re.compile(r"\b(?:the|that|this|those|these|my|our|which)\b|[那这哪]|刚才|之前|[的发]", re.I)
_OPENING_CHARS = 200
"""A description says within so many characters what kind of thing the image is."""
_CLOSE_MEANING = 0.3


class Shown(NamedTuple):
    """An image in its message."""

    message: Message
    image: Picture
    session: str = ""

    @property
    def passage(self) -> Passage:
        """Its caption, with the message's own words if they are few."""
        text = body(self.message)
        start = text.find(caption := self.image.caption, len(self.message.text))
        is_alone = len(self.message.images) == 1 and len(self.message.text) <= _OPENING_CHARS
        return Passage.of(
            self.message, Span(self.message.seq, 0 if is_alone else start, start + len(caption)), self.session
        )


@dataclass(frozen=True, slots=True)
class Reference:
    """A message's mention of an image, and the images that fit it, oldest first."""

    fitting: Sequence[Shown]
    is_exact: bool = False
    """Its ordinal leaves only one."""

    @classmethod
    def of(cls, asking: Message, earlier: Iterable[Message]) -> Self | None:
        text = asking.text[-600:]
        ordinals = list(_ORDINAL.finditer(text))
        points = (
            not asking.images and _POINTS.search(text) and any(kind.search(text) for kind in (_ANY, *_KINDS))
        )
        if not (ordinals or points):
            return None
        shown = [
            Shown(message, image)
            for message in earlier
            if message.seq < asking.seq
            for image in message.images
        ]
        for found in ordinals:
            fitting, place = (
                _of_kind(found["noun"] or found["measured"], shown, by_any_noun=True),
                _place(found),
            )
            if fitting and place < len(fitting):
                return cls([fitting[place]], is_exact=True)
        return cls(_of_kind(text, shown, by_any_noun=False)) if points else None

    def resolve(self, text: str, ranked: Iterable[tuple[Candidate, Shown]]) -> Shown | None:
        """Returns the best match that has more to do with the text than being an image, or the newest."""
        subject = {term for term in terms(_ANY.sub(" ", text)) if not is_character(term)}
        for candidate, shown in () if self.is_exact else ranked:
            matches = subject.intersection(terms(f"{shown.message.text} {shown.image.description}"))
            if (
                (shown.session or shown in self.fitting)
                and subject
                and (matches or candidate.features.get("meaning", 0) >= _CLOSE_MEANING)
            ):
                return shown
        return self.fitting[-1] if self.fitting else None


def _of_kind(phrase: str, shown: list[Shown], *, by_any_noun: bool) -> list[Shown]:
    def opening(each: Shown) -> str:
        return f"{each.message.text[:_OPENING_CHARS]} {each.image.description[:_OPENING_CHARS]}"

    for kind in _KINDS:
        if kind.search(phrase) and (fitting := [each for each in shown if kind.search(opening(each))]):
            return fitting
    if _ANY.search(phrase):
        return shown
    nouns = [term for term in terms(phrase) if not is_character(term)][:1] if by_any_noun else []
    return [each for each in shown if nouns and nouns[0] in terms(opening(each))]


def _place(found: re.Match[str]) -> int:
    """Counts from 0. The last is -1."""
    if found["word"]:
        return _PLACES.index(found["word"].lower())
    number = found["digits"] or found["han"] or "0"
    return (int(number) if number.isdecimal() else "一二三四五六七八九十".index(number) + 1) - 1
