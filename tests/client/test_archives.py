"""Large, packed and broken input, and the sessions that an export's conversations go to."""

import io
import json
import random
import tracemalloc
from contextlib import ExitStack
from zipfile import ZIP_BZIP2, ZIP_DEFLATED, ZipFile

import pytest

from longtalk import InvalidRequestError
from longtalk.cli import history
from longtalk.transfer import importing, records, sources
from longtalk.transfer.importing import Import
from pictures import image_bytes

PNG = image_bytes()
LINE = '{"role": "user", "content": "Hi"}\n'


def packed(files, method=ZIP_DEFLATED):
    with ZipFile(data := io.BytesIO(), "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


def chatgpt(*conversations):
    """Each conversation is a name and its messages, and a message is a list of parts."""

    def node(number, parts):
        message = {"author": {"role": "user"}, "create_time": 1e9 + number, "content": {"parts": parts}}
        return {"parent": str(number - 1), "message": message}

    return json.dumps(
        [
            {"id": name, "mapping": {str(number): node(number, parts) for number, parts in enumerate(said)}}
            for name, *said in conversations
        ]
    )


def check(path):
    with ExitStack() as stack:
        job = Import(str(path), sources.open_exports(path, stack), "s", print)
        return sum(job.check()), job.session_ids


@pytest.fixture
def file(tmp_path):
    def file(content, name="export"):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return file


@pytest.fixture
def peak_bytes():
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()


def test_records_and_errors_do_not_depend_on_where_the_window_ends(file, monkeypatch):
    values = [{"a": '长"\\😀' * 9, "b": [1.5e-9, None, True]}, 12345678901234567890.25, "", -float("inf")]
    clean = json.dumps(values, indent=1) + "\r\n[ ]" + json.dumps(values[0], ensure_ascii=False)

    def outcome(text):
        try:
            return list(records.read_records(sources.open_exports(file(text), ExitStack())[0].sources[0]))
        except InvalidRequestError as error:
            return str(error)

    texts = [clean, *(clean[:at] + clean[at + 1 :] for at in range(0, len(clean), 7))]
    whole = list(map(outcome, texts))
    assert [record.value for record in whole[0]] == [*values, values[0]]
    for size in 1, 5, 23:
        monkeypatch.setattr(records, "_CHUNK_CHARS", size)
        assert list(map(outcome, texts)) == whole


def test_a_long_file_is_never_held_whole(file, peak_bytes):
    path = file(chatgpt(*((f"c{number}", ["word " * 10_000]) for number in range(200))))
    tracemalloc.clear_traces()
    assert check(path)[0] == 200
    assert peak_bytes() < path.stat().st_size / 4


IMAGE = {"content_type": "image_asset_pointer", "asset_pointer": "sediment://file_1"}
REFUSED = {
    "unpacks to more than its limit": lambda: packed({"conversations.json": " " * 3_000_000}),
    "conversations.json unpacks to more": lambda: packed(
        {"conversations.json": chatgpt(("c", *[[IMAGE]] * 50)), "file_1.png": PNG + bytes(100_000)}
    ),
    "a record in an archive may have": lambda: packed({"a.json": '{"messages": [' + "[]," * 300_000}),
    "JSON is nested too deeply": lambda: packed({"a.json": LINE + '{"a":' * 300 + "1" + "}" * 300}),
    "nests archives too deeply": lambda: packed({"a.zip": packed({"b.zip": packed({"a.json": LINE})})}),
    "hold over 5 files": lambda: packed({"a.zip": packed({f"{number}.json": LINE for number in range(6)})}),
    "over 50 records that cannot": lambda: packed({"a.json": LINE + "0 " * 100_000}),
    "holds no message": lambda: packed({"a.json": "0 " * 100_000 + LINE}),
    "another method": lambda: packed({"a.json": LINE}, ZIP_BZIP2),
    "cut short": lambda: packed({"a.json": LINE})[:-30],
    "Bad CRC": lambda: packed({"a.json": LINE}, 0).replace(b"Hi", b"Ho"),
    "not UTF-8, at byte 300034": lambda: LINE.encode() + b" " * 300_000 + b"\xff",
    "Restore it whole": lambda: packed({"user.json": "{}", "profile.json": "{}", "notes.jsonl": LINE}),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_bad_input_is_refused_with_its_cause_in_little_memory(file, monkeypatch, peak_bytes, cause):
    monkeypatch.setattr(sources, "FREE_BYTES", 2_000_000)
    monkeypatch.setattr(importing, "MAX_PACKED_WASTE", 50)
    monkeypatch.setattr(sources, "MAX_INNER_FILES", 5)
    monkeypatch.setattr(records, "MAX_PACKED_RECORD_VALUES", 10_000)
    path = file(REFUSED[cause]())
    tracemalloc.clear_traces()
    with pytest.raises(InvalidRequestError, match=cause):
        check(path)
    assert peak_bytes() < 2_000_000


def test_a_damaged_archive_is_read_or_refused_but_never_crashes(file):
    whole = packed({"conversations.json": chatgpt(("c", [IMAGE, "Hi"])), "file_1.png": PNG})
    rng, outcomes = random.Random(0), set()
    for _ in range(300):
        damaged = bytearray(whole)
        damaged[rng.randrange(len(whole))] = rng.randrange(256)
        try:
            outcomes.add(check(file(damaged))[0])
        except InvalidRequestError:
            outcomes.add(0)
    assert outcomes == {0, 1}


def test_sessions_are_named_by_conversation_then_by_file_then_by_position(file):
    one, two = chatgpt(("a", ["A"])), chatgpt(("b", ["B"]), ("x\n", ["X"]))
    assert check(file(one, "conversations.json"))[1] == ["s"]
    assert check(file(one, "conversations-001.json"))[1] == ["s/a"]
    parts = packed({"conversations-001.json": two, "conversations-000.json": one, "mine.zip": "junk"})
    named = ["s/a", "s/b", "s/conversations-001#2"]
    assert check(file(parts))[1] == named
    assert check(file(packed({"report.json": "{}", "Conversations__1.zip": parts})))[1] == named
    assert check(file(parts, "downloads/export.zip").parent)[1] == named
    file(LINE, "logs/one.jsonl"), file("{}", "logs/settings.json"), file("junk", "logs/._one.jsonl")
    assert check(file(LINE, "logs/two.jsonl").parent)[1] == ["s/one", "s/two"]


def test_the_public_parts_give_a_session_for_each_conversation(public_data):
    assert check(public_data / "exports/small") == (12, ["s/pots", "s/soup", "s/tyres", "s/tax"])
    assert check(public_data / "exports/claude-export.json") == (6, ["s/test-conv-1", "s/test-conv-2"])


async def test_an_account_is_imported_again_as_it_grows(command, client, file, monkeypatch):
    async def counts():
        return {each.session_id: each.message_count async for each in client.sessions()}

    first, second = ("a", [IMAGE, "A\ue200cite\ue202turn0\ue201"], ["B"]), ("b", ["C"])
    parts = file(chatgpt(second), "conversations-000.json"), file("[{", "conversations-001.json")
    broken = await command("import", *parts, "--session", "s")
    assert (broken.code, "conversations-001.json is not valid JSON" in broken.err, await counts()) == (
        1,
        True,
        {},
    )

    # The first release stored an image's pointer, and the marks of citations.
    pointer = {"type": "image_url", "image_url": {"url": IMAGE["asset_pointer"]}}
    content = [pointer, {"type": "text", "text": first[1][1]}]
    await client.session("s").append([{"role": "user", "content": content, "time": 1e9}])
    grown = {"conversations-000.json": chatgpt(second), "conversations-001.json": chatgpt(first)}
    archive = file(packed(grown | {"file_1.png": PNG}))
    monkeypatch.setattr(history, "_PROGRESS_LINE_S", 0)
    assert "Importing: 3 of 3 messages" in (await command("import", archive, "--session", "s")).err
    assert await counts() == {"s": 2, "s/b": 1}

    await client.session("s/b").erase()
    again = await command("import", archive, "--session", "s")
    assert (
        again.out
        == "Imported 0 messages into 2 sessions, 's/b' and so on. 2 were there already. 1 stay erased.\n"
    )
    assert await counts() == {"s": 2}
