"""The commands that show what a session remembers, and why."""

from collections.abc import Iterable
from typing import Annotated

import typer
from google.protobuf.json_format import MessageToJson
from google.protobuf.message import Message
from rich.console import Console
from rich.table import Table

from longtalk.cli.common import Address, SessionId, UserId, connect
from longtalk.v1 import longtalk_pb2 as pb

AsJson = Annotated[bool, typer.Option("--json", help="Print the server's whole answer, as JSON.")]

_NEWEST_TRIPLES = 20
_LIVELIEST_ENTITIES = 8
_out = Console(markup=False, highlight=False, emoji=False)


def memory(
    session_id: SessionId, address: Address = None, user_id: UserId = "", as_json: AsJson = False
) -> None:
    """Show what each tier of a session's memory holds."""
    with connect(address) as client:
        held = client.session(session_id, user_id=user_id).memory()
    if as_json:
        return _print_json(held)
    _out.print(f"Window: {len(held.window_message_ids):,} messages. Archive: {held.archive_chunks:,} chunks.")
    _print_focus(held.focus)
    liveliest = ((e.text, e.kind, f"{e.activity:.2f}") for e in held.entities[:_LIVELIEST_ENTITIES])
    _table("Liveliest entities", ["Entity", "Kind", "Activity"], liveliest)
    _table("Pins", ["Text", "Id"], ((pin.text, pin.id) for pin in held.pins))
    _table("Constraints", ["Rule", "Since", "Before"], (_slot(slot)[1:] for slot in held.constraints))
    _table("Slots", ["Name", "Value", "Since", "Before"], map(_slot, held.slots))
    _table("Summary", ["Speaker", "Line"], ((line.speaker, line.text) for line in held.summary))
    triples = held.triples[-_NEWEST_TRIPLES:]
    _table("Newest triples", ["Name", "Value", "Speaker"], ((_name(t), t.value, t.speaker) for t in triples))
    if overflow := [f"{count} {kind}" for kind, count in held.overflow.items() if count]:
        _out.print(
            f"No room in the prompt's head for {', '.join(overflow)}. They can still be recalled.",
            style="yellow",
        )
    return None


def explain(
    session_id: SessionId,
    address: Address = None,
    user_id: UserId = "",
    reply_id: Annotated[str, typer.Option("--reply", metavar="ID", help="By default, the newest.")] = "",
    message_id: Annotated[
        str, typer.Option("--message", metavar="ID", help="Say why it was or was not there.")
    ] = "",
    as_json: AsJson = False,
) -> None:
    """Show the prompt behind a reply, and what was considered for it."""
    with connect(address) as client:
        why = client.session(session_id, user_id=user_id).explain(reply_id, message_id=message_id)
    if as_json:
        return _print_json(why)
    if why.verdict:
        return _out.print(why.verdict)
    _print_focus(why.focus)
    _table("Prompt", ["Role", "Content"], ((message.role, message.content) for message in why.prompt))
    _table(
        "Tokens", ["Tier", "Tokens"], ((tier, f"{tokens:,}") for tier, tokens in sorted(why.tokens.items()))
    )
    rows = (
        (f"{c.score:.2f}", "yes" if c.recalled else "no", c.tier, c.reason, c.text[:200])
        for c in why.candidates
    )
    return _table("Candidates", ["Score", "Recalled", "Tier", "Reason", "Text"], rows)


def audit(
    session_id: SessionId,
    address: Address = None,
    user_id: UserId = "",
    samples: Annotated[
        int, typer.Option(metavar="N", min=1, help="How many of the user's messages to check.")
    ] = 20,
    seed: Annotated[int, typer.Option(metavar="N", min=0, max=2**31 - 1, help="Chooses the sample.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Check a session's memory against its own messages."""
    with connect(address) as client:
        report = client.session(session_id, user_id=user_id).audit(samples=samples, seed=seed)
    if as_json:
        return _print_json(report)
    _out.print(f"Summary lines without support: {len(report.unsupported_lines)} of {report.summary_lines}")
    _out.print(f"Exact values in no slot or triple: {len(report.missed_slots)}")
    _out.print(
        f"Sampled messages that a search finds: {report.recall_hits} of {len(report.sampled_message_ids)}"
    )
    _table("Unsupported", ["Line"], ((line.text,) for line in report.unsupported_lines))
    _table(
        "Missed",
        ["Statement", "Message"],
        ((missed.text, missed.message_id) for missed in report.missed_slots),
    )
    return _table("Not found", ["Message"], ((message_id,) for message_id in report.unrecalled_message_ids))


def _print_focus(levels: Iterable[str]) -> None:
    _table("Focus", ["Level", "On"], zip(("question", "method", "detail"), levels, strict=False))


def _name(fact: pb.Fact) -> str:
    return f"{fact.entity} {fact.attribute}".strip()


def _slot(slot: pb.Slot) -> tuple[str, ...]:
    return (
        _name(slot.current),
        slot.current.value,
        slot.current.date,
        "; ".join(old.value for old in slot.superseded),
    )


def _table(title: str, columns: list[str], rows: Iterable[tuple[str, ...]]) -> None:
    table = Table(title=title, title_justify="left", title_style="bold", box=None, header_style="dim")
    for column in columns:
        table.add_column(column, overflow="fold")
    for row in rows:
        table.add_row(*row)
    if table.rows:
        _out.print("", table)


def _print_json(response: Message) -> None:
    print(MessageToJson(response, preserving_proto_field_name=True, ensure_ascii=False))
