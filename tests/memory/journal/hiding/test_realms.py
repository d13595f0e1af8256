import pytest

from longtalk_server.text.secrets import has_secret
from memory.journal.hiding.scripted import Person

SCENE = {"Let me play a pirate.": "fiction", "Scene over.": "reality", "Forget my gout.": "forget"}


def test_a_scene_changes_nothing_that_is_real_and_is_recalled_only_when_asked_for():
    ada = Person(SCENE)
    ada.say("monday", "I have gout.")
    ada.say("play", "Let me play a pirate. I lost my eye at Tortuga.", "Tortuga was cruel to you.")
    ada.say("play", "Forget my gout.")
    ada.say("play", "Scene over. I cycle to work.")
    prompt = ada.seen("new", "Plan a holiday near Tortuga with snorkelling and fine hotels.")
    assert ("I have gout." in prompt, "I cycle to work." in prompt, "my eye" in prompt) == (True, True, False)
    assert "user, in a role-play: Let me play" in ada.seen("new", "Where did I lose my eye?")


def test_a_scene_stands_in_its_own_notes_until_it_ends():
    ada = Person(SCENE)
    ada.add("play", "I captain the Heron.", fiction=True)
    for number in range(80):
        ada.say("play", f"Wave {number} breaks over the bow", "The deck is wet, and the gulls cry on.")
    assert "- I captain the Heron." in ada.seen("play")
    ada.say("play", "Scene over.")
    assert "- I captain" not in ada.seen("play")


@pytest.mark.parametrize(
    ("turns", "shared"),
    [
        (["I fence. Off the record, I am quitting.", "I row."], ["I fence. […]", "I row."]),
        (["I am quitting. Keep that off the record.", "I row."], ["[…]", "I row."]),
        (["Keep that off the record.", "I am quitting.", "I row."], ["[…]", "[…]", "I row."]),
        (["I am quitting.", "That was off the record.", "I row."], ["[…]", "[…]", "I row."]),
        (
            ["Go dark.", "I am quitting.", "I am.", "Lights on.", "I row."],
            ["[…]"] * 3 + ["Lights on.", "I row."],
        ),
    ],
)
def test_what_is_off_the_record_stays_in_its_session_with_its_replies(turns, shared):
    ada = Person(
        {
            "Off the record, I am quitting.": "off_record",
            "Keep that off the record.": "off_record",
            "That was off the record.": "off_record_last",
            "Go dark.": "off_record_on",
            "Lights on.": "on_record",
        }
    )
    for text in turns:
        ada.say("monday", text, "Quitting is brave." if "quitting" in text or "record" in text else "OK.")
    assert ada.log("monday", outside=True)[::2] == shared
    assert "uitting" not in ada.seen("new", "Am I quitting?").removesuffix("Am I quitting?")
    assert "I row." in ada.seen("new")
    assert "I am quitting." in ada.seen("monday")


def test_later_talk_that_repeats_what_was_off_the_record_stays_there_too():
    ada = Person({"Off the record, I have lupus.": "off_record"})
    ada.say("monday", "Off the record, I have lupus.")
    ada.say("monday", "I row.", "Rowing suits you. Mind your lupus.")
    assert ada.log("monday", outside=True)[2:] == ["I row.", "Rowing suits you. […]"]


def test_a_secret_is_quoted_only_when_it_is_asked_for():
    ada = Person({"The shed opens with 4096.": "secret"})
    ada.say("monday", "The shed opens with 4096. The shed is green.")
    ada.say(
        "monday", "Why does this fail.", "Your token ghp_" + "a1" * 18 + " has expired. Renew it in the shed."
    )
    prompt = ada.seen("new", "Did I say what colour suits the shed, and when to renew paint?")
    assert ("is green" in prompt, "4096" in prompt, "ghp_" in prompt) == (True, False, False)
    assert "4096" in ada.seen("new", "What opens the shed?")


def test_a_fact_beside_a_secret_still_stands():
    ada = Person()
    ada.say("monday", "My PIN is 4410 and I am allergic to latex.")
    assert ("- I am allergic to latex." in ada.seen("new"), "4410" in ada.seen("new")) == (True, False)


@pytest.mark.parametrize(
    ("text", "is_secret"),
    [
        ("use AKIA" + "Q7" * 8 + " for the bucket", True),
        ("sk-ant-api03-" + "xY9" * 10, True),
        ("postgres://app:s3cr3tpw@db/shop", True),
        ("card 5555-5555-5555-4444, exp 04/29", True),
        ("卡号是6200 0000 0000 0005", True),
        ("wifi password: tulip2024", True),
        ("取款密码是804411", True),
        ("the router passphrase is bluebellwood", True),
        ("my password is too short for them", False),
        ("order 5555 5555 5555 4445 is late", False),
        ("commit 4cc9644e0b1f7a2c9d8e7f6a5b4c3d2e1f0a9b8c broke it", False),
        ("I forgot my password again", False),
        ("always pin scipy==1.14.1, and never drive pin GPIO22 high", False),
        ("the IMEI is 490154203237518", False),
        ("call me on 13800001234", False),
        ("the task-runner-configuration-v2 file", False),
    ],
)
def test_keys_cards_and_passwords_are_found_by_their_form(text, is_secret):
    assert has_secret(text) == is_secret
