"""What the fitted ranker and gate recall, in other words than those they were fitted on."""

from datetime import timedelta

import pytest

from longtalk_server.memory.focus.gate import DOUBTFUL, LIKELY, recall_share
from longtalk_server.memory.playback import Playback, PlayedUser
from memory.talk import NOON, Talk, message
from stack import tracker

SAID = [
    ("今天的菜单不错。", "是的。"),
    ("The hotel in Graz had a sauna.", "That sounds relaxing."),
    ("Which tyres last longest?", "Touring tyres, as a rule."),
    ("That's brilliant, thank you!", "Any time."),
    ("Where do my parcels end up?", "Let me check."),
    ("Parcels should go to the workshop on Tanner Row.", "Understood."),
    ("封闭液用5%脱脂奶粉，室温摇一小时。", "好的。"),
    ("Nakagawa那份专利的申请号是CN2291。", "收到。"),
    ("旧沙发你们能拉走吗？", "可以，清运费这次给您免掉了。"),
    ("Late checkout is free on Sundays.", "Good."),
    ("I was late for the train.", "Oh dear."),
    ("Our luggage weighs 30 kg.", "Fine."),
    ("快递的单号是SF12。", "好。"),
]


@pytest.fixture(scope="module")
def talk():
    talk = Talk(2048, embeds=True, without={"slots", "summary"})
    for text, reply in SAID:
        talk.say(text, reply)
    talk.age(20)
    return talk


def quotes(talk, text):
    spans = (record.span for record in talk.ask(text).trace.recalled)
    return [talk.memory.history[span.seq].text for span in spans]


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("封闭液的配方和时间呢", "脱脂奶粉"),
        ("Nakagawa的申请号给我一下", "CN2291"),
        ("send the parcel to the usual spot", "Tanner Row"),
        ("司机问我收了60块清运费，咋回事", "免掉"),
        ("remind me of the luggage weight", "30 kg"),
        ("tell me the address for my parcels", "Tanner Row"),
        ("give me the name of the town with the sauna hotel", "Graz"),
        ("把快递单号发我", "SF12"),
        ("look up the checkout rule for Sundays", "free on Sundays"),
    ],
)
def test_a_request_without_a_question_mark_recalls(talk, text, wanted):
    assert wanted in "".join(quotes(talk, text))


@pytest.mark.parametrize(
    ("text", "related", "unrelated"),
    [
        ("and late checkout?", "free on Sundays", "Graz"),
        ("ok what about baggage?", "30 kg", "Graz"),
        ("那快递单号呢？", "SF12", "菜单"),
        ("and the luggage?", "30 kg", "Graz"),
        ("what about the sauna?", "Graz", "30 kg"),
        ("and parcels?", "Tanner Row", "Graz"),
        ("那专利呢？", "CN2291", "菜单"),
    ],
)
def test_an_elliptical_follow_up_recalls_its_own_subject(talk, text, related, unrelated):
    quoted = "".join(quotes(talk, text))
    assert (related in quoted, unrelated in quoted) == (True, False)


@pytest.mark.parametrize(
    "text",
    [
        "which beer should I order?",
        "Explain how tides work",
        "喝什么茶比较好？",
        "how do volcanoes form?",
        "what is a good name for a cat?",
        "who wrote Middlemarch?",
        "which wine goes with fish?",
        "怎么学好吉他？",
        "Explain how vaccines work",
    ],
)
def test_a_question_that_the_past_does_not_bear_on_recalls_next_to_nothing(talk, text):
    assert len(quotes(talk, text)) <= 1


@pytest.mark.parametrize("text", ["Where should my parcels be sent?", "What did I say about the hotel?"])
def test_pleasantries_and_old_questions_are_not_quoted(talk, text):
    quoted = quotes(talk, text)
    assert quoted
    assert [each for each in quoted if each.endswith(("?", "？", "thank you!"))] == []


@pytest.mark.parametrize("text", ["Someone admired a comet at dawn.", "I was late for the train."])
def test_a_remark_recalls_nothing_however_often_it_was_made(talk, text):
    assert quotes(talk, text) == []


def test_the_share_rises_with_the_gates_chance():
    shares = [recall_share(chance) for chance in (0, DOUBTFUL, (DOUBTFUL + LIKELY) / 2, LIKELY, 1)]
    assert shares == pytest.approx([0, 0, 0.5, 1, 1])


DAYS = [
    ["A stoat got into the henhouse.", "The fence had a gap by the stream."],
    ["An owl hooted all night."],
]


def test_a_question_about_a_day_of_the_conversation_gets_that_day():
    talk = Talk(2048, without={"slots", "summary"})
    for day, texts in enumerate(DAYS):
        for text in texts:
            talk.add("user", text, time=NOON - timedelta(9 - day))
    talk.age(20)
    assert sorted(quotes(talk, "What came up on our first day?")) == DAYS[0]
    assert quotes(talk, "第二天聊了什么？") == DAYS[1]


def test_the_first_day_is_found_among_many_sessions():
    user, config = PlayedUser(), Talk(2048, without={"slots", "summary"}).memory.config
    for day, text in enumerate([DAYS[0][0], *["We talked for a day about the first frost."] * 40, ""]):
        session = Playback(config, None, tracker().reader, session=f"{day:03}", user=user)
        session.append(
            message(0, "user", text or "What did we discuss on day one?", time=NOON + timedelta(day))
        )
        if text:
            session.pause()
    trace = session.prompt().trace
    assert max((*trace.recalled, *trace.candidates), key=lambda record: record.score).session == "000"
    assert "frost" not in trace.text


def test_the_editions_line_that_decides_is_quoted_beside_the_question():
    user, config = PlayedUser(), Talk(4096).memory.config
    told = ["I'm allergic to kiwis.", "My gym membership runs until 30 June."]
    for day, text in enumerate([*told, "When does my gym membership run out?"]):
        session = Playback(config, tracker(), tracker().reader, session=f"day {day}", user=user)
        session.append(message(0, "user", text, time=NOON + timedelta(day)))
        if text in told:
            session.pause()
    head, *_, last = (each.content for each in session.prompt().messages)
    assert [(each in head, each in last) for each in told] == [(True, False), (True, True)]
