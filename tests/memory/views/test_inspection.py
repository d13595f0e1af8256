"""What memory shows of itself."""

from dataclasses import replace

from longtalk_server.memory.views.audit import audit
from memory.talk import Talk


def test_an_audit_reports_altered_lines_and_missed_values():
    talk = Talk()
    talk.say("We plan to survey 14 glaciers in Norway.")
    aside = talk.say("Haha, my cousin once ate 9 pancakes.")
    talk.compact()
    clean = audit(talk.memory)
    assert (clean.summary_lines, clean.unsupported, clean.recall_hits) == (1, (), 2)
    assert [missed.seq for missed in clean.missed_slots] == [aside]

    forged = replace(talk.tiers().summary[0], text="We plan to survey 41 glaciers.", kind="summary")
    talk.memory.digest = replace(talk.memory.digest, summary=(forged,))
    assert audit(talk.memory).unsupported == (forged,)
