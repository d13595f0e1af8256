"""Describes a candidate for a slot by the words around it. These are the slot reader's features."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Literal

from longtalk_server.memory.facts.forms import Extent, any_of, is_bound
from longtalk_server.memory.facts.slots import SlotSpec
from longtalk_server.text.segmenting import HAN, chinese_words, word_across
from longtalk_server.text.sentences import is_negated, is_question
from longtalk_server.text.terms import terms

StanceFeatures = dict[str, float]
"""A feature that rests on particular words has a colon in its name. The others hold for any wording."""

_TOKEN = re.compile(rf"[{HAN}]|[^\W{HAN}]+(?:['’][a-z]+)?|\S|(?<=[{HAN}]) (?=[{HAN}])")
_STOPS = frozenset([*",;:.!?，；：。！？、 ", "but"])
"""A space between Chinese words stands for a comma."""
_KIND_NAMES = frozenset(["date", "time", "number", "name", "type", "field"])
"""These words of a slot's name tell its form, and not which slot it is."""
_LEAD_IN, _TRAILER, _TEXT_TOKENS, _TEXT_CLAUSES = 14, 4, 48, 4
"""Free text begins so near a clause's start or a cue, ends so near a clause's end, and is at most so long."""
_SHORT_FIGURE = re.compile(r"\d{1,5}")
_REACH = 16
"""So many tokens on each side of a candidate are read."""
_KINDS_OF_WORD = {
    "<kin>": r"\b(?:his|hers?|their|s?he|they|friend|neighbou?r|colleague|coworker|sister|brother|cousin"
    r"|parents|mum|mom|dad|mother|father|aunt|uncle|boss|son|daughter|roommate|someone)\b"
    r"|[他她爸妈哥姐弟妹舅姨叔婶]|朋友|同事|邻居|同学|闺蜜|室友|别人|人家|亲戚|儿子|女儿",
    "<own>": r"\b(?:i|my|mine|we|our)\b|我的|我们?[要想就]",
    "<past>": r"\b(?:was|were|had|did|used to|ago|last (?:time|year|month|week)|previous\w*|old|before)\b"
    r"|\bearlier\b|上[次回一]|以前|之前|去年|原来|当时|曾经|那会",
    "<if>": r"\b(?:if|suppose|maybe|might|whether|wonder\w*|perhaps|curious|in case|not sure)\b"
    r"|如果|要是|假如|万一|可能|也许|犹豫|的话",
    "<change>": r"\b(?:instead|actually|change|switch|rather|move|update|now|meant?|make it)\b|[改换]|还是",
    "<asks>": r"\b(?:how|what|why|which|who)\b|^(?:is|are|does|do|was|will)\b"
    r"|[吗呢啥咋]|怎么|多少|(.)[不没]\1",
}
"""Words of one kind share a feature, so that what is learnt of a sister holds for an aunt."""
_LIMITS = re.compile(r"\b(?:most|less|more|only|over|above|within|to)\b|[到至最顶]", re.IGNORECASE)
"""Function words that make a limit of an amount."""
_MOODS = {"<not>": is_negated, "<?>": is_question}
_KINDS = {kind: re.compile(source, re.IGNORECASE) for kind, source in _KINDS_OF_WORD.items()}


@dataclass(frozen=True, slots=True)
class Contender:
    """Something in a message that may bear on a slot."""

    spec: SlotSpec
    kind: Literal["value", "pick", "shift", "sentence", "answer"]
    """A `sentence` may clear the slot or ask for it, and an `answer` may accept what was offered."""
    start: int
    end: int
    value: str = ""

    @property
    def is_free(self) -> bool:
        """Whether it is free text, whose bounds are a guess too."""
        return self.kind == "value" and self.spec.form == "text"

    def contests(self, other: "Contender") -> bool:
        """A figure within another slot's longer value, such as a postcode, is no match for that."""
        overlap = self.start < other.end and other.start < self.end
        if self.spec == other.spec:
            return not overlap and self.value != other.value
        return overlap and self.end - self.start >= other.end - other.start


@lru_cache(maxsize=1024)
def cues_of(spec: SlotSpec) -> re.Pattern[str]:
    """Matches the slot's name, the words of that, and its cues. A longer English one may have an ending."""
    parts = (each for each in re.findall("[a-z]{4,}", spec.name.casefold()) if each not in _KIND_NAMES)
    words = spec.name, spec.name.replace("_", " "), *parts, *spec.cues
    return any_of(words, r"(?:(?<=[a-z]{4})(?:s|e?d|ing|y))?(?![a-z])")


@lru_cache(maxsize=1024)
def name_words(spec: SlotSpec) -> frozenset[str]:
    name = spec.name.replace("_", " ")
    return frozenset(terms(name) if name.isascii() else (each.text for each in chinese_words(name)))


def may_wish(amount: str, beside: str) -> bool:
    """Whether anything makes an amount the speaker's own, a limit or a change. A price has none of these."""
    is_meant = any(_KINDS[kind].search(beside) for kind in ("<own>", "<change>")) or is_negated(beside)
    return bool(is_meant or is_bound(amount) or _LIMITS.search(beside))


class MessageWording:
    """A message's tokens, from which each contender's features are drawn."""

    def __init__(self, text: str, schema: Sequence[SlotSpec], values: Sequence[Contender]) -> None:
        self.text, self._values = text, values
        self.tokens = [each.span() for each in _TOKEN.finditer(text)]
        self._starts = [start for start, _ in self.tokens]
        self.words = [re.sub(r"\d+", "0", text[a:b].casefold().replace("’", "'")) for a, b in self.tokens]
        self._shapes = [_shape(text[a:b]) for a, b in self.tokens]
        self._cues = {spec: [each.span() for each in cues_of(spec).finditer(text)] for spec in schema}
        self._streams, self._kinds = cache(self._stream), cache(self._kinds_in)

    def place(self, position: int) -> int:
        return bisect_left(self._starts, position)

    def is_stop(self, at: int) -> bool:
        return self.words[at] in _STOPS

    def clause_before(self, position: int) -> str:
        """Returns the part of its clause that comes before the position."""
        stops = (self.tokens[at][1] for at in reversed(range(self.place(position))) if self.is_stop(at))
        return self.text[next(stops, 0) : position]

    def has_cue(self, spec: SlotSpec, start: int, end: int) -> bool:
        return any(start <= at < end for at, _ in self._cues[spec])

    def beside(self, contender: Contender, sentence: Extent) -> str:
        return f"{self.text[sentence[0] : contender.start]} {self.text[contender.end : sentence[1]]}"

    def stretches(self, start: int, end: int) -> Iterator[Extent]:
        """Yields the runs of tokens that begin early in a clause or after a cue, and end late in a clause."""
        first, last = self.place(start), min(self.place(end), self.place(start) + 2 * _TEXT_TOKENS)
        stops = [at for at in range(first, last) if self.is_stop(at)]
        opens = {at for stop in (first - 1, *stops) for at in range(stop + 1, min(stop + _LEAD_IN, last))}
        opens = {at for at in opens if word_across(self.text, self.tokens[at][0]) is None}
        closes = {at for stop in (*stops, last) for at in range(stop - _TRAILER, stop + 1)}
        closes |= {at for at in range(first, last) if self.words[at] in ("and", "if", "for", "as", "is")}
        for a in sorted(opens.difference(stops)):
            for b in sorted(closes):
                crossed = sum(a <= stop < b for stop in stops)
                if a < b <= a + _TEXT_TOKENS and b - 1 not in stops and crossed < _TEXT_CLAUSES:
                    yield self.tokens[a][0], self.tokens[b - 1][1]

    def features(self, contender: Contender, sentence: Extent, context: Sequence[str]) -> StanceFeatures:
        """`context` has the speaker's role, and then what the dialogue has reached."""
        first, last, spec = self.place(contender.start), self.place(contender.end), contender.spec
        opens = max(self.place(sentence[0]), first - _REACH)
        closes = min(self.place(sentence[1]), last + _REACH)
        stops = [at for at in range(opens, closes) if self.is_stop(at) and not first <= at < last]
        left = max((at + 1 for at in stops if at < first), default=opens)
        right = min((at + 1 for at in stops if at >= last), default=closes)
        regions = {
            "earlier": (opens, left),
            "left": (left, first),
            "inside": (first, last if contender.is_free or not contender.value else first),
            "right": (last, right),
            "later": (right, closes),
        }
        form = "address" if spec.is_address else spec.form
        traits = {*context, contender.kind, form, *self._cue_traits(contender, first, last)}
        kinds = {name: self._kinds(*bounds) for name, bounds in regions.items()}
        traits.update(f"{name} {kind}" for name in regions for kind in kinds[name] or ["plain"])
        traits.add(f"clause {' '.join(sorted({*kinds['left'], *kinds['right']}))}")
        traits.update(self._neighbours(contender), self._edges(contender, first, last))
        traits.update(f"{name} {min(b - a, 8).bit_length()}" for name, (a, b) in regions.items())
        regions |= {"earlier": (max(first - _REACH, 0), left), "later": (right, last + _REACH)}
        bags = {name: set[str]() for name in regions} | {"name": set(name_words(spec))}
        for stream in self._streams(spec):
            before = ["^", *filter(None, stream[opens:first])]
            after = [*filter(None, stream[last:closes]), "$"]
            traits.update(f"before: {' '.join(before[-size:])}" for size in (1, 2, 3))
            traits.update(f"after: {' '.join(after[:size])}" for size in (1, 2, 3))
            traits.add(f"between: {before[-1]} {after[0]}")
            for name, (a, b) in regions.items():
                words = list(filter(None, stream[a:b][: 2 * _REACH]))
                if name in ("earlier", "later"):
                    bags[name].update(_grams(words, 2))
                else:
                    bags[name].update(_grams(["^", *words, "$"], 3), (f"{form} {word}" for word in words))
        shares = dict.fromkeys(traits, 0.5)
        for name, bag in bags.items():
            shares |= {f"{name}: {gram}": (len(bag) + 3) ** -0.5 for gram in bag}
        # The same words mean something else from the assistant, or in a sentence that holds no value.
        reading = f"{context[0]} {'value' if contender.value else contender.kind}"
        return {f"{reading} {name}": shares[name] for name in sorted(shares)}

    def _stream(self, spec: SlotSpec) -> tuple[list[str], list[str]]:
        """Returns the words with a mark for each value, and the same with a mark for each cue too."""
        plain, cued = list(self.words), list(self.words)
        for other in sorted(self._cues, key=lambda each: each == spec):
            for start, end in self._cues[other]:
                self._mark(cued, start, end, "<cue>" if other == spec else "<rival>")
        marked = (
            each for each in self._values if each.spec == spec or not _SHORT_FIGURE.fullmatch(each.value)
        )
        for each in sorted(marked, key=lambda each: each.spec == spec):
            for stream in plain, cued:
                self._mark(stream, each.start, each.end, "<same>" if each.spec == spec else "<other>")
        return plain, cued

    def _mark(self, stream: list[str], start: int, end: int, mark: str) -> None:
        first, last = self.place(start), self.place(end)
        stream[first:last] = [mark, *[""] * (last - first - 1)][: last - first]

    def _kinds_in(self, first: int, last: int) -> list[str]:
        text = self.text[self.tokens[first][0] : self.tokens[last - 1][1]] if first < last else ""
        tests = {kind: pattern.search for kind, pattern in _KINDS.items()}
        return [kind for kind, holds in (tests | _MOODS).items() if text and holds(text)]

    def _neighbours(self, contender: Contender) -> Iterator[str]:
        """Tells of a bare figure, and of other values for the slot, as in a list or a correction."""
        others = [
            each for each in self._values if each.spec == contender.spec and each.value != contender.value
        ]
        if contender.spec.form == "money" and contender.value.isdigit():
            yield f"bare figure {len(contender.value) > 2}"
        yield f"values before {min(sum(each.start < contender.start for each in others), 2)}"
        yield f"values after {min(sum(each.start > contender.start for each in others), 2)}"

    def _cue_traits(self, contender: Contender, first: int, last: int) -> Iterator[str]:
        """Tells how far the nearest cue lies on each side, and whether it is a like slot's instead."""
        alike = [spec for spec in self._cues if spec.form == contender.spec.form]
        places = [
            (self.place(a), self.place(b), spec != contender.spec)
            for spec in alike
            for a, b in self._cues[spec]
        ]
        sides = {
            "left": [(first - end, is_rival) for _, end, is_rival in places if end <= first],
            "right": [(start - last, is_rival) for start, _, is_rival in places if start >= last],
            "inside": [(0, is_rival) for start, end, is_rival in places if start < last and end > first],
        }
        for side, found in sides.items():
            if found:
                distance, is_rival = min(found)
                yield f"{side} {'rival' if is_rival else 'cue'} {min(distance.bit_length(), 4)}"
        yield "cued" if self._cues[contender.spec] else "uncued"
        yield "rivals" if len(alike) > 1 else "alone"

    def _edges(self, contender: Contender, first: int, last: int) -> Iterator[str]:
        """Free text has no form, so its first and last words and their shapes must show where it lies."""
        if not contender.is_free:
            return
        shapes = ["^", "^", *self._shapes, "$", "$"]
        yield f"length {(last - first).bit_length()}"
        yield from (f"holds {shape}" for shape in set(self._shapes[first:last]))
        for name, at in ("opens", first), ("closes", last):
            yield f"{name} {' '.join(shapes[at + 1 : at + 3])}"
            yield f"{name} {' '.join(shapes[at : at + 3])} <"
            yield f"{name} > {' '.join(shapes[at + 1 : at + 4])}"
        for size in 1, 2:
            yield f"opens: {' '.join(self.words[first : first + size])}"
            yield f"closes: {' '.join(self.words[max(last - size, first) : last])}"


def _shape(token: str) -> str:
    if any(map(str.isdigit, token)):
        return "0"
    if not token.isalpha():
        return "," if token in ",，、 " else "." if token in _STOPS else "-"
    return "A" if token[0].isupper() else "a" if token.islower() else "字"


def _grams(words: Sequence[str], longest: int) -> Iterable[str]:
    sizes = range(1, longest + 1)
    return (" ".join(words[at : at + size]) for size in sizes for at in range(len(words) - size + 1))
