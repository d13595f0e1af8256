"""What holds for a profile, whatever the sessions say and in whichever order they are taken in."""

from dataclasses import replace
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from longtalk_server.memory.journal.entries import entries_of, lasting_sentences
from longtalk_server.memory.journal.joining import join
from longtalk_server.memory.journal.profile import Profile
from memory.talk import CONCEPTS, NOON, message
from stack import tracker

LINES = [
    "My address is 4 Mill Lane, Leeds.",
    "I've moved, my address is now 9 Quay Street, Hull.",
    "Forget my address.",
    "I'm allergic to hazelnuts.",
    "The batch size is 64.",
    "Change the batch size to 128.",
    "Always answer in French.",
    "You can stop answering in French.",
    "Nice weather today.",
]
sessions = st.lists(st.lists(st.sampled_from(LINES), min_size=1, max_size=3), min_size=1, max_size=4)
examples = settings(max_examples=40)


def entries(number, texts):
    said = [
        replace(message(seq, "user", text), received=NOON + timedelta(days=number, minutes=seq))
        for seq, text in enumerate(texts)
    ]
    readings = tracker().reader.read([(None, each) for each in said])
    ids = {each.seq: f"s{number}m{each.seq}" for each in said}
    return entries_of(f"s{number}", lasting_sentences(readings, (), CONCEPTS), ids, {})


def joined(told, order):
    profile = []
    for number in order:
        profile = join(profile, f"s{number}", entries(number, told[number]))
    return profile


@examples
@given(sessions, st.randoms(use_true_random=False))
def test_no_sentence_is_lost_and_each_follows_an_earlier_one(told, rng):
    profile = joined(told, rng.sample(range(len(told)), len(told)))
    by_id = {entry.id: entry for entry in profile}
    assert by_id.keys() == {entry.id for at, texts in enumerate(told) for entry in entries(at, texts)}
    assert all(by_id[entry.follows].order < entry.order for entry in profile if entry.follows)
    assert all(entry.thread in by_id for entry in profile)


@examples
@given(sessions)
def test_taking_a_session_in_again_changes_nothing(told):
    order = list(range(len(told)))
    assert joined(told, order + order) == joined(told, order)


@examples
@given(sessions)
def test_a_session_that_is_taken_out_leaves_no_trace(told):
    profile = join(joined(told, range(len(told))), "s0", [])
    assert not [entry for entry in profile if "s0" in entry.id + entry.follows + entry.thread]


def test_a_change_that_is_taken_in_first_still_follows_what_it_changes():
    (item,) = Profile(joined([LINES[:1], LINES[1:2]], [1, 0])).items.values()
    assert [said.text for said in item.quoted] == LINES[:2]


def notes_of(*sessions):
    profile = Profile(joined([[text] for text in sessions], range(len(sessions))))
    return sorted([said.text for said in item.current] for item, _ in profile.standing())


@pytest.mark.parametrize(
    "told",
    [("I'm allergic to bees.", "My daughter is allergic to bees."), ("我对海鲜过敏。", "我妈妈对海鲜过敏。")],
)
def test_the_same_claim_about_two_people_is_two_items(told):
    assert notes_of(*told) == sorted([text] for text in told)


@pytest.mark.parametrize(
    "told",
    [
        ("I'm vegan.", "I'm not vegan any more.", "I've gone vegan again"),
        ("I work the night shift.", "I'm back on the night shift."),
    ],
)
def test_a_remark_that_comes_back_to_a_fact_ends_its_story(told):
    assert [said[-1] for said in notes_of(*told, "I'm tired again.")] == [told[-1]]


def test_a_change_to_one_claim_of_three_leaves_the_others_standing():
    told = "I'm 52, I live in Cork and I'm allergic to iodine."
    assert any(told in said for said in notes_of(told, "I don't live in Cork any more."))


@pytest.mark.parametrize(
    "told",
    [
        ("I'm deaf in one ear", "oh and call me Sam"),
        ("I use a wheelchair", "oh and I go by Kit now"),
        ("DMF:DMSO是4:1", "退火温度是100度", "反溶剂试了氯苯和异丙醇混合", "3:1比4:1好，就定3:1"),
        ("The mortar mix is 5:1.", "The skip comes on Monday.", "4:1 beats 5:1, so make it 4:1"),
        ("Order A-1042 arrives on Friday.", "Order A-1024 has been moved to Monday."),
        ("My locker code is zq20x.", "I put the parcel zq24x in the hall."),
        ("工单INC-4471由小王负责", "工单INC-4417改由小李负责"),
    ],
)
def test_sentences_that_only_stand_together_or_look_alike_are_not_linked(told):
    for sessions in [told], [[text] for text in told]:
        threads = {entry.statement.text: entry.thread for entry in joined(sessions, range(len(sessions)))}
        assert threads[told[0]] != threads[told[-1]]


@pytest.mark.parametrize(
    "told",
    [
        ("Order A-1042 arrives on Friday.", "Order A-1042 has been moved to Monday."),
        ("My flight is BA117.", "My flight has been changed to BA175."),
    ],
)
def test_a_change_to_the_same_id_or_of_an_id_is_linked(told):
    for sessions in [told], [[text] for text in told]:
        first, second = joined(sessions, range(len(sessions)))
        assert first.thread == second.thread
