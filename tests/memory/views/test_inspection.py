"""What memory shows of itself."""

import json
from dataclasses import replace

from longtalk_server.domain.spans import Span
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


def test_an_audit_doubts_a_slot_that_its_source_does_not_bear_out():
    talk = Talk(slots=[{"name": "email", "type": "email"}, {"name": "address", "tools": ["ship.to"]}])
    talk.say("My email is ada@example.org.")
    talk.call("ship", json.dumps({"to": {"city": "上海", "street": "南京路9号"}}), '{"ok": true}')
    talk.answer()
    vague = talk.say("Actually, change my email to the work one instead.")

    def slots():
        return {each.text: each.doubt for each in audit(talk.memory).checks if each.kind == "slot"}

    assert slots().keys() == {"email: ada@example.org", "address: 上海, 南京路9号"}
    assert slots()["address: 上海, 南京路9号"] == ""
    email = talk.memory.ledger.newest("email")
    talk.memory.ledger.add(replace(email, value="eve@example.org", span=Span(vague, 0, 8), sources=(vague,)))
    assert slots()["email: eve@example.org"] == "Its source does not hold these words."
