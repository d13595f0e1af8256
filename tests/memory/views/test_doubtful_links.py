"""A chain of links takes a rule away only if every one of them is sure."""

import pytest

from longtalk_server.memory.facts.ledger import Ledger
from longtalk_server.memory.journal.threads import Links, Threads
from longtalk_server.memory.views.claims import claims
from memory.journal.diary import ToldReader
from memory.talk import CONCEPTS, message

RULE = "Never park on the lawn."


@pytest.mark.parametrize(
    ("later", "constraints"),
    [
        ([("<end> The lawn is fine now.", 0.7)], []),
        ([("<revise> We have moved.", 0.4), ("<end> No need, the lawn is paved.", 0.9)], [RULE]),
        ([("<revise> We have moved.", 0.4), ("<revise> The lawn is silver.", 0.9)], [RULE]),
        ([("<revise> Come a day later.", 0.65)], [RULE]),
        ([("<revise> Keep off the lawn and the drive.", 0.65)], ["Keep off the lawn and the drive."]),
    ],
)
def test_a_rule_outlives_a_doubtful_link(monkeypatch, later, constraints):
    links = iter([None, *((at, chance) for at, (_, chance) in enumerate(later))])
    monkeypatch.setattr(Links, "find", lambda *_: next(links))
    reader, threads = ToldReader(), Threads(CONCEPTS)
    texts = [reader.unmarked(text) for text in (f"<rule> {RULE}", *(text for text, _ in later))]
    threads.read(reader.read([(None, message(seq, "user", text)) for seq, text in enumerate(texts)]))
    held = claims(threads, Ledger()).current()
    assert [fact.value for fact in held if fact.kind == "constraint"] == constraints
