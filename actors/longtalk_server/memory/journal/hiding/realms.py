"""Follows scenes and talk off the record from message to message, and marks secrets."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from longtalk_server.domain.events import Message, body
from longtalk_server.domain.hides import Place, Resolution, hide_id
from longtalk_server.domain.readings import OffRecord, Reading, Statement
from longtalk_server.domain.spans import Span
from longtalk_server.memory.journal.hiding.echoes import pieces_of
from longtalk_server.memory.journal.hiding.frames import is_bare
from longtalk_server.memory.journal.hiding.options import MOST_SENTENCE_CHARS
from longtalk_server.memory.journal.hiding.past import Naming
from longtalk_server.text.clauses import clauses
from longtalk_server.text.quantities import long_numbers
from longtalk_server.text.secrets import has_secret, names_credential
from longtalk_server.text.terms import content_words, is_small_talk

FOLLOW_UP_MESSAGES = 5
"""So soon after a claim, a reply repeats it if it shares one word. Later the reader decides."""
MOST_CONFIDED, MOST_JUDGED = 8, 32
"""Later messages are searched for so many claims, and the reader judges so many sentences for each."""
_FROM_NOW = "off_record", "off_record_on"


def in_realms(message: Message, reading: Reading, before: Reading | None) -> Reading:
    """Completes what the reader made of a message, given the reading of the message that it follows.

    Within a scene, a request about memory is a character's line, and loses its intent.
    """
    in_scene = bool(before and before.in_scene) if message.fiction is None else message.fiction
    statements = list[Statement]()
    for said in reading.statements:
        in_scene = message.fiction or said.intent == "fiction" or (in_scene and said.intent != "reality")
        if in_scene:
            statements.append(replace(said, realm="fiction", intent=""))
        else:
            statements += _apart(said) if said.intent == "secret" or has_secret(said.text) else [said]
    held = before.off_record if before else None
    off_record = _off_record(message, statements, held) if message.role == "user" else held
    confided = before.confided if before else ()
    if off_record and message.role == "user" and not _is_only_reply_covered(message, statements, off_record):
        claims = (each for each in _covered(message, statements, off_record) if not is_bare(each))
        told = (each.span for each in claims if each.intent or not each.surely("ask", "task", "chat"))
        confided = (*confided, *((off_record.request, span) for span in told))[-MOST_CONFIDED:]
    if _looks_back(statements) and before and before.parent is not None:
        confided = (*confided, (message.id, Span(before.parent, 0, MOST_SENTENCE_CHARS)))
    return replace(
        reading, statements=tuple(statements), in_scene=in_scene, off_record=off_record, confided=confided
    )


def as_note(reading: Reading) -> Reading:
    """What Remember stored is taken at its word: it opens no scene, and asks for nothing."""
    said = (each if each.intent == "secret" else replace(each, intent="") for each in reading.statements)
    return replace(reading, statements=tuple(said))


def off_the_record(
    session: str,
    message: Message,
    reading: Reading,
    load: Callable[[Collection[int]], Mapping[int, Message]],
    named: Naming,
) -> Iterator[Resolution]:
    """Yields the message's part of each hide: all that it says off the record, or else what it repeats.

    A fact that the user tells again is on the record. `load` reads earlier messages of the session.
    """

    def part(request: str, spans: Iterable[Span]) -> Resolution:
        places = tuple(Place(session, span) for span in spans)
        return Resolution(hide_id("off_record", request), "off_record", places, session, request)

    if (held := reading.off_record) and not _is_only_reply_covered(message, reading.statements, held):
        covered = _covered(message, reading.statements, held)
        start = covered[0].span.start if len(covered) < len(reading.statements) else 0
        yield part(held.request, [Span(message.seq, start, len(body(message)))])
    elif reading.confided:
        texts = {seq: each.text for seq, each in load({span.seq for _, span in reading.confided}).items()}
        retold = [each.span for each in reading.statements if each.by_user and each.lasts]
        others = (pair for pair in pieces_of(message) if not any(map(pair[0].overlaps, retold)))
        pieces = [(span, text, content_words(text)) for span, text in others]
        for request, told in reading.confided:
            words = content_words(claim := texts.get(told.seq, "")[told.start : told.end])
            if near := [(span, text) for span, text, own in pieces if own & words][:MOST_JUDGED]:
                is_close = message.role != "user" and message.seq - told.seq <= FOLLOW_UP_MESSAGES
                verdicts = near if is_close else named(f"Forget that {claim}", [text for _, text in near])
                if repeated := [span for (span, _), ranges in zip(near, verdicts, strict=True) if ranges]:
                    yield part(request, repeated)


def _apart(said: Statement) -> list[Statement]:
    """Marks a secret. In "I'm allergic to latex and my PIN is 4410", the allergy stays a fact of its own."""
    offset, claims = said.span.start, list[Statement]()
    for start, end in clauses(said.text):
        text, span = said.text[start:end], Span(said.span.seq, offset + start, offset + end)
        is_secret = has_secret(text) or names_credential(text) or bool(long_numbers(text))
        claims.append(replace(said, span=span, text=text, realm="secret" if is_secret else ""))
    # Unless one claim plainly holds the value, any of them may.
    is_parted = said.intent in ("", "secret") and any(
        has_secret(each.text) or long_numbers(each.text) for each in claims
    )
    return claims if is_parted else [replace(said, realm="secret")]


def _covered(message: Message, said: Sequence[Statement], held: OffRecord) -> Sequence[Statement]:
    """What comes before a request stays on the record, unless the request can mean nothing else."""
    asking = (at for at, each in enumerate(said) if each.intent in _FROM_NOW)
    opening = next(asking, 0) if held.request == message.id else 0
    return said[opening:] if _tells(said[opening:]) else said


def _off_record(message: Message, said: list[Statement], held: OffRecord | None) -> OffRecord | None:
    intents = {each.intent for each in said}
    if "on_record" in intents:
        return None
    if held and held.until == "further notice":
        return held
    if "off_record_on" in intents:
        return OffRecord(message.id, "further notice")
    if "off_record" in intents:
        return OffRecord(message.id, "reply" if _tells(said) else "next reply")
    if held and held.until == "next reply":
        return replace(held, until="reply")
    return OffRecord(message.id, "reply") if _looks_back(said) else None


def _looks_back(said: Sequence[Statement]) -> bool:
    return any(each.intent == "off_record_last" for each in said)


def _is_only_reply_covered(message: Message, said: Sequence[Statement], held: OffRecord) -> bool:
    """After "that was off the record", the rest of the message is on it. The resolver covers the past."""
    return held.request == message.id and not any(each.intent in _FROM_NOW for each in said)


def _tells(said: Sequence[Statement]) -> bool:
    return not all(is_bare(each) or is_small_talk(each.text) for each in said)
