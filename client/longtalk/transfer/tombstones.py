"""Keeps erased messages from coming back when an edit in the file has moved them off their place.

A tombstone's message is sought between the nearest messages above and below it that the file also has.
Its digest then picks one. Without a digest, every message that it could be is held back.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from longtalk.transfer.outline import Key, Node, Outline

_MOST_INSERTED = 16
"""Where the file has only one end of a gap, a digest is sought so much further. It is too short for more."""


@dataclass(frozen=True, slots=True)
class _Gap:
    """A stretch of the session around a tombstone, in which the file has no message."""

    top: Node | None
    between: list[Node]
    bottom: Node | None


def find_erased(
    file: Outline, stored: Outline, placed: dict[Node, Node], start_depth: int
) -> dict[Node, Node]:
    """Returns the file's messages that are not in place and may have been erased, each with its tombstone."""
    tombstones = [node for node in stored.nodes.values() if node.erased]
    if not tombstones or len(placed) == len(file.nodes):
        return {}
    by_key: dict[Key, list[Node]] = {}
    for node in file.nodes.values():
        if not node.erased:
            by_key.setdefault(node.key, []).append(node)
    newest = {node.key: node.order for node in stored.nodes.values()}
    in_place = set(placed.values())

    def in_file(twin: Node | None) -> Node | None:
        if twin is None:
            return None
        return min(by_key[twin.key], key=lambda node: abs(start_depth + node.depth - twin.depth))

    def may_be(node: Node, tombstone: Node) -> bool:
        # A text that was stored later and still stands is the tombstone's replacement.
        is_replacement = newest.get(node.key, -1) > tombstone.order
        return tombstone.may_hide(node) and not (node in placed or is_replacement or tombstone.differs(node))

    erased: dict[Node, Node] = {}
    for tombstone in tombstones:
        gap = _gap(tombstone, by_key)
        if tombstone in in_place and (gap.bottom is None or gap.bottom in in_place):
            continue
        top, bottom = in_file(gap.top), in_file(gap.bottom)
        found = [node for node in _suspects(tombstone, gap, top, bottom) if may_be(node, tombstone)]
        if not found and tombstone.digest is not None and tombstone not in in_place:
            nearby = _nearby(file, top, bottom, len(gap.between) + _MOST_INSERTED)
            found = list(
                islice((node for node in nearby if node not in erased and may_be(node, tombstone)), 1)
            )
        erased |= dict.fromkeys(found, tombstone)
    return erased


def _nearby(file: Outline, top: Node | None, bottom: Node | None, reach: int) -> Iterator[Node]:
    """Yields the file's messages around a gap, upward from its bottom and then downward from its top."""
    above = bottom.parent if bottom else None
    for _ in range(reach):
        if above and above is not top:
            yield above
            above = above.parent
    level = top.children if top else file.roots
    for _ in range(reach):
        level = [node for node in level if node is not bottom]
        yield from level
        level = [child for node in level for child in node.children]


def _gap(tombstone: Node, by_key: dict[Key, list[Node]]) -> _Gap:
    below = [tombstone]
    for node in below:
        if node.key in by_key:
            break
        below.extend(node.children)
    bottom = node if node.key in by_key else None
    between, top = [], bottom.parent if bottom else tombstone
    while top and top.key not in by_key:
        between.append(top)
        top = top.parent
    return _Gap(top, between[::-1], bottom)


def _suspects(tombstone: Node, gap: _Gap, top: Node | None, bottom: Node | None) -> Iterator[Node]:
    """`top` and `bottom` are the gap's ends in the file."""
    at = gap.between.index(tombstone)
    if bottom:
        between, above = [], bottom.parent
        while above and not (top and above.key == top.key):
            between.append(above)
            above = above.parent
        between.reverse()
        if above and [node.role for node in between] != [node.role for node in gap.between]:
            yield from between
        elif len(between) >= len(gap.between) - at:
            yield between[at - len(gap.between)]
        if above:
            return
    if top and gap.top:
        levels = [top.children]
        for _ in range(at):
            levels.append([child for node in levels[-1] for child in node.children])
        if any(node.role == tombstone.role for node in levels[-1]):
            yield from levels[-1]
        elif not gap.top.ends_request:  # The gap came from the file, which has since lost some of it.
            yield from (node for level in levels for node in level)
