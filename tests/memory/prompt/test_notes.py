"""The notes in the system message: pins, corrections, rules and values."""

from dataclasses import replace

from longtalk_server.domain.events import Correction, Pin, Unpin
from memory.talk import NOON, Talk


def test_more_rules_than_fit_are_reported_and_can_be_recalled():
    talk = Talk(budget=500)
    rules = [f"Always keep crate {number} upright." for number in range(300)]
    for rule in rules:
        talk.say(rule)
    talk.age(12)
    assert talk.plan().compact_through is None
    assert not talk.plan().freeze
    shown = talk.memory.snapshot.notes.count("crate")
    assert shown > 3
    assert sum(talk.tiers().overflow.values()) == 300 - shown
    assert all(rule in talk.seen(f"What is the rule for crate {n}?") for n, rule in enumerate(rules))


def test_a_correction_is_a_notice_until_the_next_swap_and_then_a_slot():
    talk = Talk(budget=2000)
    talk.say("We decided that the Oslo budget is 4,000. The budget is 4,000.")
    talk.age()
    prefix = talk.memory.prefix(talk.instructions)
    talk.memory.direct(
        Correction(seq=talk.seq + 1, received=NOON, entity="user", attribute="budget", value="7,500")
    )
    talk.say("Hello.")
    assert talk.prompts[-1].messages[:-1] == prefix
    assert talk.seen().count("[Notice] user budget is now: 7,500") == 1
    talk.swap()
    assert "budget: 7,500" in talk.memory.snapshot.notes
    assert talk.slots()["user budget: 7,500"] == ["4,000"]


def test_a_caller_can_withdraw_a_constraint():
    talk = Talk()
    talk.say(rule := "For the catalogue, you must quote prices in euros.")
    talk.age()
    assert rule in talk.seen()
    talk.memory.direct(
        Correction(seq=talk.seq + 1, received=NOON, entity="constraint", attribute=rule, value=None)
    )
    talk.swap()
    assert talk.tiers().constraints == ()
    assert rule not in talk.seen()
    assert "[superseded; now withdrawn]" in talk.seen("Which currency are catalogue prices in?")


def test_a_pin_stays_in_every_prompt_until_it_is_removed():
    talk = Talk()
    talk.say("The ferry leaves from pier nine.")
    talk.age()
    pin = Pin(seq=talk.seq + 1, received=NOON, message=0)
    talk.memory.direct(pin, talk.log[0])
    start = len(talk.prompts)
    talk.age()
    assert all("pier nine" in repr(prompt.messages) for prompt in talk.prompts[start:])
    talk.memory.direct(Unpin(seq=talk.seq + 1, received=NOON, pin=pin.seq))
    assert "Pinned" not in talk.seen()


def test_the_summary_has_goals_and_results_and_no_small_talk():
    talk = Talk(budget=2000)
    talk.say("I'm trying to get a refund for the broken kettle.", "Our shop is open from 9 to 5 on weekdays.")
    talk.say("ha, my cat just sat on the keyboard", "We deliver to 14 countries in Europe.")
    talk.say("Any news?", "The refund of 42 pounds has been approved.")
    talk.age()
    notes = talk.memory.snapshot.notes
    assert [word in notes for word in ("kettle", "42 pounds", "9 to 5", "cat", "14")] == [True] * 2 + [
        False
    ] * 3


def test_a_doubtful_fact_is_no_note_but_reaches_a_task_that_it_bears_on():
    (talk := Talk()).say(fact := "I prefer trains to planes.")
    (reading,) = (each for each in talk.memory.threads.readings.values() if each.seq == 0)
    doubtful = replace(reading.statements[0], act="fact", confidence=0.65, importance=1.5, tells=0.1)
    talk.memory.read([replace(reading, statements=(doubtful,))])
    talk.age()
    assert fact not in talk.memory.snapshot.notes
    assert fact in talk.seen("Compare trains and planes to Lyon.")
