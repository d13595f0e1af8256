"""Arranges a reply's pieces as blocks that follow one another, as the Responses and Messages APIs need."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from longtalk_server.contracts.coordinator import Finished, TurnEvent
from longtalk_server.contracts.decode import CallPiece, Reasoning, Text
from longtalk_server.domain.chat import ToolCall

BlockKind = Literal["reasoning", "text", "refusal", "call"]


@dataclass(slots=True, eq=False)
class Block:
    kind: BlockKind
    index: int
    text: str = ""
    """For a call, its arguments."""
    call: ToolCall = ToolCall("", "", "")  # noqa: RUF009

    @property
    def may_grow(self) -> bool:
        """Whether it is a call that may get more arguments, though another block has begun."""
        call = replace(self.call, arguments=self.text)
        return self.kind == "call" and (call.custom or not self.text.strip() or call.is_cut_off)


@dataclass(frozen=True, slots=True)
class BlockChange:
    step: Literal["start", "delta", "stop"]
    block: Block
    text: str = ""


class Blocks:
    """Streams one block at a time. If an upstream interleaves several calls, the later ones are buffered."""

    def __init__(self) -> None:
        self.all: list[Block] = []
        self._calls: dict[str, Block] = {}
        self._open = 0
        self._sent_chars: int | None = None
        """How much of the open block has been streamed, or None before its start."""

    def take(self, event: TurnEvent) -> Iterator[BlockChange]:
        match event:
            case Reasoning(text):
                self._last("reasoning").text += text
            case Text(text, is_refusal):
                self._last("refusal" if is_refusal else "text").text += text
            case CallPiece(_, piece):
                self._add_to_call(piece)
            case ToolCall() if event.id not in self._calls:
                self._add_to_call(event)
        return self._changes(is_over=isinstance(event, Finished))

    def _last(self, kind: BlockKind) -> Block:
        if not self.all or self.all[-1].kind != kind:
            self.all.append(Block(kind, len(self.all)))
        return self.all[-1]

    def _add_to_call(self, piece: ToolCall) -> None:
        if piece.id not in self._calls:
            self.all.append(self._calls.setdefault(piece.id, Block("call", len(self.all))))
        block = self._calls[piece.id]
        block.call, block.text = piece, block.text + piece.arguments

    def _changes(self, *, is_over: bool) -> Iterator[BlockChange]:
        for block in self.all[self._open :]:
            if block.kind == "call" and not (block.call.name or is_over):
                return
            if self._sent_chars is None:
                yield BlockChange("start", block)
            if more := block.text[self._sent_chars or 0 :]:
                yield BlockChange("delta", block, more)
            self._sent_chars = len(block.text)
            if not is_over and (block is self.all[-1] or block.may_grow):
                return
            yield BlockChange("stop", block)
            self._open, self._sent_chars = self._open + 1, None
