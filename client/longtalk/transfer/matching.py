"""Finds the messages of a file that a session already holds.

A session does not record where its messages came from, so the two trees are compared. A message is
in place if the session has an equal one under the same parent. A tombstone counts as equal to any
message with its role and, if it has one, its digest. Whatever follows an edit has a new ancestor, so it
is stored again on a new branch.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from longtalk.transfer.outline import Node, Outline
from longtalk.transfer.tombstones import find_erased

_TOMBSTONE_SCORE = 0.5
_IDENTIFYING_MESSAGES = 3
"""Different conversations may open with the same greeting and reply, but hardly with a third message."""
_OPEN_DEPTH = 8
_MOST_OPTIONS = 16
"""Past `_OPEN_DEPTH`, only so many fits are followed, or repetitive text would take quadratic time."""

_Fit = Callable[[Node, Node], float]
_Scores = dict[Node, dict[Node, float]]
"""For a message of the file and a stored one that it could be, how much fits from there down."""


@dataclass(frozen=True, slots=True)
class Match:
    anchor: str | None = None
    """The parent of the file's first message: a stored id, "" for none, or None if the file is new."""
    placed: dict[str, Node] = field(default_factory=dict)
    """The stored message for each id of the file that needs no storing."""
    erased: dict[str, int | None] = field(default_factory=dict)
    """The ids of the file that must be stored again, but only as tombstones with these digests."""


def match(file: Outline, stored: Outline) -> Match:
    if not file.roots or not stored.roots:
        return Match()
    for node in file.nodes.values():
        if own := stored.nodes.get(node.id):  # An export gives a time to messages that have none.
            node.time = own.time if not own.erased else node.time
    first = file.roots[0]
    # A file with something new in a tombstone's place is still the same file, so digests have no say yet.
    placed = _place(file, stored, stored.nodes.values(), _fit)
    shared = _shared(file, stored)
    if not _was_imported(file, stored, placed, shared):
        return Match()
    if first in placed:
        anchor = placed[first].parent
    else:
        anchor = _anchor_above(*next(iter(shared.items()))) if shared else None
    if first not in placed or any(node.differs(twin) for node, twin in placed.items()):
        placed = _place(file, stored, anchor.children if anchor else stored.roots, _close_fit)
    erased = find_erased(file, stored, placed, anchor.depth + 1 if anchor else 0)
    return Match(
        anchor.id if anchor else "",
        {node.id: twin for node, twin in placed.items()},
        {node.id: tombstone.digest for node, tombstone in erased.items()},
    )


def _place(file: Outline, stored: Outline, starts: Iterable[Node], fit: _Fit) -> dict[Node, Node]:
    """Lays the file's tree over the session's, with its first message on the best of `starts`."""
    first = file.roots[0]
    scores = _scores(file, stored, starts, fit)
    placed: dict[Node, Node] = {}
    # Tombstones fit anything, so by themselves they show a start only at the top of the session.
    likely = [
        start
        for start, score in scores.get(first, {}).items()
        if not start.erased or not start.parent or score > _TOMBSTONE_SCORE * _erased_from(start)
    ]
    if likely:
        placed[first] = max(likely, key=lambda start: (scores[first][start], not start.parent, start.order))
    placed |= _pair(file.roots[1:], [root for root in stored.roots if root is not placed.get(first)], scores)
    for node in file.nodes.values():
        if node in placed:
            placed |= _pair(node.children, placed[node].children, scores)
    return placed


def _scores(file: Outline, stored: Outline, starts: Iterable[Node], fit: _Fit) -> _Scores:
    scores: _Scores = {}
    for node in file.nodes.values():
        pool: Iterable[Node] = starts if node is file.roots[0] else stored.roots
        if node.parent:
            pool = (child for option in scores.get(node.parent, ()) for child in option.children)
        fits = [(twin, score) for twin in pool if (score := fit(node, twin))]
        if fits:
            scores[node] = dict(fits if node.depth < _OPEN_DEPTH else fits[:_MOST_OPTIONS])
    for node, options in reversed(scores.items()):
        for twin in options:
            for child in node.children:
                below = scores.get(child, {})
                options[twin] += max((below.get(each, 0) for each in twin.children), default=0)
    return scores


def _fit(node: Node, twin: Node) -> float:
    if node.key == twin.key:
        return 1
    return _TOMBSTONE_SCORE if twin.may_hide(node) or (node.erased and node.role == twin.role) else 0


def _close_fit(node: Node, twin: Node) -> float:
    return 0 if node.differs(twin) else _fit(node, twin)


def _pair(siblings: list[Node], twins: list[Node], scores: _Scores) -> dict[Node, Node]:
    """Equal messages go first, then those with the most below them, then the oldest."""
    pairs = [(node, twin) for node in siblings for twin in twins if twin in scores.get(node, ())]
    pairs.sort(key=lambda pair: (pair[0].key != pair[1].key, -scores[pair[0]][pair[1]]))
    paired: dict[Node, Node] = {}
    taken = set()
    for node, twin in pairs:
        if node not in paired and twin not in taken:
            paired[node] = twin
            taken.add(twin)
    return paired


def _erased_from(start: Node) -> int:
    """The number of tombstones that hang together from this one down."""
    found = [start]
    for node in found:
        found.extend(child for child in node.children if child.erased)
    return len(found)


def _shared(file: Outline, stored: Outline) -> dict[Node, Node]:
    """Equal messages, wherever they are. Unrelated conversations often share a system message."""
    twins = {node.key: node for node in _spoken(stored)}
    return {node: twins[node.key] for node in _spoken(file) if node.key in twins}


def _spoken(outline: Outline) -> Iterable[Node]:
    return (node for node in outline.nodes.values() if node.role != "system" and not node.erased)


def _was_imported(file: Outline, stored: Outline, placed: dict[Node, Node], shared: dict[Node, Node]) -> bool:
    """Tells another version of an imported file from a different file."""
    if len(placed) == len(file.nodes) or any(node.time for node in shared):
        return True
    run = [twin for twin in placed.values() if twin.role != "system"]
    if len(run) >= _IDENTIFYING_MESSAGES or any(not twin.children for twin in placed.values()):
        return True
    if len(run) > 1 and any(twin.ends_request for twin in run):
        return True
    fewest = min(len({node.key for node in _spoken(outline)}) for outline in (file, stored))
    return 2 * len({node.key for node in shared}) > max(fewest, 2)


def _anchor_above(node: Node, twin: Node) -> Node | None:
    """The file's opening has changed, so its place is found from a later message that has not."""
    anchor: Node | None = twin
    for _ in range(node.depth + 1):
        anchor = anchor.parent if anchor else None
    return anchor
