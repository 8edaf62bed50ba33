"""The unified diff that --diff prints."""

from __future__ import annotations

import difflib
import io

from numlint.report.plain import printable
from numlint.report.style import Role, paint

_ROLES: dict[str, Role] = {"+": "added", "-": "removed", "@": "note"}


def patch(path: str, old: bytes, new: bytes) -> bytes:
    """A diff in the file's own encoding and line ends, which `patch -p0` applies."""
    name = printable(path).encode()
    lines = difflib.diff_bytes(difflib.unified_diff, list(io.BytesIO(old)), list(io.BytesIO(new)), name, name)
    return b"".join(line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n" for line in lines)


def for_reading(diff: bytes, colour: bool) -> str:
    """`diff` as text that is safe on a terminal."""
    lines = [printable(line.decode(errors="backslashreplace").expandtabs(4)) for line in diff.splitlines()]
    return "".join(f"{paint(line, _ROLES[line[0]], colour) if line[:1] in _ROLES else line}\n" for line in lines)
