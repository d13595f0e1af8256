"""Fitting the ranker and the model of requests, and the text that they learn from. No model is needed."""

import random
from datetime import date
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from longtalk_server.domain.spans import Span
from longtalk_server.errors import InvalidError
from longtalk_server.memory.focus.gate import GATE
from longtalk_server.memory.search.archive import Passage
from longtalk_server.memory.search.scorer import Candidate
from longtalk_server.offline.training.ranking.cued import with_cued_trials
from longtalk_server.offline.training.ranking.histories import Script, ScriptLine, Trial
from longtalk_server.offline.training.ranking.ranker import fit_ranker
from longtalk_server.offline.training.ranking.requests import fit_requests
from longtalk_server.offline.training.ranking.searches import Searched
from longtalk_server.offline.training.ranking.written import read_life
from longtalk_server.runtime.heads import SHIPPED_HEADS, load_heads, save_heads

LIVES = sorted((Path(__file__).parents[2] / "data/recall/lives").glob("*.txt"))


def test_the_ranker_recovers_the_weights_that_chose_the_evidence():
    rng, found = np.random.default_rng(0), []
    passage, needs = Passage(Span(0, 0, 1), "", "user", date.min), frozenset("a")
    for table in rng.normal(size=(400, 8, 2)):
        chosen = np.argmax(2 * table[:, 0] + rng.gumbel(size=8))
        search = SimpleNamespace(
            candidates=[Candidate(passage, 0, {"tells": a, "noise": b}) for a, b in table]
        )
        holds = [needs if at == chosen else frozenset() for at in range(8)]
        found.append(Searched(Trial("", needs, "made up"), search, holds, True, ""))
    assert fit_ranker(found, ["tells", "noise"]) == pytest.approx({"tells": 2, "noise": 0}, abs=0.3)


def test_only_the_cues_that_tell_a_request_get_a_weight():
    weights = fit_requests([("fetch the ladder", True), ("took the ladder", False)] * 20)
    assert weights["^ fetch"] > 0 > weights["^ took"]
    assert abs(weights.get("ladder", 0)) < 0.2


def test_every_written_trial_has_its_evidence():
    assert LIVES
    for life in map(read_life, LIVES):
        tags = {tag for chat in life.chats for line in chat for tag in line.tags}
        assert [trial for trial in life.trials if not trial.needs <= tags] == []


def test_a_line_that_is_no_message_is_refused(tmp_path):
    (tmp_path / "en-bad.txt").write_text("u Hello\n!\n")
    with pytest.raises(InvalidError, match="neither a message nor a trial"):
        read_life(tmp_path / "en-bad.txt")


def test_a_cued_trial_needs_the_line_whose_phrases_it_has():
    chat = [
        *[ScriptLine("user", "Thanks!")] * 20,
        ScriptLine("user", "Odile took the kayak from Bergen to Tromsø."),
    ]
    history = with_cued_trials(Script([chat]), ["u {x} and {y}?"], random.Random(0))
    (trial,) = (each for each in history.trials if each.needs)
    assert history.chats[0][-1].tags == trial.needs
    assert all(phrase in chat[-1].text for phrase in trial.text[:-1].split(" and "))


def test_an_earlier_releases_heads_load_with_the_shipped_gate(tmp_path):
    old = load_file(SHIPPED_HEADS) | {f"gate.{part}": np.ones(3, np.float32) for part in GATE._fields}
    save_file(old | {"shift.bias": np.float32([7])}, tmp_path / "old", {"signals": "2"})
    heads = load_heads(tmp_path / "old")
    assert (heads["gate"] is GATE, heads["shift"].bias.tolist()) == (True, [7])


def test_an_adapted_gate_is_saved_and_loaded(tmp_path):
    save_heads({**load_heads(), "gate": GATE._replace(bias=np.float32([7]))}, tmp_path / "ours")
    assert load_heads(tmp_path / "ours")["gate"].bias.tolist() == [7]
