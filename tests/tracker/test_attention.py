"""The shipped heads, through memory. The subjects here are in none of their training text."""

from dataclasses import replace

import pytest

from longtalk_server.memory import Policy
from longtalk_server.memory.chat import Instructions
from longtalk_server.memory.recall import DOUBTFUL_SHARE, need
from longtalk_server.ontology import load_concepts
from longtalk_server.replay import Logged, Player, Question
from longtalk_server.template import ChatTemplate
from longtalk_server.tracker.settings import TrackerSettings
from longtalk_server.tracker.tracker import Tracker
from longtalk_server.training.dialogue import Line

ENGLISH = ["Thanks!", "No problem.", "Hold on, someone is at the door.", "Take your time."]
CHINESE = ["谢谢！", "没问题。", "稍等，有人敲门。", "不着急。"]
CHORES = [text for n in range(25) for text in (f"Invoice {n} is paid.", "Noted.")]


@pytest.fixture(scope="module")
def tracker():
    return Tracker.load(TrackerSettings())


@pytest.fixture(scope="module")
def talk(tracker):
    counter, concepts = ChatTemplate.load("HuggingFaceTB/SmolLM2-135M-Instruct"), load_concepts()

    def play(*texts):
        player = Player(counter, tracker, 500, Policy(), concepts)
        for at, text in enumerate(texts):
            player.play(Logged(role=("user", "assistant")[at % 2], content=text))
        return player

    return play


@pytest.mark.parametrize(
    ("texts", "question", "meant"),
    [
        (
            ["How do I purify the enzyme?", "I suggest dialysis.", *ENGLISH],
            "What about that method?",
            "dialysis",
        ),
        (
            ["How do I join the pipes?", "Try welding, brazing or soldering.", *ENGLISH],
            "the second one",
            "brazing",
        ),
        (["怎么提纯蛋白？", "我建议离子交换。", *CHINESE], "那这种方法呢？", "离子交换"),
        (["怎么连接管道？", "可以试试熔焊、钎焊或铆接。", *CHINESE], "第三种呢？", "铆接"),
    ],
)
def test_a_reference_skips_the_nearest_turn(talk, texts, question, meant):
    prompt = talk(*texts).ask(Question(text=question))
    assert prompt.trace.focus[1] == meant
    assert prompt.ranked[0] == 1


def test_the_referent_steers_recall_to_what_was_said_long_ago(talk, tracker):
    old = ["Dialysis must run overnight in the cold room.", "Noted."]
    player = talk(*old, *CHORES, "How do I purify the enzyme?", "I suggest dialysis.", *ENGLISH)
    question = Line("user", "What about that method?").message(player.memory.head + 1)
    focus = tracker.track(question.text)

    tracked, by_keyword = (player.memory.build(Instructions(), f, pending=[question]) for f in (focus, None))
    assert 0 in tracked.ranked[:2]
    assert 0 not in by_keyword.ranked
    assert any("cold room" in message.content for message in tracked.messages)


def test_focus_narrows_survives_a_swap_and_starts_afresh_with_the_topic(talk):
    question = "How do I purify the enzyme?"
    player = talk(question, "I suggest dialysis.", "Does dialysis work at 4 °C?", "Yes.", "Thanks!", "Sure.")
    assert player.memory.tiers().focus == (question, "dialysis", "4 °C")
    player.memory.swap(player.memory.next_snapshot(Instructions()))
    assert player.memory.tiers().focus == (question, "dialysis", "4 °C")

    trace = player.ask(Question(text=(other := "By the way, who won the football league?"))).trace
    assert (trace.shifted, trace.focus) == (True, (other,))


def test_the_gate_keeps_chat_free_of_recall_and_lets_a_look_up_through(talk, tracker):
    player = talk("My sister keeps two goats on her farm.", "Nice.", *CHORES)
    assert "goats" in player.ask(Question(text="What animals does my sister keep?")).trace.text

    chat = Line("user", "Do you like music?").message(player.memory.head + 1)
    focus = tracker.track(chat.text)
    assert not player.memory.build(Instructions(), focus, pending=[chat]).trace.text
    assert player.memory.build(Instructions(), replace(focus, heads=None), pending=[chat]).trace.text


@pytest.mark.parametrize(
    ("text", "share"),
    [
        ("The harbour was lovely. Which harbour is your favourite?", DOUBTFUL_SHARE),
        ("The harbour was lovely. Which harbour did you suggest?", 1),
        ("The harbour was lovely. Can you give the name of the harbour?", 1),
        ("The harbour was lovely. Do you know the name of the harbour?", 1),
        ("The harbour sounds lovely. It goes on my list.", 0),
    ],
)
def test_only_a_question_about_the_past_gets_a_wide_net(talk, text, share):
    catalogue = talk("We sailed into Bergen harbour.", "Nice.").memory.catalogue
    query = catalogue.query(text, None)
    found = [replace(candidate, coverage=0.3) for candidate in catalogue.search(query, None, ())]
    assert need(query, found, chance=0.9) == share


def test_any_message_can_be_tracked(talk):
    odd = ["", "🙂", "mixed 文字 текст?", "long " * 20_000, "[", "1.\n2.\n3."]
    player = talk(*(text for text in odd for _ in range(2)))
    for text in odd[1:3]:
        prompt = player.ask(Question(text=text))
        assert prompt.messages[-1].content.endswith(text)
        assert len(prompt.trace.focus) <= 3
