"""Shows what memory holds, and why a prompt was what it was. All calls block."""

from collections.abc import Iterable

import msgspec

from longtalk.v1 import longtalk_pb2 as pb
from longtalk_server.contracts.coordinator import Finished
from longtalk_server.domain.chat import described, with_urls
from longtalk_server.domain.events import Message
from longtalk_server.domain.spans import NOTES
from longtalk_server.errors import InvalidError, NotFoundError
from longtalk_server.gateway.rpc import inbound, outbound
from longtalk_server.memory.audit import Audit
from longtalk_server.memory.facts.ledger import Fact
from longtalk_server.memory.focus.discourse import Entity
from longtalk_server.memory.inspection import Slot, Tiers, explain_message
from longtalk_server.memory.prompt.render import render
from longtalk_server.memory.prompt.snapshot import Considered, left_in_tail
from longtalk_server.memory.summary.pyramid import SummaryLine
from longtalk_server.store import Store
from longtalk_server.store.sessions import Scope, Session

_MOST_TRIPLES = 1000


class _Citer:
    """Turns seqs into the ids by which callers know messages."""

    def __init__(self, store: Store, key: str, seqs: Iterable[int]) -> None:
        self._ids = store.log.ids(key, set(seqs))

    def ids(self, seqs: Iterable[int]) -> list[str]:
        return [self._ids[seq] for seq in seqs if seq in self._ids]

    def fact(self, fact: Fact) -> pb.Fact:
        return pb.Fact(
            kind=fact.kind,
            entity=fact.entity,
            attribute=fact.attribute,
            value=fact.value,
            speaker=fact.speaker,
            date=fact.day.isoformat(),
            confidence=fact.confidence,
            message_ids=self.ids(fact.sources),
        )

    def slot(self, slot: Slot) -> pb.Slot:
        return pb.Slot(current=self.fact(slot.current), superseded=map(self.fact, slot.history))

    def line(self, line: SummaryLine) -> pb.SummaryLine:
        return pb.SummaryLine(text=line.text, speaker=line.speaker, message_ids=self.ids(line.sources))


def memory(store: Store, scope: Scope, tiers: Tiers) -> pb.GetMemoryResponse:
    triples = tiers.triples[-_MOST_TRIPLES:]
    slots = [fact for slot in tiers.constraints + tiers.slots for fact in (slot.current, *slot.history)]
    cited: list[Fact | SummaryLine | Entity] = [*slots, *triples, *tiers.summary, *tiers.entities]
    pinned = [seq for pin in tiers.pins for seq in (pin.seq, pin.message) if seq is not None]
    seqs = [*tiers.window, *pinned, *(seq for each in cited for seq in each.sources)]
    cite = _Citer(store, store.sessions.require(scope).key, seqs)
    return pb.GetMemoryResponse(
        window_message_ids=cite.ids(tiers.window),
        pins=[
            pb.ActivePin(
                id="".join(cite.ids([pin.seq])),
                text=pin.text,
                message_id="" if pin.message is None else "".join(cite.ids([pin.message])),
            )
            for pin in tiers.pins
        ],
        constraints=map(cite.slot, tiers.constraints),
        slots=map(cite.slot, tiers.slots),
        summary=map(cite.line, tiers.summary),
        triples=map(cite.fact, triples),
        archive_chunks=tiers.chunks,
        overflow=tiers.overflow,
        focus=tiers.focus,
        entities=[
            pb.Entity(text=e.text, kind=e.kind, activity=e.activity, message_ids=cite.ids(e.sources))
            for e in tiers.entities
        ],
    )


def audit(store: Store, scope: Scope, report: Audit) -> pb.AuditResponse:
    seqs = [*report.sampled, *(seq for line in report.unsupported for seq in line.sources)]
    cite = _Citer(store, store.sessions.require(scope).key, seqs)
    return pb.AuditResponse(
        sampled_message_ids=cite.ids(report.sampled),
        summary_lines=report.summary_lines,
        unsupported_lines=map(cite.line, report.unsupported),
        missed_slots=[
            pb.MissedSlot(message_id="".join(cite.ids([missed.seq])), text=missed.text)
            for missed in report.missed_slots
        ],
        recall_hits=report.recall_hits,
        unrecalled_message_ids=cite.ids(report.recall_misses),
    )


def explain(store: Store, tenant: str, request: pb.ExplainRequest, *, sees: bool) -> pb.ExplainResponse:
    """Renders the prompt from the parts that were stored with the reply. Nothing is ranked again."""
    session = store.sessions.require(inbound.scope(tenant, request))
    key = session.key
    reply = _reply(store, session, inbound.identifier("reply_id", request.reply_id))
    provenance = store.derived.provenance(key, reply.seq)
    snapshot = provenance and store.derived.snapshot(key, provenance.trace.snapshot)
    if not (provenance and snapshot):
        raise NotFoundError(
            "That reply has no record of its prompt: it was imported, or the record expired or was erased."
        )
    trace, path = provenance.trace, store.log.path(key, reply.parent)
    tail = list(store.log.messages(key, path, after=snapshot.through))
    traces = store.derived.traces(key, after=snapshot.through, through=reply.seq - 1)
    traces = {seq: earlier for seq, earlier in traces.items() if seq in path}
    verdict, outcome = "", store.requests.outcome(key, reply.seq)
    if request.message_id:
        seq = store.log.message(key, inbound.identifier("message_id", request.message_id)).seq
        off_path = "Not in the prompt: it came later, or lies on another branch."
        earlier = left_in_tail(tail, traces, snapshot)
        verdict = explain_message(seq, snapshot, earlier, trace) if seq in path else off_path
    considered = [(record, True) for record in trace.recalled] + [
        (record, False) for record in trace.candidates
    ]
    sources = store.log.messages_at(key, {record.span.seq for record, _ in considered if not record.session})
    prompt = render(snapshot, provenance.instructions, tail, traces, trace)
    urls = store.images.urls(tenant, [image.url for each in prompt for image in each.images if sees])
    return pb.ExplainResponse(
        reply_id=reply.id,
        prompt=[
            outbound.prompt_message(with_urls(each, urls) if sees else described(each)) for each in prompt
        ],
        snapshot_version=snapshot.version,
        tokens=trace.tokens,
        candidates=[
            _candidate(record, recalled, None if record.session else sources.get(record.span.seq))
            for record, recalled in considered
        ],
        verdict=verdict,
        focus=trace.focus,
        finished=outbound.finished_turn(msgspec.json.decode(outcome, type=Finished)) if outcome else None,
    )


def _reply(store: Store, session: Session, reply_id: str) -> Message:
    if reply_id:
        reply = store.log.message(session.key, reply_id)
        if reply.role != "assistant":
            raise InvalidError("reply_id names a message that is not the assistant's.")
        return reply
    path = store.log.path(session.key, session.head)
    for message in store.log.messages(session.key, path, newest_first=True):
        if message.role == "assistant":
            return message
    raise NotFoundError("The session has no reply yet.")


def _candidate(record: Considered, recalled: bool, source: Message | None) -> pb.Candidate:
    span = record.span
    return pb.Candidate(
        message_id=source.id if source else "",
        other_session_id="(notes)" if record.session == NOTES else record.session,
        text=source.text[span.start : span.end] if source and span.start >= 0 else "",
        tier=record.tier,
        score=record.score,
        recalled=recalled,
        reason=record.reason,
    )
