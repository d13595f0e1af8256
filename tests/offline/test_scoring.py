"""The scorer of `longtalk replay`. Only the command's test needs a model."""

import json

import pytest
from typer.testing import CliRunner

from longtalk.cli import app
from longtalk_server.domain.chat import ChatMessage
from longtalk_server.errors import InvalidError
from longtalk_server.memory.prompt.snapshot import Prompt, Snapshot, Trace
from longtalk_server.offline.replay import replay
from longtalk_server.offline.scoring import Labels, Scorecard, mark
from longtalk_server.settings import Settings
from stack import MODEL

TEXTS = [
    "After a long wait at the depot in the rain, the van finally left with 12 crates on board.",
    "The parcel goes to Mill Lane.",
    "No, send it to Quay Street.",
    "",
]
NOTES = f"- {TEXTS[1]} [superseded]\n- I have flu.\n- I am in Ghent. (lapsed)"
PROMPT = Prompt(
    (ChatMessage("system", NOTES), ChatMessage("user", "We have 12 CRATES, 预算３万. Where to?")),
    Trace(),
    40,
    (1,),
    Snapshot(),
)


@pytest.mark.parametrize(
    ("labels", "score", "fault"),
    [
        ({"expect": ["12 crates", "预算 3万"]}, 1, None),
        ({"expect": ["12 crates", "Quay"]}, 0, "lacks 'Quay'"),
        ({"expect": ["12 crates"], "evidence": [0]}, 0, "lacks '12 crates'"),
        ({"expect": ["Mill"], "evidence": [1]}, 1, None),
        ({"evidence": [1, 2]}, 0.5, "lacks message 2"),
        ({"spans": TEXTS[1:3], "expect": ["Quay"]}, 0.5, f"lacks {TEXTS[2]!r}"),
        (
            {"absent": ["Quay"], "not_in_notes": ["crates"], "still_true": ["flu"], "lapsed": ["Ghent"]},
            1,
            None,
        ),
        ({"expect": ["flu"], "absent": ["crates"]}, 0, "holds 'crates'"),
        ({"not_in_notes": ["flu"]}, 0, "has 'flu' in its notes"),
        ({"still_true": ["Mill Lane"]}, 0, "doubts 'Mill Lane'"),
        ({"lapsed": ["flu"]}, 0, "does not mark 'flu' as lapsed"),
        ({"updated": [["Mill Lane", "Quay Street"]]}, 0, "holds 'Mill Lane' without 'Quay Street'"),
        ({"updated": [["Quay Street", "Dock Road"], ["flu", "Ghent"]]}, 1, None),
    ],
)
def test_each_label_scores_and_says_why(labels, score, fault):
    marked = mark(Labels(**labels), TEXTS, PROMPT)
    assert (marked.score, marked.faults) == (score, (fault,) if fault else ())


def test_an_answer_with_its_setting_stands_for_a_whole_message():
    prompt = Prompt((ChatMessage("user", TEXTS[0][-60:]),), Trace(), 9, (), Snapshot())
    assert mark(Labels(evidence=[0]), TEXTS, prompt).score == 0
    assert mark(Labels(evidence=[0], answer="12 crates"), TEXTS, prompt).score == 1


def test_the_totals_count_each_figure_over_the_questions_that_have_its_label():
    card = Scorecard()
    card.add("a", mark(Labels(evidence=[1, 2], revised=[TEXTS[1:3]]), TEXTS, PROMPT), 100, 10)
    card.add("b", mark(Labels(expect=["flu"]), TEXTS, PROMPT), 200, 30)
    assert list(card.lines()) == [
        "  a: 0.500 of 1",
        "  b: 1.000 of 1",
        "2 scored: in_prompt 0.750, whole 0.500, stale 1 of 1, recall@10 0.500, fresh 20, tokens 150",
    ]


def log(folder, *questions):
    messages = [{"role": "user", "content": text} for text in TEXTS]
    line = json.dumps({"id": "c", "messages": messages, "questions": questions})
    (path := folder / "log.jsonl").write_text(f"\n{line}\n")
    return path


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ({"expect": "private"}, "expect: Input should be a valid"),
        ({"absent": [" "]}, "absent.0: String should have at least 1"),
        ({"evidence": ["1"]}, "evidence.0: Input should be a valid integer"),
        ({"evidence": [1, 4]}, "evidence.1: 4 is no index of the 4 messages"),
        ({"evidence": [-1]}, "evidence.0: -1 is no index"),
        ({"evidence": [3]}, "evidence.0: message 3 has no text"),
        ({"evidence": [1], "expect": ["private"]}, "expect.0: none of the messages in `evidence`"),
        ({"updated": [["private"]]}, "updated.0.1: Field required"),
        ({"expected": ["private"]}, " a label is misspelt: write `expect`"),
    ],
)
def test_a_bad_label_is_named_with_its_line_and_never_quoted(tmp_path, labels, cause):
    path = log(tmp_path, {"text": "Hi.", "ticket": 7}, {"text": "Where?"} | labels)
    with pytest.raises(InvalidError, match=f"line 2: questions.1[.:]{cause}") as raised:
        next(replay(path, Settings()))
    assert "private" not in str(raised.value)


def test_the_command_scores_labelled_questions_and_can_fail_a_build(tmp_path):
    def run(path, *flags):
        return CliRunner().invoke(app, ["replay", str(path), "--model", MODEL, *flags])

    path = log(
        tmp_path, {"text": "Where?", "expect": ["Quay"]}, {"text": "Who?", "expect": ["Ola"]}, {"text": "Hi"}
    )
    scored = run(path, "--at-least", "0.5")
    assert scored.exit_code == 0
    assert scored.stdout.startswith(
        "c, question 1 scores 0.00: Who?\n  The prompt lacks 'Ola'.\n2 scored: in_prompt 0.500,"
    )
    assert run(path, "--at-least", "0.6").exit_code == 1
    rows = map(json.loads, run(path, "--json").stdout.splitlines())
    assert [row.get("score") for row in rows] == [1, 0, None]
    assert "no question with a label" in " ".join(
        run(log(tmp_path, {"text": "Hi"}), "--score").output.split()
    )
