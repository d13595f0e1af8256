"""A trace that gave each passage's grounds only as text still opens, with those grounds."""

from longtalk_server.memory.views.explain import cause_of, matches_of
from longtalk_server.store.database import pack
from longtalk_server.store.traces import unpack_trace


def test_a_trace_of_an_earlier_release_keeps_its_causes_and_matches():
    def record(reason):
        return {"span": {"seq": 3, "start": 0, "end": 9}, "tier": "archive", "score": 1.5, "reason": reason}

    recalled = [record("keywords 0.81, phrase 0.20"), record("goes with a match")]
    trace = unpack_trace(pack({"recalled": recalled, "candidates": [record("no room left; meaning 0.40")]}))
    assert [(cause_of(each), matches_of(each)) for each in (*trace.recalled, *trace.candidates)] == [
        ("", [("shares words with the question", 0.81), ("shares a phrase with the question", 0.2)]),
        ("", [("revises or answers a passage that matches", 0)]),
        ("no room was left for recall", [("is near the question in meaning", 0.4)]),
    ]
