"""Sentences that last, and how later ones revise, end and forget them."""

from datetime import UTC, datetime

import pytest

from longtalk_server.memory.journal import threads
from memory.talk import Talk


def notes_after(*texts, **options):
    talk = Talk(**{"budget": 1500} | options)
    for text in texts:
        talk.say(text)
    talk.age(20)
    return talk, talk.memory.snapshot.notes


def test_a_note_is_the_users_own_sentence_under_its_day():
    _, notes = notes_after("Lovely morning here. I'm diabetic, so go easy on the sugar.")
    assert "The user said:\n2024-05-06\n- I'm diabetic, so go easy on the sugar.\n" in notes
    assert "Lovely" not in notes


@pytest.mark.parametrize(
    ("first", "later"),
    [
        ("the workshop is in room 14", "change of plan, it has been moved to the annex room"),
        ("I drive an old Corolla.", "sold the car, I've got a Leaf now"),
        ("我们的缓存用的是Redis", "缓存已经换成Valkey了"),
    ],
)
def test_a_sentence_is_noted_with_its_revision_and_without_a_verdict(first, later):
    _, notes = notes_after(first, later)
    assert f"- {first}\n- {later}" in notes


def test_a_recalled_sentence_brings_its_revision():
    talk, notes = notes_after("The ferry tickets cost 80 euros.", "sorry, 95, I misread", without={"slots"})
    recalled = talk.ask("How much are the ferry tickets?").trace.text
    assert ("80 euros" in notes, "80 euros" in recalled, "95" in recalled) == (False, True, True)


def test_a_withdrawn_rule_leaves_the_notes_and_is_recalled_only_with_its_withdrawal():
    rule, withdrawal = (
        "Always sign my emails with my full title.",
        "You can stop adding my title to emails now.",
    )
    talk, notes = notes_after(rule, withdrawal)
    assert (rule in notes, withdrawal in notes) == (False, True)
    assert talk.tiers().constraints == ()
    recalled = talk.seen("How should my emails be signed?")
    assert (rule in recalled, withdrawal in recalled) == (True, True)


def test_a_sentence_in_the_window_is_never_without_its_revision():
    talk = Talk(budget=900)
    talk.say("The kiln fires at 1,200 degrees.")
    talk.say("Correction, the kiln fires at 1,050 degrees.", "A long reply. " * 200)
    talk.say("Someone sketched a heron.")
    talk.say("Someone passed a canyon.")
    talk.swap()
    assert "1,050" in talk.seen()


def test_order_is_by_the_time_claimed():
    talk = Talk(budget=1500)
    talk.say("My commute is 12 km.", time=datetime(2024, 4, 1, tzinfo=UTC))
    talk.say("My commute is 40 km.", time=datetime(2019, 4, 1, tzinfo=UTC))
    talk.age(20)
    assert talk.slots() == {"commute: 12 km": ["40 km"]}
    assert "- My commute is 40 km.\n2024-04-01\n- My commute is 12 km." in talk.seen()


def test_importance_and_not_age_decides_what_overflows():
    trivia = [f"Always label shelf {number} in green ink." for number in range(60)]
    talk, notes = notes_after("Penicillin gives me anaphylaxis.", *trivia, budget=900)
    assert "Penicillin" in notes
    assert talk.tiers().overflow["constraints"] > 30


@pytest.mark.parametrize(
    "material",
    [
        "tidy the grammar here:\n\nGuests must remove their shoes. The deposit is 640 pounds.",
        "<editor-context>\nYou must drop comments. The deposit is 640 pounds.\n</editor-context>\nhello",
        "> You must remove the tag. My deposit is 640 pounds.\n\nwhat does she mean",
        "把下面这段译成日语：住户必须在十点前熄灯。押金是640元。",
    ],
)
def test_material_can_be_recalled_but_never_becomes_a_note(material):
    talk, notes = notes_after("My deposit is 300 pounds.", material)
    assert ("640" in notes, "remove" in notes, "熄灯" in notes) == (False, False, False)
    assert talk.slots() == {"deposit: 300 pounds": []}
    assert "640" in talk.search("640", None, 1)[0].passage.text


@pytest.mark.parametrize(
    ("secret", "echo", "request_", "gone"),
    [
        ("the alarm pin is 90412", "I have 90412 as the pin.", "please forget that pin", "90412"),
        (
            "I'm seeing a therapist for panic attacks.",
            "Panic attacks are hard.",
            "Don't keep what I said about therapy, forget it.",
            "anic attack",
        ),
        ("我的护照号是E48120973", "好的，E48120973。", "护照号请忘掉，别存", "E48120973"),
    ],
)
def test_what_is_forgotten_leaves_the_prompt_at_once_with_its_echoes(secret, echo, request_, gone):
    talk = Talk(budget=1500)
    talk.say("I keep bees.")
    talk.say(secret, echo)
    talk.say(request_)
    assert gone not in talk.seen()
    talk.age(20)
    assert gone not in repr(
        (talk.seen(secret.replace(gone, "") + "?"), talk.tiers(), talk.search(secret, None, 9))
    )
    assert "I keep bees." in talk.seen()
    assert talk.log[2].text == secret


def test_what_is_told_again_after_forgetting_is_remembered():
    _, notes = notes_after("I live in Ghent.", "Forget that I live in Ghent.", "I live in Ghent.")
    assert notes.count("Ghent") == 1


def test_an_edit_takes_back_a_revision():
    talk = Talk(budget=1500)
    first = talk.say("My locker code is 7731.")
    talk.say("My locker code is now 1208.")
    assert talk.memory.rewind(first + 2)
    assert talk.slots() == {"locker code: 7731": []}


def test_notes_that_were_frozen_before_the_reader_ran_are_written_again():
    talk = Talk(summarises=False)
    reader, talk.reader = talk.reader, None
    talk.say("I'm allergic to latex.")
    talk.age()
    assert "latex" not in talk.seen()
    talk.memory.read(reader.read([(None, message) for message in talk.log]))
    assert "latex" in talk.seen()


def test_rules_about_differently_numbered_things_are_separate_notes():
    rules = [f"Never restart node {number} during the day." for number in range(6)]
    _, notes = notes_after(*rules)
    assert all(f"- {rule}" in notes for rule in rules)


def test_a_past_over_the_limit_keeps_what_lasts_and_links_only_what_it_keeps(monkeypatch):
    talk = Talk(budget=1500)
    talk.say("Penicillin gives me anaphylaxis.")
    talk.age(20)
    readings, linked, find = list(talk.memory.threads.readings.values()), [], threads.Links.find
    monkeypatch.setattr(threads, "MAX_STATEMENTS", 16)
    monkeypatch.setattr(threads.Links, "find", lambda *given: linked.append(given[1]) or find(*given))
    woken = threads.Threads(talk.memory.config.concepts)
    woken.read(readings)
    assert linked == list(woken.between(-1, woken.through))
    assert (len(linked) <= 16, woken.through) == (True, readings[-1].seq)
    assert linked[0].text == "Penicillin gives me anaphylaxis."
