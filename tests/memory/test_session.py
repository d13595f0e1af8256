"""A session's memory across edits, and without a summariser."""

from memory.talk import Talk


def test_rewinding_into_the_snapshot_is_refused():
    talk = Talk()
    talk.age()
    assert not talk.memory.rewind(0)
    assert talk.memory.leaf == talk.seq


def test_an_edited_message_is_in_no_tier():
    talk = Talk()
    first = talk.say("Hello.")
    talk.say("Always use the blue theme.")
    assert talk.memory.rewind(first + 2)
    del talk.log[2:]
    talk.say("Always use the green theme.")
    talk.age()
    assert "green" in talk.seen()
    assert "blue" not in repr((talk.tiers(), talk.facts, talk.search("blue theme", None, 9)))
    assert "blue" not in talk.seen("Which theme?")


def test_without_a_summariser_prompts_fit_and_all_is_recalled():
    talk = Talk(summarises=False)
    talk.say("You must never quote prices in dollars.")
    talk.say("We left the spare key under the fern.")
    talk.age(60)
    assert talk.memory.digest.through == -1
    assert max(map(talk.size, talk.prompts)) <= talk.budget
    assert "never quote prices in dollars" in talk.seen()
    assert "under the fern" in talk.seen("Where is the spare key?")
