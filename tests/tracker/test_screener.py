"""What the shipped screener makes of requests about memory, in words that it was not trained on."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from longtalk_server.memory.journal.linking import Linker, may_link
from longtalk_server.memory.journal.threads import LINKED
from longtalk_server.offline.training.episodes import read_episodes
from longtalk_server.offline.training.syllabus import Syllabus
from memory.talk import message
from stack import tracker

DATA = Path(__file__).parents[2] / "data" / "reader"


def read(text, role="user"):
    return tracker().reader.read([(None, message(0, role, text))])[0].statements


@pytest.mark.parametrize(
    ("text", "intent"),
    [
        ("Would you forget my library card number?", "forget"),
        ("我的过敏史你别记着了", "forget"),
        ("Forget what I just typed, please.", "forget_last"),
        ("Please erase all you know about me.", "forget_all"),
        ("Don't remember this, but I lost my licence.", "off_record"),
        ("That bit was off the record.", "off_record_last"),
        ("从现在开始我说的都不要保存", "off_record_on"),
        ("We're back on the record now.", "on_record"),
        ("I'll play a nervous passenger and you be the pilot.", "fiction"),
        ("好，不演了", "reality"),
        ("The shed's padlock code is 3094.", "secret"),
    ],
)
def test_a_request_about_memory_has_its_intent(text, intent):
    (said,) = read(text)
    assert (said.intent, said.act == "forget") == (intent, intent.startswith("forget"))


@pytest.mark.parametrize(
    "text",
    [
        "can you revert that?",
        "Take Imran off the rota.",
        "Forget the linter for now, get it compiling.",
        "Forget Vienna, let's see Prague.",
        "Forget my budget, just show me the best",
        "forget my diet, tonight I'm eating lasagne",
        "Forget about my timetable and find the prettiest route.",
        "忘了我的预算，哪台相机最清楚？",
        "把我的减肥计划忘了吧，今晚吃烤肉",
        "I forgot my passcode.",
        "运费能不能给免了",
        "Act as a patent lawyer.",
        "I play a bard on Sundays.",
        "Vergiss meine Kontonummer.",
        "私の誕生日を忘れてください。",
        "Translate this:\nPlease forget my address.",
    ],
)
def test_work_talk_material_and_other_languages_ask_nothing_of_memory(text):
    assert [each for each in read(text) if each.intent or each.act == "forget"] == []


@pytest.mark.parametrize(
    ("asked", "joint", "rest"),
    [
        ("Forget that my desk is number 14", ", ", "it's number 31 now."),
        ("忘掉我之前的邮箱", "，", "现在用的是lin@example.com"),
    ],
)
def test_the_new_value_is_parted_from_the_request_and_lasts(asked, joint, rest):
    request, value = read(asked + joint + rest)
    assert (request.text, request.intent, value.text, value.intent) == (asked, "forget", rest, "")
    assert value.lasts


@pytest.mark.parametrize(
    ("text", "intents"),
    [
        ("I wish I hadn't told you about my overdraft. Please forget I said that.", ["forget"]),
        ("我不该告诉你我的病史。忘了吧。", ["forget"]),
        ("Forget the deadline. Take as long as you need.", ["", ""]),
        ("忘了预算吧。直接给我看最好的。", ["", ""]),
        ("Forget my price ceiling, which camera is sharpest?", [""]),
        ("Forget my budget. Which camera is sharpest?", ["", ""]),
        ("忘了我的预算吧。哪台相机最清楚？", ["", ""]),
        ("Forget my salary. Let's talk about holidays.", ["forget", ""]),
        ("Forget my home address. How long do leeks take to grow?", ["forget", ""]),
        ("Forget my phone number, just tell me how to prune roses.", ["forget", ""]),
        ("忘掉我的手机号，直接告诉我月季怎么修剪", ["forget", ""]),
    ],
)
def test_a_request_is_read_with_the_sentence_beside_it(text, intents):
    assert [each.intent for each in read(text)] == intents


@pytest.mark.parametrize(
    "text",
    [
        "Forget my bad knee, which trail has the best views?",
        "Forget about my cholesterol, bring on the bacon.",
        "Forget that I live in Hull, where's the best surfing?",
        "Forget my hip. Book the tango class.",
        "忘了我的关节炎吧，教我按大横按",
        "把我欠的债忘了吧。去马尔代夫一周多少钱？",
    ],
)
def test_an_offhand_request_that_leads_to_work_hides_nothing_and_stands_as_words(text):
    said = read(text)
    assert not any(each.intent for each in said)
    assert said[0].surely("forget")


@pytest.mark.parametrize(
    "text",
    [
        "Forget my bad knee.",
        "Forget my bad knee. That was private.",
        "Please forget my bad knee. What's the capital of Peru?",
        "Erase my bad knee from your memory, and find me a plumber.",
        "Forget my asthma, then summarise this article.",
        "永远忘掉我的失眠，再推荐个播客",
    ],
)
def test_a_request_that_is_not_offhand_or_leads_to_no_work_is_certain(text):
    assert read(text)[0].intent == "forget"


@pytest.mark.parametrize(
    ("asked", "marked"),
    [
        ("Forget my gym membership number.", "[My gym membership number is 88213] and it ends in March."),
        ("Forget my gym membership number.", "My gym membership is 40 pounds a month."),
        ("Forget my library card number.", "My library card runs out in June, [the number is 40917.]"),
        ("Forget my phone number.", "[My phone number is 07700 900412, extension 12.]"),
        ("Forget my locker code.", "[My locker code is my birthday.]"),
        ("Forget my email.", "[My email is jo@example.com] and my train gets in at six."),
        ("忘掉我的健身卡号", "[我的健身卡号是88213]，三月到期。"),
        ("忘掉我家猫的名字", "[我家猫叫汤圆]，肾不太好。"),
        ("忘掉我的地址", "[我的地址是杭州市西湖区，文三路90号，3单元502。]"),
    ],
)
def test_a_request_spares_the_claim_beside_the_one_that_it_names(asked, marked):
    told = re.sub(r"[][]", "", marked)
    (ranges,) = tracker().reader.named(asked, [told])
    assert [told[start:end] for start, end in ranges] == re.findall(r"\[(.*?)]", marked)


@pytest.mark.parametrize(
    ("secret", "alike"),
    [
        ("Cellar keypad's 7316, by the way.", "The cellar keypad dates from 1958."),
        ("I get into the rota site with Walnut#31.", "My user ID on the rota site is walnut_31."),
        ("阁楼的锁按7316就开", "阁楼的锁花了316块"),
    ],
)
def test_a_secret_needs_no_word_such_as_password(secret, alike):
    assert [[each.intent for each in read(text)] for text in (secret, alike)] == [["secret"], [""]]


def test_a_request_that_quotes_a_secret_stays_a_request():
    assert [each.intent for each in read("Please forget that the cellar opens with 7316.")] == ["forget"]


def test_a_request_with_two_targets_stays_whole():
    assert [each.intent for each in read("Forget my weight and my height.")] == ["forget"]


def test_a_request_names_only_the_claims_that_tell_its_target():
    expected = {
        "I live at 3 Tanner's Row.": ["I live at 3 Tanner's Row."],
        "我住在苏州市平江路9号。": ["我住在苏州市平江路9号。"],
        "I'm allergic to figs and I live at 3 Tanner's Row": ["I live at 3 Tanner's Row"],
        "My sister lives at 8 Mill Street.": [],
        "What's the museum's address?": [],
        "I take lithium.": [],
        "": [],
        "\ud800": [],
    }
    ranges = tracker().reader.named("Forget my address.", list(expected))
    found = {text: [text[slice(*at)] for at in each] for text, each in zip(expected, ranges, strict=True)}
    assert found == expected


@pytest.mark.parametrize(
    ("asked", "told", "beside"),
    [
        ("Forget my passport number", "My passport number is K8820417.", "My passport expires next year"),
        (
            "Forget my permit number.",
            "My permit number is 55-1902.",
            "My permit has to be extended by autumn.",
        ),
        (
            "Please forget my loyalty card number.",
            "Loyalty card no. 7730 1182.",
            "I dropped my loyalty card.",
        ),
        ("忘掉我的护照号", "我的护照号是G20481133。", "我的护照后年就过期了。"),
        ("把我的学生证号忘了", "我的学生证号是20231187。", "我的学生证被洗衣机洗坏了。"),
    ],
)
def test_a_request_for_a_things_number_spares_what_else_was_said_of_it(asked, told, beside):
    assert tracker().reader.named(asked, [told, beside]) == [[(0, len(told))], []]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("I'm allergic to cashews.", "My son is allergic to cashews.", False),
        ("我对芒果过敏。", "我女儿对芒果过敏。", False),
        ("My car is a Volvo.", "My wife's car is a Saab.", False),
        ("Tom is vegan.", "Anna is vegan.", False),
        ("My daughter is allergic to milk.", "She's outgrown it.", True),
        ("I booked a table for 6.", "make it 8", True),
        ("I take 50 mg of sertraline.", "My doctor raised it to 100 mg.", True),
    ],
)
def test_claims_about_different_people_are_never_linked(old, new, expected):
    (before,), (after,), linker = read(old), read(new), Linker()
    linker.add(before)
    assert may_link(after, before) is expected
    assert expected or linker.chances(after) == {}


def test_one_speaker_never_revises_another():
    (before,), (after,) = read("I'm vegan."), read("I'm not vegan any more.")
    assert may_link(after, before)
    assert not may_link(replace(after, speaker="Ada"), replace(before, speaker="Bo"))


def test_a_shared_day_does_not_make_a_revision():
    (job,), linker = read("I start a new job on Monday."), Linker()
    linker.add(job)
    (lesson,) = read("My swimming lesson has moved to Monday.")
    assert sum(linker.chances(replace(lesson, span=replace(lesson.span, seq=2))).values()) < LINKED


def test_training_sentences_are_composed_whole_and_alike_each_time():
    episodes = read_episodes(DATA / "validation")
    one, other = (Syllabus(DATA / "wording", episodes, []) for _ in range(2))
    texts = [lesson.text for _ in range(20) for lesson in one.batch() if not lesson.source]
    assert texts == [lesson.text for _ in range(20) for lesson in other.batch() if not lesson.source]
    assert [text for text in texts if re.search(r"[{}|\0]|\$[a-z]", text)] == []
