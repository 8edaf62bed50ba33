"""Where values stand in the text of a valid JSON document, which `json` does not tell."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

_GAP = re.compile(r"[\s,:]*")
_CHARACTER = re.compile(r"(?i)\\ud[89ab]..\\ud[c-f]..|\\u....|\\.|.")

Extent = tuple[int, int]  # the offset of the first character, and one past the last


def values(text: str, opening: int) -> Iterator[Extent]:
    """Each item of the array at `opening`. For an object, keys and values alternate."""
    decoder, end = json.JSONDecoder(), opening + 1
    while (gap := _GAP.match(text, end)) and text[gap.end()] not in "]}":
        end = decoder.raw_decode(text, gap.end())[1]
        yield gap.end(), end


def members(text: str, opening: int) -> dict[str, Extent]:
    """The value of each key of the object at `opening`."""
    spans = list(values(text, opening))
    return {json.loads(text[start:end]): value for (start, end), value in zip(spans[::2], spans[1::2], strict=True)}


def characters(text: str, extent: Extent) -> list[Extent]:
    """Each character of a string, or of an array of strings that are joined. An escape is one character."""
    strings = values(text, extent[0]) if text[extent[0]] == "[" else [extent]
    return [found.span() for start, end in strings for found in _CHARACTER.finditer(text, start + 1, end - 1)]
