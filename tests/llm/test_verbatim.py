"""The client's own JSON comes back around whatever memory added."""

import pytest

from longtalk_server.domain.chat import ChatMessage
from longtalk_server.llm.upstream.verbatim import restored
from longtalk_server.memory.prompt.render import system_message, with_recall

MARK = {"cache_control": {"type": "ephemeral"}}


def part(text, **fields):
    return {"type": "text", "text": text, **fields}


@pytest.mark.parametrize("added", ["Today is Monday.", "[Recalled]\n\nA line.\n\n", "今天是星期一。"])
def test_what_memory_adds_stands_beside_the_clients_parts(added):
    system, asked = part("Be brief.\n", **MARK), part("[a]\n\nb", **MARK)
    sent = [{"role": "developer", "content": [system]}, {"role": "user", "content": [asked]}]
    prompt = [*system_message(system["text"], added), with_recall(ChatMessage("user", asked["text"]), added)]
    assert [each.own for each in prompt] == [system["text"], asked["text"]]
    assert restored(prompt, sent, 0, len) == [
        {"role": "developer", "content": [system, part(added)]},
        {"role": "user", "content": [part(f"{added}\n\n"), asked]},
    ]


def test_a_message_that_ends_in_the_words_of_another_is_not_taken_for_it():
    sent = [{"role": "user", "content": [part("yes", **MARK)]}]
    prompt = [ChatMessage("user", "[Draft]\n\nyes")]
    assert restored(prompt, sent, 0, len) == [{"role": "user", "content": "[Draft]\n\nyes"}]
