"""What an agent's prompt holds of the files that it works on, whatever its tools are called."""

import json
import random
import re
from dataclasses import replace
from datetime import timedelta
from functools import partial

import pytest

from longtalk_server.domain.chat import Instructions, Tool
from longtalk_server.memory.policy import Backend
from longtalk_server.runtime.tuning import request_budget
from longtalk_server.settings import Settings
from memory.talk import Talk


def source(name, lines=40):
    return "\n".join(f"    {name}_{n} = measure({n}, scale)" for n in range(lines))


def numbered(text):
    return "\n".join(f"{n:5}\t{line}" for n, line in enumerate(text.splitlines(), 1))


def patch(path, old, new):
    return f"*** Begin Patch\n*** Update File: {path}\n@@\n-{old}\n+{new}\n*** End Patch"


TOOLS = {
    "plain": (
        lambda path, text: ("open", {"file": path}, text),
        lambda path, old, new: ("alter", {"file": path, "before": old, "after": new}),
    ),
    "numbered": (
        lambda path, text: ("Look", {"file_path": f"/repo/{path}"}, numbered(text)),
        lambda path, old, new: ("Many", {"file_path": path, "edits": [{"old_str": old, "new_str": new}]}),
    ),
    "shell": (
        lambda path, text: ("sh", {"cmd": f"cat ./{path}", "workdir": "/repo"}, text),
        lambda path, old, new: ("change", {"input": patch(path, old, new)}),
    ),
}


class Agent(Talk):
    def __init__(self, style="plain", budget=4_000, **backend):
        super().__init__(budget, summarises=False)
        self.memory.config = replace(self.memory.config, backend=Backend(**backend))
        self.instructions = Instructions(tools=(Tool("any"),))
        self.reading, self.editing = TOOLS[style]
        self.add("user", "Tidy the gauges.")

    def read(self, path, text):
        name, arguments, result = self.reading(path, text)
        self.call(name, json.dumps(arguments), result)

    def edit(self, path, old, new, result="Updated."):
        name, arguments = self.editing(path, old, new)
        self.call(name, json.dumps(arguments), result)

    def test(self, runs=10):
        for _ in range(runs):
            log = "\n".join(f"case {self.seq} {n} passed in time" for n in range(60))
            self.call("sh", '{"cmd": "make check", "workdir": "/repo"}', log)

    @property
    def shown(self):
        return "\n".join(each.content for each in self.prompt().messages)


@pytest.mark.parametrize("style", TOOLS)
def test_a_file_that_is_edited_between_long_logs_is_shown_as_it_now_stands(style):
    agent, text, rng = Agent(style), source("dial"), random.Random(1)
    agent.read("src/dial.py", text)
    for n in rng.sample(range(40), 5):
        old, new = f"    dial_{n} = measure({n}, scale)", f"    dial_{n} = None"
        agent.edit("src/dial.py", old, new)
        text = text.replace(old, new)
        agent.test()
        assert text in agent.shown
    assert agent.memory.snapshot.version > 4
    assert agent.shown.count("dial_") == 40


@pytest.mark.parametrize("result", ["Error: it was not applied.", "The user declined.", "文件未保存成功", ""])
def test_an_edit_that_may_have_failed_changes_no_copy(result):
    agent = Agent()
    agent.read("dial.py", source("dial"))
    agent.edit("dial.py", "dial_7 = ", "needle_7 = ", result)
    agent.test()
    assert source("dial") in agent.shown


@pytest.mark.parametrize("style", TOOLS)
@pytest.mark.parametrize(
    ("name", "arguments", "result"),
    [
        ("sh", {"cmd": "sed -i s/dial_7/needle/ src/dial.py"}, ""),
        ("sh", {"cmd": "python - <<E\n" + "# Tidy up.\n" * 50 + "tidy('dial.py')\nE"}, "1\n2"),
        ("tidy", {"file": "src/dial.py"}, "1 file reformatted"),
        ("alter", {"file": "src/dial.py", "old": "scale", "new": "size", "all": True}, "Updated."),
        ("alter", {"file": "src/dial.py", "old": "dial_7 ", "new": "needle "}, ""),
    ],
)
def test_a_copy_names_the_calls_that_may_have_changed_its_file(style, name, arguments, result):
    agent = Agent(style)
    agent.read("src/dial.py", source("dial"))
    agent.edit("src/dial.py", "    dial_3 = measure(3, scale)", "    dial_3 = None")
    agent.test()
    assert "out of date" not in agent.shown
    agent.call(name, json.dumps(arguments), result)
    agent.test()
    assert re.search(rf"\[May be out of date. Named since by {name}\(.*\]\n    dial_0 = ", agent.shown)


@pytest.mark.parametrize("style", TOOLS)
def test_a_copy_that_a_later_read_contradicts_goes(style):
    agent, text = Agent(style), source("dial")
    agent.read("dial.py", text)
    agent.call("sh", '{"cmd": "git checkout ."}', "")
    agent.read("dial.py", re.sub(r"dial_(1\d) = measure", r"dial_\1 = guess", text))
    agent.test()
    assert ("dial_15 = guess" in agent.shown, "dial_15 = measure" in agent.shown) == (True, False)


def test_a_written_copy_gives_way_to_a_read_that_differs_but_not_to_a_search():
    agent, text = Agent(), source("dial")
    agent.call("put", json.dumps({"to": "dial.py", "body": text}), "Saved.")
    agent.call("find", '{"in": "dial.py", "what": "= measure"}', "\n".join(text.splitlines()[::9]))
    agent.test()
    assert "dial_15 = measure" in str(agent.prompt().messages)
    agent.read("dial.py", re.sub(r"dial_(1\d) = measure", r"dial_\1 = guess", text))
    agent.test()
    assert "dial_15 = measure" not in str(agent.prompt().messages)


def test_an_edit_does_not_reach_a_file_of_the_same_name_in_another_folder():
    agent = Agent()
    agent.read("north/index.py", text := source("dial", 20))
    agent.read("south/index.py", text)
    agent.edit("south/index.py", "dial_7 = ", "needle_7 = ")
    agent.test()
    assert text in agent.shown
    assert text.replace("dial_7 = ", "needle_7 = ") in agent.shown


def test_a_copy_that_a_later_one_replaces_goes():
    agent = Agent()
    agent.read("dial.py", source("dial"))
    agent.read("hand.py", source("hand"))
    agent.call("put", json.dumps({"to": "hand.py", "body": source("arm")}), "Saved.")
    agent.read("dial.py", source("dial"))
    agent.test()
    calls = [call.arguments for each in agent.prompt().messages for call in each.tool_calls]
    assert (agent.shown.count(source("dial")), "hand_9" in agent.shown) == (1, False)
    assert any("arm_9" in each for each in calls)


def test_the_file_that_the_agent_comes_back_to_outranks_newer_ones():
    agent = Agent()
    agent.read("dial.py", source("dial"))
    for n in range(24):
        agent.read(f"part{n}.py", source(f"part{n}"))
        agent.call("sh", '{"cmd": "wc -l dial.py"}', "40")
        agent.edit("dial.py", "scale)\n    dial_1 ", "scale)\n    dial_1 ")
    assert source("dial") in agent.shown


@pytest.mark.parametrize(("pause_s", "cuts"), [(200, 0), (400, 1)])
def test_an_expired_cache_brings_the_next_cut_forward(pause_s, cuts):
    agent = Agent(warms=False, cache_life_s=300)
    while not agent.memory.snapshot.version:
        agent.test(1)
    agent.test(1)
    result = agent.place("user", "I am back.")
    prompt = agent.prompt([replace(result, received=result.received + timedelta(seconds=pause_s))])
    assert prompt.snapshot.version == 1 + cuts


@pytest.mark.parametrize("style", TOOLS)
def test_two_long_files_that_were_just_read_are_both_shown(style):
    agent = Agent(style, budget=6_000)
    for one, other in ("dial", "lamp"), ("fuse", "horn"), ("pump", "vent"), ("coil", "gear"):
        for name in one, other:
            agent.read(f"src/{name}.py", source(name, 110))
        assert [f"{name}_55 = " in agent.shown for name in (one, other)] == [True, True]
        for name in one, other:
            agent.edit(f"src/{name}.py", f"    {name}_7 = measure(7, scale)", f"    {name}_7 = None")
    assert agent.memory.snapshot.version >= 3


def test_the_default_budget_follows_the_text_in_use_up_to_the_models_context():
    settings = Settings(upstream="http://127.0.0.1:1/v1", remote={"contexts": {"small": 16_000}})
    agent = Agent(budget_of=partial(request_budget, settings), warms=False)
    usual = agent.prompt().budget_tokens
    agent.read("dial.py", text := source("dial", 2_400))
    assert usual < agent.prompt().tokens
    assert text in agent.shown
    agent.instructions = replace(agent.instructions, model="small")
    assert 11_000 < agent.prompt().tokens <= 12_000
