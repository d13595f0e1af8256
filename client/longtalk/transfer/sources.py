"""Finds the files of an export, which is one file, a folder or a ZIP archive. Nothing is extracted."""

import io
import re
import zlib
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from longtalk.errors import InvalidRequestError

MAX_UNPACKED_BYTES = 8 << 30
MAX_RATIO = 200
FREE_BYTES = 32 << 20
"""An archive may unpack to `MAX_RATIO` times its size, or to this much if that is more."""
MAX_INNER_ARCHIVE_BYTES = 128 << 20
MAX_INNER_FILES = 50_000
"""An archive within an archive is held in memory, with its list of files."""
READ_ERRORS = (OSError, EOFError, BadZipFile, NotImplementedError, zlib.error)

_ZIP_STARTS = (b"PK\x03\x04", b"PK\x05\x06")
_ZIP_ENTRY = b"PK\x01\x02"
_CONVERSATIONS = re.compile(r"conversations(-\d+)?\.json")
_PART = re.compile(r"conversations-\d+( ?\(\d+\))?\.json")
_UPLOAD_ID = re.compile(r"file[-_][A-Za-z0-9]+")


@dataclass(frozen=True, slots=True)
class Source:
    name: str
    """What the user is told, such as `export.zip/conversations.json`."""
    path: PurePosixPath
    size: int
    open: Callable[[], IO[bytes]]
    is_packed: bool = False

    @property
    def is_part(self) -> bool:
        """Whether it is one of the numbered files over which ChatGPT spreads an account's conversations."""
        return bool(_PART.fullmatch(self.path.name))


@dataclass(frozen=True, slots=True)
class Export:
    sources: list[Source]
    """The files that may hold conversations."""
    is_collection: bool = False
    """Whether the export is a folder or an archive, so that some of `sources` may be about something else."""
    uploads: dict[str, Source] = field(default_factory=dict)
    """The files that messages may refer to, by name, by stem and by ChatGPT's id."""
    limit_bytes: int | None = None
    """The most that an archive may unpack to."""


def open_exports(path: Path, stack: ExitStack) -> list[Export]:
    """The archives stay open until `stack` closes. A folder of archives gives an export for each."""
    try:
        return _folder(path, stack) if path.is_dir() else [_single(_plain(path), stack)]
    except READ_ERRORS as error:
        raise unreadable(str(path), error) from None


def unreadable(name: str, error: Exception) -> InvalidRequestError:
    cause = getattr(error, "strerror", None) or f"the archive is damaged or of another kind ({error})"
    return InvalidRequestError(f"{name} cannot be read: {cause}. Nothing was stored.")


def past_limit(name: str, limit_bytes: int) -> InvalidRequestError:
    return InvalidRequestError(
        f"{name} unpacks to more than its limit of {limit_bytes:,} bytes. "
        "If you trust the archive, unpack it and import the folder. Nothing was stored."
    )


def _plain(path: Path) -> Source:
    if path.is_file():
        return Source(str(path), PurePosixPath(path.name), path.stat().st_size, lambda: path.open("rb"))
    piped = path.read_bytes()  # A pipe can be read only once.
    return Source(str(path), PurePosixPath(path.name), len(piped), lambda: io.BytesIO(piped))


def _single(source: Source, stack: ExitStack) -> Export:
    with source.open() as file:
        if not file.read(4).startswith(_ZIP_STARTS):
            return Export([source])
    limit = min(max(MAX_RATIO * source.size, FREE_BYTES), MAX_UNPACKED_BYTES)
    members = _members(source.name, stack.enter_context(source.open()), stack)
    export = _collection(source.name, members + _inner_members(source.name, members, limit, stack), limit)
    if sum(each.size for each in export.sources) > limit:
        raise past_limit(source.name, limit)
    return export


def _archives_of_conversations(files: list[Source]) -> list[Source]:
    """Beside conversations, an archive is only something that the user once attached."""
    archives = [] if _named(files) else _with_suffix(files, ".zip")
    named = [each for each in archives if each.path.name.casefold().startswith("conversations")]
    return named if named or _with_suffix(files, ".json", ".jsonl") else archives


def _inner_members(name: str, members: list[Source], limit_bytes: int, stack: ExitStack) -> list[Source]:
    archives = _archives_of_conversations(members)
    if sum(each.size for each in archives) > (most := min(limit_bytes, MAX_INNER_ARCHIVE_BYTES)):
        raise past_limit(name, most)
    found: list[Source] = []
    for archive in archives:
        with archive.open() as file:
            data = file.read(archive.size)
        if len(found) + data.count(_ZIP_ENTRY) > MAX_INNER_FILES:
            raise InvalidRequestError(f"The archives within {name} hold over {MAX_INNER_FILES:,} files.")
        inner = _members(archive.name, io.BytesIO(data), stack)
        if _archives_of_conversations(inner):
            raise InvalidRequestError(
                f"{name} nests archives too deeply: the limit is one within another. Nothing was stored."
            )
        found += inner
    return found


def _members(name: str, file: IO[bytes], stack: ExitStack) -> list[Source]:
    try:
        archive = stack.enter_context(ZipFile(file))
    except (ValueError, BadZipFile):
        raise BadZipFile("it has no list of files, as when a download was cut short") from None
    return [
        Source(f"{name}/{each.filename}", path, each.file_size, partial(_unpack, archive, each), True)
        for each in archive.infolist()
        if not each.filename.endswith("/") and not _is_hidden(path := PurePosixPath(each.filename))
    ]


def _unpack(archive: ZipFile, member: ZipInfo) -> IO[bytes]:
    """The stream ends at the size that the archive declares, whatever its data would unpack to."""
    if member.flag_bits & 1:
        raise BadZipFile("it is encrypted")
    if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):  # Python unpacks the others without a bound.
        raise BadZipFile("it is packed by another method than deflate")
    try:
        return archive.open(member)
    except ValueError:
        raise BadZipFile("its header is broken") from None


def _folder(folder: Path, stack: ExitStack) -> list[Export]:
    files = [
        path
        for path in sorted(folder.rglob("*"))
        if path.is_file() and not path.is_symlink() and not _is_hidden(path.relative_to(folder))
    ]
    sources = list(map(_plain, files))
    archives = _archives_of_conversations(sources)
    return [_single(each, stack) for each in archives] or [_collection(str(folder), sources, None)]


def _collection(name: str, files: list[Source], limit_bytes: int | None) -> Export:
    if len({"notes.jsonl", "hides.jsonl", "profile.json"} & {each.path.name for each in files}) > 1:
        raise InvalidRequestError(
            f"{name} holds a user's data from Longtalk. Restore it whole, from its unpacked folder and "
            "without --session: longtalk import FOLDER --user ID"
        )
    uploads = {each.path.stem: each for each in files}
    uploads |= {found[0]: each for each in files if (found := _UPLOAD_ID.match(each.path.name))}
    uploads |= {each.path.name: each for each in files}
    return Export(_named(files) or _with_suffix(files, ".json", ".jsonl"), True, uploads, limit_bytes)


def _named(files: Sequence[Source]) -> list[Source]:
    """Returns the files named like `conversations.json`. ChatGPT's and Claude's other files hold none."""
    found = (each for each in files if _CONVERSATIONS.fullmatch(each.path.name))
    return sorted(found, key=lambda each: each.name)


def _with_suffix(files: Sequence[Source], *suffixes: str) -> list[Source]:
    return sorted(
        (each for each in files if each.path.suffix.lower() in suffixes), key=lambda each: each.name
    )


def _is_hidden(path: Path | PurePosixPath) -> bool:
    """Whether a file manager added the file, as with `__MACOSX/._conversations.json`."""
    return path.name.startswith(".") or "__MACOSX" in path.parts
