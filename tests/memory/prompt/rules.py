"""What OpenAI's API demands of the tool calls in a prompt."""

import json


def assert_valid(messages):
    """Each call has an id, and is answered once before anything else is said."""
    owed = []
    assert any(message.role != "system" for message in messages)
    for message in messages:
        if message.role == "tool":
            assert message.tool_call_id in owed
            owed.remove(message.tool_call_id)
        else:
            assert not owed
            owed = [call.id for call in message.tool_calls]
            assert all(owed)
    assert not owed


def arguments_of(messages):
    return [json.loads(call.arguments) for message in messages for call in message.tool_calls]
