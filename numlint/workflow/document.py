"""A file to check: its bytes, and the Python source inside them."""

from __future__ import annotations

import os
import stat
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from numlint.finding import Edit
from numlint.report.listing import Listing
from numlint.workflow.paths import shown
from numlint.workflow.problems import FILE_TOO_LARGE, MOST_NOTEBOOK_BYTES, MOST_SOURCE_BYTES, UNREADABLE_FILE, Refusal
from numlint.workflow.settings import Settings


class Source(Protocol):
    text: str  # for the passes: LF line ends, no BOM, no magics
    listing: Listing  # for people, with the same line numbers

    def patched(self, edits: Sequence[Edit]) -> bytes:
        """The file's bytes after `edits`, with no other byte changed. Raises ValueError if that cannot be done."""


@dataclass(frozen=True, eq=False)
class Document:
    path: str  # absolute
    settings: Settings
    data: bytes = b""
    refusal: Refusal | None = None
    identity: tuple[int, int] | str | None = None  # the same for two paths that lead to one file
    from_stdin: bool = False

    @classmethod
    def read(cls, path: str, settings: Settings) -> Document:
        try:
            status = os.stat(path)
            if not stat.S_ISREG(status.st_mode):  # opening a pipe would wait for ever
                return cls(path, settings, refusal=Refusal(UNREADABLE_FILE, "this is not a regular file"))
            _check_size(status.st_size, MOST_NOTEBOOK_BYTES if is_notebook(path) else MOST_SOURCE_BYTES)
            # Hard links are separate files to git, and an atomic write parts them anyway.
            identity = (status.st_dev, status.st_ino) if status.st_nlink == 1 else os.path.realpath(path)
            with open(path, "rb") as file:
                return cls(path, settings, file.read(), identity=identity)
        except OSError as error:
            return cls.unreadable(path, settings, error)
        except Refusal as refusal:
            return cls(path, settings, refusal=refusal)

    @classmethod
    def unreadable(cls, path: str, settings: Settings, error: OSError) -> Document:
        return cls(path, settings, refusal=Refusal(UNREADABLE_FILE, f"cannot read this path: {error.strerror}"))

    @cached_property
    def shown_path(self) -> str:
        return shown(self.path)

    @cached_property
    def source(self) -> Source:
        return decode(self.path, self.data)

    @property
    def listing(self) -> Listing:
        try:
            return Listing() if self.refusal else self.source.listing
        except Refusal:
            return Listing()


def is_notebook(path: str) -> bool:
    return path.lower().endswith(".ipynb")


def decode(path: str, data: bytes) -> Source:
    """Raises `Refusal` for bytes that hold no source, or too much."""
    source: Source
    if is_notebook(path):
        from numlint.workflow.notebook import Notebook

        source = Notebook(data)
    else:
        from numlint.workflow.script import Script

        source = Script(data)
    _check_size(len(source.text), MOST_SOURCE_BYTES)
    return source


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise Refusal(FILE_TOO_LARGE, f"its {size:,} bytes are over the limit of {limit:,}")
