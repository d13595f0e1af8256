"""What a session's memory holds, and what is left of the text that was erased from it."""

import asyncio

from longtalk_server.domain.chat import Json
from longtalk_server.domain.events import Correction, Message, Pin, body
from longtalk_server.domain.readings import Statement
from longtalk_server.domain.spans import NOTES
from longtalk_server.gateway.inspector.views.where import Where, number, numbers
from longtalk_server.gateway.rpc.service import Service
from longtalk_server.memory.facts.ledger import Fact
from longtalk_server.memory.views.tiers import Slot
from longtalk_server.store import Store

MOST_FACTS = 1000
_ECHO_CHARS = 400


async def tiers(service: Service, where: Where) -> Json:
    """Its lists begin with the newest or the worthiest, except for the summary."""
    scope = where.scope()
    held = await service.coordinator.tiers(scope)
    omitted = await service.coordinator.omitted_pins(scope) if held.pins else ()  # It builds a snapshot.
    session = await asyncio.to_thread(service.store.sessions.require, scope)
    ids = await asyncio.to_thread(service.store.log.ids, session.key, [pin.seq for pin in held.pins])
    return {
        "window": numbers(held.window),
        "focus": held.focus,
        "overflow": held.overflow,
        "pins": [
            {
                "id": ids[pin.seq],
                "text": pin.text[:_ECHO_CHARS],
                "sources": [] if pin.message is None else [number(pin.message)],
                "isOmitted": pin.seq in omitted,
            }
            for pin in reversed(held.pins)
        ],
        "threads": [
            {"said": list(map(_statement, thread.said)), "isEnded": thread.is_ended}
            for thread in held.threads
        ],
        "slots": list(map(_slot, held.slots[::-1][:MOST_FACTS])),
        "constraints": list(map(_slot, held.constraints[::-1][:MOST_FACTS])),
        "summary": [
            {"text": line.text, "speaker": line.speaker, "sources": numbers(line.sources)}
            for line in held.summary
        ],
        "entities": [{"text": e.text, "kind": e.kind, "sources": numbers(e.sources)} for e in held.entities],
        "triples": list(map(_fact, held.triples[::-1][:MOST_FACTS])),
    }


def echoes(store: Store, where: Where) -> Json:
    """Lists what still repeats anything that was erased from the session. It blocks."""
    key = store.sessions.require(where.scope()).key
    receipts, rows = list(store.log.erasures(key)), {}
    for receipt in reversed(receipts):
        for holder, echo_id, echo in store.erase.echoes(key, receipt):
            rows[echo_id] = _echo(echo) | {
                "id": echo_id,
                "session": "" if holder.session_id == NOTES else holder.session_id,
                "erased": number(receipt.message),
            }
    return {"rows": list(rows.values()), "unsearched": max((each.unsearched for each in receipts), default=0)}


def _echo(echo: Message | Pin | Correction) -> Json:
    match echo:
        case Message():
            text = body(echo) or echo.text or echo.reasoning
            return {"kind": echo.role, "number": number(echo.seq), "text": text[:_ECHO_CHARS]}
        case Pin():
            return {"kind": "pin", "text": echo.text[:_ECHO_CHARS]}
        case Correction():
            return {"kind": "slot", "text": f"{echo.entity} {echo.attribute}: {echo.value}"[:_ECHO_CHARS]}


def _statement(said: Statement) -> Json:
    return {"text": said.text, "act": said.act, "time": said.when, "sources": [number(said.span.seq)]}


def _slot(slot: Slot) -> Json:
    history, requested = list(map(_fact, reversed(slot.history))), slot.requested and _fact(slot.requested)
    return _fact(slot.current) | {"history": history, "requested": requested}


def _fact(fact: Fact) -> Json:
    named = {"entity": fact.entity, "attribute": fact.attribute, "value": fact.value}
    return named | {"time": fact.when, "sources": numbers(fact.sources)}
