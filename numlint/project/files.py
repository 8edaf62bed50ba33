"""Source files, and the project's other modules found on disk beside them."""

from __future__ import annotations

import os
import re
import sys
import tokenize
from functools import cached_property, lru_cache
from pathlib import Path

from numlint.model.finding import SourceError
from numlint.project.outline import Block, outline_of

_LIBRARIES = frozenset({"torch", "numpy", "einops", *sys.stdlib_module_names})
ANY_ATTRIBUTE = "*"
_SETATTR = re.compile(r"setattr\(self, (?:[\"'](\w+))?")
_LARGEST_HELPER_FILE = 2_000_000
_COMMENT = re.compile(r"#[^'\"\n]*$|\n[ \t]*#.*|\n(?=\n)", re.MULTILINE)
_ATTRIBUTE_WRITE = re.compile(r"\bself\.(\w+)(?:\.data|\[.*?\])?(?:\s*[-+*/]?=(?!=)|\.\w+[a-z]_\(|\.append\(|,.* = )")


_outline = lru_cache(maxsize=256)(outline_of)  # a file is often both checked and imported


class SourceFile:
    def __init__(self, text: str, path: Path) -> None:
        self.text, self.path = text, path
        self.outline = _outline(text)
        self.lines = text.split("\n")
        self._code: dict[Block, str] = {}
        self._state: dict[Block, frozenset[str]] = {}

    def text_of(self, block: Block) -> str:
        return "\n".join(self.lines[block.first - 1 : block.last])

    def code_of(self, block: Block) -> str:
        """A definition's text without its docstring and comments, for quick searches."""
        if block not in self._code:
            first, last = block.docstring or (0, 0)
            lines = self.lines[block.first - 1 : block.last]
            if last > first:
                del lines[first - block.first + 1 : last - block.first + 1]
            self._code[block] = _COMMENT.sub("", "\n".join(lines))
        return self._code[block]

    def changing_attributes(self, owner: Block) -> frozenset[str]:
        """The attributes that a class writes after it has been built."""
        if owner not in self._state:
            methods = [member for name, member in owner.members.items() if name not in ("__init__", "__post_init__")]
            self._state[owner] = frozenset(
                name for method in methods for name in _ATTRIBUTE_WRITE.findall(self.code_of(method))
            ) | {name or ANY_ATTRIBUTE for method in methods for name in _SETATTR.findall(self.code_of(method))}
        return self._state[owner]

    @cached_property
    def declared_global(self) -> set[str]:
        return {name.strip() for names in re.findall(r"global ([\w, ]+)", self.text) for name in names.split(",")}

    @cached_property
    def folders(self) -> list[str]:
        return [str(folder) for folder in Path(os.path.abspath(self.path)).parents]

    @cached_property
    def packages(self) -> list[str]:
        """The names of the packages that hold this file, innermost first."""
        is_package = [os.path.exists(os.path.join(folder, "__init__.py")) for folder in self.folders[:-1]]
        return [os.path.basename(folder) for folder in self.folders[: [*is_package, False].index(False)]]

    @property
    def import_roots(self) -> list[str]:
        """The folders from which this file's absolute imports may start."""
        return self.folders[len(self.packages) : len(self.packages) + 3]


def entry_name(file: SourceFile, block: Block) -> str:
    """A function's qualified name, with a prime for each later definition that takes the name over."""
    later = [other for other in file.outline.functions if other.name == block.name and other.first > block.first]
    return block.qualified_name + "'" * sum(other.qualified_name == block.qualified_name for other in later)


@lru_cache(maxsize=256)
def _parsed(path: str, _version: tuple[int, int]) -> SourceFile | None:
    try:
        with tokenize.open(path) as stream:
            return SourceFile(stream.read(), Path(path))
    except (OSError, SyntaxError, UnicodeError, LookupError, SourceError):
        return None  # reported when that file is checked itself


# Every path that any `Project` has looked for since this was last emptied. A cached verdict rests on these files.
looked_for: set[str] = set()


class Project:
    """Finds imported modules for one checked file, and remembers where it looked."""

    def __init__(self) -> None:
        self.consulted: dict[str, SourceFile | None] = {}
        self._modules: dict[tuple[str, SourceFile], SourceFile | None] = {}

    def _read(self, path: str) -> SourceFile | None:
        if path not in self.consulted:
            looked_for.add(path)
            self.consulted[path] = None
            if os.path.isfile(path) and (status := os.stat(path)).st_size <= _LARGEST_HELPER_FILE:
                self.consulted[path] = _parsed(path, (status.st_mtime_ns, status.st_size))
        return self.consulted[path]

    @staticmethod
    def may_hold(dotted: str) -> bool:
        return dotted.partition(".")[0] not in _LIBRARIES

    def module(self, dotted: str, importer: SourceFile) -> SourceFile | None:
        if (dotted, importer) not in self._modules:
            self._modules[dotted, importer] = self._find(dotted, importer)
        return self._modules[dotted, importer]

    def _find(self, dotted: str, importer: SourceFile) -> SourceFile | None:
        parts = [part for part in dotted.split(".") if part]
        if level := len(dotted) - len(dotted.lstrip(".")):
            roots = importer.folders[level - 1 : level]
        else:
            roots = importer.import_roots if parts and self.may_hold(dotted) else []
        for root in roots:
            place = os.path.join(root, *parts)
            if found := (parts and self._read(place + ".py")) or self._read(os.path.join(place, "__init__.py")):
                return found
        return None
