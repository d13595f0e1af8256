"""`longtalk train-tracker`."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import track
from rich.table import Table

from longtalk.cli.common import fail, notes
from longtalk.cli.server import Config, server_code


def train_tracker(
    logs: Annotated[list[Path], typer.Argument(help="Conversations, in any format that `import` reads.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where the weights go.")] = Path(
        "tracker.safetensors"
    ),
    config: Config = None,
) -> None:
    """Adapt the focus tracker to your own conversations. They need no labels."""
    if out.is_dir() or not out.parent.is_dir():
        fail(f"--out must name a file in a folder that exists, and {out} does not.")
    with server_code("Training"):
        from longtalk_server.ontology import load_concepts
        from longtalk_server.settings import load_settings
        from longtalk_server.tracker.tracker import Tracker
        from longtalk_server.tracker.weights import save_heads
        from longtalk_server.training.adapt import adapt
        from longtalk_server.training.logs import read_logs

        settings, dialogues = load_settings(config), read_logs(logs)
        tracker, concepts = Tracker.load(settings.tracker), load_concepts(settings.memory.ontologies)
        heads, outcomes = adapt(tracker.heads, dialogues, tracker, concepts, _progress)
        save_heads(heads, out)

    table = Table("Head", "Learned from", "Held out", "Before", "After", "Weights", box=None)
    for outcome in outcomes:
        counts = str(outcome.learned_from), str(outcome.held_out)
        figures = ("-" if figure is None else f"{figure:.3f}" for figure in (outcome.before, outcome.after))
        table.add_row(outcome.task, *counts, *figures, "adapted" if outcome.improved else "unchanged")
    Console().print(table)
    notes.print(
        f"Figures are on held-out messages, and 1 is best. To use the weights, set\n"
        f"LONGTALK_TRACKER__WEIGHTS={out.resolve()}"
    )


def _progress(steps: Sequence[Any], stage: str) -> Iterable[Any]:
    return track(steps, stage, console=notes)
