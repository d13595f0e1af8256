"""How the SDK and the command pass on that pins have no room."""

from types import SimpleNamespace

import pytest

from longtalk import _calls as calls
from longtalk.cli.chat import print_reply
from longtalk.cli.repl import status_line
from longtalk.v1 import longtalk_pb2 as pb


@pytest.mark.parametrize("left_out", [None, 0, 3])
def test_a_pins_id_is_still_a_string_and_carries_the_count(left_out):
    scope = {"session_id": "s"}
    pin_id = calls.pin(scope, "Be brief.").result(pb.PinResponse(pin_id="p1", pins_left_out=left_out))
    assert (pin_id, pin_id.pins_left_out) == ("p1", left_out)
    assert calls.unpin(scope, pin_id).request.pin_id == "p1"


@pytest.mark.parametrize("left_out", [0, 3])
def test_the_command_warns_beside_the_reply_only_if_pins_were_left_out(left_out, capsys):
    finished = pb.Finished(pins_left_out=left_out)
    session = SimpleNamespace(chat=lambda text: (event for event in [pb.TextDelta(text="Hi."), finished]))
    print_reply(session, "Hello", {})
    printed = capsys.readouterr()
    assert printed.out == "Hi.\n"
    assert ("no room for 3" in printed.err) == ("no room for 3" in status_line(finished)) == bool(left_out)
