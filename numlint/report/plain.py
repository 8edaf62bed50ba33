"""Keep users' file names and source lines from acting on a terminal or a CI log."""

from __future__ import annotations

import json


def printable(text: str) -> str:
    """`text` on one line, with control characters and other invisible ones spelled out."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def to_json(value: object) -> str:
    # GitHub's runner obeys "##[command]" anywhere in a line of its log. The escape decodes to the same string.
    return json.dumps(value, indent=2).replace("##[", "#\\u0023[") + "\n"


def counted(count: int, noun: str) -> str:
    plural = "es" if noun.endswith("x") else "s"
    return f"{count} {noun}{plural * (count != 1)}"
