"""Resolves a request to exact spans, once. A wrong removal costs far more than a missed one.

So a request in chat reaches only what its own speaker told before it, and only what the reader is certain
that it names. If that is nothing, the request stays in the prompt's head, where the model can honour it.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from heapq import nlargest
from itertools import chain, islice

from longtalk_server.domain.events import Message, is_step, words_of
from longtalk_server.domain.hides import HideKind, Place, Resolution, by_event, hide_id
from longtalk_server.domain.readings import FORGETTING, Reading, Statement
from longtalk_server.memory.journal.hiding.echoes import Echoes, HiddenWords, pieces_of
from longtalk_server.memory.journal.hiding.frames import is_bare, restated_in, subject_of
from longtalk_server.memory.journal.hiding.options import (
    BY_TOPIC,
    MOST_SENTENCE_CHARS,
    NEWEST,
    Option,
    Sharing,
    Sieve,
    named_among,
    options_in,
)
from longtalk_server.memory.journal.hiding.past import Logged, Past
from longtalk_server.memory.journal.linking import topic_of
from longtalk_server.text.entities import find_mentions
from longtalk_server.text.terms import content_words, is_small_talk, squeeze

_SEVERAL = re.compile(r"\b(?:and|or|plus)\b|[,，、&和与跟]|还有|以及")


def asked_ids(message: Message, reading: Reading) -> dict[HideKind, str]:
    """Returns the ids of the hides that `resolve` would give, without the work."""
    intents = {said.intent for said in reading.statements}
    kinds: dict[HideKind, bool] = {
        "forget": not intents.isdisjoint(FORGETTING),
        "off_record": "off_record_last" in intents,
    }
    return {kind: hide_id(kind, message.id) for kind, is_asked in kinds.items() if is_asked}


def resolve(session: str, message: Message, reading: Reading, past: Past) -> Iterator[Resolution]:
    """Yields what the message's requests about earlier words come to."""
    request, said = _Request(session, message, reading, past), reading.statements
    if forgetting := [each for each in said if each.intent in FORGETTING]:
        places = {place for each in forgetting for place in request.forgotten(each)}
        yield Resolution(hide_id("forget", message.id), "forget", tuple(sorted(places)), session, message.id)
    if last := next((each for each in said if each.intent == "off_record_last"), None):
        places = {*request.just_told(last), Place(session, last.span)}
        openers = {place.span.seq for place in places}
        exchanges = (each for each in past.walk(session) if each.opener in openers)
        places.update(each.whole for each in exchanges if each.event.seq not in openers)
        name = hide_id("off_record", message.id)
        yield Resolution(name, "off_record", tuple(sorted(places)), session, message.id)


def with_echoes(
    told: Collection[Place], past: Past, wording: str, request: Logged | None = None
) -> set[Place]:
    """Returns the places, and those where anything but a user's message repeats them.

    `wording` is the request in words, by which the reader judges a sentence that merely shares a word.
    """
    hidden = _words_at(told, past)
    echoes = Echoes(chain.from_iterable(hidden.values()))
    answered = {key: {word for words in own for word in words.own} for key, own in hidden.items()}
    kept = {key: own[0].kept for key, own in hidden.items() if own[0].kept}
    if request:
        answered[request.session, request.event.seq] = echoes.words
        kept.pop((request.session, request.event.seq), None)
    places, doubtful = set(told), Sharing(echoes.words)
    any_word, any_value = Sieve(echoes.words | echoes.values), Sieve(echoes.values)
    for each in past.walk():
        event, text = each.event, words_of(each.event)
        if isinstance(event, Message) and event.role == "user":
            continue
        opener = each.session, -1 if each.opener is None else each.opener
        words, is_tools = answered.get(opener), isinstance(event, Message) and is_step(event)
        if words is None and not is_tools:
            doubtful.add(each)
            valued = options_in(each) if any_value.held_by(text) else ()
            places.update(option.place for option in valued if echoes.has_value(option.text))
        elif any_word.held_by(text):
            places.update(
                Place(each.session, span)
                for span in echoes.within(event, words or set(), kept.get(opener, set()))
            )
            if opener in kept and not is_tools:
                doubtful.add(each)
    return places.union(named_among(doubtful.options(), wording, past.named))


@dataclass(frozen=True, slots=True)
class _Request:
    session: str
    message: Message
    reading: Reading
    past: Past

    def forgotten(self, asking: Statement) -> set[Place]:
        """The request's own subject is hidden too, since it may restate the fact."""
        following = next((each for each in self.reading.statements if each.span > asking.span), None)
        own = [Place(self.session, span) for span in restated_in(asking, following)]
        if asking.intent == "forget_all":
            return {*own, *self._before(asking), *self._everything()}
        if asking.intent == "forget_last":
            named = self.just_told(asking)
            told = self.past.at(self.session, {span.seq for _, span in named})
            wording = "Forget that " + " ".join(words_of(told[s.seq])[s.start : s.end] for _, s in named)
        else:
            named, wording = self._named(asking), asking.text
        request = Logged(self.session, self.message)
        return (
            with_echoes({*own, *named}, self.past, wording[:MOST_SENTENCE_CHARS], request) if named else set()
        )

    def just_told(self, asking: Statement) -> list[Place]:
        """Returns what the message told before the request, or else the speaker's message before it."""
        before = (each for each in self.reading.statements if each.span < asking.span and not is_bare(each))
        if any(each.lasts or each.realm or each.act in ("ask", "task") for each in before):
            return self._before(asking)
        earlier = {each.seq: each for each in self.past.log(self.session) if isinstance(each, Message)}
        message: Message | None = self.message
        while message and message.parent is not None:
            if (
                (message := earlier.get(message.parent))
                and self._is_own(message)
                and not is_small_talk(message.text)
            ):
                return [Place(self.session, span) for span, _ in pieces_of(message)]
        return []

    def _named(self, asking: Statement) -> list[Place]:
        """Also returns the speaker's other sentences that hold a number or an id from the named ones."""
        span, earlier = subject_of(asking), list(filter(self._was_told, self.past.walk()))
        subject = self.message.text[span.start : span.end]
        sharing = Sharing(content_words(subject))
        for each in earlier:
            sharing.add(each)
        newest = nlargest(NEWEST, earlier, key=lambda each: (each.event.received, each.event.seq))
        before = options_in(Logged(self.session, self.message))
        options = [
            *self._closest(asking, {(each.session, each.event.seq) for each in earlier}),
            *sharing.options(),
            *islice(chain.from_iterable(map(options_in, newest)), NEWEST),
            *(each for each in before if each.place.span.end <= asking.span.start),
        ]
        named = _with_the_value(subject, named_among(options, asking.text, self.past.named), options)
        hidden = _words_at(named, self.past)
        echoes = Echoes(chain.from_iterable(hidden.values()))
        sieve, others = Sieve(echoes.values), (e for e in earlier if (e.session, e.event.seq) not in hidden)
        valued = (
            option for each in others if sieve.held_by(words_of(each.event)) for option in options_in(each)
        )
        return [*named, *(option.place for option in valued if echoes.has_value(option.text, alone=True))]

    def _closest(self, asking: Statement, messages: Collection[tuple[str, int]]) -> list[Option]:
        """Returns the sentences of those messages that last, and lie closest to the request in topic."""
        lasting = (
            (session, said)
            for session in self.past.sessions
            for reading in self.past.read(session)
            for said in reading.statements
            if (session, reading.seq) in messages and (said.lasts or said.realm == "secret")
        )
        topic = topic_of(asking)
        closest = nlargest(BY_TOPIC, lasting, key=lambda pair: float(topic_of(pair[1]) @ topic))
        return [Option(Place(session, said.span), said.text) for session, said in closest]

    def _everything(self) -> Iterator[Place]:
        """A caller's pins and slots are of the user too, unless the speaker is one of several."""
        told = set[tuple[str, int]]()
        for each in self.past.walk():
            if self._was_told(each):
                told.add((each.session, each.event.seq))
            if isinstance(each.event, Message):
                is_wanted = (each.session, each.opener) in told
            else:
                is_wanted = not self.message.name and self._is_earlier(each)
            if is_wanted and words_of(each.event):
                yield each.whole

    def _before(self, asking: Statement) -> list[Place]:
        return [Place(self.session, each.span) for each in self.reading.statements if each.span < asking.span]

    def _was_told(self, each: Logged) -> bool:
        """Whether it is a message of the speaker's from before the request."""
        return isinstance(each.event, Message) and self._is_own(each.event) and self._is_earlier(each)

    def _is_own(self, message: Message) -> bool:
        return message.role == "user" and message.name == self.message.name

    def _is_earlier(self, each: Logged) -> bool:
        """A request that claims no time of its own comes after all that was stored before it."""
        event, request = each.event, self.message
        if each.session == self.session:
            return event.seq < request.seq
        when = event.when if isinstance(event, Message) else event.received
        return when <= request.when or (request.time is None and event.received <= request.received)


def _with_the_value(subject: str, named: list[Place], options: Sequence[Option]) -> list[Place]:
    """A request that gives one thing's value, as "that I worked at Halvard" does, spares other values."""
    values = [squeeze(each.text) for each in find_mentions(f"that {subject}") if each.kind != "term"]
    holding = [each.place for each in options if any(value in squeeze(each.text) for value in values)]
    exact = [
        p for p in named if any(p.session == session and span.covers(p.span) for session, span in holding)
    ]
    return exact if exact and not _SEVERAL.search(subject) else named


def _words_at(places: Collection[Place], past: Past) -> dict[tuple[str, int], list[HiddenWords]]:
    """Returns the hidden words of each event, by its session and seq."""
    return {
        (session, seq): HiddenWords.of(event, spans[seq])
        for session, spans in by_event(places).items()
        for seq, event in past.at(session, spans).items()
    }
