"""Fills the operator's slots from what the user says, what they accept, and what tools have done."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from itertools import islice, product

from longtalk_server.domain.chat import ToolCall
from longtalk_server.domain.events import Correction, Message, body
from longtalk_server.domain.hides import without_marks
from longtalk_server.domain.readings import Act, Reading
from longtalk_server.domain.spans import Span
from longtalk_server.memory.facts import forms
from longtalk_server.memory.facts.bounds import Judged, with_bounds_settled
from longtalk_server.memory.facts.forms import Extent
from longtalk_server.memory.facts.ledger import Fact, Ledger, corrected, key_of
from longtalk_server.memory.facts.slots import SlotSpec
from longtalk_server.memory.facts.stances import Stance, chances
from longtalk_server.memory.facts.tools import values_from
from longtalk_server.memory.facts.wording import Contender, MessageWording, StanceFeatures, may_wish
from longtalk_server.text.concepts import Concepts
from longtalk_server.text.sentences import is_negated, prose
from longtalk_server.text.terms import content_words, width

DOUBT, LIKELY, SURE_STANCE, BEYOND_DOUBT = 0.45, 0.55, 0.78, 0.9
"""The chances from which the filler acts. The more harm a mistake does, the higher the one that it asks."""
_ALTERNATIVES = re.compile("不过|不如|要不|不然")
"""These bring in a choice, and negate nothing."""
_HEDGES: tuple[Act, ...] = "ask", "past", "else", "refuse"
MAY_OFFER = 0.2
"""An offer fills nothing until the user accepts it, so a slight chance is enough."""
MAY_ASK = 0.01
"""This only lets a bare amount be judged as an answer, so a slighter chance is enough."""
MARGIN = 0.2
"""Of two slots that claim the same words, one must lead by this much."""
MAX_CHARS = 2_000
MAX_PROPOSAL_SENTENCES = 12
"""A "yes" to a page of advice picks none of its values."""
MAX_VALUES, MAX_STRETCHES = 32, 800
_SHORT_WIDTH = 240
"""In a message so short, any figure may be part of an address."""
_ZONES = timedelta(hours=-12), timedelta(hours=14)

Judge = Callable[[Contender, Callable[[], StanceFeatures]], Mapping[Stance, float]]
"""Given a contender and a way to get its features, returns the probability of each stance."""


def _by_reader(contender: Contender, features: Callable[[], StanceFeatures]) -> Mapping[Stance, float]:
    return chances(features(), is_free=contender.is_free)


@dataclass(frozen=True, slots=True)
class SlotState:
    """What a path has settled, and what its next message may refer to without naming it."""

    through: int = -1
    facts: tuple[Fact, ...] = ()
    """Each slot's value, and any that was asked for since. Callers' values are not among them."""
    offered: tuple[Fact, ...] = ()
    asked: tuple[str, ...] = ()
    """The keys of the slots that the last reply asked for."""
    touched: tuple[str, ...] = ()
    """The keys of those that the user's last message changed."""
    options: tuple[tuple[str, int, tuple[str, ...]], ...] = ()
    """For a slot's key, the last reply that listed several of its values, and those."""
    calls: tuple[ToolCall, ...] = ()
    hinted: tuple[str, ...] = ()
    """The keys of the slots that the last reply may have asked for, in words that the schema lacks."""


@dataclass(frozen=True)
class SlotFiller:
    schema: tuple[SlotSpec, ...]
    concepts: Concepts
    judge: Judge = _by_reader

    def key(self, spec: SlotSpec) -> str:
        return key_of(spec.entity, spec.name, self.concepts)

    def spec_of(self, key: str) -> SlotSpec | None:
        return next((spec for spec in self.schema if self.key(spec) == key), None)

    @property
    def user_keys(self) -> list[str]:
        """The keys of the slots whose scope is the user."""
        return [self.key(spec) for spec in self.schema if spec.scope == "user"]

    def check_fits(self, entity: str, attribute: str, value: str) -> None:
        """Raises InvalidError if the schema has the slot, and the value does not fit it."""
        if spec := self.spec_of(key_of(entity, attribute, self.concepts)):
            forms.check_fits(value, spec)

    def corrected(self, correction: Correction) -> Fact:
        fact = corrected(correction, self.concepts)
        if spec := self.spec_of(fact.key):
            todays = [(correction.received + offset).date() for offset in _ZONES]
            words = forms.fitting(fact.value, spec) or ""
            return replace(fact, resolved=words and forms.resolve(words, spec, todays))
        return fact

    def fact(self, spec: SlotSpec, value: str, message: Message, bounds: Extent, confidence: float) -> Fact:
        """Returns the value as the message gives it. An empty one clears the slot."""
        todays = [(message.when + offset * (not message.has_zone)).date() for offset in _ZONES]
        return Fact(
            kind="slot",
            key=self.key(spec),
            entity=spec.entity,
            attribute=spec.name,
            value=value,
            resolved=value and forms.resolve(value, spec, todays),
            source="tool" if message.role == "tool" else "talk",
            span=Span(message.seq, *bounds),
            sources=(message.seq,),
            speaker=message.name or message.role,
            when=message.when,
            confidence=round(confidence, 2),
        )

    def step(self, state: SlotState, message: Message, reading: Reading) -> tuple[SlotState, list[Fact]]:
        """Takes in the path's next message. Returns the new state, and the facts that the message gave."""
        facts = list[Fact]()
        if self.schema and message.role == "tool":
            state, facts = self._from_tool(state, message)
        elif self.schema and message.role in ("user", "assistant") and not reading.in_scene:
            talk = _Talk(self, state, message, reading)
            state, facts = talk.by_user() if message.role == "user" else talk.by_assistant()
        return settled(replace(state, through=message.seq), facts), facts

    def _from_tool(self, state: SlotState, result: Message) -> tuple[SlotState, list[Fact]]:
        answered = (call for call in state.calls if result.tool_call_id in ("", call.id))
        if not (call := next(answered, None)):
            return state, []
        whole, values = (0, len(result.text)), values_from(call, result.text, self.schema)
        facts = [self.fact(spec, value, result, whole, 1) for spec, value in values if _is_plain(value)]
        return replace(state, calls=tuple(each for each in state.calls if each is not call)), facts


def settled(state: SlotState, facts: Sequence[Fact]) -> SlotState:
    return replace(state, facts=tuple(Ledger([*state.facts, *facts]).live())) if facts else state


class _Talk:
    """Reads one message of the user's or the assistant's."""

    def __init__(self, filler: SlotFiller, state: SlotState, message: Message, reading: Reading) -> None:
        self._filler, self._state, self._message, self._reading = filler, state, message, reading
        self._keys = {spec: filler.key(spec) for spec in filler.schema}
        self._held = {fact.key: fact for fact in sorted(state.facts, key=lambda fact: fact.span)}
        self._text = text = message.text[:MAX_CHARS] if body(message) else ""
        apart = [each.span for each in reading.statements if each.surely("paste") or each.intent]
        spans = (Span(message.seq, *bounds) for bounds in prose(text))
        self._sentences = [(each.start, each.end) for each in spans if not any(map(each.overlaps, apart))]
        self._values = list(islice(self._formed(), MAX_VALUES))
        self._wording = MessageWording(text, filler.schema, self._values)

    def by_user(self) -> tuple[SlotState, list[Fact]]:
        judged = self._judged([*self._values, *self._free_text(), *self._sentence_contenders()])
        judged = with_bounds_settled(judged, self._reading, self._filler.concepts)
        sure = [(each, odds) for each, odds in judged if odds["sets"] >= self._least_chance(each)]
        sure = [(each, odds) for each, odds in sure if not self._is_stray(each, odds["sets"])]
        taken = list(self._winners(sure, 0, "sets"))
        facts = {fact.key: fact for fact in (*self._clearing(judged, taken), *taken)}
        for offer in self._state.offered:
            spec = self._filler.spec_of(offer.key)
            if not spec or offer.key in facts:
                continue
            chance = self._accepts(spec, is_amended=bool(facts))
            if chance >= (SURE_STANCE if offer.confidence >= DOUBT else BEYOND_DOUBT):
                accepted = self._filler.fact(spec, offer.value, self._message, (0, 1), chance)
                facts[offer.key] = replace(accepted, sources=(*offer.sources, self._message.seq))
        state = replace(self._state, offered=(), asked=(), hinted=(), touched=tuple(facts), calls=())
        return state, [fact for fact in facts.values() if self._is_news(fact)]

    def by_assistant(self) -> tuple[SlotState, list[Fact]]:
        """A reply that confirms a value fills a slot. One that offers it leaves that to the user."""
        state = replace(self._state, calls=self._message.tool_calls)
        if not self._sentences:
            return state, []
        is_brief = len(self._sentences) <= MAX_PROPOSAL_SENTENCES
        judged = self._judged([*self._values, *self._free_text()]) if is_brief else []
        confirmed = [fact for fact in self._winners(judged, BEYOND_DOUBT, "sets") if self._completes(fact)]
        offered = tuple(self._winners(judged, MAY_OFFER, "offers", "sets"))
        asked, hinted = self._asked()
        state = replace(state, offered=offered, asked=asked, hinted=hinted, options=self._options())
        return state, list(filter(self._is_news, confirmed))

    def _is_stray(self, each: Contender, chance: float) -> bool:
        """Prices and refunds have a budget's form, so an amount needs a sign that it is the slot's."""
        key, state = self._keys[each.spec], self._state
        if each.spec.form != "money" or each.kind != "value":
            return False
        is_expected = key in (*state.asked, *(offer.key for offer in state.offered))
        if is_expected or self._wording.has_cue(each.spec, 0, len(self._text)):
            return False
        sentence = next(bounds for bounds in self._sentences if bounds[0] <= each.start < bounds[1])
        beside = self._wording.beside(each, sentence)
        if key in state.hinted and not content_words(beside):
            return False
        is_wish = may_wish(each.value, beside) or self._is_read_as(each, "task", "goal", "rule")
        return not is_wish or (chance < BEYOND_DOUBT and key not in self._held)

    def _least_chance(self, each: Contender) -> float:
        """A value needs less if it was asked for, has its slot's cue or pattern, or corrects another."""
        key, clause = self._keys[each.spec], self._wording.clause_before(each.start)
        if each.spec.pattern and key not in self._held and self._is_read_as(each, "ask"):
            return LIKELY  # To ask after an order is to name it.
        if self._is_read_as(each, *_HEDGES) or is_negated(_ALTERNATIVES.sub("", clause)):
            return BEYOND_DOUBT
        if key in self._held and self._is_read_as(each, "revise"):
            return DOUBT
        is_cued = self._wording.has_cue(each.spec, each.start - len(clause), each.start)
        return LIKELY if is_cued or each.spec.pattern or key in self._state.asked else SURE_STANCE

    def _is_read_as(self, each: Contender, *acts: Act) -> bool:
        """Whether the sentence reader is sure that the contender's sentence has one of those acts."""
        span = Span(self._message.seq, each.start, each.end)
        return any(said.surely(*acts) and said.span.overlaps(span) for said in self._reading.statements)

    def _formed(self) -> Iterator[Contender]:
        options = {key: values for key, _, values in self._state.options if self._message.role == "user"}
        for spec, key in self._keys.items():
            for start, end in forms.find(self._text, spec):
                words = self._text[start:end]
                yield Contender(
                    spec, "value", start, end, forms.resolve(words, spec, ()) if spec.values else words
                )
            for bounds, value in forms.picks(self._text, options.get(key, ())):
                yield Contender(spec, "pick", *bounds, value)
            if spec.form == "date" and key in self._held and self._message.role == "user":
                for bounds, day in forms.shifts(self._text, self._held[key].resolved):
                    yield Contender(spec, "shift", *bounds, day)

    def _free_text(self) -> Iterator[Contender]:
        """Free text has no form, so its possible stretches are tried, in the likeliest sentences first."""
        wording, state, text = self._wording, self._state, self._text
        is_short = self._message.role == "user" and width(text) <= _SHORT_WIDTH
        places = []
        for (start, end), (spec, key) in product(
            self._sentences[:MAX_PROPOSAL_SENTENCES], self._keys.items()
        ):
            if spec.form == "text" and _is_plain(text[start:end]):
                is_address = is_short and spec.is_address and any(map(str.isdigit, text[start:end]))
                signs = wording.has_cue(spec, start, end), key in (*state.asked, *state.touched), is_address
                places += [(signs, spec, start, end)] * any(signs)
        places.sort(key=lambda place: place[0], reverse=True)
        stretches = ((spec, a, b) for _, spec, start, end in places for a, b in wording.stretches(start, end))
        return (Contender(spec, "value", a, b, text[a:b]) for spec, a, b in islice(stretches, MAX_STRETCHES))

    def _sentence_contenders(self) -> Iterator[Contender]:
        for spec, key in self._keys.items():
            for bounds in self._sentences[:MAX_PROPOSAL_SENTENCES] if key in self._held else ():
                if self._wording.has_cue(spec, *bounds) or key in self._state.touched:
                    yield Contender(spec, "sentence", *bounds)

    def _judged(self, contenders: Sequence[Contender]) -> Judged:
        placed = ((each, bounds) for each in contenders for bounds in self._sentences)
        within = ((each, bounds) for each, bounds in placed if bounds[0] <= each.start < bounds[1])
        return [(each, self._judge(each, bounds)) for each, bounds in within]

    def _judge(self, contender: Contender, sentence: Extent, *more: str) -> Mapping[Stance, float]:
        state, key = self._state, self._keys[contender.spec]
        held = self._held.get(key)
        conditions = {
            "asked": key in state.asked,
            "other asked": bool(state.asked) and key not in state.asked,
            "touched": key in state.touched,
            "offered": any(offer.key == key for offer in state.offered),
            "held": bool(held and held.value),
            "repeats": bool(held and contender.value and held.value.casefold() == contender.value.casefold()),
            "has cues": bool(contender.spec.cues),
        }
        traits = self._message.role, *(name for name, holds in conditions.items() if holds), *more
        return self._filler.judge(contender, partial(self._wording.features, contender, sentence, traits))

    def _accepts(self, spec: SlotSpec, *, is_amended: bool) -> float:
        """Returns the chance that the message accepts the slot's offer."""
        if not self._sentences:
            return 0
        opening = Contender(spec, "answer", *self._sentences[0])
        return self._judge(opening, self._sentences[0], *["amended"] * is_amended)["sets"]

    def _winners(self, judged: Judged, least: float, *stances: Stance) -> Iterator[Fact]:
        """Yields each slot's surest value, unless another value or another slot's claim is nearly as sure."""
        claims = [
            (sum(odds[stance] for stance in stances), each)
            for each, odds in judged
            if each.kind != "sentence"
        ]
        claims = sorted((pair for pair in claims if pair[0] >= least), key=lambda pair: pair[0])
        surest = {each.spec: (chance, each) for chance, each in claims}
        for spec, (chance, best) in surest.items():
            rivals = (*surest.values(), *(pair for pair in claims if pair[1].spec == spec))
            if not any(other > chance - MARGIN and each.contests(best) for other, each in rivals):
                fact = self._fact(best, chance)
                listed = (seq for key, seq, _ in self._state.options if key == fact.key)
                yield replace(fact, sources=(*(listed if best.kind == "pick" else ()), *fact.sources))

    def _clearing(self, judged: Judged, taken: Collection[Fact]) -> Iterator[Fact]:
        """A slot is emptied if its value is refused, and also if another may have taken its place."""
        for each, odds in judged:
            if not (held := self._held.get(self._keys[each.spec])) or not held.value:
                continue
            if self._is_read_as(each, "ask"):
                continue
            span = Span(self._message.seq, each.start, each.end)
            if each.kind == "sentence":
                is_over = odds["clears"] >= BEYOND_DOUBT
            elif max(odds["clears"], odds["sets"]) < DOUBT or any(fact.span.overlaps(span) for fact in taken):
                continue
            elif self._fact(each, 1).restates(held):
                is_over = odds["clears"] >= DOUBT
            else:
                is_over = odds["sets"] >= DOUBT and not self._is_read_as(each, *_HEDGES)
            if is_over:
                yield replace(self._fact(each, odds["clears"]), value="", resolved="")

    def _fact(self, each: Contender, chance: float) -> Fact:
        return self._filler.fact(each.spec, each.value, self._message, (each.start, each.end), chance)

    def _completes(self, fact: Fact) -> bool:
        """What the user has just given stands in their words, unless the reply has those and more."""
        return fact.key not in self._state.touched or self._held.get(fact.key, fact).restates(fact)

    def _is_news(self, fact: Fact) -> bool:
        """The user's own words are always kept, since a caller may have set another value in between."""
        held = self._held.get(fact.key)
        return (self._message.role == "user" and len(fact.sources) == 1) or not (held and fact.restates(held))

    def _asked(self) -> Iterator[tuple[str, ...]]:
        """Yields the slots that a reply's end asks for, in a question or not, and then those that it may."""
        closing = [
            Contender(spec, "sentence", *bounds) for spec in self._keys for bounds in self._sentences[-2:]
        ]
        judged = self._judged(closing)
        for least in 0.5, MAY_ASK:
            yield tuple(dict.fromkeys(self._keys[at.spec] for at, odds in judged if odds["asks"] >= least))

    def _options(self) -> tuple[tuple[str, int, tuple[str, ...]], ...]:
        """A reply that goes over some of the options again, to compare them, leaves their order alone."""
        options = {key: (key, seq, values) for key, seq, values in self._state.options}
        for spec, key in self._keys.items():
            listed = tuple(dict.fromkeys(each.value for each in self._values if each.spec == spec))
            is_listing = len(listed) > 1 and (spec.values or "?" in self._text or "？" in self._text)
            is_numbered = re.search(r"\b2[.、)]", self._text)
            if is_listing and (is_numbered or key not in options or not set(listed) <= set(options[key][2])):
                options[key] = key, self._message.seq, listed
        return tuple(options.values())


def _is_plain(value: str) -> bool:
    """Whether no part of it is hidden."""
    return without_marks(value) == value
