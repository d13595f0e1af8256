"""Reproduces the weights that ship, from the public corpora in DATA."""

import json
from functools import cache
from pathlib import Path

import torch
import typer
from rich.progress import track

from longtalk_server.llm.estimate import Estimate
from longtalk_server.memory.facts.stances import SHIPPED_STANCES
from longtalk_server.memory.search.fitted import RANKING_FILE, REQUESTS_FILE
from longtalk_server.offline.appraisal import duties, lapses, syllabus, train_appraiser
from longtalk_server.offline.secrets import labelled_secrets, train_secrets
from longtalk_server.offline.skimming.fitting import train_skimmer
from longtalk_server.offline.skimming.teachers import ask_teachers
from longtalk_server.offline.skimming.texts import stretches
from longtalk_server.offline.training.episodes import ordinary_talk, persona_episodes, read_episodes
from longtalk_server.offline.training.examples import examples
from longtalk_server.offline.training.links import fit_links, link_examples
from longtalk_server.offline.training.ranking import fitting, recipe
from longtalk_server.offline.training.ranking.requests import fit_requests, labelled_sentences
from longtalk_server.offline.training.ranking.searches import searches
from longtalk_server.offline.training.reader import train_reader
from longtalk_server.offline.training.recipe import curriculum, train
from longtalk_server.offline.training.screener import STEPS, refit_heads, train_screener
from longtalk_server.offline.training.slots import fitting as slot_fitting
from longtalk_server.offline.training.syllabus import Syllabus
from longtalk_server.runtime.heads import SHIPPED_HEADS, save_heads
from longtalk_server.runtime.ontology import load_concepts
from longtalk_server.runtime.startup import load_config
from longtalk_server.settings import Settings
from longtalk_server.settings.sections import FULL, TrackerSettings
from longtalk_server.tracker.appraiser import SHIPPED_APPRAISER
from longtalk_server.tracker.encoder import prepare
from longtalk_server.tracker.models.files import (
    READER_FILE,
    SCREENER_FILE,
    SHIPPED_READER,
    SHIPPED_SCREENER,
    SHIPPED_SECRETS,
    SHIPPED_SKIMMER,
)
from longtalk_server.tracker.models.packed import Lexicon, PackedEncoder
from longtalk_server.tracker.tracker import Tracker

app = typer.Typer(add_completion=False, help=__doc__)


@app.command()
def heads(data: Path, out: Path = SHIPPED_HEADS) -> None:
    """Train the heads that follow the focus."""
    dialogues = [dialogue for dialogue in curriculum(data) if not dialogue.held_out]
    tracker, concepts = Tracker.load(TrackerSettings()), load_concepts()
    found = [example for each in track(dialogues, "Reading") for example in examples(each, tracker, concepts)]
    save_heads(train(found), out)


@app.command()
def requests(labelled: Path = Path("data"), out: Path = REQUESTS_FILE) -> None:
    """Fit the model that tells a request from a remark. The ranker must then be fitted again."""
    sentences = labelled_sentences(read_episodes(labelled / "reader/train"), labelled / "recall/requests.txt")
    _write_json(fit_requests(sentences), out)


@app.command()
def ranker(data: Path, labelled: Path = Path("data"), out: Path = RANKING_FILE) -> None:
    """Fit the ranker and the gate, and print how they do on histories that are held out in turn."""
    histories = recipe.curriculum(data, labelled)
    config, tracker = load_config(Settings(), Estimate()), Tracker.load(TrackerSettings())
    found = [each for history in track(histories, "Searching") for each in searches(history, config, tracker)]
    print("\n".join(fitting.held_out_figures(found)))
    _write_json(fitting.train(found).as_json(), out)


def _write_json(weights: object, out: Path) -> None:
    out.write_text(json.dumps(weights, ensure_ascii=False, indent=1) + "\n", encoding="utf-8")


@app.command()
def encoder(data: Path, labelled: Path = Path("data/reader"), out: Path = SHIPPED_SKIMMER) -> None:
    """Distil the skimmer, which must be fitted again with each new reader, screener or appraiser."""
    said, folder = stretches(data, labelled), prepare(TrackerSettings())[FULL]
    train_skimmer(ask_teachers(said, folder), Lexicon(folder), out)


@app.command()
def reader(data: Path, labelled: Path = Path("data/reader"), out: Path = SHIPPED_READER) -> None:
    """Fine-tune the reader."""
    train_reader(
        [*read_episodes(labelled / "train"), *persona_episodes(data / "train/persona/valid.csv")], out
    )


@app.command()
def screener(
    data: Path, labelled: Path = Path("data/reader"), out: Path = SHIPPED_SCREENER, steps: int = STEPS
) -> None:
    """Fine-tune the screener."""
    train_screener(_screeners_syllabus(data, labelled), out, steps)


@app.command()
def screener_heads(data: Path, labelled: Path = Path("data/reader"), out: Path = SHIPPED_SCREENER) -> None:
    """Go on fitting the shipped screener's heads, on the int8 encoder that serves."""
    folder = prepare(TrackerSettings())[FULL]
    served = PackedEncoder(folder / SCREENER_FILE, Lexicon(folder), 1)
    refit_heads(_screeners_syllabus(data, labelled), served, SHIPPED_SCREENER, out)


@app.command()
def screener_secrets(data: Path, labelled: Path = Path("data/reader"), out: Path = SHIPPED_SECRETS) -> None:
    """Fit the screener's head for secrets, which must be fitted again with each new reader."""
    folder = prepare(TrackerSettings())[FULL]
    served = PackedEncoder(folder / READER_FILE, Lexicon(folder), 1)
    train_secrets(
        labelled_secrets(labelled, read_episodes(labelled / "train"), ordinary_talk(data)), served, out
    )


def _screeners_syllabus(data: Path, labelled: Path) -> Syllabus:
    return Syllabus(labelled / "wording", read_episodes(labelled / "train"), ordinary_talk(data))


@app.command()
def appraiser(data: Path, labelled: Path = Path("data/reader"), out: Path = SHIPPED_APPRAISER) -> None:
    """Fit the appraiser, which must be fitted again with each new reader."""
    first = syllabus(data, labelled)
    second = duties(first, labelled)  # It is learnt twice, since doubtful answers depend on the seed.
    vector = cache(Tracker.load(TrackerSettings()).reader.vector)
    train_appraiser((first, second, second, lapses(first, labelled)), vector, out)


@app.command()
def slots(data: Path, frames: Path = Path("data/slots"), out: Path = SHIPPED_STANCES) -> None:
    """Train the slot reader."""
    concepts = load_concepts()
    dialogues = track(list(slot_fitting.curriculum(data, frames)), "Reading")
    found = [example for each in dialogues for example in slot_fitting.examples(each, concepts)]
    slot_fitting.train_stances(found, out)


@app.command()
def links(labelled: Path = Path("data/reader")) -> None:
    """Print the weights for memory/journal/linking.py, which must be fitted again with each new reader."""
    episodes = [*read_episodes(labelled / "validation"), *read_episodes(labelled / "links")]
    examples = link_examples(Tracker.load(TrackerSettings()).reader, episodes)
    for name, weights in fit_links(list(examples)).items():
        print(f'"{name}": {weights},')


if __name__ == "__main__":
    torch.set_num_threads(1)  # More would make the sums, and so the weights, depend on the machine.
    app()
