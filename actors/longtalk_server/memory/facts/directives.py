"""What callers have told a session's memory directly: pins, and corrections to slots."""

from collections.abc import Iterator
from dataclasses import dataclass

from longtalk_server.domain.events import Correction, Directive, Message, Pin, Unpin, body


@dataclass(frozen=True, slots=True)
class Pinned:
    seq: int
    text: str
    message: int | None = None


class Directives:
    def __init__(self) -> None:
        self.pins: dict[int, Pinned] = {}
        self.last = -1
        self._log: dict[int, Directive] = {}

    def add(self, directive: Directive, pinned: Message | None) -> None:
        """A pin has no effect if it is hidden, or its message is that, erased or on another branch."""
        if directive.seq in self._log:
            return
        self._log[directive.seq] = directive
        self.last = max(self.last, directive.seq)
        match directive:
            case Pin(text=text) if text:
                self.pins[directive.seq] = Pinned(directive.seq, text)
            case Pin() if pinned and body(pinned) and pinned.hidden != "whole":
                text = f"{pinned.name or pinned.role}: {body(pinned)}"
                self.pins[directive.seq] = Pinned(directive.seq, text, pinned.seq)
            case Unpin(pin=pin):
                self.pins.pop(pin, None)

    def rewind(self, seq: int) -> None:
        self.pins = {key: pin for key, pin in self.pins.items() if pin.message is None or pin.message <= seq}

    def notices(self, after: int, tail_after: int) -> Iterator[str]:
        """What has changed since the directive `after`. A pinned message in the tail needs no notice."""
        for seq, directive in self._log.items():
            if seq <= after:
                continue
            if isinstance(directive, Correction):
                name = f"{directive.entity} {directive.attribute}".strip()
                yield (
                    f"{name} is now: {directive.value}"
                    if directive.value
                    else f"{name} no longer has a value"
                )
            elif (pin := self.pins.get(seq)) and (pin.message is None or pin.message <= tail_after):
                yield f"pinned: {pin.text}"

    def withdrew(self, shown_through: int) -> bool:
        """A pin that the prompt may show has since been removed, which only a new head can undo."""
        return any(isinstance(d, Unpin) and d.pin <= shown_through < d.seq for d in self._log.values())
