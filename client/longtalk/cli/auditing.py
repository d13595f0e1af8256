"""The command that checks memory against its sources, in one session or across a tenant's."""

import math
import random
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated

import typer

from longtalk.cli.audit_page import SessionAudit, page, totals
from longtalk.cli.common import (
    Address,
    AsJson,
    OptionalSessionId,
    Since,
    Timezone,
    Until,
    UserId,
    connect,
    fail,
    notes,
    span_of,
    zone_of,
)
from longtalk.cli.display import out, print_json, print_table
from longtalk.errors import NotFoundError
from longtalk.v1 import longtalk_pb2 as pb

_MOST_OF_SESSION = 200
_DAYS = 7


def audit(
    session_id: OptionalSessionId = None,
    address: Address = None,
    user_id: UserId = "",
    since: Since = None,
    until: Until = None,
    timezone: Timezone = "",
    samples: Annotated[
        int, typer.Option(metavar="N", min=1, help="How many of the users' messages to check.")
    ] = 20,
    seed: Annotated[int, typer.Option(metavar="N", min=0, max=2**31 - 1, help="Chooses the sample.")] = 0,
    file: Annotated[
        Path | None,
        typer.Option(
            "--out", metavar="FILE", help="The page. Without --session, audit-LASTDAY.html by default."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check memory against the messages that it rests on.

    Without --session, sample all of the tenant's sessions, or one user's, and write a page for a person to
    read. That covers the last seven days, unless you name others.
    """
    if session_id is None:
        until = until or datetime.now(zone_of(timezone))
        since = since or until - timedelta(_DAYS - 1)
        file = file or (None if as_json else Path(f"audit-{until.date()}.html"))
    start, end = span_of(since, until, timezone)
    with connect(address) as client:

        def check(session: pb.SessionInfo, count: int) -> SessionAudit:
            held = client.session(session.session_id, user_id=session.user_id)
            return SessionAudit(session, held.audit(samples=count, seed=seed, start_time=start, end_time=end))

        if session_id is None:
            # An imported message may be older than its session, so the span's end rules no session out.
            listed = client.sessions(user_id=user_id, all_users=not user_id, start_time=start)
            audits = _sample([each for each in listed if each.message_count], samples, seed, check)
        else:
            audits = [check(pb.SessionInfo(session_id=session_id, user_id=user_id), samples)]
    if file:
        days = " to ".join(str(day.date()) if day else "…" for day in (since, until))
        scope = [days] * bool(since or until) + [f"user {user_id}"] * bool(user_id) + [f"seed {seed}"]
        _write(file, page(audits, ", ".join(scope)))
    if as_json:
        for each in audits:
            print_json(each.report, indent=None if session_id is None else 2)
    elif session_id is None:
        print(*totals(audits), sep="\n")
    else:
        _print_report(audits[0].report)


def _sample(
    sessions: Sequence[pb.SessionInfo],
    samples: int,
    seed: int,
    check: Callable[[pb.SessionInfo, int], SessionAudit],
) -> list[SessionAudit]:
    """Spreads the sample evenly. What short sessions leave over goes to those that have more."""
    waiting = sorted({(each.user_id, each.session_id): each for each in sessions}.items())
    random.Random(seed).shuffle(waiting)
    audits = dict[tuple[str, str], SessionAudit]()
    while waiting and samples:
        this_round, waiting = waiting, []
        for at, (name, session) in enumerate(this_round):
            had = len(audits[name].report.turns) if name in audits else 0
            wanted = min(had + math.ceil(samples / (len(this_round) - at)), _MOST_OF_SESSION)
            if wanted == had:
                continue
            try:
                audits[name] = check(session, wanted)
            except NotFoundError:  # It was erased meanwhile.
                audits.pop(name, None)
                continue
            samples -= (got := len(audits[name].report.turns)) - had
            waiting += [(name, session)] * (got == wanted)
    return [audits[name] for name in sorted(audits) if audits[name].report.turns]


def _write(file: Path, text: str) -> None:
    try:
        file.write_text(text, encoding="utf-8")
    except OSError as error:
        fail(f"{file} cannot be written: {error.strerror}.")
    notes.print(f"The page is {file}. It quotes users, and no erasure reaches it.")


def _print_report(report: pb.AuditResponse) -> None:
    doubted = [check for check in report.checks if check.doubt and check.kind != "line"]
    out.print(f"Summary lines without support: {len(report.unsupported_lines)} of {report.summary_lines}")
    out.print(f"Exact values in no slot or triple: {len(report.missed_slots)}")
    out.print(
        f"Sampled messages that a search finds: {report.recall_hits} of {len(report.sampled_message_ids)}"
    )
    print_table("Unsupported", ["Line"], ((line.text,) for line in report.unsupported_lines))
    print_table("In doubt", ["Slot", "Why", "Source"], ((c.text, c.doubt, c.quotation) for c in doubted))
    print_table(
        "Missed", ["Statement", "Message"], ((each.text, each.message_id) for each in report.missed_slots)
    )
    print_table("Not found", ["Message"], ((message_id,) for message_id in report.unrecalled_message_ids))
