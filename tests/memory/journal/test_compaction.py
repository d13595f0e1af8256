"""Compaction, with and without a generative model."""

import json

import msgspec
import pytest

from longtalk_server.memory.journal.compaction import Digest
from longtalk_server.memory.journal.writing import CompactionError
from memory.talk import Talk


def test_the_digest_stays_bounded_and_still_reaches_the_start():
    talk = Talk(summarises=False)
    talk.add("user", "Our goal is to map 14 glaciers in Norway for NVE by 2031.")
    sizes = []
    for n in range(500):
        talk.add("user", f"We decided that gauge G{n} goes to site{n}.")
        if n % 50 == 49:
            sizes.append(len(msgspec.msgpack.encode(talk.compact().digest)))
    assert sizes[-1] < 1.1 * sizes[5]
    assert "14 glaciers" in talk.tiers().summary[0].text
    keys = [item.span for item in talk.items if item.tier == "summary"]
    assert len(set(keys)) == len(keys) > 50
    assert all(span.start < 0 for span in keys)


def test_digesting_again_changes_nothing():
    talk = Talk()
    talk.say("The budget is 4,000.")
    digest = talk.compact().digest
    again = talk.memory.config.compact(digest, [(m, talk.readings[m.seq]) for m in talk.log], None)
    assert (again.digest, again.items) == (digest, ())
    assert digest != Digest()


def test_a_models_lines_are_kept_if_supported_and_a_lost_entity_is_put_back():
    claims = [
        ("The launch moves to Lisbon on 4 May.", 0),
        ("The launch is cancelled.", 0),
        ("It holds 900.", 99),
    ]
    answer = json.dumps(
        {"lasting": [], "summary": [{"messages": [seq], "text": text} for text, seq in claims]}
    )
    talk = Talk(budget=2000, writer=lambda prompt, max_tokens: f"Here it is:\n```json\n{answer}\n```")
    talk.say("After a long talk we decided that the launch moves to Lisbon on 4 May.")
    talk.say("We found that the venue holds 300 people, with a capacity check by Ines.")
    assert talk.compact().rejected == 2
    assert [(line.text, line.sources) for line in talk.tiers().summary] == [
        ("The launch moves to Lisbon on 4 May.", (0,)),
        (talk.log[2].text, (4,)),
    ]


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
    triples = [item for item in talk.compact().items if item.tier == "triples"]
    assert "∼1×10−5 Torr" in [item.fact.value for item in triples]
    assert sum(len(item.text) for item in triples) <= 0.15 * len(text)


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
    assert "Lisbon" in before.summary[0][0].text
    assert talk.plan().compact_through == talk.seq
