"""Faults that users report against memory systems. Each test stands for a kind of fault."""

from datetime import date, datetime

import pytest

from longtalk_server.memory import CompactionError
from memory.talk import Talk


def test_m1_a_negation_replaces_the_rule_that_it_negates():
    talk = Talk()
    talk.say("Ship it by rail.")
    talk.age(5)
    talk.say("Don't ship it by rail.")
    talk.age()
    (rule,) = talk.memory.tiers().constraints
    assert rule.current.value == "Don't ship it by rail."
    assert [old.value for old in rule.history] == ["Ship it by rail"]
    assert "Don't ship it by rail." in talk.seen()
    assert "Ship it by rail" not in talk.seen()


def test_m1_a_reason_does_not_make_it_another_rule():
    talk = Talk()
    talk.say("Ship it by rail.")
    talk.say("Actually, don't ship it by rail, it's too slow.")
    assert talk.slots() == {}


def test_m2_saying_a_value_again_is_no_change():
    talk = Talk()
    for _ in range(3):
        talk.say("The sample rate is 48 kHz.")
        talk.age(10)
    assert talk.slots() == {"sample rate: 48 kHz": []}


def test_m3_values_of_different_things_all_stay_current():
    talk = Talk()
    for text in ("Model A's batch size is 64.", "Model A's dropout is 0.2.", "Model B's batch size is 16."):
        talk.say(text)
    talk.age()
    assert talk.slots() == {
        "Model A batch size: 64": [],
        "Model A dropout: 0.2": [],
        "Model B batch size: 16": [],
    }
    assert all(text in talk.seen() for text in talk.slots())


def test_m4_the_newest_value_wins_and_older_ones_are_marked():
    talk = Talk()
    for text in ("预算是三万。", "预算改成五万。", "算了，四万吧。"):
        talk.say(text, "好的。")
    talk.age()
    assert talk.slots() == {"预算: 四万": ["三万", "五万"]}
    assert "预算: 四万" in talk.seen("现在预算多少？")
    talk.say("现在预算多少？", "四万。")
    assert "预算是三万。 [superseded; now 预算: 四万]" in talk.seen("最开始是多少？")
    assert {hit.text: hit.superseded for hit in talk.memory.search("三万", None, 1)} == {"预算是三万。": True}


def test_m5_nothing_is_mined_from_instructions_recall_or_a_models_inventions():
    talk = Talk(
        system="The tax rate is 19%. You must be brief.", writer=lambda *_: "- The budget is 9,000. [0]"
    )
    talk.say("The budget is 4,000.")
    assert talk.compact().rejected == 1
    talk.age()
    for _ in range(50):
        talk.say("What is the budget?")
    assert sum("4,000" in prompt.trace.text for prompt in talk.prompts) > 1
    assert talk.slots() == {"budget: 4,000": []}
    assert [item.text for item in talk.items if item.fact] == ["budget: 4,000"]
    assert "9,000" not in repr((talk.items, talk.memory.digest))


@pytest.mark.parametrize(
    ("offer", "answer", "slots"),
    [
        ("You could set the timeout to 90 seconds.", "I'll think about it.", {}),
        ("You could set the timeout to 90 seconds.", "OK, but not yet.", {}),
        ("You could set the timeout to 90 seconds.", "Yes, do that", {"timeout: 90 seconds": []}),
        ("建议把超时设为90秒。", "我再想想。", {}),
        ("建议把超时设为90秒。", "好的，就这么办。", {"超时: 90秒": []}),
    ],
)
def test_m6_a_suggestion_is_the_users_choice_only_once_accepted(offer, answer, slots):
    talk = Talk()
    talk.say("Requests keep failing.", offer)
    talk.compact()
    talk.say(answer)
    talk.age()
    assert talk.slots() == slots
    assert [(fact.kind, fact.speaker) for fact in talk.memory.tiers().triples] == [
        ("suggestion", "assistant")
    ]


def test_m7_another_persons_rule_does_not_bind_the_user():
    talk = Talk()
    talk.say("我同事绝对不能吃花生，我没有忌口。")
    talk.age()
    assert talk.memory.tiers().constraints == ()
    assert "我同事绝对不能吃花生" in talk.seen("同事不能吃什么？")


@pytest.mark.parametrize("query", ["离心", "QX-204", "qx-204", "ＱＸ-204"])
def test_m8_keywords_find_chinese_terms_and_identifiers(query):
    talk = Talk()
    talk.say("另一批的批号是QX-205，离开实验室要小心。")
    seq = talk.say("这批样品用低温离心法处理，批号是QX-204。")
    talk.age()
    assert talk.memory.search(query, None, 5)[0].span.seq == seq


def test_m9_a_relative_date_counts_from_the_authors_own_day():
    talk = Talk()
    talk.say("昨天校准了天平。", time=datetime.fromisoformat("2024-03-01T00:30+08:00"))
    talk.age()
    assert "2024-03-01\nuser: 昨天校准了天平。 (昨天 = 2024-02-29)" in talk.seen("天平是什么时候校准的？")
    assert talk.memory.search(str(date(2024, 2, 29)), None, 1)[0].text == "昨天校准了天平。"


@pytest.mark.parametrize("output", ["", "budget " * 500, "预算" * 500])
def test_m10_a_broken_model_leaves_the_summary_and_the_backlog(output):
    talk = Talk()
    talk.say("Our goal is to finish the Lisbon survey in 2025.")
    talk.compact()
    before, talk.summariser, talk.writer = talk.memory.digest, False, lambda *_: output
    talk.age(12)
    with pytest.raises(CompactionError):
        talk.compact()
    assert talk.memory.digest == before
    assert "Lisbon" in before.summary[0][0].text
    assert talk.memory.compaction_due() == talk.seq


def test_m11_more_rules_than_fit_are_reported_and_can_be_recalled():
    talk = Talk(budget=500)
    rules = [f"Crate {number} must stay upright." for number in range(300)]
    for rule in rules:
        talk.say(rule)
    talk.age(12)
    assert talk.memory.compaction_due() is None
    assert not talk.memory.swap_due(talk.instructions)
    shown = talk.seen().count("\n- Crate")
    assert shown > 3
    assert talk.memory.tiers().overflow == {"constraints": 300 - shown}
    assert all(rule in talk.seen(f"What is the rule for crate {n}?") for n, rule in enumerate(rules))


def test_m12_an_edited_message_is_in_no_tier():
    talk = Talk()
    first = talk.say("Hello.")
    talk.say("Use the blue theme.")
    assert talk.memory.rewind(first + 2)
    del talk.log[2:]
    talk.say("Use the green theme.")
    talk.age()
    assert "green" in talk.seen()
    assert "blue" not in repr((talk.memory.tiers(), talk.items, talk.memory.search("blue theme", None, 9)))
    assert "blue" not in talk.seen("Which theme?")


@pytest.mark.parametrize("closed", [True, False])
def test_m13_a_call_and_its_result_stay_or_go_together(closed):
    outcomes = set()
    for budget in range(40, 420, 3):
        talk = Talk(budget=budget)
        talk.say("Good morning to you.")
        talk.add("user", "Check all of my orders.")
        for order in range(4):
            talk.call("get_order", f'{{"id": {order}}}', "Shipped from the depot on time. " * (order + 1))
        if closed:
            talk.reply("All four are on their way.")
            talk.add("user", "Thanks.")
        talk.reply()
        for prompt in talk.prompts:
            calls = [call.id for m in prompt.messages for call in m.tool_calls]
            assert calls == [m.tool_call_id for m in prompt.messages if m.role == "tool"]
            assert talk.size(prompt) <= budget
        outcomes.add(len(calls))
    assert {0, 4} < outcomes


def test_s6_without_a_summariser_prompts_fit_and_all_is_recalled():
    talk = Talk(summariser=False)
    talk.say("You must never quote prices in dollars.")
    talk.say("We left the spare key under the fern.")
    talk.age(60)
    assert talk.memory.digest.through == -1
    assert max(map(talk.size, talk.prompts)) <= talk.budget
    assert "never quote prices in dollars" in talk.seen()
    assert "under the fern" in talk.seen("Where is the spare key?")
