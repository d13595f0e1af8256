"""Resolves a request to exact spans, once. A wrong removal costs far more than a missed one.

So a request in chat reaches only what its own speaker told before it, and only what the reader is certain
that it names. If that is nothing, the request stays in the prompt's head, where the model can honour it.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from heapq import nlargest

from longtalk_server.domain.events import Correction, Message, words_of
from longtalk_server.domain.hides import Place, Resolution, hide_id
from longtalk_server.domain.readings import FORGETTING, Reading, Statement
from longtalk_server.domain.spans import Span
from longtalk_server.memory.facts.linking import topic_of
from longtalk_server.memory.hiding.echoes import Echoes, HiddenWords, pieces_of
from longtalk_server.memory.hiding.frames import restated_in, subject_of
from longtalk_server.memory.hiding.past import Logged, Past, is_step
from longtalk_server.text.terms import content_words, squeeze

BY_WORDS, BY_TOPIC, NEWEST = 200, 64, 16
"""How many sentences the reader is shown: that share a word, that lie closest in topic, and the last said."""
MOST_SENTENCE_CHARS = 1_000


@dataclass(frozen=True, slots=True)
class _Option:
    """A sentence that a request may name."""

    place: Place
    text: str
    said_s: float


def asked_ids(message: Message, reading: Reading) -> list[str]:
    """Returns the ids of the hides that `resolve` would give, without the work."""
    intents = {said.intent for said in reading.statements}
    kinds = {"forget": not intents.isdisjoint(FORGETTING), "off_record": "off_record_last" in intents}
    return [hide_id(kind, message.id) for kind, is_asked in kinds.items() if is_asked]


def resolve(session: str, message: Message, reading: Reading, past: Past) -> Iterator[Resolution]:
    """Yields what the message's requests about earlier words come to."""
    request, said = _Request(Logged(session, message), message, reading, past), reading.statements
    if forgetting := [each for each in said if each.intent in FORGETTING]:
        places = {place for each in forgetting for place in request.forgotten(each)}
        yield Resolution(hide_id("forget", message.id), "forget", tuple(sorted(places)), session, message.id)
    if last := next((each for each in said if each.intent == "off_record_last"), None):
        told, whole = request.just_told(last), Span(message.seq, last.span.start, last.span.end)
        replies = _exchanges(past.walk(), {(place.session, place.span.seq) for place in told})
        places = {*told, *(_whole(each) for each in replies), Place(session, whole)}
        name = hide_id("off_record", message.id)
        yield Resolution(name, "off_record", tuple(sorted(places)), session, message.id)


def with_echoes(
    told: Collection[Place], past: Past, wording: str, request: Logged | None = None
) -> set[Place]:
    """Returns the places, and those where anything but a user's message repeats them.

    `wording` is the request in words, by which the reader judges a sentence that merely shares a word.
    """
    spans = defaultdict[tuple[str, int], list[Span]](list)
    for session, span in told:
        spans[session, span.seq].append(span)
    sources = (((each.session, each.event.seq), each.event) for each in past.walk())
    hidden = {key: HiddenWords.of(event, spans[key]) for key, event in sources if key in spans}
    echoes = Echoes(words for own in hidden.values() for words in own)
    answered = {key: {word for words in own for word in words.own} for key, own in hidden.items()}
    if request:
        answered[request.session, request.event.seq] = echoes.words
    places, doubtful, may_echo = set(told), list[_Option](), _prefilter(echoes.keys)
    for each in past.walk(request):
        event = each.event
        if (
            (isinstance(event, Message) and event.role == "user")
            or each.is_open
            or not may_echo(words_of(event))
        ):
            continue
        words = None if each.opener is None else answered.get((each.session, each.opener))
        if words is not None or (isinstance(event, Message) and is_step(event)):
            places.update(Place(each.session, span) for span in echoes.within(event, words or set()))
            continue
        places.update(option.place for option in _options(each) if echoes.has_value(option.text))
        doubtful += _options(each)
    return places | set(_named(past, wording, _sharing_most(doubtful, echoes.words)))


@dataclass(frozen=True, slots=True)
class _Request:
    logged: Logged
    message: Message
    reading: Reading
    past: Past

    def forgotten(self, asking: Statement) -> set[Place]:
        """The request's own subject is hidden too, since it may restate the fact."""
        following = next((each for each in self.reading.statements if each.span > asking.span), None)
        own = [Place(self.logged.session, span) for span in restated_in(asking, following)]
        if asking.intent == "forget_all":
            told = {(each.session, each.event.seq) for each in self._earlier()}
            return {*own, *self._before(asking), *self._everything(told)}
        if asking.intent == "forget_last":
            named = self.just_told(asking)
            wording = "Forget that " + " ".join(self._texts(named))[:MOST_SENTENCE_CHARS]
        else:
            named, wording = self._named(asking), asking.text
        return with_echoes({*own, *named}, self.past, wording, self.logged) if named else set()

    def just_told(self, asking: Statement) -> list[Place]:
        """Returns what the message told before the request, or else the speaker's message before it."""
        if any(each.lasts or each.realm for each in self.reading.statements if each.span < asking.span):
            return self._before(asking)
        session = self.logged.session
        earlier = {each.seq: each for each in self.past.log(session) if isinstance(each, Message)}
        message: Message | None = self.message
        while message and message.parent is not None:
            if (message := earlier.get(message.parent)) and self._is_own(message):
                return [Place(session, span) for span, _ in pieces_of(message)]
        return []

    def _named(self, asking: Statement) -> list[Place]:
        words = content_words(asking.text[slice(*_within(asking, subject_of(asking)))])
        may_share, sharing = _prefilter(words), list[_Option]()
        newest, times = list[Logged](), dict[tuple[str, int], float]()
        for each in self._earlier():
            times[each.session, each.event.seq] = each.event.received.timestamp()
            newest = nlargest(NEWEST, [each, *newest], key=lambda one: one.event.received)
            sharing += _options(each) if may_share(words_of(each.event)) else ()
        lasting = [
            (_Option(Place(session, said.span), said.text, times[session, said.span.seq]), said)
            for session in self.past.sessions
            for reading in self.past.read(session)
            for said in reading.statements
            if (session, reading.seq) in times and (said.lasts or said.realm == "secret")
        ]
        topic = topic_of(asking)
        closest = nlargest(BY_TOPIC, lasting, key=lambda pair: float(topic_of(pair[1]) @ topic))
        options = [
            *(option for option, _ in closest),
            *_sharing_most(sharing, words),
            *[option for each in newest for option in _options(each)][: 2 * NEWEST],
            *(each for each in _options(self.logged) if each.place.span.end <= asking.span.start),
        ]
        if not (named := _named(self.past, asking.text, options)):
            return []
        return [*named, *self._same_values(named)]

    def _same_values(self, named: Collection[Place]) -> Iterator[Place]:
        """Yields the speaker's other sentences that hold a number or an id from those that were named."""
        echoes = Echoes(HiddenWords.of_text(text) for text in self._texts(named))
        may_echo, whole = _prefilter(echoes.keys), {(session, span.seq) for session, span in named}
        for each in self._earlier():
            if (each.session, each.event.seq) not in whole and may_echo(words_of(each.event)):
                yield from (option.place for option in _options(each) if echoes.has_value(option.text))

    def _everything(self, told: Collection[tuple[str, int]]) -> Iterator[Place]:
        """A caller's pins and slots are of the user too, unless the speaker is one of several."""
        for each in self.past.walk(self.logged):
            if isinstance(each.event, Message):
                is_wanted = (each.session, each.opener) in told and not each.is_open
            else:
                is_wanted = not self.message.name and self._is_earlier(each)
            if is_wanted and words_of(each.event):
                yield _whole(each)

    def _texts(self, places: Collection[Place]) -> Iterator[str]:
        for session in {place.session for place in places}:
            wanted = {span.seq for name, span in places if name == session}
            texts = {each.seq: words_of(each) for each in self.past.log(session) if each.seq in wanted}
            yield from (
                texts[s.seq][s.start : s.end] for name, s in places if name == session and s.seq in texts
            )

    def _before(self, asking: Statement) -> list[Place]:
        return [
            Place(self.logged.session, each.span)
            for each in self.reading.statements
            if each.span < asking.span
        ]

    def _earlier(self) -> Iterator[Logged]:
        """Yields the speaker's messages from before the request."""
        for each in self.past.walk():
            if isinstance(each.event, Message) and self._is_own(each.event) and self._is_earlier(each):
                yield each

    def _is_own(self, message: Message) -> bool:
        return message.role == "user" and message.name == self.message.name

    def _is_earlier(self, each: Logged) -> bool:
        """A request that claims no time of its own comes after all that was stored before it."""
        event, request = each.event, self.message
        if each.session == self.logged.session:
            return event.seq < request.seq
        when = event.when if isinstance(event, Message) else event.received
        return when <= request.when or (request.time is None and event.received <= request.received)


def _options(each: Logged) -> Iterator[_Option]:
    """A slot's value is shown with its name."""
    event, said_s = each.event, each.event.received.timestamp()
    if isinstance(event, Correction) and event.value:
        yield _Option(_whole(each), f"{event.value} ({event.entity} {event.attribute})", said_s)
    else:
        yield from (_Option(Place(each.session, span), text, said_s) for span, text in pieces_of(event))


def _sharing_most(options: Iterable[_Option], words: Set[str]) -> list[_Option]:
    """Returns every copy of the texts that share the most words, and of those the newest."""
    copies = defaultdict[str, list[_Option]](list)
    for option in options:
        copies[squeeze(option.text)].append(option)
    ranked = ((len(content_words(each[0].text) & words), each[-1].said_s, each) for each in copies.values())
    best = nlargest(BY_WORDS, (row for row in ranked if row[0]), key=lambda row: row[:2])
    return [option for *_, each in best for option in each]


def _named(past: Past, wording: str, options: Sequence[_Option]) -> list[Place]:
    texts = list(dict.fromkeys(each.text for each in options if len(each.text) <= MOST_SENTENCE_CHARS))
    ranges = dict(zip(texts, past.named(wording, texts), strict=True)) if texts else {}
    places = (
        Place(session, Span(span.seq, span.start + start, min(span.start + end, span.end)))
        for each in options
        for session, span in [each.place]
        for start, end in ranges.get(each.text, ())
    )
    return [place for place in dict.fromkeys(places) if place.span.start < place.span.end]


def _prefilter(keys: Iterable[str]) -> Callable[[str], bool]:
    """Returns a test that passes over most texts without those terms, far faster than finding their terms.

    A stem begins its word, and a number's last digits stay together however it is grouped.
    """
    starts = {key[-2:] if key.isdigit() else key[:4].removesuffix("i") for key in keys}

    def may_hold(text: str) -> bool:
        text = text.casefold()
        return any(start in text for start in starts)

    return may_hold


def _exchanges(events: Iterable[Logged], openers: Collection[tuple[str, int]]) -> Iterator[Logged]:
    """Yields what followed those messages of the user's."""
    return (e for e in events if (e.session, e.opener) in openers and e.opener != e.event.seq)


def _whole(each: Logged) -> Place:
    return Place(each.session, Span(each.event.seq, 0, len(words_of(each.event))))


def _within(said: Statement, span: Span) -> tuple[int, int]:
    return span.start - said.span.start, span.end - said.span.start
