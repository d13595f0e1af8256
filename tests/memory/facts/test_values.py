"""What is read from one message: rules and values."""

import pytest

from memory.talk import Talk


@pytest.mark.parametrize(
    ("text", "binds"),
    [
        ("The report must be under five pages.", True),
        ("All figures must be labelled.", True),
        ("It must be written in French.", True),
        ("Never call me after 9 pm.", True),
        ("Please don't book overnight flights.", True),
        ("I'm allergic to shellfish.", False),  # It is a fact about the user, and so a slot.
        ("The budget can't go over $5,000.", True),
        ("Never let the temperature exceed 40 °C.", True),
        ("Don't let them get you down.", False),
        ("回答必须用中文。", True),
        ("不要加香菜。", True),
        ("I have never seen snow.", False),
        ("Never had a chance to go.", False),
        ("That book is a must-read.", False),
        ("That must be exciting!", False),
        ("You must be so proud.", False),
        ("I don't know the answer.", False),
        ("Don't worry about it.", False),
        ("Must I sign it?", False),
        ("My colleague must not eat peanuts.", False),
        ("要不要一起去？", False),
    ],
)
def test_constraints_are_told_from_talk(text, binds):
    talk = Talk()
    talk.say(text)
    assert [rule.current.value for rule in talk.tiers().constraints] == [text] * binds


@pytest.mark.parametrize(
    ("texts", "slots"),
    [
        (["The chamber pressure is ∼1×10−5 Torr."], {"chamber pressure: ∼1×10−5 Torr": []}),
        (["Set the lr to 3e-4.", "The learning rate is now 1e-4."], {"learning rate: 1e-4": ["3e-4"]}),
        (["Run 7's seed is 1.", "Change the seed of run 7 to 2."], {"run 7 seed: 2": ["1"]}),
        (
            ["For run 7, the seed is 1.", "For run 8, the seed is 2."],
            {"run 7 seed: 1": [], "run 8 seed: 2": []},
        ),
        (["The budget is $300.", "Actually, make it $450."], {"budget: $450": ["$300"]}),
        (["模型A的学习率是0.01，批大小是32。"], {"模型A 学习率: 0.01": [], "模型A 批大小: 32": []}),
        (["lr=0.001, batch_size=32"], {"lr: 0.001": [], "batch_size: 32": []}),
        (["We use λ = 0.01 for L2 regularisation."], {"L2 regularisation λ: 0.01": []}),
        (["我的预算大概三万块。"], {"预算: 三万块": []}),
        (["My name is Ada Byron."], {"name: Ada Byron": []}),
        (["Is the budget 4,000?", "If the budget is 5,000, we stop."], {}),
        (["The budget is not 6,000."], {"The budget is not 6,000.": []}),
        (["The weather is lovely.", "```\nretries = 3\n```"], {}),
    ],
)
def test_values_are_keyed_by_entity_and_attribute(texts, slots):
    talk = Talk()
    for text in texts:
        talk.say(text)
    assert talk.slots() == slots


def test_a_correction_of_something_else_supersedes_nothing():
    talk = Talk()
    for text in "The budget is $300.", "We need chairs.", "Actually, make it 12.":
        talk.say(text)
    assert talk.slots()["budget: $300"] == []
