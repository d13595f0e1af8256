"""Reads the tables that the screener's sentences are made from. data/reader/README.md gives the format."""

import random
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from longtalk_server.errors import InvalidError
from longtalk_server.offline.training.dialogue import words

LANGUAGES = "en", "zh"

_CHOICE = re.compile(r"\{([^{}]*)\}")
_FIRST_PERSON = re.compile(r"\b(?:I(?:'m|'ve|'ll)?|my|me)\b(?: (?:am|was|have|don't|do)\b)?|我(?!们)")
_VERB = re.compile(r"(?<=\0)((?: (?:just|really|always|still|only))? \w+)")
_UNCHANGED = re.compile(r"(?:ed|can|got|had|grew|went|took|lost|quit|broke|bought|came|found|hurt|ran)$")
_YOU = {"my": "your", "me": "you", "I'm": "you're", "I am": "you are", "I was": "you were", "我": "你"}
_THEY = {"'m": " is", "'ve": " has", " am": " is", " have": " has", " don't": " doesn't", " do": " does"}


@dataclass(frozen=True, slots=True)
class Subject:
    """Something that a user can tell, and ask to have forgotten."""

    kind: str
    variant: Mapping[str, str]
    """What tells it from others of its kind, as "asthma" does among illnesses."""
    family: int
    broader: frozenset[str]
    """The kinds whose names cover this one too."""
    undecided: frozenset[str]
    names: Mapping[str, str]
    tellings: Mapping[str, str]
    words: frozenset[str]
    """The terms of all its names and tellings."""
    name_words: frozenset[str]


@dataclass(frozen=True, slots=True)
class Kin:
    relation: str
    pronoun: str
    words: Mapping[str, str]


class Grammar:
    """Named lists of templates. `{a|b}` is a choice, and `$name` is a line of another list."""

    def __init__(self, rng: random.Random, *files: Path) -> None:
        self._rng, self.lists = rng, dict[str, list[str]]()
        for file in files:
            for name, lines in re.findall(r"^\[(\w+)\]\n((?:.+\n)+)", _text(file), re.MULTILINE):
                self.lists.setdefault(name, []).extend(lines.splitlines())
        names = sorted([*self.lists, "number", "small", "target", "other", "fact", "noun", "kin"], key=len)
        self._slot = re.compile(rf"\$({'|'.join(reversed(names))})")

    def expand(self, template: str, slots: Mapping[str, Callable[[], str]] = {}) -> str:
        def fill(slot: re.Match[str]) -> str:
            if slot[1] in slots:
                return slots[slot[1]]()
            if slot[1] in ("number", "small"):
                return str(self._rng.randrange(*(1000, 10_000) if slot[1] == "number" else (2, 30)))
            return self.expand(self._rng.choice(self.lists[slot[1]]), slots)

        while "{" in template:
            template = _CHOICE.sub(lambda choice: self._rng.choice(choice[1].split("|")), template)
        return self._slot.sub(fill, template)


def read_subjects(file: Path) -> Iterator[Subject]:
    for family, group in enumerate(_text(file).split("\n\n")):
        for block in group.split("\n@ ")[1:]:
            header, *rest = block.splitlines()
            (kind, *others), lines = header.split(), {line[0]: line[2:] for line in rest}
            broader = frozenset(other for other in others if other[0] != "~")
            undecided = frozenset(other[1:] for other in others if other[0] == "~")
            for variant in lines.get("x", "=").split(", "):
                nouns = variant.split("=")
                names, tellings = (
                    {
                        language: "{" + lines[mark].replace("%", word) + "}"
                        for language, mark, word in zip(LANGUAGES, marks, nouns, strict=True)
                        if mark in lines
                    }
                    for marks in ("nN", "tT")
                )
                named, told = (
                    words(re.sub(r"\$[a-z]+", " ", " ".join(each.values()))) for each in (names, tellings)
                )
                yield Subject(
                    kind,
                    dict(zip(LANGUAGES, nouns, strict=True)),
                    family,
                    broader,
                    undecided,
                    names,
                    tellings,
                    named | told,
                    named,
                )


def read_kin(file: Path) -> Iterator[Kin]:
    for line in _text(file).splitlines():
        relation, pronoun, *nouns = line.split("; ")
        yield Kin(
            relation, pronoun, {at: "{" + each + "}" for at, each in zip(LANGUAGES, nouns, strict=True)}
        )


def is_personal(text: str) -> bool:
    return bool(_FIRST_PERSON.search(text))


def said_back(text: str) -> str:
    """Returns the user's words as the assistant would repeat them."""

    def turn(found: re.Match[str]) -> str:
        first, _, rest = found[0].partition(" ")
        return _YOU.get(found[0]) or f"{_YOU.get(first) or first.replace('I', 'you')} {rest}".strip()

    return _FIRST_PERSON.sub(turn, text)


def said_of(text: str, person: str, pronoun: str) -> str:
    """Returns the user's words about themselves as words about the person."""
    mentions = iter([person])

    def turn(found: re.Match[str]) -> str:
        who, word = next(mentions, ""), found[0]
        if word == "我":
            return who or ("他" if pronoun == "he" else "她")
        if word.startswith("my"):
            return f"{who}'s" if who else "his" if pronoun == "he" else "her"
        if word.startswith("me"):
            return who or ("him" if pronoun == "he" else "her")
        return (who or pronoun) + (_THEY.get(word[1:], word[1:]) or "\0")  # The next verb takes an s.

    marked = _FIRST_PERSON.sub(turn, text)
    return _VERB.sub(lambda verb: verb[0] + "s" * (not _UNCHANGED.search(verb[0])), marked).replace("\0", "")


def _text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8")
    except OSError as error:
        raise InvalidError(f"{file} cannot be read: {error.strerror}.") from error
