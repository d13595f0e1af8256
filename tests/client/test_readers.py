"""Each app's export, as small samples in the shapes that the apps write."""

import base64
import html
import json
from zipfile import ZipFile

import pytest

from longtalk.transfer import builder
from longtalk.transfer.formats import read_conversations
from longtalk.transfer.readers.html_text import html_to_text
from pictures import data_url, image_bytes

PNG = image_bytes()
PNG_TEXT = base64.b64encode(PNG).decode()
PNG_URL = f"data:image/png;base64,{PNG_TEXT}"


@pytest.fixture
def read(tmp_path):
    def read(*records, files=None):
        text = "".join(json.dumps(record) + "\n" for record in records)
        with ZipFile(path := tmp_path / "export.zip", "w") as archive:
            for name, content in {"export/conversations.json": text, **(files or {})}.items():
                archive.writestr(name, content)
        return read_conversations(path)

    return read


def messages(conversation):
    return [event.message for event in conversation.events if event.HasField("message")]


def branch(conversation):
    """The current branch, each message as its role and all that it holds."""
    by_id = {event.id: event.message for event in conversation.events if event.id}
    found, at = [], conversation.head
    while message := by_id.get(at):
        held = [
            message.reasoning and f"thinks {message.reasoning}",
            message.tool_call_id and f"answers {message.tool_call_id}",
            message.content,
            *(part.text or part.image_url for part in message.parts),
            *(f"{call.id}: {call.name}{call.arguments}" for call in message.tool_calls),
        ]
        found.insert(0, (message.role, *filter(None, held)))
        at = message.parent_id
    return found


def text(value):
    return {"type": "text", "text": value}


def test_anthropics_blocks_become_reasoning_calls_results_and_images(read):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/jpeg", "data": PNG_TEXT}}
    call = {"type": "tool_use", "id": "t", "name": "zoom", "input": {"by": 2}}
    result = {"type": "tool_result", "tool_use_id": "t", "content": [image]}
    lines = [
        {"role": "user", "content": [text("Look"), image]},
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "Blurred."}, call]},
        {"role": "user", "content": [result, text(None), {"type": "Text", "text": "Well?"}]},
    ]
    assert branch(read({"messages": lines})[0]) == [
        ("user", "Look", PNG_URL),
        ("assistant", "thinks Blurred.", 't: zoom{"by": 2}'),
        ("tool", "answers t", PNG_URL),
        ("user", "Well?"),
    ]


def test_an_image_that_cannot_be_kept_leaves_its_message_and_a_mark(read, monkeypatch):
    monkeypatch.setattr(builder, "MAX_IMAGES_BYTES", 10_000)
    half = "data:image/png;base64," + base64.b64encode(PNG + bytes(5_000)).decode()
    urls = [
        half,
        half,
        "data:image/png;base64,PHN2Zy8+",
        "data:image/png;base64,A",
        data_url(PNG[:45]),
        PNG_URL,
    ]
    parts = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    (conversation,) = read({"role": "user", "content": [*parts, text("Which?")]})
    marks = ["[Image not imported: image/png]"] * 4
    assert branch(conversation) == [("user", half, *marks, PNG_URL, "Which?")]
    assert [cause.rpartition(": ")[2] for cause in conversation.skipped] == [
        "it would put its message over the size limit",
        "it is not a PNG, JPEG, GIF or WebP",
        "it is damaged",
        "it is damaged, or is no PNG, JPEG, GIF or WebP",
    ]


def test_chatgpts_archive_gives_thoughts_images_and_attachments(read):
    def node(parent, role, content, **more):
        return {"parent": parent, "message": {"author": {"role": role}, "content": content, **more}}

    def pointer(url):
        return {"content_type": "image_asset_pointer", "asset_pointer": url}

    uploads = [{"id": "file-A", "name": "pot.png"}, {"id": "file-T", "name": "glaze.txt"}]
    asked = [
        pointer("file-service://file-A"),
        pointer("sediment://file_0b"),
        pointer("sediment://file_0c"),
        "Why?",
    ]
    reply = '\ue200entity\ue202["people","Leach"]\ue201 knew.\ue200cite\ue202turn0search1\ue201'
    mapping = {
        "q": node(None, "user", {"parts": asked}, metadata={"attachments": uploads}),
        "t": node("q", "assistant", {"content_type": "thoughts", "thoughts": [{"content": "Heat."}]}),
        "c": node("t", "assistant", {"content_type": "code", "text": "1+1"}, recipient="python"),
        "o": node("c", "tool", {"content_type": "execution_output", "text": "2"}),
        "r": node("o", "assistant", {"content_type": "reasoning_recap", "content": "Thought for 2s"}),
        "a": node("r", "assistant", {"parts": [reply]}),
    }
    files = {
        "file-A-pot.png": PNG,
        "user-1/file_0b.dat": PNG,
        "file-T-glaze.txt": "\ufeff长石",
        "user.json": "{",
    }
    (conversation,) = read([{"id": "c1", "mapping": mapping}], files=files)
    assert branch(conversation) == [
        ("user", PNG_URL, PNG_URL, "[Image not imported: file_0c]", "Why?", "[Attachment: glaze.txt]\n长石"),
        ("assistant", "thinks Heat.", 'c: python{"input": "1+1"}'),
        ("tool", "answers c", "2"),
        ("assistant", "Leach knew."),
    ]
    assert conversation.skipped == [
        "line 1, item 1, node q, only the image 'file_0c': the export holds no image or text for it"
    ]


def test_claudes_export_gives_branches_calls_and_attachments(read):
    def message(uuid, parent, sender, content, **more):
        time = "2025-03-01T09:30:00.5Z"
        return {
            "uuid": uuid,
            "parent_message_uuid": parent,
            "sender": sender,
            "content": content,
            "created_at": time,
            **more,
        }

    files = {
        "attachments": [{"file_name": "log.txt", "extracted_content": "1220 C"}],
        "files": [{"file_name": "log.txt"}, {"file_name": "kiln.jpg"}],
    }
    searched = [
        {"type": "thinking", "thinking": "Look it up."},
        {"type": "tool_use", "id": None, "name": "search", "input": {"q": "cone"}},
        {"type": "tool_result", "name": "search", "content": [{"type": "knowledge", "title": "Cones"}]},
        text("Cone 6."),
    ]
    chat = [
        message("q", "00000000-0000-4000-8000-000000000000", "human", [], text="Which cone?", **files),
        message("a", "q", "assistant", searched, text="This block is not supported."),
        message("b", "q", "assistant", [text("Cone 5.")]),
    ]
    (conversation,) = read([{"uuid": "c1", "chat_messages": chat, "current_leaf_message_uuid": "a"}])
    assert branch(conversation) == [
        ("user", "Which cone?", "[Attachment: log.txt]\n1220 C", "[Image not imported: kiln.jpg]"),
        ("assistant", "thinks Look it up.", 'call_a_1: search{"q": "cone"}'),
        ("tool", "answers call_a_1", "Cones"),
        ("assistant", "Cone 6."),
    ]
    other = messages(conversation)[-1]
    assert (conversation.name, other.content, other.parent_id) == ("c1", "Cone 5.", "q")
    assert other.time == "2025-03-01T09:30:00.500000+00:00"


def test_claude_codes_lines_are_joined_into_turns(read):
    def line(uuid, parent, kind, content=None, reply=None, **more):
        return {
            "uuid": uuid,
            "parentUuid": parent,
            "type": kind,
            "message": {"id": reply, "content": content},
            **more,
        }

    def call(name):
        return [{"type": "tool_use", "id": name, "name": "Read", "input": {}}]

    def result(name):
        return [{"type": "tool_result", "tool_use_id": name, "content": "ok"}]

    (conversation,) = read(
        {"type": "summary", "summary": "A title"},
        line("m", None, "user", "Caveat", isMeta=True),
        line("q", "m", "user", [text("<ide_opened_file>a.py</ide_opened_file>"), text("Fix it")]),
        line("a1", "q", "assistant", [{"type": "thinking", "thinking": "Read both."}], "A"),
        line("a2", "a1", "assistant", call("x"), "A"),
        line("s", None, "user", "You are a subagent", isSidechain=True),
        line("p", "a2", "progress"),
        line("a3", "p", "assistant", call("y"), "A"),
        line("ry", "a3", "user", result("y")),
        line("rx", "a2", "user", result("x")),
        line("b", "ry", "assistant", [text("Fixed.")], "B"),
        line("undone", "b", "user", "Delete it"),
        line("c", None, "system", subtype="compact_boundary", logicalParentUuid="b"),
        line("summary", "c", "user", "This session is being continued", isCompactSummary=True),
        line("q", "m", "user", "Fix it"),
        line("thanks", "summary", "user", "Thanks", timestamp="2025-03-01T09:30:00Z"),
        line("d", "lost", "assistant", [text("Welcome.")], "D"),
    )
    assert branch(conversation) == [
        ("user", "Fix it"),
        ("assistant", "thinks Read both.", "x: Read{}", "y: Read{}"),
        ("tool", "answers y", "ok"),
        ("tool", "answers x", "ok"),
        ("assistant", "Fixed."),
        ("user", "Thanks"),
        ("assistant", "Welcome."),
    ]
    *_, undone, thanks, _ = messages(conversation)
    assert (undone.parent_id, thanks.time, conversation.skipped) == ("b", "2025-03-01T09:30:00+00:00", [])


@pytest.mark.parametrize("version", ["details", "output"])
def test_open_webuis_replies_are_taken_apart(read, version):
    arguments, result = (html.escape(json.dumps(value)) for value in ('{"q": 1}', "a < b"))
    details = (
        '<details type="reasoning" done="true">\n<summary>Thought</summary>\n&gt; Hm.\n</details>\n'
        f'<details type="tool_calls" done="true" id="t" name="f" arguments="{arguments}" result="{result}">\n'
        "<summary>Tool Executed</summary>\n</details>\nDone."
    )
    output = [
        {"type": "reasoning", "content": [{"type": "output_text", "text": "Hm."}]},
        {"type": "function_call", "call_id": "t", "name": "f", "arguments": '{"q": 1}'},
        {"type": "function_call_output", "call_id": "t", "output": [{"type": "input_text", "text": "a < b"}]},
        {"type": "message", "content": [{"type": "output_text", "text": "Done."}]},
    ]
    files = [
        {"type": "image", "url": PNG_URL},
        {"type": "file", "content_type": "image/png", "name": "b.png", "url": "/api/v1/files/1/content"},
        {"type": "file", "name": "a.pdf", "file": {"data": {"content": "Its text"}}},
    ]
    reply = {"content": details} if version == "details" else {"content": "", "output": output}
    nodes = {
        "b": {"parentId": "q", "role": "assistant", "content": "Other", "timestamp": 1700000009},
        "a": {"parentId": "q", "role": "assistant", "timestamp": 1700000001, **reply},
        "q": {"parentId": None, "role": "user", "content": "Hi", "timestamp": 1700000000, "files": files},
    }
    (conversation,) = read([{"id": "c1", "chat": {"history": {"messages": nodes, "currentId": "a"}}}])
    assert branch(conversation) == [
        ("user", "Hi", PNG_URL, "[Image not imported: b.png]", "[Attachment: a.pdf]\nIts text"),
        ("assistant", "thinks Hm.", 't: f{"q": 1}'),
        ("tool", "answers t", "a < b"),
        ("assistant", "Done."),
    ]
    other = messages(conversation)[-1]
    assert (other.content, other.parent_id, other.time) == ("Other", "q", "2023-11-14T22:13:29+00:00")


def test_sillytaverns_swipes_are_siblings(read):
    call = {"id": "t", "name": "roll", "parameters": "{}", "result": "4"}
    swiped = {"swipes": ["Four", "Five"], "swipe_id": 0, "swipe_info": [{}, {"send_date": 1717599480000}]}
    (conversation,) = read(
        {"user_name": "unused", "character_name": "unused", "chat_metadata": {}},
        {
            "name": "Ada",
            "is_user": True,
            "is_system": True,
            "send_date": "2024-6-5 @14h 56m 50s 68ms",
            "mes": "Roll",
        },
        {"is_user": False, "is_system": True, "mes": "<details/>", "extra": {"tool_invocations": [call]}},
        {"is_user": False, "send_date": "June 5, 2024 2:57pm", "mes": "Four!", "extra": {"reasoning": "Hm."}}
        | swiped,
    )
    assert branch(conversation) == [
        ("user", "Roll"),
        ("assistant", "t: roll{}"),
        ("tool", "answers t", "4"),
        ("assistant", "thinks Hm.", "Four!"),
    ]
    asked, _, _, chosen, other = messages(conversation)
    assert (asked.name, other.content, other.reasoning, other.parent_id) == (
        "Ada",
        "Five",
        "",
        chosen.parent_id,
    )
    assert [each.time[11:-6] for each in (asked, chosen, other)] == [
        "14:56:50.068000",
        "14:57:00",
        "14:58:00",
    ]


def test_geminis_activity_is_grouped_by_chat_and_put_in_order(read):
    def activity(title, second, chat, reply=None, header="Gemini Apps", **more):
        links = [{"url": f"https://gemini.google.com/app/{chat}"}]
        replies = [{"html": reply}] if reply else []
        return {
            "header": header,
            "title": title,
            "time": f"2025-05-01T15:00:{second}Z",
            "details": links,
            "safeHtmlItem": replies,
            **more,
        }

    pots, tea = read(
        [
            activity("Prompted Note: and this?", "09.5", "a1", attachedFiles=["pot-1f.jpeg"]),
            activity("送信したメッセージ: お茶", "05", "b2", "<p>はい</p>", "Gemini アプリ"),
            activity("Gave feedback: good", "03", "a1"),
            activity("Prompted Hi", "09", "a1", "<p>Tom &amp; <b>Jerry</b></p>"),
        ],
        files={"export/pot-1f.png": PNG},
    )
    assert branch(pots) == [
        ("user", "Hi"),
        ("assistant", "Tom & Jerry"),
        ("user", "Note: and this?", PNG_URL),
    ]
    assert (pots.name, tea.name, branch(tea)) == ("a1", "b2", [("user", "お茶"), ("assistant", "はい")])


def test_html_keeps_its_lists_code_tables_and_links():
    given = (
        '<h2>Plan</h2>\n<ol start="2"><li><p>Mix <code>a</code></p>'
        "<ul><li>well</li></ul></li><li>Fire</li></ol>"
        "<pre><code>if a &lt; b:\n  go()\n</code></pre><script>no()</script>"
        "<table><tr><th>A</th> <th>B</th></tr><tr><td><p>1</p></td><td>2</td></tr></table>"
        '<p>See <a href="https://example.org">this</a>.<br>Bye</p>'
    )
    assert html_to_text(given) == (
        "Plan\n2. Mix `a`\n  - well\n3. Fire\n\n```\nif a < b:\n  go()\n```\n\n"
        "| A | B |\n| 1 | 2 |\n\nSee this (https://example.org).\nBye"
    )


@pytest.mark.parametrize(
    "name",
    [
        "anthropic-api.json",
        "chatgpt.zip",
        "claude-code.jsonl",
        "gemini.json",
        "openwebui.json",
        "tavern.jsonl",
    ],
)
def test_the_public_samples_agree(public_data, name):
    asked, reply, *_ = messages(read_conversations(public_data / "exports/small" / name)[0])
    assert (asked.role, asked.content) == ("user", "my kiln fires at 1220 C")
    assert (reply.role, reply.content.strip()) == ("assistant", "Noted, cone 6.")


def test_a_conversation_in_which_nothing_was_said_is_skipped(read):
    def claude(name, *texts):
        turns = zip(("human", "assistant"), texts, strict=True)
        return {
            "uuid": name,
            "chat_messages": [{"sender": who, "content": [text(said)]} for who, said in turns],
        }

    unused, plain, stopped = read(
        claude("unused", "", " "),
        {"messages": [{"role": "assistant", "content": ""}]},
        claude("stopped", "Hi", ""),
    )
    assert [len(messages(each)) for each in (unused, plain, stopped)] == [0, 0, 2]
    assert unused.skipped[-1] == "the conversation 'unused': it is blank"


@pytest.mark.parametrize(
    ("parents", "kept"),
    [
        ([{}] * 3, 3),
        ([{"parentUuid": None}] * 3, 3),
        (
            [{"parentUuid": None}, {"parentUuid": "0"}, {"parentUuid": None}],
            1,
        ),  # The first prompt was edited.
    ],
)
def test_claude_codes_lines_that_name_no_parents_are_one_chain(read, parents, kept):
    said = [("user", "Tune the harp"), ("assistant", "Tuned."), ("user", "Now the lute")]
    lines = [
        {"uuid": str(at), "type": role, "message": {"content": content}, **parents[at]}
        for at, (role, content) in enumerate(said)
    ]
    (conversation,) = read(*lines)
    assert (branch(conversation), conversation.skipped) == (said[-kept:], [])
