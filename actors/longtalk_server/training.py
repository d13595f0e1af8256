"""Reproduces the weights that ship, from the public corpora in DATA."""

from functools import cache
from pathlib import Path

import torch
import typer
from rich.progress import track

from longtalk_server.offline.appraisal import syllabus, train_appraiser
from longtalk_server.offline.training.corpora import read_corpora
from longtalk_server.offline.training.distil import distil
from longtalk_server.offline.training.episodes import ordinary_talk, persona_episodes, read_episodes
from longtalk_server.offline.training.examples import examples
from longtalk_server.offline.training.links import fit_links, link_examples
from longtalk_server.offline.training.reader import train_reader
from longtalk_server.offline.training.recipe import curriculum, train
from longtalk_server.offline.training.screener import STEPS, train_screener
from longtalk_server.offline.training.syllabus import Syllabus
from longtalk_server.runtime.heads import SHIPPED_HEADS, save_heads
from longtalk_server.runtime.ontology import load_concepts
from longtalk_server.settings.sections import TrackerSettings
from longtalk_server.tracker.appraiser import SHIPPED_APPRAISER
from longtalk_server.tracker.encoder import SHIPPED_READER, SHIPPED_SCREENER, SHIPPED_STUDENT
from longtalk_server.tracker.tracker import Tracker

app = typer.Typer(add_completion=False, help=__doc__)


@app.command()
def heads(data: Path, out: Path = SHIPPED_HEADS) -> None:
    """Train the five heads."""
    dialogues = [dialogue for dialogue in curriculum(data) if not dialogue.held_out]
    tracker, concepts = Tracker.load(TrackerSettings(), cache), load_concepts()
    found = [example for each in track(dialogues, "Reading") for example in examples(each, tracker, concepts)]
    save_heads(train(found), out)


@app.command()
def encoder(data: Path, out: Path = SHIPPED_STUDENT) -> None:
    """Distil the fast encoder."""
    distil([dialogue for dialogue in read_corpora(data) if not dialogue.held_out], out)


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
    lessons = Syllabus(labelled / "wording", read_episodes(labelled / "train"), ordinary_talk(data))
    train_screener(lessons, out, steps)


@app.command()
def appraiser(data: Path, labelled: Path = Path("data/reader"), out: Path = SHIPPED_APPRAISER) -> None:
    """Fit the appraiser, which must be fitted again with each new reader."""
    train_appraiser(syllabus(data, labelled), Tracker.load(TrackerSettings()).reader.vector, out)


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
