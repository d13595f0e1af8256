"""A file that is imported again stores only what is new."""

import asyncio
import json
import random
from itertools import count, islice

import pytest

from longtalk import Client
from longtalk._digest import short_digest
from longtalk.transfer import upload
from longtalk.transfer.export import export_line
from longtalk.transfer.formats import read_conversations
from longtalk.transfer.matching import match
from longtalk.transfer.outline import Outline
from longtalk.v1 import longtalk_pb2 as pb

SEEDS = 8
STORIES = []


def turns(texts, **fields):
    return [
        {"role": ("user", "assistant")[number % 2], "content": text, **fields}
        for number, text in enumerate(texts)
    ]


class Importer:
    def __init__(self, command, client, file):
        self._command, self._client, self.file = command, client, file
        self.use("s")

    def use(self, name):
        self.session = self._client.session(name)

    def write(self, lines):
        self.file.write_text("".join(json.dumps(line) + "\n" for line in lines))

    async def __call__(self, lines):
        self.write(lines)
        result = await self._command("import", self.file, "--session", self.session.id)
        assert result.code == 0, result.err
        return result

    async def log(self):
        return [event async for event in self.session.events()]

    async def stored(self):
        """Each message of the log as its text, or as _ if it is erased."""
        return "".join(e.message.content or "_" for e in await self.log() if e.HasField("message"))

    async def branch(self):
        return "".join([message.content or "_" async for message in self.session.messages()])

    async def erase(self, *texts):
        for event in await self.log():
            if event.message.content in texts:
                await self.session.erase_message(event.id)


@pytest.fixture
def run(command, client, tmp_path):
    return Importer(command, client, tmp_path / "chat.jsonl")


def story(tell):
    """The stories share one server, which takes longer to start and stop than any of them to run."""
    STORIES.append(tell)
    return tell


@story
async def a_grown_file_stores_only_its_new_messages(run):
    await run(turns("abcdefghij"))
    again = await run(turns("abcdefghijkl"))
    assert again.out == f"Imported 2 messages into the session {run.session.id!r}. 10 were there already.\n"
    assert "Imported 0" in (await run(turns("abcd"))).out
    assert await run.stored() == await run.branch() == "abcdefghijkl"


@story
async def an_edit_starts_a_branch_once(run):
    await run(turns("abcdef"))
    edited = await run(turns("abcXef"))
    assert edited.err == f"3 messages of {run.session.id!r} are now on another branch."
    await run(turns("abcXefg"))
    assert (await run.stored(), await run.branch()) == ("abcdefXefg", "abcXefg")
    await run(turns("YbcXefg"))
    assert await run.branch() == "YbcXefg"


@story
async def a_different_file_continues_the_session_and_can_grow_there(run):
    system = [{"role": "system", "content": "S"}]
    await run(system + turns("abcdef"))
    await run(system + turns("abwxyz"))
    await run(system + turns("abwxyz12"))
    await run(system + turns("abcdef"))
    assert await run.stored() == await run.branch() == "SabcdefSabwxyz12"


@story
async def times_tell_equal_words_apart_but_bring_nothing_back(run):
    await run(turns("ab", time="2024-03-01T09:00:00Z"))
    await run(turns("ab", time="2024-03-02T09:00:00Z"))
    assert await run.branch() == "abab"
    ahead = turns("cde", time="2999-01-01T09:00:00Z")
    await run(ahead[:2])
    await run.erase("d")
    await run(ahead)
    assert await run.branch() == "ababc_e"


@story
async def chat_keeps_the_head_until_the_file_has_news(run):
    await run(turns("ab"))
    await run.session.ask("Q")
    chatted = await run.branch()
    await run(turns("ab"))
    assert await run.branch() == chatted
    await run(turns("abcd"))
    await run(turns("abcd"))
    assert (await run.stored(), await run.branch()) == (chatted + "cd", "abcd")


@story
async def what_the_first_release_stored_is_recognised(run):
    """It dropped reasoning and providers' fields, and stored a grown file whole again."""
    await run.session.append(turns("ab"), request_id="import-1")
    await run.session.append(turns("abcd"), request_id="import-2")
    await run(turns("abcde", reasoning_content="Hm.", extra_content={"signature": "x"}))
    assert await run.stored() == await run.branch() == "ababcde"


@story
async def an_erased_message_never_comes_back(run):
    for erased, changed, branch in [
        ("aef", "abcdefgh12", "_bcd__gh12"),
        ("abcdefgh", "abcdefgh12", "________12"),
        ("eh", "abXdefgh12", "abXd_fg_12"),
        ("e", "XbcYeZgh", "XbcY_Zgh"),
        ("e", "abefgh", "ab_fgh"),
        ("e", "abcdXYefgh", "abcdXY_fgh"),
        ("gh", "abcdefXYgh12", "abcdefXY__12"),
        ("a", "XYabcdefgh", "XY_bcdefgh"),
        ("h", "abcdefXh", "abcdefX_"),
        ("gh", "abcdgh", "abcd__"),
    ]:
        run.use(f"{erased} {changed}")
        await run(turns("abcdefgh"))
        await run.erase(*erased)
        assert "stay erased" in (await run(turns(changed))).out
        assert "Imported 0" in (await run(turns(changed))).out
        assert await run.branch() == branch


@story
async def a_tombstone_without_a_digest_holds_back_whatever_could_be_its_message(run):
    old = turns("abcdefgh")
    old[4] = {"role": "user", "status": "erased"}
    await run(old)
    await run(turns("abcdXYefgh"))
    assert await run.branch() == "abcd_Y_fgh"


@story
async def another_text_that_fits_a_tombstone_is_reported_and_can_be_stored(run):
    alike = next(text for text in map(str, count()) if short_digest([text], ()) == short_digest("c", ()))
    await run(turns("abcdef"))
    await run.erase("c")
    assert "taken for erased ones and left out: 3." in (await run(turns([*"ab", alike, *"def"]))).err
    await run(turns([*"ab", f"{alike} now", *"def"]))
    assert await run.branch() == f"ab{alike} nowdef"


@story
async def conversations_without_names_keep_their_sessions_when_they_move(run):
    async def held(*files):
        for texts in files:
            await run([{"messages": turns(each)} for each in texts])
        found, base = [], run.session.id
        for number in range(1, 5):
            run.use(f"{base}/#{number}")
            found.append(await run.stored())
        return found

    moved = ["xyz", "mnop", "abcdef"]
    assert await held(["abcd", "efgh", "mnop"], moved, moved) == ["abcdef", "efgh", "mnop", "xyz"]


@story
async def an_exported_tombstone_keeps_its_digest(run):
    await run(turns("abcdef"))
    await run.erase("c")
    lines = [json.loads(export_line(event)) for event in await run.log()]
    run.use("copy of a tombstone")
    await run(lines)
    assert [e.message.erased_digest for e in await run.log()][2] == lines[2]["erased_digest"] > 0


@story
async def tombstones_take_nothing_from_a_different_file(run):
    await run(turns("abcd"))
    await run(turns("xy"))
    await run.erase(*"xy")
    await run(turns("xy"))
    await run(turns("12"))
    assert await run.stored() == await run.branch() == "abcd__12"


@story
async def a_new_sibling_of_an_erased_reply_and_a_new_root_are_stored(run):
    def line(text, parent, role="assistant"):
        return {"id": text, "parent_id": parent, "role": role, "content": text}

    lines = [line("q", None, "user"), line("a", "q"), line("r", "a", "user")]
    lines += [{"pinned": {"text": "A pin without an id"}}]
    await run(lines)
    await run.erase("a")
    await run([lines[0], line("b", "q"), *lines[1:]])
    assert (await run.stored(), await run.branch()) == ("q_rb", "q_r")
    await run([*lines, line("z", None, "user")])
    assert await run.branch() == "z"


@story
async def pins_and_slots_are_set_once_and_later_changes_hold(run):
    def slot(value):
        return {"slot_set": {"attribute": "room", "value": value}}

    def file(texts, *more):
        lines = [
            {"id": str(n), "parent_id": str(n - 1) if n else None} | line
            for n, line in enumerate(turns(texts))
        ]
        pins = [{"id": "p", "pinned": {"message_id": "3"}}, {"id": "n", "pinned": {"text": "Note"}}]
        return [*lines, *pins, *more]

    async def state():
        memory = await run.session.memory()
        return [pin.text for pin in memory.pins], [slot.current.value for slot in memory.slots]

    await run(file("abcd", slot("1"), slot("2")))
    await run.session.unpin((await run.session.memory()).pins[-1].id)
    await run.session.set_slot("room", "3")
    await run(file("aXcd", slot("1"), slot("2")))
    assert await state() == (["assistant: d"], ["3"])
    await run(file("aXcd", slot("9"), slot("2"), {"unpinned": {"pin_id": "p"}}))
    assert await state() == ([], ["2"])


@story
async def a_sessions_own_export_adds_nothing_to_it(run):
    await run.session.ask("Q")
    await run.session.pin("Note")
    log = await run.log()
    await run([json.loads(export_line(event)) for event in log])
    assert await run.log() == log


async def test_every_story_in_a_session_of_its_own(run):
    assert STORIES
    for tell in STORIES:
        run.use(tell.__name__)
        await tell(run)


async def test_an_import_that_was_cut_off_is_resumed(run, address, monkeypatch):
    monkeypatch.setattr(upload, "_BATCH_MESSAGES", 3)
    run.write(turns("abcdefgh"))

    def send_two_batches():
        with Client(address) as client:
            events = read_conversations(run.file)[0].events
            return list(
                islice(
                    upload.Upload(
                        lambda: iter(events), client.session("s"), Outline(), upload.Tally(), {}
                    ).run(),
                    2,
                )
            )

    # The second time stands for a request that was still under way when the next import read the log.
    assert await asyncio.to_thread(send_two_batches) == await asyncio.to_thread(send_two_batches) == [3, 3]
    assert "Imported 2" in (await run(turns("abcdefgh"))).out
    assert await run.stored() == await run.branch() == "abcdefgh"


def random_log(rng):
    """Few words, so that equal messages abound. Siblings differ, as a regenerated reply does."""
    lines, messages, pins, head = [], [], [], None
    for number in map(str, range(rng.randint(4, 14))):
        kind = rng.choice(["message"] * 6 + ["pin", "unpin", "slot", "move"]) if messages else "message"
        if kind == "message":
            parent = rng.choice(messages) if messages and rng.random() < 0.25 else head
            text = number if any(line.get("parent_id", 0) == parent for line in lines) else rng.choice("ab")
            role = rng.choice(["user", "assistant"])
            lines.append({"id": number, "parent_id": parent, "role": role, "content": text})
            messages.append(head := number)
        elif kind == "pin":
            pinned = rng.choice([{"text": "Note"}, {"message_id": rng.choice(messages)}])
            lines.append({"id": number, "pinned": pinned})
            pins.append(number)
        elif kind == "unpin" and pins:
            lines.append({"unpinned": {"pin_id": pins.pop()}})
        elif kind == "slot":
            lines.append({"slot_set": {"attribute": "room", "value": rng.choice("12")}})
        else:
            lines.append({"head_moved": {"message_id": (head := rng.choice(messages))}})
    return lines


def without_ids(log):
    text = "\n".join(export_line(event) for event in log)
    for number, event in enumerate(log):
        text = text.replace(event.id, str(number)).replace(event.receive_time, "")
    return text


async def test_importing_any_prefix_and_then_the_whole_equals_importing_the_whole(run):
    for seed in range(SEEDS):
        lines = random_log(rng := random.Random(seed))
        run.use(f"whole{seed}")
        await run(lines)
        whole = without_ids(await run.log())
        run.use(f"grown{seed}")
        for end in [*sorted(rng.sample(range(1, len(lines)), 2)), len(lines)]:
            await run(lines[:end])
        assert without_ids(await run.log()) == whole, seed


def test_a_long_file_of_one_repeated_turn_is_matched_from_its_start():
    def outline(prefix, count):
        return Outline(
            pb.Event(id=f"{prefix}{n}", message=pb.Message(parent_id=f"{prefix}{n - 1}", **line))
            for n, line in enumerate(turns("ab" * count))
        )

    found = match(outline("file", 1001), outline("stored", 1000))
    assert (found.anchor, len(found.placed)) == ("", 2000)
