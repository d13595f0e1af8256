"""Orders the messages of an export that lists them in any order, each with its parent's id."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from longtalk.transfer.builder import Builder
from longtalk.transfer.records import Record
from longtalk.v1 import longtalk_pb2 as pb


def read_tree(
    record: Record,
    nodes: Mapping[str, Any],
    out: Builder,
    *,
    parent_key: str,
    time_of: Callable[[Any], object],
    add: Callable[[Any, str, str], None],
    current: object,
) -> Iterator[pb.Event]:
    """Calls `add` with each node, its id and its parent's, depth first and the older sibling first.

    A node whose parent is not in the export is a root. The head ends at the node `current`.
    """
    children: dict[str, list[str]] = {}
    for node_id, node in nodes.items():
        parent = node.get(parent_key) if isinstance(node, dict) else None
        children.setdefault(parent if isinstance(parent, str) and parent in nodes else "", []).append(node_id)

    def below(parent_id: str) -> list[tuple[str, str]]:
        siblings = children.pop(parent_id, [])
        try:
            times: dict[str, Any] = {each: time_of(nodes[each]) for each in siblings}
            siblings = sorted(siblings, key=times.__getitem__)
        except (LookupError, TypeError):
            pass  # Without a time for each, the file's order stands.
        return [(each, parent_id) for each in reversed(siblings)]

    stack = below("")
    while stack:
        node_id, parent_id = stack.pop()
        out.link(node_id, parent_id)
        with out.reading(f"{record.place}, node {node_id}"):
            add(nodes[node_id], node_id, parent_id)
        yield from out.drain()
        stack += below(node_id)
    for lost in (each for siblings in children.values() for each in siblings):
        out.skip(f"{record.place}, node {lost}", "it descends from no root")
    if current:
        with out.reading(f"{record.place}, the current node"):
            out.move_head(str(current))
    yield from out.drain()
