"""The command that follows a tenant's changes."""

import json
from contextlib import closing
from itertools import islice
from typing import Annotated

import typer

from longtalk.cli.common import Address, connect
from longtalk.cli.display import print_json
from longtalk.v1 import longtalk_pb2 as pb


def watch(
    cursor: Annotated[str, typer.Option(metavar="CURSOR", help="Go on after the change that had it.")] = "",
    from_now: Annotated[bool, typer.Option("--from-now", help="Skip what has changed so far.")] = False,
    count: Annotated[int | None, typer.Option(metavar="N", min=1, help="Stop after so many changes.")] = None,
    address: Address = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print each change as a line of JSON.")] = False,
) -> None:
    """Print the changes of slots and constraints, and the hides and erasures, until Ctrl-C.

    A line has the cursor, the user, the session, the kind of change and what it says.
    """
    with connect(address) as client, closing(client.watch(cursor, from_now=from_now)) as changes:
        for change in islice(changes, count):
            if as_json:
                print_json(change, indent=None)
            else:
                place = change.cursor, change.user_id or "-", change.session_id or "-"
                print(*place, change.WhichOneof("change"), _told(change), sep="\t", flush=True)


def _told(change: pb.Change) -> str:
    match change.WhichOneof("change"):
        case "slot":
            return _standing(change.slot)
        case "constraint":
            return _standing(change.constraint)
        case "hide":
            return f"{change.hide.hide_id} {change.hide.kind}{', undone' if change.hide.undone else ''}"
        case "erasure":
            target = pb.EraseTarget.Name(change.erasure.target).removeprefix("ERASE_TARGET_").lower()
            return f"{'notes: ' if change.erasure.notes else ''}{target} {change.erasure.message_id}".strip()
    return ""


def _standing(slot: pb.SlotChange) -> str:
    """Values are quoted, so that none can break its line."""
    name = f"{slot.entity} {slot.attribute}".strip()
    label = slot.id if name in ("", slot.id) else f"{slot.id} {name}"
    if not slot.HasField("current"):
        return f"{label} is gone"
    current, requested = (json.dumps(f.value, ensure_ascii=False) for f in (slot.current, slot.requested))
    asked = f", asked for: {requested}" if slot.HasField("requested") else ""
    return f"{label} = {current} ({slot.current.source}){asked}"
