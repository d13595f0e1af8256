"""What a search finds: by keyword, synonym, vector and date."""

import json
from datetime import timedelta

import numpy as np
import pytest

from longtalk_server.domain.spans import Span
from longtalk_server.memory.search.chunks import chunk
from longtalk_server.memory.search.query import MAX_TERMS
from memory.talk import NOON, Talk


@pytest.mark.parametrize("query", ["离心", "QX-204", "qx-204", "ＱＸ-204"])
def test_keywords_find_chinese_terms_and_identifiers(query):
    talk = Talk()
    talk.say("另一批的批号是QX-205，离开实验室要小心。")
    seq = talk.say("这批样品用低温离心法处理，批号是QX-204。")
    talk.age()
    assert talk.search(query, None, 5)[0].passage.span.seq == seq


def test_a_synonym_finds_what_was_said_and_is_never_shown():
    talk = Talk(without={"slots", "summary"})
    talk.say("We train with L2 regularisation at λ = 0.01 throughout.")
    talk.age()
    recalled = talk.ask("How strong is the weight decay?").trace.text
    assert "λ = 0.01" in recalled
    assert "decay" not in recalled


def test_vectors_find_what_shares_no_word():
    talk = Talk()
    talk.say("The terrier chewed through the cable.")
    talk.age()
    spans = [span for logged in talk.log for span in chunk(logged)]
    vectors = np.eye(len(spans), dtype=np.float32)
    talk.memory.archive.add_vectors([*spans, Span(9_999, 0, 1)], np.vstack([vectors, vectors[:1]]))
    assert talk.search("hound damage", None, 1) == []
    assert talk.search("hound damage", vectors[0], 1)[0].passage.span == spans[0]


def test_a_date_in_the_question_prefers_that_days_messages():
    talk = Talk()
    seqs = [
        talk.say(f"I baked {what}.", time=NOON - timedelta(days))
        for days, what in ((40, "rye"), (20, "naan"))
    ]
    talk.age()
    assert talk.ask("What did I bake in March?").ranked[0] == seqs[0]
    assert talk.ask("What did I bake 20 days ago?").ranked[0] == seqs[1]


def test_past_the_cap_facts_and_distant_hits_stand_in_for_the_index():
    talk = Talk(index_chars=3_000, without={"slots"})
    talk.say("The kiln temperature is 1,240 °C.")
    talk.say("We left the spare key under the fern.")
    talk.age(60)
    assert talk.memory.oldest_indexed > 100
    assert talk.memory.history.chars <= 3_000
    assert "kiln temperature: 1,240 °C" in talk.seen("What is the kiln temperature?")


def test_a_question_finds_the_section_that_its_heading_names():
    def section(title, sentence, count):
        return f"{title}\n" + "".join(sentence.format(n) for n in range(count))

    paper = [
        section("1 引言", "第{}项早期研究考察了土壤含水量与作物产量之间的关系。", 350),
        section("2 局限性", "样地{}只观测了一个雨季，传感器在低温下漂移明显。", 14),
        section("3 结论", "处理组{}的产量高于对照，灌溉方案值得在更多地区推广。", 400),
    ]
    talk = Talk(budget=2000)
    talk.say("\n".join(paper))
    talk.age()
    found = talk.search("它的局限性是什么？", None, 2)
    assert all("传感器" in candidate.passage.text for candidate in found)
    assert "传感器" in talk.ask("它的局限性是什么？").trace.text


def test_a_long_question_is_searched_for_by_its_rarest_terms():
    opening = "考虑到最近几个月项目进度比较紧张而且团队成员经常需要加班处理各种临时出现的线上问题以及客户反馈"
    talk = Talk()
    seq = talk.say("备用钥匙放在配电箱里。")
    for _ in range(12):
        talk.say(opening)
    query = talk.memory.retriever().query(f"{opening}请问备用钥匙在哪里？", None)
    assert {"备用", "钥匙"} <= query.weights.keys()
    assert len(query.weights) == MAX_TERMS
    assert seq in [found.passage.span.seq for found in talk.memory.retriever().search(query, None)]


@pytest.mark.parametrize("query", ["杭州仓库", "Müller", "forklift"])
def test_a_tools_escaped_json_is_found_by_the_words_that_it_stands_for(query):
    talk = Talk()
    talk.add("user", "Please look.")
    seq = talk.call("stock", "{}", json.dumps({"place": "杭州仓库", "note": "Ask Müller\nforklift broken"}))
    talk.answer()
    talk.age()
    assert talk.search(query, None, 1)[0].passage.span.seq == seq


@pytest.mark.parametrize("as_json", [False, True])
def test_one_line_is_recalled_from_a_long_tool_result(as_json):
    rows = [f"传感器{number} reading nominal" for number in range(700)]
    rows[431] = "传感器431 tripped the breaker"
    talk = Talk(budget=1500)
    talk.add("user", "Dump the telemetry.")
    talk.call("dump", "{}", json.dumps([{"event": row} for row in rows]) if as_json else "\n".join(rows))
    talk.answer("Done.")
    talk.age()
    assert rows[431] in talk.ask("What tripped the breaker?").trace.text


def test_an_elliptical_follow_up_recalls_only_its_own_subject():
    talk = Talk(embeds=True)
    talk.say("Do you do engraving?", "Engraving takes two days.")
    talk.age()
    assert not talk.ask("and car parking?").trace.recalled
    assert "two days" in talk.ask("and engraving?").trace.text
