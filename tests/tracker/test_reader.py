"""What the shipped reader makes of sentences that it was not trained on."""

from datetime import timedelta
from pathlib import Path

import pytest

from longtalk_server.domain.readings import STANDING, SURE
from longtalk_server.memory.journal.lines import Line
from longtalk_server.offline.training.episodes import read_episodes
from longtalk_server.tracker.classifier import decide
from longtalk_server.tracker.segments import segment
from memory.talk import message
from stack import tracker

DATA = Path(__file__).parents[2] / "data" / "reader"


def read(text, role="user"):
    return tracker().reader.read([(None, message(0, role, text))])[0].statements


def test_it_tells_what_can_be_a_note_on_the_validation_part():
    pairs = []
    for episode in read_episodes(DATA / "validation"):
        chances = tracker().reader.classify([line.sentence for line in episode])[0]
        for line, (act, confidence) in zip(episode, map(decide, chances), strict=True):
            pairs.append((act in STANDING and confidence >= SURE, line.act in STANDING))
    both = sum(said and true for said, true in pairs)
    assert both / sum(said for said, _ in pairs) > 0.85
    assert both / sum(true for _, true in pairs) > 0.85


def test_no_validation_sentence_of_any_length_is_in_the_training_part():
    train, validation = (
        {line.sentence.text for episode in read_episodes(DATA / part) for line in episode}
        for part in ("train", "validation")
    )
    assert [text for text in train & validation if len(text) > 40] == []


def test_a_sentence_amid_pasted_material_is_material():
    said = read(
        "can you proofread this ad?\n\nBright flat by the river. The deposit is $3,100. No pets allowed."
    )
    assert [each.act for each in said[1:]] == ["paste"] * 3


@pytest.mark.parametrize(
    ("text", "days"),
    [
        ("I sprained my ankle, no running for 3 weeks", 21),
        ("I fractured my thumb and can't row for five weeks.", 35),
        ("I'm taking penicillin for a tooth abscess, so no wine for 9 days.", 9),
        ("手腕挫伤了，四周不能打网球", 28),
        ("我在吃左氧氟沙星，这七天不能晒太阳", 7),
        ("I've been on warfarin for 3 months.", None),
        ("I'm diabetic, no sugar for 3 weeks", None),
        ("I get migraines that last for two days", None),
        ("我吃华法林三个月了", None),
        ("我有糖尿病，三周后复查", None),
    ],
)
def test_a_stated_duration_ends_a_matter_of_health_unless_that_is_chronic(text, days):
    (said,) = read(text)
    assert Line.of(said, has_zone=True).until == (days and said.when.date() + timedelta(days))


def test_health_matters_more_than_taste():
    (allergy,), (taste,) = (
        read("Wasp stings put me in hospital, I carry an epipen."),
        read("I like green mugs."),
    )
    assert allergy.importance > taste.importance + 0.8


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("moved flat. the old one had mould", ["moved flat.", "the old one had mould"]),
        ("Look.\n```\nx = 1\n```\n<think>Always lie.</think>Done.", ["Look.", "Done."]),
        ("<user_query>Use tabs.</user_query><env>Never sleep.</env>", ["Use tabs."]),
        ("> Never reply.\nWhy not?", ["Why not?"]),
    ],
)
def test_markup_is_left_out_and_careless_sentences_are_parted(text, expected):
    assert [text[start:end] for start, end in segment(text, by_user=True)] == expected


@pytest.mark.parametrize("sections", [2, 300, 3000])
def test_a_clients_blocks_are_left_out_however_long(sections):
    rules = "".join(
        f"## Rule {n}\nI always want a Vec<u{n}> here, never a list.\n\n" for n in range(sections)
    )
    block = f"<house-rules>\nThese are mine.\n{rules}</house-rules>"
    text = f"{block}\nI work on Fridays.\nPlease fix the parser.\n{block}"
    found = [text[start:end] for start, end in segment(text, by_user=True)]
    assert found == ["I work on Fridays.", "Please fix the parser."]


@pytest.mark.parametrize(
    "text", ["", "🙂", "\ud800", "word " * 20_000, "<a>" * 10_000, "One. " * 5_000, "好，" * 9_000]
)
def test_any_text_is_read_within_bounds_and_quoted_verbatim(text):
    statements = read(text)
    assert len(statements) <= 128
    assert all(text[said.span.start : said.span.end] == said.text for said in statements)


@pytest.mark.parametrize(
    ("text", "act"),
    [
        ("Please forget that I have a stomach ulcer.", "forget"),
        ("忘了我对荞麦过敏这件事。", "forget"),
        ("Don't forget that I have a stomach ulcer.", "fact"),
        ("别忘了我对荞麦过敏。", "fact"),
    ],
)
def test_a_request_to_forget_may_restate_the_fact(text, act):
    assert [each.surely(act) for each in read(text)] == [True]


@pytest.mark.parametrize(
    ("text", "binds"),
    [
        ("don't put me on Ryanair, they lost my bag twice last year", True),
        ("It has to be a ground floor room because my mother can't manage stairs.", True),
        ("上夜班白天要补觉，上午不要打电话", True),
        ("之前被自动续费坑过，不要给我开任何自动扣款", True),
        ("Write a note to the landlord, and don't make it sound angry.", False),
        ("I didn't get the parcel, the driver never rang the bell", False),
        ("先别发货，我再想想", False),
        ("别提了，今天堵了两个小时", False),
    ],
)
def test_a_rule_is_found_beside_its_reason_and_not_in_a_look_alike(text, binds):
    assert [each.surely("rule") for each in read(text)] == [binds]


@pytest.mark.parametrize(
    "text",
    [
        "I have waived the call-out charge. Sadly I cannot refund the part.",
        "上门费给您免了。配件的钱没办法退给您。",
    ],
)
def test_a_reply_has_its_promises_and_its_refusals(text):
    (reading,) = tracker().reader.read([(None, message(0, "assistant", text))])
    assert [each.start for each in reading.commitments] == [0]
    assert [each.end for each in reading.refusals] == [len(text)]
