"""An audit as one HTML page without scripts. It is built as a tree, so no text can become markup."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element, SubElement, tostring

from longtalk.v1 import longtalk_pb2 as pb

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_STYLE = """
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif }
body { max-width: 70rem; margin: 2rem auto; padding: 0 1rem }
h3 { margin: 2.5rem 0 0; overflow-wrap: anywhere }
table { width: 100%; table-layout: fixed; border-collapse: collapse; margin: 1rem 0 }
th, td { text-align: left; vertical-align: top; padding: .4rem .6rem; border-bottom: 1px solid #8884 }
td { white-space: pre-wrap; overflow-wrap: anywhere }
small { display: block; opacity: .65 }
"""
_KINDS = {"slot": "Slot", "constraint": "Constraint", "line": "Journal line"}

Cell = tuple[str, str]
"""A text, and a note in small print."""


@dataclass(frozen=True, slots=True)
class SessionAudit:
    session: pb.SessionInfo
    report: pb.AuditResponse

    @property
    def title(self) -> str:
        user = f" of {self.session.user_id}" if self.session.user_id else ""
        return f"{self.session.session_id}{user}"


def totals(audits: Sequence[SessionAudit]) -> list[str]:
    reports = [each.report for each in audits]
    lines = [check for report in reports for check in report.checks if check.kind == "line"]
    slots = [check for report in reports for check in report.checks if check.kind != "line"]
    turns, found = sum(len(each.turns) for each in reports), sum(each.recall_hits for each in reports)
    return [
        f"Turns sampled: {turns:,}, from {len(reports):,} of the sessions",
        f"Slots and constraints in doubt: {sum(bool(each.doubt) for each in slots):,} of {len(slots):,}",
        f"Journal lines without support: {sum(bool(each.doubt) for each in lines):,} of {len(lines):,}",
        f"Exact values in no slot or triple: {sum(len(each.missed_slots) for each in reports):,}",
        f"Sampled messages that a search finds: {found:,} of {turns:,}",
    ]


def page(audits: Sequence[SessionAudit], scope: str) -> str:
    html = Element("html", lang="en")
    head, body = SubElement(html, "head"), SubElement(html, "body")
    SubElement(head, "meta", charset="utf-8")
    SubElement(head, "meta", {"http-equiv": "Content-Security-Policy", "content": _POLICY})
    _add(head, "title", f"Longtalk audit: {scope}")
    _add(head, "style", _STYLE)
    _add(body, "h1", "Longtalk audit")
    _add(body, "p", scope)
    summary = SubElement(body, "ul")
    for line in totals(audits):
        _add(summary, "li", line)
    _add(body, "h2", "To look at")
    if findings := [((each.title, ""), *row) for each in audits for row in _findings(each.report)]:
        _table(body, ["Session", "What", "Why", "Source"], findings)
    else:
        _add(body, "p", "The checks found nothing." if audits else "No turn lies in this span.")
    if audits:
        _add(body, "h2", "The sample")
        _add(body, "p", "The checks compare words, and not meanings. Read each slot beside its source.")
    for each in audits:
        _add(body, "h3", f"Session {each.title}")
        held = (check for check in each.report.checks if check.kind != "line")
        _table(body, ["Held", "Source"], (((c.text, _KINDS[c.kind]), _source(c)) for c in held))
        _table(body, ["User", "Reply", "The journal keeps"], _turns(each.report))
    return f"<!doctype html>\n{tostring(html, encoding='unicode', method='html')}\n"


def _findings(report: pb.AuditResponse) -> Iterator[tuple[Cell, Cell, Cell]]:
    for check in report.checks:
        if check.doubt:
            yield (check.text, _KINDS[check.kind]), (check.doubt, ""), _source(check)
    for missed in report.missed_slots:
        yield (missed.text, "Value"), ("No slot or triple holds it.", ""), ("", missed.message_id)
    for turn in report.turns:
        if turn.message_id in report.unrecalled_message_ids:
            why = "A search for a few of its words does not find it."
            yield (turn.text, "Message"), (why, ""), ("", turn.message_id)


def _turns(report: pb.AuditResponse) -> Iterator[tuple[Cell, Cell, Cell]]:
    lines = [check for check in report.checks if check.kind == "line"]
    for turn in report.turns:
        kept = (line.text for line in lines if {turn.message_id, turn.reply_id} & set(line.message_ids))
        said = f"{turn.time[:16].replace('T', ' ')}, {turn.message_id}"
        yield (turn.text, said), (turn.reply, turn.reply_id), ("\n".join(kept), "")


def _source(check: pb.SourceCheck) -> Cell:
    return check.quotation, ", ".join(check.message_ids)


def _table(parent: Element, columns: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    """Adds nothing if there are no rows."""
    table = Element("table")
    heading = SubElement(table, "tr")
    for column in columns:
        _add(heading, "th", column)
    for cells in rows:
        row = SubElement(table, "tr")
        for text, note in cells:
            _add(_add(row, "td", text), "small", note)
    if len(table) > 1:
        parent.append(table)


def _add(parent: Element, tag: str, text: str) -> Element:
    child = SubElement(parent, tag)
    child.text = text
    return child
