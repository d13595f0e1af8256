"""Composes the screener's batches, each around a few subjects that are easily taken for one another."""

import random
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from longtalk_server.offline.training.episodes import LabelledChat
from longtalk_server.offline.training.lessons import SELF, Lesson, Point, episode_lessons, talk_lessons
from longtalk_server.offline.training.wording import (
    LANGUAGES,
    Grammar,
    Kin,
    Subject,
    is_personal,
    read_kin,
    read_subjects,
    said_back,
    said_of,
)
from longtalk_server.text.terms import is_chinese

SHARES = {
    "none": 48,
    "forget": 12,
    "forget_last": 6,
    "forget_all": 4,
    "maybe": 2,
    "off_record": 10,
    "off_record_last": 1.5,
    "off_record_on": 3,
    "on_record": 2,
    "fiction": 11,
    "reality": 4,
    "secret": 6,
    "foreign": 7,
    "nobody": 6,
    "waiver": 12,
    "earnest": 14,
}
"""How often each list of the grammars is drawn from."""
_TEACHES = {"none": "", "nobody": "", "waiver": "", "earnest": "forget"}
"""The other lists are named after their labels."""
NAMED = Kin("named", "she", dict.fromkeys(LANGUAGES, "$name"))

_SUBJECT = re.compile(
    r"(?:my|our|the)(?: [\w'-]+){1,3}?(?= (?:is|are|was|has|should|needs|costs|ends|runs)\b)"
    r"|(?!.{0,6}[不还就但也都只要总老])[一-鿿]{3,7}?(?=是|定在|改成|叫)",
    re.IGNORECASE,
)
_TEMPTING = re.compile(
    r"forg[eo]t|rememb|memor|\bmind|clear|never|told|said|delet|remov|card|\bplay|pretend|record|keep"
    r"|\bsav|stor[ei]|don't|let's|stop|imagin|scene|act\b|back|[记忘删演别清存扮]|不要|不用|刚才|结束",
    re.IGNORECASE,
)
"""Ordinary talk with these words is the likeliest to be misread, so it is drawn more often."""
_OF_A_THING = "code", "password", "number", "handle", "size", "called", "appointment"
"""Kinds whose names hold a noun that other talk may use, as "locker" in "my locker code"."""
_DETERMINERS = {"named": ("", ""), "": ("the ", ""), "kin": ("{my |my |my |my |our |}", "{我|我|我|我|}")}
_CREDENTIALS = "code", "password", "pin", "key", "card"


class Syllabus:
    def __init__(self, folder: Path, episodes: Sequence[LabelledChat], talk: Sequence[str]) -> None:
        """`talk` is ordinary sentences, none of which asks anything of memory."""
        self._rng = random.Random(0)
        self._grammars = {
            each: Grammar(self._rng, *sorted(folder.glob(f"{each}*.txt")), folder / "foreign.txt")
            for each in LANGUAGES
        }
        self._subjects = list(read_subjects(folder / "topics.txt"))
        self._kin = list(read_kin(folder / "people.txt"))
        self._told = [subject for subject in self._subjects if subject.tellings]
        self._kinds = list({subject.kind: subject for subject in self._subjects})
        self._talk = talk_lessons(talk)
        self._tempting = [lesson for lesson in dict.fromkeys(self._talk) if _TEMPTING.search(lesson.text)]
        self._episodes = [
            lessons for at, each in enumerate(episodes) if (lessons := episode_lessons(each, at))
        ]
        self._topical = [
            at for each in self._episodes for at in each if at.may_tell and _SUBJECT.match(at.text)
        ]

    def batch(self) -> list[Lesson]:
        rng, lessons = self._rng, list[Lesson]()
        people = [SELF] * 5 + [*rng.sample(self._kin, 2), rng.choice([NAMED, *self._kin[:8]])]
        name = {each: grammar.expand("$name") for each, grammar in self._grammars.items()}
        people = [replace(each, words=name) if each is NAMED else each for each in people]
        subjects = [subject for _ in range(4) for subject in self._neighbours()]
        told = [subject for subject in subjects if subject.tellings] or self._told[:1]
        for subject in subjects:
            person = rng.choice(people)
            second = [Point(rng.choice(subjects), rng.choice(people))] * (rng.random() < 0.2)
            lessons.append(self._request([Point(subject, person), *second]))
            for each in (person, person, rng.choice(people)) if subject.tellings else ():
                lessons.append(self._telling(subject, each, rng.choice(told)))
            lessons += [self._mention(subject)] * (rng.random() < 0.5)
            lessons += (self._beside(subject) for _ in range(2 * (subject.kind in _OF_A_THING)))
        lessons += [self._request([Point(None, people[-1])]), self._whole(rng.choice(people[-2:]))]
        said = [lesson for episode in rng.sample(self._episodes, 4) for lesson in _some(episode, 5, rng)]
        restated = [*_some([each for each in said if each.may_tell], 2, rng), *_some(self._topical, 3, rng)]
        lessons += [*dict.fromkeys([*said, *restated]), *map(self._restated, restated)]
        lessons += [*_some(self._talk, 10, rng), *_some(self._tempting, 6, rng)]
        return lessons + [self._drawn(name) for name in rng.choices([*SHARES], [*SHARES.values()], k=76)]

    def _neighbours(self) -> list[Subject]:
        """Returns a subject, and some that are easily taken for it."""
        kind = self._rng.choice([self._rng.choice(self._kinds), self._rng.choice(self._subjects).kind])
        one = self._rng.choice([each for each in self._subjects if each.kind == kind])
        alike = [each for each in self._subjects if each.kind == kind or each.kind in one.broader]
        shared = [len(one.name_words & each.words) ** 2 + 0.001 for each in self._subjects]
        family = [each for each in self._subjects if each.family == one.family]
        near = [self._rng.choice(alike), *self._rng.choices(self._subjects, shared), self._rng.choice(family)]
        return [one, *near]

    def _language(self) -> tuple[str, Grammar]:
        language = "en" if self._rng.random() < 0.55 else "zh"
        return language, self._grammars[language]

    def _phrase(self, template: str, person: Kin | None, language: str) -> tuple[str, Kin | None]:
        """Returns a name or a telling as said of the person, and whom it then speaks of."""
        text = self._grammars[language].expand(template)
        if not is_personal(text):
            return text, None
        if person and person is not SELF:
            return said_of(text, self._person(person, language), person.pronoun), person
        return text, SELF

    def _person(self, person: Kin, language: str) -> str:
        whose = _DETERMINERS.get(person.relation, _DETERMINERS["kin"])
        word = self._grammars[language].expand(whose[LANGUAGES.index(language)] + person.words[language])
        return word.lstrip("家的")

    def _request(self, points: Sequence[Point]) -> Lesson:
        """A frame that cannot take these points is marked with a null, and another is drawn."""
        (language, grammar), asks = self._language(), list[Point]()

        def phrase(point: Point, *, restate: bool = False) -> str:
            if not point.subject:
                asks.append(point)
                return self._person(point.person or SELF, language)
            wording = point.subject.tellings if restate else point.subject.names
            if not wording or (restate and point.subject.kind == "thing"):
                return "\0"
            text, person = self._phrase(wording[language], point.person, language)
            asks.append(Point(point.subject, person))
            return text

        joint = grammar.expand(
            "{ and | and |, and | and also | as well as }" if language == "en" else "{和|、|还有|跟}"
        )
        slots = {
            "target": lambda: joint.join(map(phrase, points)),
            "fact": lambda: phrase(points[0], restate=True) if points[0].subject else "\0",
        }
        while True:
            asks.clear()
            text = grammar.expand("$asking", slots)
            if asks and "\0" not in text:
                return Lesson(text, "forget", asks=tuple(asks))

    def _telling(self, subject: Subject, person: Kin, other: Subject) -> Lesson:
        """Returns the subject as the user tells it, alone or with another, or as the assistant repeats it."""
        (language, grammar), style = self._language(), self._rng.random()
        text, who = self._phrase(subject.tellings[language], person, language)
        tells, about = [Point(subject, who)], (who.relation,) if who and subject.kind != "thing" else ()
        if style < 0.2:
            more, whose = self._phrase(other.tellings[language], person, language)
            tells.append(Point(other, whose))
            if who and whose:
                more = re.sub(r"^(?:I |我(?![的家]))" if who is SELF else _opening(text, more), "", more)
            text += (
                grammar.expand("{ and |, and |, | but }" if language == "en" else "{，|，还|，而且}") + more
            )
        elif style < 0.27 and who is SELF:
            return Lesson(re.sub(r"^(?:I |I'm |my |我的?)", "", text), tells=(Point(subject, None),))
        elif style < 0.32:
            text, who = self._phrase(subject.names[language], person, language)
            text = grammar.expand("$aboutit", {"target": lambda: said_back(text)})
            return Lesson(text, tells=(Point(subject, who),))
        elif style < 0.45:
            return Lesson(grammar.expand("$echo", {"fact": lambda: said_back(text)}), tells=tuple(tells))
        label = "secret" if any(at.subject and at.subject.kind in _CREDENTIALS for at in tells) else ""
        return Lesson(grammar.expand("$telling", {"fact": lambda: text}), label, about, tells=tuple(tells))

    def _mention(self, subject: Subject) -> Lesson:
        """Returns a sentence that has the subject's words, and tells nothing of it."""
        language, grammar = self._language()
        noun = re.sub(r"^(?:my |the |我的)", "", grammar.expand(subject.names[language]))
        if subject.kind == "thing":  # Whatever is said of a thing at hand is named by it.
            noun = grammar.expand("$object")
        elif is_personal(noun):
            noun = subject.variant[language] or subject.kind
        return Lesson(grammar.expand("$mention", {"noun": lambda: noun}), "")

    def _beside(self, subject: Subject) -> Lesson:
        """Returns a sentence that tells something else of the thing whose number or name is the subject."""
        language, grammar = self._language()
        return Lesson(grammar.expand("$beside", {"noun": lambda: subject.variant[language]}), "")

    def _whole(self, person: Kin) -> Lesson:
        language, grammar = self._language()
        text = grammar.expand("$whole", {"kin": lambda: grammar.expand(person.words[language])})
        return Lesson(text, "", (person.relation, ""), tells=(Point(None, person),))

    def _restated(self, said: Lesson) -> Lesson:
        """Returns a request for a sentence of an episode, which restates it or names what it begins with."""
        grammar, subject = self._grammars["zh" if is_chinese(said.text) else "en"], _SUBJECT.match(said.text)
        if subject and self._rng.random() < 0.8:
            text = grammar.expand("$naming", {"target": lambda: subject[0].lower()})
        else:
            text = grammar.expand("$restating", {"fact": lambda: said.text})
        return Lesson(text, source=said.text, thread=said.thread)

    def _drawn(self, name: str) -> Lesson:
        language, grammar = self._language()

        def phrase(*, told: bool) -> str:
            kind = self._rng.choice([each for each in self._kinds if not told or each not in _CREDENTIALS])
            subject = self._rng.choice([each for each in self._subjects if each.kind == kind])
            if told and not subject.tellings:
                return phrase(told=True)
            person = self._rng.choice(self._kin) if self._rng.random() < 0.15 else SELF
            return self._phrase((subject.tellings if told else subject.names)[language], person, language)[0]

        def fact() -> str:
            said = self._rng.choice(self._rng.choice(self._episodes))
            fits = said.may_tell and said.label == "" and is_chinese(said.text) == (language == "zh")
            return said.text.rstrip(".。") if fits else phrase(told=True)

        slots = {"target": lambda: phrase(told=False), "other": lambda: phrase(told=False), "fact": fact}
        label = _TEACHES.get(name, name)
        return Lesson(
            grammar.expand(f"${name}", slots), label, ("",) * (name == "nobody"), is_candidate=False
        )


def _opening(one: str, other: str) -> str:
    """Returns a pattern for the person with whom both clauses begin."""
    return (
        r"^(?:my (?:\w+ )??\w+|[A-Z]\w+) (?=\w+s\b)"
        if one.isascii() and other.isascii()
        else "^我.{1,2}?(?=[在有对是住])"
    )


def _some(lessons: Sequence[Lesson], most: int, rng: random.Random) -> list[Lesson]:
    return rng.sample(lessons, min(most, len(lessons)))
