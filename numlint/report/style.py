"""The colours of terminal output."""

from __future__ import annotations

from typing import Literal

Role = Literal["error", "warning", "note", "gutter", "strong", "added", "removed"]

_STYLES: dict[Role, tuple[str | None, list[str]]] = {
    "error": ("light_red", ["bold"]),
    "warning": ("light_yellow", ["bold"]),
    "note": ("light_cyan", []),
    "gutter": ("light_blue", []),
    "strong": (None, ["bold"]),
    "added": ("green", []),
    "removed": ("red", []),
}


def stdout_takes_colour() -> bool:
    """True on a terminal. NO_COLOR and FORCE_COLOR overrule that."""
    from termcolor import can_colorize

    return can_colorize()


def paint(text: str, role: Role, colour: bool) -> str:
    if not colour:
        return text
    from termcolor import colored

    name, attributes = _STYLES[role]
    return colored(text, name, attrs=attributes, force_color=True)
