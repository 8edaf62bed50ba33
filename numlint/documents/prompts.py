"""What IPython takes off the left of a pasted cell: its indentation, and the prompts of a console."""

from __future__ import annotations

import re

from numlint.documents.lexing import TOKEN

_PYTHON_PROMPT = re.compile(r"^[ \t]*>>>", re.MULTILINE)
_PYTHON_PROMPTS = re.compile(r"^[ \t]*(?:>>>|\.\.\.)[ \t]?")
_IPYTHON_PROMPTS = re.compile(r"^(?:(?:\[nav\]|\[ins\])? ?In \[\d+\]: |\s*\.{3,}: ?)")


def without_margins(lines: list[str]) -> list[str]:
    """The lines as IPython runs them. Each is the end of the line that it comes from."""
    lines = _dedented(lines)
    text = "\n".join(lines)
    if ">>>" in text and _PYTHON_PROMPT.search(TOKEN.sub(_without_string, text)):  # and not only in a docstring
        lines = _dedented([_PYTHON_PROMPTS.sub("", line) for line in lines])
    first = next((index for index, line in enumerate(lines) if line.strip()), 0)
    if any(map(_IPYTHON_PROMPTS.match, lines[first : first + 2])):
        lines = [_IPYTHON_PROMPTS.sub("", line) for line in lines]
    return lines


def _without_string(token: re.Match[str]) -> str:
    return '""' if token["string"] else token[0]


def _dedented(lines: list[str]) -> list[str]:
    first = next((line for line in lines if line.strip() and not line.lstrip().startswith("#")), "")
    margin = first.removesuffix(first.lstrip(" \t"))
    return [line.removeprefix(margin) for line in lines]
