"""The operator's slots: what fills them, what outranks what, and what the prompt says of them."""

import json
import random
from datetime import date

import pytest
from pydantic import ValidationError

from longtalk_server.domain.events import Correction
from longtalk_server.domain.readings import Reading
from longtalk_server.errors import InvalidError
from longtalk_server.memory.facts import forms
from longtalk_server.memory.facts.filling import MAX_STRETCHES, MAX_VALUES, SlotFiller, SlotState
from longtalk_server.memory.facts.slots import SlotSpec
from longtalk_server.memory.facts.stances import STANCES
from memory.talk import CONCEPTS, NOON, Talk, message

SCHEMA = (
    SlotSpec(name="address", cues=("地址", "送到")),
    SlotSpec(name="budget", type="money", cues=("spend", "预算")),
    SlotSpec(name="delivery", type="date", cues=("deliver", "arrive", "送"), tools=("book.visit.day",)),
    SlotSpec(name="plan", values=("Basic", "Premium", "尊享版")),
    SlotSpec(name="order", pattern=r"\b(ORD-\d+)"),
    SlotSpec(name="phone", type="phone"),
)
SPECS = {spec.name: spec for spec in SCHEMA}


def played(*texts):
    """The talk is on Monday 2024-05-06, and the messages alternate."""
    talk = Talk(slots=SCHEMA)
    for at in range(0, len(texts), 2):
        talk.say(*texts[at : at + 2], time=NOON)
    return talk


def held(talk):
    facts = (each for each in talk.memory.ledger.current() if each.kind == "slot" and each.value)
    return {fact.attribute: fact.resolved or fact.value for fact in facts}


def set_slot(talk, name, value):
    talk.memory.direct(Correction(seq=talk.seq + 1, received=NOON, entity="", attribute=name, value=value))


def use_tool(talk, name, arguments, result):
    talk.add("user", "Go ahead.")
    talk.call(name, json.dumps(arguments), result if isinstance(result, str) else json.dumps(result))
    talk.answer("That is done.")
    talk.pause()


@pytest.mark.parametrize(
    ("dialogue", "slots"),
    [
        ("I can spend $250 on ORD-77.", {"budget": "250 USD", "order": "ORD-77"}),
        ("My address is 12 Elm Street, Leeds.", {"address": "12 Elm Street, Leeds"}),
        ("预算三万左右。", {"budget": "30000"}),
        ("预算三千到四千", {"budget": "3000-4000"}),
        ("Hi. | What is your address? | It's 4 Mill Lane.", {"address": "4 Mill Lane"}),
        ("你好 | 请提供新地址。 | 大连市中山区人民路26号", {"address": "大连市中山区人民路26号"}),
        ("Hi. | When should it arrive? | On June 3rd.", {"delivery": "2024-06-03"}),
        ("Hi. | Shall I deliver it tomorrow? | Yes, that works.", {"delivery": "2024-05-07"}),
        ("Hi. | Which one? | Premium, not Basic.", {"plan": "Premium"}),
        ("Hi. | We have 1. Basic 2. Premium | I'll take the second one.", {"plan": "Premium"}),
        ("这周六送吧 | 好的 | 周六我们不在家，改下周二吧", {"delivery": "2024-05-14"}),
        ("Deliver it on Friday. | OK. | Can we make it a day later?", {"delivery": "2024-05-11"}),
        ("Deliver it on Friday. | OK. | Friday won't work any more.", {}),
        ("Hi. | What is your address? | Why do you need it?", {}),
        ("你好 | 请提供地址。 | 跟上次一样", {}),
        ("Hi. | Basic or Premium? | Yes.", {}),
        ("The lamp cost $40.", {}),
        ("That one is $349.", {}),
        ("1999元", {}),
        ("No more than $300.", {"budget": "300 USD"}),
        ("Hi. | How much were you thinking? | $300", {"budget": "300 USD"}),
        ("My budget is $450. | OK. | Wow, $700!", {}),
        ("My budget is $450. | OK. | Actually, $500.", {"budget": "500 USD"}),
        ("My cousin has Premium.", {}),
        ("地址是不是填错了", {}),
        ("周六送不了，别周六送", {}),
    ],
)
def test_talk_fills_only_what_the_user_settles(dialogue, slots):
    assert held(played(*dialogue.split(" | "))) == slots


@pytest.mark.parametrize("question", ["Is the address wrong?", "尊享版现在多少钱？", "周六送不了吧？"])
def test_a_question_asks_for_no_change(question):
    talk = played("Hello.")
    for name, value in ("address", "9 Quay Road"), ("plan", "Basic"), ("delivery", "2024-05-09"):
        set_slot(talk, name, value)
    talk.say(question)
    assert held(talk) == {"address": "9 Quay Road", "plan": "Basic", "delivery": "2024-05-09"}
    assert talk.memory.ledger.contested() == []


def test_what_the_user_asks_for_stands_beside_a_callers_value_until_the_caller_sets_it():
    talk = played("Hello.")
    set_slot(talk, "plan", "Basic")
    talk.say("Switch me to Premium.")
    (slot,) = (each for each in talk.tiers().slots if each.current.attribute == "plan")
    assert (slot.current.value, slot.requested.value) == ("Basic", "Premium")
    assert "plan: Basic (asked for, not yet confirmed: Premium)" in talk.seen()
    talk.age(12)
    assert "plan: Basic (asked for, not yet confirmed: Premium)" in talk.seen()
    set_slot(talk, "plan", "Premium")
    assert talk.memory.ledger.contested() == []


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("地址改成学院路77号3单元502", "学院路77号3单元502"),
        ("地址改为翠苑小区8-2-301，谢谢", "翠苑小区8-2-301"),
        ("我的地址换成麒麟巷4号院乙门1607", "麒麟巷4号院乙门1607"),
        ("Change the address to Wharfside 12b", "Wharfside 12b"),
        ("Please update my address to 5 Tolpuddle Rise, flat 3.", "5 Tolpuddle Rise, flat 3"),
    ],
)
def test_a_value_that_is_given_to_a_slot_by_name_is_never_filed_beside_it(text, value):
    talk = played("Hello.")
    set_slot(talk, "address", "9 Quay Road")
    talk.say(text)
    assert [(each.current.value, each.requested.value) for each in talk.tiers().slots] == [
        ("9 Quay Road", value)
    ]


@pytest.mark.parametrize(
    "text",
    ["我的地址是错的", "我姐的地址是麒麟巷4号院乙门1607", "My address is wrong.", "地址别改成学院路77号"],
)
def test_the_same_grammar_asks_for_nothing_where_no_value_is_given_to_the_slot(text):
    talk = played("Hello.")
    set_slot(talk, "address", "9 Quay Road")
    talk.say(text)
    assert talk.memory.ledger.contested() == []


def test_a_tool_outranks_talk_and_the_caller_outranks_both():
    talk = played("My address is 12 Elm Street.")
    use_tool(talk, "update_order", {"address": "3 Dean Row"}, {"ok": True})
    talk.say("Change the address to 8 Holly Close.")
    assert held(talk) == {"address": "3 Dean Row"}
    set_slot(talk, "address", "1 Abbey Yard")
    use_tool(talk, "update_order", {"address": "8 Holly Close"}, {"ok": True})
    assert held(talk) == {"address": "1 Abbey Yard"}


@pytest.mark.parametrize(
    ("name", "arguments", "result", "slots"),
    [
        ("create", {"phone": "555-0100"}, {"id": "ORD-5"}, {"phone": "5550100", "order": "ORD-5"}),
        ("book", {"visit": {"day": "2024-05-20"}}, {"status": "booked"}, {"delivery": "2024-05-20"}),
        ("book", {"delivery": "2024-05-20"}, {"delivery": "2024-05-21"}, {"delivery": "2024-05-21"}),
        ("create", {"phone": "555-0100"}, {"error": "out of stock"}, {}),
        ("create", {"phone": "555-0100"}, {"success": False}, {}),
        ("create", {"phone": "555-0100"}, "Created, phone 555-0100", {}),
        ("create", {"phone": "555-0100"}, "[" * 5_000, {}),
        ("create", {"plan": "Gold"}, {"ok": True}, {}),
        ("check_stock", {"plan": "Basic"}, {"left": 3}, {}),
        ("search", {}, {"found": [{"plan": "Basic"}, {"plan": "Premium"}]}, {}),
    ],
    ids=lambda each: str(each)[:20],
)
def test_only_a_call_that_succeeded_fills_slots(name, arguments, result, slots):
    talk = played("Hello.")
    use_tool(talk, name, arguments, result)
    assert held(talk) == slots


@pytest.mark.parametrize("seed", range(3))
def test_compacted_slots_equal_live_ones(seed):
    said = [
        "I'll take Basic.",
        "Make it Premium.",
        "Yes please.",
        "I can spend $90.",
        "Is Basic good?",
        "No.",
    ]
    replies, rng = ["Noted.", "Shall I deliver it on Friday?", "We have Basic, Premium."], random.Random(seed)
    live, compacted = Talk(slots=SCHEMA, summarises=False, budget=8_000), Talk(slots=SCHEMA)
    for _ in range(10):
        turn = rng.choice(said), rng.choice(replies)
        live.say(*turn)
        compacted.say(*turn)
        if rng.random() < 0.5:
            compacted.compact()
    assert held(live) == held(compacted) != {}


@pytest.mark.parametrize(
    ("kind", "words", "resolved"),
    [
        ("date", "this Friday", "2024-05-10"),
        ("date", "next Tuesday", "2024-05-14"),
        ("date", "the 3rd", "2024-06-03"),
        ("date", "下个月5号", "2024-06-05"),
        ("date", "January 6", "2025-01-06"),
        ("date", "2024-02-30", ""),
        ("time", "half past 6 in the evening", "18:30"),
        ("time", "下午三点", "15:00"),
        ("time", "六点", ""),
        ("money", "under $1,500", "<=1500 USD"),
        ("money", "三到五千元", "3000-5000 CNY"),
        ("money", "between £200 and £300", "200-300 GBP"),
        ("phone", "+44 (7700) 900-123", "+447700900123"),
    ],
)
def test_a_value_is_resolved_unless_it_is_in_doubt(kind, words, resolved):
    spec = SlotSpec(name="x", type=kind)
    assert forms.find(words, spec) == [(0, len(words))]
    assert forms.resolve(words, spec, [NOON.date()]) == resolved


def test_tomorrow_is_in_doubt_without_the_users_zone():
    assert forms.resolve("tomorrow", SPECS["delivery"], [date(2024, 5, 6), date(2024, 5, 7)]) == ""


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("plan", "Gold", "only these values: Basic, Premium"),
        ("plan", "not Basic", "only these values"),
        ("delivery", "soon", "type date"),
        ("delivery", "2024-02-30", "no calendar"),
        ("order", "12", "a match of"),
        ("budget", "plenty", "type money"),
    ],
)
def test_a_callers_value_must_fit(name, value, cause):
    with pytest.raises(InvalidError, match=cause):
        forms.check_fits(value, SPECS[name])


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"pattern": "("}, "not a regular expression"),
        ({"pattern": "a", "values": ["a"]}, "either"),
        ({"cues": [" "]}, "blank"),
        ({"type": "colour"}, "'money'"),
        ({"tools": ["create_order"]}, "tool.field"),
        ({"scope": "tenant"}, "'user'"),
    ],
)
def test_a_bad_slot_is_refused_with_the_cause(fields, cause):
    with pytest.raises(ValidationError, match=cause):
        SlotSpec(name="x", **fields)


@pytest.mark.parametrize("role", ["user", "assistant"])
def test_a_long_message_costs_a_bounded_number_of_judgements(role):
    judged = []

    def judge(contender, features):
        judged.append(contender)
        return dict.fromkeys(STANCES, 0)

    long = message(0, role, "My address is 1 a b c d e f, g h i j k l m n, o p q r s t u. " * 30)
    SlotFiller(SCHEMA, CONCEPTS, judge).step(SlotState(), long, Reading(0, None))
    assert 0 < len(judged) <= MAX_STRETCHES + MAX_VALUES + 2 * len(SCHEMA)
