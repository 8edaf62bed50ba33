"""Where files lie, how they are named in output, and how they are written."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterator
from functools import cache


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(os.path.join(folder, ""))


def folder_and_parents(folder: str) -> Iterator[str]:
    yield folder
    while folder != (folder := os.path.dirname(folder)):
        yield folder


def repository_root(folder: str) -> str | None:
    return next((each for each in folder_and_parents(folder) if os.path.exists(os.path.join(each, ".git"))), None)


@cache
def working_root() -> str:
    """The top of the repository that holds the working directory, or else that directory."""
    return repository_root(os.getcwd()) or os.getcwd()


def absolute(path: str) -> str:
    """An absolute path. One that enters the project through a link, as `$PWD` can, is given by its real way in."""
    path, root = os.path.abspath(path), working_root()
    if not is_within(path, root):
        for outer in reversed(list(folder_and_parents(path))):
            if is_within(real := os.path.realpath(outer), root):
                return real + path.removeprefix(outer)
    return path


def shown_from(folder: str, path: str) -> str:
    """The absolute `path`, made relative if it lies in `folder`, with forward slashes."""
    return path.removeprefix(os.path.join(folder, "")).replace(os.sep, "/")


def shown(path: str) -> str:
    return shown_from(os.getcwd(), path)


def write_atomically(path: str, data: bytes, *, follow_links: bool = True) -> None:
    """Readers see the old content or the new, never a part. The mode and the owner are kept."""
    target = os.path.realpath(path) if follow_links else path
    temporary = os.path.join(os.path.dirname(target), f".numlint-{os.urandom(8).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            if os.path.exists(target):
                _copy_access(os.stat(target), temporary)
            file.write(data)
        os.replace(temporary, target)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise


def _copy_access(original: os.stat_result, path: str) -> None:
    if hasattr(os, "chown"):
        with contextlib.suppress(PermissionError):  # only root may give a file away
            os.chown(path, original.st_uid, original.st_gid)
    os.chmod(path, stat.S_IMODE(original.st_mode))
