"""Compaction, with and without a generative model."""

import json
import re

import msgspec
import pytest

from longtalk_server.memory.facts.slots import SlotSpec
from longtalk_server.memory.journal.compaction import Digest
from longtalk_server.memory.journal.writing import CompactionError
from memory.talk import Talk


def test_the_digest_stays_bounded_however_much_a_model_writes():
    def writer(prompt, max_tokens):
        said = re.findall(r"\[(\d+)\] assistant: (.*)", prompt[-1].content)
        return json.dumps({"summary": [{"messages": [int(seq)], "text": text} for seq, text in said]})

    talk, sizes = Talk(summarises=False, writer=writer), []
    for n in range(100, 400):
        talk.add("assistant", f"Gauge G{n} goes to site{n}.")
        if n % 50 == 49:
            sizes.append(len(msgspec.msgpack.encode(talk.compact().digest)))
    assert sizes[0] * 2 < sizes[-1] < 1.1 * sizes[2]


def test_digesting_again_changes_nothing():
    talk = Talk()
    talk.say("The budget is 4,000.")
    digest = talk.compact().digest
    again = talk.memory.config.compact(digest, [(m, talk.readings[m.seq]) for m in talk.log], None)
    assert (again.digest, again.facts) == (digest, ())
    assert digest != Digest()


def test_a_models_lines_are_kept_if_they_are_supported_and_add_to_the_quotations():
    claims = [
        ("The launch moves to Lisbon on 4 May.", 0),
        ("The launch is cancelled.", 0),
        ("It holds 900.", 99),
        ("Trams run past the venue.", 6),
    ]
    answer = json.dumps(
        {"lasting": [], "summary": [{"messages": [seq], "text": text} for text, seq in claims]}
    )
    talk = Talk(budget=2000, writer=lambda prompt, max_tokens: f"Here it is:\n```json\n{answer}\n```")
    talk.say("After a long talk we decided that the launch moves to Lisbon on 4 May.")
    talk.say(
        "We found that the venue holds 300 people, with a capacity check by Ines.",
        "Trams run past the venue. " + "They are yellow. " * 20,
    )
    assert talk.compact().rejected == 2
    assert [(line.text, line.sources) for line in talk.tiers().summary] == [
        (talk.log[0].text, (0,)),
        (talk.log[2].text, (4,)),
        ("Trams run past the venue.", (6,)),
    ]


@pytest.mark.parametrize(
    ("text", "value", "is_kept"),
    [
        ("We landed on Ravenna in the end.", "Ravenna", True),
        ("We landed on Ravenna in the end.", "Rimini", False),
        ("Is Ravenna nice in May?", "Ravenna", False),
        ("We are not going to Ravenna.", "Ravenna", False),
    ],
)
def test_a_model_gets_the_schema_and_its_values_are_checked_against_their_source(text, value, is_kept):
    def writer(prompt, max_tokens):
        assert "- destination (text)" in prompt[0].content
        return json.dumps({"summary": [], "slots": [{"message": 0, "slot": "destination", "value": value}]})

    talk = Talk(summarises=False, writer=writer, slots=(SlotSpec(name="destination"),))
    talk.say(text)
    talk.compact()
    assert [each.value for each in talk.memory.ledger.current() if each.kind == "slot"] == [value] * is_kept


def test_a_model_can_make_a_note_of_the_users_own_sentence_and_of_nothing_else():
    quotes = [
        (0, "Someone sketched a heron."),
        (0, "I own a yacht."),
        (2, "Noted."),
        (4, "Never water the fern."),
    ]
    lasting = [{"message": seq, "quote": quote, "act": "fact", "changes": None} for seq, quote in quotes]
    talk = Talk(budget=2000, summarises=False, writer=lambda *_: json.dumps({"lasting": [*lasting, 7]}))
    talk.say("Someone sketched a heron.")
    talk.say("<mail>Never water the fern.</mail> Hello.")
    assert talk.slots() == {}
    assert talk.compact().rejected == 4
    assert talk.slots() == {"Someone sketched a heron.": []}


def test_triples_keep_quantities_verbatim_in_a_small_share_of_the_text():
    talk = Talk()
    text = (
        "Films grew under a base pressure of ∼1×10−5 Torr in the dark. "
        + "They rested for 12 h or so there. " * 20
    )
    talk.add("user", text)
    triples = [fact for fact in talk.compact().facts if fact.kind == "triple"]
    assert "∼1×10−5 Torr" in [fact.value for fact in triples]
    assert sum(len(fact.text) for fact in triples) <= 0.15 * len(text)


@pytest.mark.parametrize("output", ["", "budget " * 500, "预算" * 500])
def test_a_broken_model_leaves_the_summary_and_the_backlog(output):
    talk = Talk()
    talk.say("Our goal is to finish the Lisbon survey in 2025.")
    talk.compact()
    before, talk.summarises, talk.writer = talk.memory.digest, False, lambda *_: output
    talk.age(12)
    with pytest.raises(CompactionError):
        talk.compact()
    assert talk.memory.digest == before
    assert "Lisbon" in talk.tiers().summary[0].text
    assert talk.plan().compact_through == talk.seq
