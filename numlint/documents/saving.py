"""Writing over a file of the user's, so that it stays the same file and nothing is left beside it."""

from __future__ import annotations

import os
import shutil
import tempfile


def save(path: str, data: bytes) -> None:
    """Keeps links of both kinds, the mode, the owner and extended attributes. Raises OSError with the file as it was.

    The new content is first written whole to the system's temporary folder. If that copy cannot take the file's
    place in one step, the file is written in place, and the copy is there until that has been done.
    """
    target = os.path.realpath(path)
    if not os.path.exists(target):
        with open(target, "xb") as file:
            file.write(data)
        return
    open(target, "r+b").close()  # replacing a file would get round its being read-only
    with tempfile.TemporaryDirectory(prefix="numlint-", ignore_cleanup_errors=True) as folder:
        copy = os.path.join(folder, os.path.basename(target))
        with open(copy, "xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if not _took_place(copy, target):
            _overwrite(target, data)


def _took_place(copy: str, target: str) -> bool:
    status = os.stat(target)
    # Other names of the file would keep the old content. On Windows a moved file keeps its old folder's permissions.
    if status.st_nlink > 1 or os.name == "nt":
        return False
    try:
        shutil.chown(copy, status.st_uid, status.st_gid)
        shutil.copystat(target, copy)
        os.utime(copy)
        os.replace(copy, target)
    except OSError:  # the file is someone else's, or on another file system
        return False
    return True


def _overwrite(path: str, data: bytes) -> None:
    """Between any two steps the file holds the old text or the new, with at most blank lines after it."""
    with open(path, "r+b", buffering=0) as file:
        old = file.readall()
        size = max(len(old), len(data))

        def write(offset: int, content: bytes) -> None:
            file.seek(offset)
            while content:
                content = content[file.write(content) :]

        try:
            write(len(old), b"\n" * (size - len(old)))  # a full disk fails here, before anything is overwritten
            write(0, data.ljust(size, b"\n"))
            file.truncate(len(data))
            os.fsync(file.fileno())
        except BaseException:
            write(0, old)
            file.truncate(len(old))
            raise
