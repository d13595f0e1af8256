"""Tells what each sentence of a message does. docs/models.md is its model card.

People mostly give a rule with its reason, and the act is then that of the reason. So the appraiser can make a
rule of a sentence too. A request to forget is read again with the sentence beside it, which may name its
target or show that it is about the work.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress, pairwise, zip_longest

import numpy as np

from longtalk_server.domain.events import Message, body
from longtalk_server.domain.readings import (
    ACTS,
    CHANGES,
    FORGETTING,
    LASTING,
    SURE,
    WEIGHTY,
    InContext,
    Reading,
    Statement,
)
from longtalk_server.domain.spans import Span
from longtalk_server.domain.vectors import Vectors
from longtalk_server.text.clauses import clauses, stretches
from longtalk_server.text.cues import may_ask_to_hide, names_a_party
from longtalk_server.text.sentences import is_question
from longtalk_server.tracker.appraiser import Appraisal, Appraiser
from longtalk_server.tracker.classifier import Classifier, decide, is_close
from longtalk_server.tracker.context import Sentence
from longtalk_server.tracker.naming import named_ranges
from longtalk_server.tracker.passes import Passes
from longtalk_server.tracker.requests import Stretch, may_set_aside
from longtalk_server.tracker.screener import Screening
from longtalk_server.tracker.segments import Bounds, after_lead_in, segment

AT_ONCE = 16
"""So many messages' sentences are encoded together."""
NAMED_AT_ONCE = 256
MAY_BIND, BINDS = 0.1, 0.5
"""From these of the appraiser's probabilities, a sentence is read in pieces too, and becomes a rule."""
MATERIAL_GOES_ON, ENCLOSED = 0.1, 0.05
"""After material in its paragraph, or amid it, a sentence is material too from these probabilities."""

LEANS = 0.2
"""This is low, since a proposal that is quoted needlessly costs only its tokens."""

TOPIC_STEP = 4
"""A topic's codes are multiples of this. They then pack into under four bits, and a cosine moves by 0.01."""

_HARMLESS = np.array([act not in (*CHANGES, "paste") for act in ACTS])
_PASTE, _FORGET, _END = map(ACTS.index, ("paste", "forget", "end"))
_Classify = Callable[[list[Bounds]], tuple[Vectors, ...]]


class Reader:
    """Classifies sentences by their act, importance and topic. It is safe to call from several threads."""

    def __init__(self, passes: Passes) -> None:
        self._passes, self._classifier, self._appraiser = passes, Classifier(), Appraiser()

    def read(self, messages: Sequence[InContext]) -> list[Reading]:
        readings = []
        for start in range(0, len(messages), AT_ONCE):
            batch = [(before, each, _bounds(each)) for before, each in messages[start : start + AT_ONCE]]
            said = [each for _, message, bounds in batch for each in _sentences(message, bounds)]
            self._passes.vectors(said)
            self._passes.screen([each.text for each in said if each.by_user])
            readings += [self._read(*each) for each in batch]
        return readings

    def named(self, request: str, sentences: Sequence[str]) -> list[list[Bounds]]:
        """Returns, for each sentence, the ranges of characters that a request to forget certainly names."""
        screener = self._passes.screener
        (asked,) = screener.encode([request])
        batches = (sentences[at : at + NAMED_AT_ONCE] for at in range(0, len(sentences), NAMED_AT_ONCE))
        return [named_ranges(screener, asked, told) for batch in batches for told in screener.encode(batch)]

    def vector(self, text: str) -> Vectors:
        return self._passes.read([text])[0].vector

    def classify(self, sentences: Sequence[Sentence]) -> tuple[Vectors, Vectors, Vectors]:
        """Returns each sentence's probabilities of the acts, its importance, and its topic."""
        chances, importance, topics = self._classifier.classify(sentences, self._passes.vectors(sentences))
        own = [at for at, sentence in enumerate(sentences) if sentence.by_user]
        if is_close(chances[own]) and not all(self._passes.deserve_reading(sentences)):
            # A guessed context moves the probabilities a little, which must not decide what is kept.
            vectors = np.array([each.vector for each in self._passes.read([s.text for s in sentences])])
            chances, importance, topics = self._classifier.classify(sentences, vectors)
        for at, screening in zip(own, self._passes.screen([sentences[at].text for at in own]), strict=True):
            chances[at] = _screened(chances[at], screening)
        return chances, importance, topics

    def _screen(self, text: str) -> Screening:
        return self._passes.screen([text])[0]

    def _read(self, before: Message | None, message: Message, bounds: list[Bounds]) -> Reading:
        if not any(deserving := self._passes.deserve_reading(_sentences(message, bounds))):
            return Reading(message.seq, message.parent)
        said = self._statements(before, message, bounds)
        if message.role == "user":
            return Reading(message.seq, message.parent, tuple(map(self._appraised, said)))
        said = [*compress(said, deserving)]
        kept = tuple(each for each in said if each.surely("offer", "result"))
        found = {each.span: self._appraise(each.text) for each in said}
        commitments = tuple(span for span, each in found.items() if each.commits >= 0.5 > each.declines)
        refusals = tuple(span for span, each in found.items() if each.declines >= 0.5)
        return Reading(message.seq, message.parent, kept, commitments=commitments, refusals=refusals)

    def _appraise(self, text: str) -> Appraisal:
        return self._appraiser.appraise(text, self.vector(text))

    def _appraise_all(self, texts: Sequence[str]) -> list[Appraisal]:
        return [*map(self._appraiser.appraise, texts, (each.vector for each in self._passes.read(texts)))]

    def _appraised(self, said: Statement) -> Statement:
        found = self._appraise(said.text)
        if _may_bind(said, found) and (binds := self._binds(said.text, found.binds)) >= BINDS:
            confidence = max(binds, said.confidence if said.lasts else SURE)
            said = replace(said, act="rule", confidence=round(confidence, 2))
        term = "" if found.term == "passing" and self._holds_lasting_harm(said.text) else found.term
        return replace(said, tells=round(found.tells, 2), leans=found.leans >= LEANS, term=term)

    def _binds(self, text: str, whole: float) -> float:
        """A long reason drowns the rule in the whole, and a piece alone could be the term of one task."""
        pieces = stretches(text) if MAY_BIND <= whole < SURE else []
        return (whole + max([whole, *(each.binds for each in self._appraise_all(pieces))])) / 2

    def _holds_lasting_harm(self, text: str) -> bool:
        """In "I have a pacemaker and I fly on Friday", the flight must not take the pacemaker with it."""
        claims = [text[start:end] for start, end in clauses(text)]
        found = self._appraise_all(claims) if len(claims) > 1 else []
        lasting = [claim for claim, each in zip(claims, found, strict=False) if each.term != "passing"]
        return any(self.classify([Sentence(each, True, True, True)])[1][0] >= WEIGHTY for each in lasting)

    def _statements(self, before: Message | None, message: Message, bounds: list[Bounds]) -> list[Statement]:
        text, by_user = message.text, message.role == "user"
        context = _sentences(before, _bounds(before)[-1:]) if before and before.role != message.role else []

        def classify(bounds: list[Bounds]) -> tuple[Vectors, ...]:
            return tuple(
                rows[len(context) :] for rows in self.classify(context + _sentences(message, bounds))
            )

        parts, uncut = [after_lead_in(text, whole) for whole in bounds], set(bounds)
        if by_user and any(len(each) > 1 for each in parts):
            cut = [piece for each in parts for piece in each]
            pasted = dict(zip(cut, classify(cut)[0][:, _PASTE] >= 0.5, strict=True))
            kept = (each if pasted[each[-1]] else [whole] for whole, each in zip(bounds, parts, strict=True))
            bounds = [piece for each in kept for piece in each]

        statements = _as_statements(message, bounds, classify(bounds), uncut)
        return self._with_requests(message, statements, classify, uncut) if by_user else statements

    def _with_requests(
        self, message: Message, statements: list[Statement], classify: _Classify, uncut: set[Bounds]
    ) -> list[Statement]:
        """Cuts the sentences anew where that sets a request about memory apart, and gives each its intent."""
        text = message.text
        if len(bounds := self._requests_joined(text, statements)) < len(statements):
            statements = _as_statements(message, bounds, classify(bounds), uncut)
        screened = [self._screen_before(text, *pair) for pair in zip_longest(statements, statements[1:])]
        pieces = [
            (Stretch(said.span.start + part.start, said.span.start + part.end, part.role), whole)
            for said, whole in zip(statements, screened, strict=True)
            for part in whole.parts or [Stretch(0, len(said.text), "request")]
        ]
        if len(pieces) > len(statements):
            bounds = [(part.start, part.end) for part, _ in pieces]
            statements = _as_statements(message, bounds, classify(bounds), uncut)
        return [self._with_intent(said, *piece) for said, piece in zip(statements, pieces, strict=True)]

    def _requests_joined(self, text: str, statements: Sequence[Statement]) -> list[Bounds]:
        """In "I regret telling you my salary. Forget that", one sentence names what the other asks for."""
        bounds = [(each.span.start, each.span.end) for each in statements]
        for at in reversed(range(len(statements) - 1)):
            first, second = statements[at : at + 2]
            both = bounds[at][0], bounds[at + 1][1]
            if (
                (first.act == "forget" or may_ask_to_hide(second.text))
                and not any(each.lasts or each.act == "paste" for each in (first, second))
                and not self._screen(first.text).intent
                and self._screen(second.text).intent in ("", "forget_last")
                and self._screen(text[slice(*both)]).intent == "forget"
            ):
                bounds[at : at + 2] = [both]
        return bounds

    def _screen_before(self, text: str, said: Statement, following: Statement | None) -> Screening:
        """What follows can show that a request is about the work: "Forget the budget. Let's go all out"."""
        alone = Screening() if said.act == "paste" else self._screen(said.text)
        if alone.intent != "forget":
            return alone
        if may_set_aside(said.text, alone.parts, following):
            return Screening(forgets=alone.forgets, about=alone.about)
        if following is None or names_a_party(said.text):
            return alone
        both = self._screen(text[said.span.start : following.span.end])
        is_unmoved = both.intent or both.is_foreign or both.forgets >= SURE or following.act == "paste"
        return alone if is_unmoved else Screening(about=alone.about)

    def _with_intent(self, said: Statement, part: Stretch, whole: Screening) -> Statement:
        """A request keeps the intent of its whole sentence. What stands beside it is screened on its own."""
        if said.act == "paste" and part.role == "other":
            return said
        found = whole if part.role == "request" else self._screen(said.text)
        if found.intent in FORGETTING:
            said = replace(said, act="forget", confidence=round(found.forgets, 2))
        elif part.role == "replacement" and not said.lasts:
            said = replace(said, act="revise", confidence=round(whole.forgets, 2))
        about = (
            self._subject_of_change(said.text) if said.act in CHANGES and not found.intent else found.about
        )
        return replace(said, intent=found.intent or ("secret" if self._is_secret(said) else ""), about=about)

    def _is_secret(self, said: Statement) -> bool:
        """This is asked last, so it decides no request. A doubtful one must still stand in the journal."""
        return said.act not in ("paste", "forget") and self._passes.read([said.text])[0].tells_secret

    def _subject_of_change(self, text: str) -> str:
        """A subject of its own keeps a change from what was just said, so "make it $450" must not get one."""
        (found,) = self._passes.screen_fully([text])
        return "" if found.about == "self" and found.own < 0.5 else found.about


def _may_bind(said: Statement, found: Appraisal) -> bool:
    """The classifier gives a sentence one act, which is mostly that of the reason and not of the rule."""
    is_taken = said.act in ("rule", "paste", "forget") or said.surely("ask", *CHANGES)
    return not (is_taken or found.term == "job" or said.intent or is_question(said.text))


def _as_statements(
    message: Message, bounds: list[Bounds], rows: tuple[Vectors, ...], uncut: set[Bounds]
) -> list[Statement]:
    text, by_user = message.text, message.role == "user"
    statements, introduced = list[Statement](), False
    goes_on = [
        chances[_PASTE] >= 0.5 and "\n" not in text[end:start]
        for ((_, end), (start, _)), chances in zip(pairwise(bounds), rows[0][1:], strict=True)
    ]
    for (start, end), is_enclosed, chances, importance, topic in zip(
        bounds, [*goes_on, False], *rows, strict=True
    ):
        act, confidence = decide(chances)
        last = statements[-1] if statements else None
        in_material = last and last.act == "paste" and "\n\n" not in text[last.span.end : start]
        # What a lead-in such as "translate this:" introduces runs to the end of its paragraph.
        introduced = bool(introduced and in_material) or (act == "paste" and (start, end) not in uncut)
        acted_on = act in LASTING or act == "forget"
        least = ENCLOSED if is_enclosed else MATERIAL_GOES_ON
        if (in_material and chances[_PASTE] >= least) or (introduced and acted_on):
            act, confidence = "paste", max(float(chances[_PASTE]), SURE)
        statements.append(
            Statement(
                span=Span(message.seq, start, end),
                text=text[start:end],
                speaker=message.name or message.role,
                by_user=by_user,
                when=message.when,
                act=act,
                confidence=round(confidence, 2),
                importance=round(float(importance), 2),
                topic=quantised(topic),
            )
        )
    return statements


def _screened(chances: Vectors, screening: Screening) -> Vectors:
    """Lets the screener decide on the act `forget`. What it refuses goes to acts that change nothing."""
    refused = [_FORGET, _END] if screening.is_foreign else [_FORGET]
    kept = chances.copy()
    kept[refused] = 0
    kept[_HARMLESS] *= 1 + chances[refused].sum() / chances[_HARMLESS].sum()
    if screening.forgets >= SURE and chances[_PASTE] < 0.5:
        kept *= 1 - screening.forgets
        kept[_FORGET], kept[_PASTE] = screening.forgets, chances[_PASTE]
    return kept


def quantised(topic: Vectors) -> bytes:
    return (np.round(topic * 127 / TOPIC_STEP) * TOPIC_STEP).clip(-127, 127).astype(np.int8).tobytes()


def _bounds(message: Message) -> list[Bounds]:
    spoken = message.role in ("user", "assistant") and body(message)
    return segment(message.text, by_user=message.role == "user") if spoken else []


def _sentences(message: Message, bounds: Sequence[Bounds]) -> list[Sentence]:
    text, ends = message.text, [0, *(end for _, end in bounds)]
    return [
        Sentence(text[start:end], message.role == "user", not at, not at or "\n" in text[ends[at] : start])
        for at, (start, end) in enumerate(bounds)
    ]
