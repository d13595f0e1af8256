"""Stored traces: they refer to the log, and those of earlier releases still open."""

import random
from dataclasses import replace
from datetime import date

from longtalk_server.domain.spans import Span
from longtalk_server.memory.prompt.snapshot import Considered, Trace
from longtalk_server.memory.views.explain import cause_of, matches_of
from longtalk_server.store.database import pack
from longtalk_server.store.traces import FORMAT, pack_trace, unpack_traces
from stack import TENANT


def test_a_trace_of_an_earlier_release_keeps_its_causes_and_matches():
    def record(reason):
        return {"span": {"seq": 3, "start": 0, "end": 9}, "tier": "archive", "score": 1.5, "reason": reason}

    recalled = [record("keywords 0.81, phrase 0.20"), record("goes with a match")]
    body = pack({"recalled": recalled, "candidates": [record("no room left; meaning 0.40")]})
    trace = unpack_traces(None, "", [(4, "1 zlib", body)])[4]
    assert [(cause_of(each), matches_of(each)) for each in (*trace.recalled, *trace.candidates)] == [
        ("", [("shares words with the question", 0.81), ("shares a phrase with the question", 0.2)]),
        ("", [("revises or answers a passage that matches", 0)]),
        ("no room was left for recall", [("is near the question in meaning", 0.4)]),
    ]


async def test_a_quotation_is_stored_as_a_reference_and_comes_back_whole(stack):
    said = "".join(random.Random(0).choices("abcdefghij klmnop春夏秋冬", k=900))
    await stack.session().say(said)
    (key,) = stack.store.sessions.users_by_key(TENANT)
    record = Considered(Span(0, 100, 900), "archive", 1.5, matches=(("keywords", 0.3), ("told", -2)))
    quoting = Trace(text=f"user: {said[100:]}", recalled=(record,), day=date(2026, 1, 4))
    of_another = replace(quoting, recalled=(replace(quoting.recalled[0], session="other"),))
    with stack.store._engine.connect() as connection:
        short, long = (pack_trace(connection, key, each) for each in (quoting, of_another))
        rows = [(1, FORMAT, short), (2, FORMAT, long)]
        assert unpack_traces(connection, key, rows) == {1: quoting, 2: of_another}
    assert len(short) < len(long) / 4
