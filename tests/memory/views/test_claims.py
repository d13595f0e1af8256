"""The constraints, values and histories that memory lists."""

import pytest

from memory.talk import Talk


def test_a_revised_rule_is_listed_with_its_history():
    talk = Talk()
    talk.say(old := "Always keep your replies under 80 words.")
    talk.age(5)
    talk.say(new := "Actually, replies can go up to 250 words from now on.")
    (rule,) = talk.tiers().constraints
    assert (rule.current.value, [fact.value for fact in rule.history]) == (new, [old])


@pytest.mark.parametrize(
    "texts",
    [
        ("The weight before drying is 80 g.", "The weight after drying is 62 g."),
        ("我要装修厨房，预算是三万。", "还想给孩子报个班，预算是八千。"),
        ("My rent is 900 euros.", "Suppose my rent is 3,000 euros, could I cope?"),
    ],
)
def test_a_second_value_of_another_thing_supersedes_nothing(texts):
    talk = Talk()
    for text in texts:
        talk.say(text)
    assert talk.slots()
    assert not any(talk.slots().values())


def test_saying_a_value_again_is_no_change():
    talk = Talk()
    for _ in range(3):
        talk.say("The sample rate is 48 kHz.")
        talk.age(10)
    assert talk.slots() == {"sample rate: 48 kHz": []}


def test_values_of_different_things_all_stay_current():
    talk = Talk()
    for text in ("Model A's batch size is 64.", "Model A's dropout is 0.2.", "Model B's batch size is 16."):
        talk.say(text)
    talk.age()
    assert talk.slots() == {
        "Model A batch size: 64": [],
        "Model A dropout: 0.2": [],
        "Model B batch size: 16": [],
    }
    assert "Model A's dropout is 0.2." in talk.seen()


def test_the_newest_value_wins_and_older_ones_are_its_history():
    talk = Talk()
    for text in ("预算是三万。", "预算改成五万。", "算了，四万吧。"):
        talk.say(text, "好的。")
    talk.age()
    assert talk.slots() == {"预算: 四万": ["三万", "五万"]}
    assert "- 预算是三万。\n- 预算改成五万。\n- 算了，四万吧。" in talk.seen()
    assert {hit.passage.text: hit.superseded for hit in talk.search("三万", None, 1)} == {
        "预算是三万。": True
    }


def test_nothing_is_mined_from_instructions_recall_or_a_models_inventions():
    talk = Talk(
        system="The tax rate is 19%. You must be brief.",
        writer=lambda *_: '{"summary": [{"messages": [0], "text": "The budget is 9,000."}]}',
    )
    talk.say("The budget is 4,000.")
    assert talk.compact().rejected == 1
    talk.age()
    for _ in range(50):
        talk.say("What is the budget?")
    assert talk.slots() == {"budget: 4,000": []}
    assert [fact.text for fact in talk.facts] == ["budget: 4,000"]
    assert "9,000" not in repr((talk.facts, talk.memory.digest))


@pytest.mark.parametrize(
    ("offer", "answer", "slots"),
    [
        ("You could set the timeout to 90 seconds.", "I'll think about it.", {}),
        ("You could set the timeout to 90 seconds.", "OK, but not yet.", {}),
        ("You could set the timeout to 90 seconds.", "That would be a disaster.", {}),
        ("You could set the timeout to 90 seconds.", "Yes, do that", {"timeout: 90 seconds": []}),
        ("建议把超时设为90秒。", "我再想想。", {}),
        ("建议把超时设为90秒。", "好的，就这么办。", {"超时: 90秒": []}),
    ],
)
def test_a_suggestion_is_the_users_choice_only_once_accepted(offer, answer, slots):
    talk = Talk()
    talk.say("Requests keep failing.", offer)
    talk.compact()
    talk.say(answer)
    talk.age()
    assert talk.slots() == slots
    assert ("suggestion", "assistant") in [(fact.kind, fact.speaker) for fact in talk.tiers().triples]
    assert ("90" in talk.memory.snapshot.notes) == bool(slots)


def test_another_persons_rule_does_not_bind_the_user():
    talk = Talk()
    talk.say("我同事绝对不能吃花生，我没有忌口。")
    talk.age()
    assert talk.tiers().constraints == ()
    assert "我同事绝对不能吃花生" in talk.seen("同事不能吃什么？")
