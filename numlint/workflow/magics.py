"""Turning a cell of IPython into plain Python with the same line numbers."""

from __future__ import annotations

import re

from numlint.workflow.lexing import end_of_logical_line

_PYTHON_CELL_MAGICS = {"capture", "debug", "ipytest", "prun", "pypy", "python", "python3", "time", "timeit"}
_CELL_MAGIC = re.compile(r"\s*%%(\w+)")

# IPython lets these be typed without their percent sign.
_AUTOMAGICS = (
    "autoreload|cat|cd|conda|cp|env|history|ll|load|load_ext|ls|mamba|matplotlib|mkdir|mv|pip|pwd|reload_ext|reset"
    "|rm|run|time|timeit|uv"
)
_MAGIC = re.compile(
    rf"""
    (?P<indent> [ \t]* )
    (?:
        (?P<targets> [\w.,()\[\] \t]+ = [ \t]* ) (?: ! | %(?=\w) )
      | [!%?]
      | [\w.*]+ \?{{1,2}} (?= [ \t]* $ )
      | (?: {_AUTOMAGICS} ) [ \t]+ (?! (?:if|in|is|not|and|or)\b ) (?= [\w~$"'] | [-./]+[\w/] | \.+[ \t]*$ )
    )
    (?: \\\n | . )*
    """,
    re.VERBOSE | re.MULTILINE,
)


def is_python(cell: str) -> bool:
    magic = _CELL_MAGIC.match(cell)
    return magic is None or magic[1] in _PYTHON_CELL_MAGICS


def without_magics(cell: str) -> str:
    pieces, position = [], 0
    while position < len(cell):
        if magic := _MAGIC.match(cell, position):
            stand_in = f"{magic['targets']}get_ipython()" if magic["targets"] else "pass"
            # An unindented magic leaves a blank line, so that it cannot come before a __future__ import.
            needed = magic["indent"] or magic["targets"]
            pieces.append((magic["indent"] + stand_in if needed else "") + "\n" * magic[0].count("\n"))
            position = magic.end()
        else:
            end = end_of_logical_line(cell, position)
            pieces.append(cell[position:end])
            position = end
    return "".join(pieces)
