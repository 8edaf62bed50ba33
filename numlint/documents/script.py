"""A .py file, in whatever encoding and line ends it was saved with."""

from __future__ import annotations

import codecs
import re
import tokenize
from collections.abc import Sequence

from numlint.documents.modules import Module
from numlint.model.finding import Edit
from numlint.model.listing import Listing, apply_edits
from numlint.model.problems import UNREADABLE_FILE, Refusal

LINE_END = re.compile(r"\r\n|\r|\n")


class Script:
    def __init__(self, data: bytes) -> None:
        self._data = data
        try:
            self._encoding = tokenize.detect_encoding(iter(data.splitlines(keepends=True)).__next__)[0]
            decoded = data.decode(self._encoding)
        except UnicodeDecodeError as error:
            line = len(error.object[: error.start + 1].splitlines())
            message = f"line {line} is not valid {error.encoding}; save the file as UTF-8, or declare its encoding"
            raise Refusal(UNREADABLE_FILE, message) from None
        except (SyntaxError, LookupError, UnicodeError) as error:
            raise Refusal(UNREADABLE_FILE, f"cannot decode the file ({error}); save it as UTF-8") from None
        self.text = LINE_END.sub("\n", decoded) if "\r" in decoded else decoded
        self.listing = Listing(self.text.split("\n"))
        self.modules: Sequence[Module] = [Module(self.text, [[range(1, len(self.listing.lines) + 1)]])]

    def placed(self, edits: tuple[Edit, ...], module: Module) -> tuple[Edit, ...] | None:
        return edits

    def patched(self, edits: Sequence[Edit]) -> bytes:
        bom = codecs.BOM_UTF8 if self._encoding == "utf-8-sig" else b""
        data = bom + splice(self._data.removeprefix(bom), edits, self._encoding.removesuffix("-sig"))
        if Script(data).text.rstrip("\n") != apply_edits(self.listing.lines, edits).rstrip("\n"):
            raise ValueError(f"its encoding, {self._encoding}, cannot be edited in place")
        return data


def splice(data: bytes, edits: Sequence[Edit], encoding: str) -> bytes:
    """Edits the bytes themselves, since decoding and encoding again does not always give them back."""
    lines = data.splitlines(keepends=True)

    def offset(line: int, column: int) -> int:
        before = b"".join(lines[line - 1 : line]).decode(encoding, "surrogatepass")[: column - 1]
        return sum(map(len, lines[: line - 1])) + len(before.encode(encoding, "surrogatepass"))

    def line_end(line: int) -> str:
        """The one in use at `line`, or just above if that is the last line and has none."""
        nearby = LINE_END.findall(b"".join(lines[max(line - 2, 0) : line]).decode("latin-1"))
        return nearby[-1] if nearby else "\n"

    for span, text in sorted(edits, key=lambda edit: edit.span)[::-1]:
        replacement = text.replace("\n", line_end(span.line)).encode(encoding, "surrogatepass")
        data = data[: offset(span.line, span.column)] + replacement + data[offset(span.end_line, span.end_column) :]
    return data
