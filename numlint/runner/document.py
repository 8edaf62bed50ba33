"""A file to check: its bytes, and the Python source inside them."""

from __future__ import annotations

import os
import stat
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from numlint.documents.modules import Module
from numlint.documents.paths import shown
from numlint.model.finding import Edit
from numlint.model.listing import Listing
from numlint.model.problems import FILE_TOO_LARGE, MOST_NOTEBOOK_BYTES, MOST_SOURCE_BYTES, UNREADABLE_FILE, Refusal
from numlint.policy.settings import Settings
from numlint.runner.cache import digest


class Source(Protocol):
    modules: Sequence[Module]
    listing: Listing  # for people, with the same line numbers

    def placed(self, edits: tuple[Edit, ...], module: Module) -> tuple[Edit, ...] | None:
        """The edits of one fix to `module`, as this file can take them. None if it cannot."""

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
            # Hard links are separate files to git. Some file systems of Windows give every file the number 0.
            has_own_number = status.st_nlink == 1 and status.st_ino != 0
            identity = (status.st_dev, status.st_ino) if has_own_number else os.path.realpath(path)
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
    def digest(self) -> str:
        return digest(self.data)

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


def module_path(path: str, module: Module) -> str:
    """Where the imports of a module in the document at `path` start from."""
    return os.path.normpath(os.path.join(os.path.dirname(path), module.file_name)) if module.file_name else path


def decode(path: str, data: bytes) -> Source:
    """Raises `Refusal` for bytes that hold no source, or too much."""
    source: Source
    if is_notebook(path):
        from numlint.documents.notebook import Notebook

        source = Notebook(data)
    else:
        from numlint.documents.script import Script

        source = Script(data)
    _check_size(sum(map(len, source.listing.lines)) + len(source.listing.lines) - 1, MOST_SOURCE_BYTES)
    return source


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise Refusal(FILE_TOO_LARGE, f"its {size:,} bytes are over the limit of {limit:,}")
