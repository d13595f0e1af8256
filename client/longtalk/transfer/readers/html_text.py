"""Turns a reply that was exported as HTML back into text, with Markdown for lists, code, tables and links."""

import re
from html.parser import HTMLParser

_PARAGRAPHS = {"p", "div", "blockquote", "table", "hr", "h1", "h2", "h3", "h4", "h5", "h6"}
_UNSEEN = ("script", "style")
_SPACES = re.compile(r"[ \t\r\n]+")
_MOST_INDENTS = 8


def html_to_text(html: str) -> str:
    writer = _Writer()
    writer.feed(html)
    writer.close()
    return "".join(writer.pieces).strip()


class _Writer(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.pieces: list[str] = []
        self._gap = ""
        """The white space that is due before the next text."""
        self._is_at_start = True
        """Whether the line, the item or the cell has no text yet."""
        self._lists: list[int | None] = []
        """For each open list, its next number, or None if it has bullets."""
        self._link, self._is_code, self._is_unseen, self._in_row = "", False, False, False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = {name: value or "" for name, value in attrs}
        self._is_unseen = tag in _UNSEEN
        if tag in ("ul", "ol"):
            start = given.get("start", "")
            self._lists.append(None if tag == "ul" else int(start) if start.isdecimal() else 1)
        elif tag == "li":
            number = self._lists[-1] if self._lists else None
            if number is not None:
                self._lists[-1] = number + 1
            self._gap = "\n"
            self._open("  " * len(self._lists[1:_MOST_INDENTS]) + ("- " if number is None else f"{number}. "))
        elif tag == "tr":
            self._gap, self._in_row = self._gap if "\n" in self._gap else "\n", True
            self._open("| ")
        elif tag == "br":
            self._gap, self._is_at_start = "\n", True
        elif tag == "pre":
            self._gap, self._is_code = "\n\n", True
            self._open("```\n")
        elif tag == "code" and not self._is_code:
            self._write("`")
        elif tag == "a":
            self._link = given.get("href", "")
        elif tag == "img":
            self._write(given.get("alt", ""))
        elif tag in _PARAGRAPHS:
            self._end_paragraph()

    def handle_endtag(self, tag: str) -> None:
        self._is_unseen = False
        if tag in ("ul", "ol"):
            del self._lists[-1:]
            self._end_paragraph()
        elif tag in ("td", "th"):
            self._gap = ""
            self._write(" |")
            self._gap = " "
        elif tag == "tr":
            self._gap, self._in_row, self._is_at_start = "\n", False, True
        elif tag == "pre" and self._is_code:
            self._write("```" if self.pieces[-1].endswith("\n") else "\n```")
            self._is_code = False
            self._end_paragraph()
        elif tag == "code" and not self._is_code:
            self._write("`")
        elif tag == "a" and self._link.startswith("http") and self.pieces[-1:] != [self._link]:
            self._write(f" ({self._link})")
        elif tag == "table":
            self._gap = "\n\n"
        elif tag in _PARAGRAPHS:
            self._end_paragraph()

    def handle_data(self, data: str) -> None:
        if self._is_code:
            self._write(data)
        elif not self._is_unseen:
            for number, words in enumerate(_SPACES.split(data)):
                if number and not self._gap and not self._is_at_start:
                    self._gap = " "
                self._write(words)

    def _end_paragraph(self) -> None:
        if self._in_row:
            self._gap = self._gap or ("" if self._is_at_start else " ")
        elif not self._is_at_start:
            self._gap, self._is_at_start = "\n\n", True

    def _open(self, marker: str) -> None:
        self._write(marker)
        self._is_at_start = True

    def _write(self, text: str) -> None:
        if text:
            self.pieces += [self._gap, text]
            self._gap, self._is_at_start = "", False
