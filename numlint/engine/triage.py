"""Decide from a file's text which definitions can hold a finding. The others are never given to libcst."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from functools import cache

from numlint.ops.layers import LAYERS
from numlint.ops.operation import Operation
from numlint.ops.table import canonical
from numlint.project.files import SourceFile
from numlint.project.outline import Block
from numlint.rule import Rule

_LONGEST_SHORT_HELPER = 20  # a longer one is judged by itself, and not again in each caller
_LONGEST_HELD_VALUE = 600  # a longer one is a table of data
_WORD = re.compile(r"\w+")
_CALLABLE_OR_UNWRITTEN = r"lambda|Multihead|Loss\(|Softmax|softmax\b(?!\()|_loss\b(?!\()|empty(?:_like)?\(|Tensor\("
_ATTRIBUTE = re.compile(
    r"^\s*(?:self\.(\w+)\b[^=\n]*= |self\.register_\w+\(\s*[\"'](\w+))((?:.*[(,\[]\n)*.*)", re.MULTILINE
)
_STRING = r"""(?:"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')"""
# A docstring's first line, and strings. An f-string holds code, so it is put back.
_PROSE = re.compile(rf'(?m)^ +r?"""[A-Z].*|(?P<formatted>(?:[fF][rR]?){_STRING})|{_STRING}')
_DIVISION = r"/(?<!//)(?!/|=? *\d[\d.]*(?:[ ,)\n]|$)(?!\*\*))"  # by anything but a literal
_POWER = r"\*\*(?<![(,] \*\*)(?<!\(\*\*)(?<!  \*\*)(?!=? *[234](?:\.0)?\b(?!\.))"  # other than a small whole one


@cache
def _pattern(trigger: str) -> re.Pattern[str]:
    return re.compile(trigger)


def matches(trigger: str, text: str) -> bool:
    return _pattern(trigger).search(text) is not None


def is_triggered(rule: Rule, code: str) -> bool:
    return any(word in code for word in rule.keywords) and matches(rule.trigger, code)


@cache
def _words_of(operations: frozenset[Operation]) -> frozenset[str]:
    names = {name for op in operations for name in op.spellings}
    return frozenset(names | {name for name, layer in LAYERS.items() if layer.operation in operations})


def _holds_hazard(value: str, words: list[str]) -> bool:
    if len(value) > _LONGEST_HELD_VALUE:
        return False
    return matches(_CALLABLE_OR_UNWRITTEN, value) or any(
        word in value and matches(rf"[. (]{word}\b(?![(=])", value) for word in words
    )


class Triage:
    def __init__(self, file: SourceFile, rules: Iterable[Rule]) -> None:
        self.file = file
        rules = list(rules)
        operations = frozenset(
            op for rule in rules if not rule.trigger for op in rule.operations if isinstance(op, Operation)
        )
        aliases = {
            local
            for local, dotted in file.outline.imports.items()
            if canonical(dotted.rpartition(".")[2]) in operations
        }
        # Looking for plain words in the whole file first leaves few patterns to try on each definition.
        words = sorted(word for word in _words_of(operations) | aliases if word in file.text)
        words += [f"{word}_" for word in words if f"{word}_" in file.text]
        uses = [rf"{word}(?<!\w{word})(?<!math\.{word})(?<!np\.{word})(?:\(|\b(?<=\.{word}))" for word in words]
        self._patterns = [_DIVISION, _POWER, *uses]
        self._triggered = [rule for rule in rules if rule.trigger]
        # A global or an attribute that holds a risky callable, or unwritten memory, makes its readers risky too.
        values = [(block.name, file.code_of(block)) for block in file.outline.names.values() if block.kind == "value"]
        for block in file.outline.functions:
            if block.name == "__init__":
                stores = _ATTRIBUTE.findall(file.code_of(block))
                values += [(name or registered, value) for name, registered, value in stores]
        held = {name for name, value in values if _holds_hazard(value, words)}
        self._patterns += [rf"{name}\b" for name in sorted(held)]
        self.risky = [block for block in file.outline.functions if self.is_risky(file.code_of(block))]
        short = {block.name for block in self.risky if file.code_of(block).count("\n") <= _LONGEST_SHORT_HELPER}
        self.eager = frozenset(held | short) - {"forward", "__init__"}

    def is_risky(self, code: str) -> bool:
        if self._shows_operation(code) and self._shows_operation(_PROSE.sub(r"\g<formatted>", code)):
            return True
        return any(is_triggered(rule, code) for rule in self._triggered)

    def _shows_operation(self, code: str) -> bool:
        return any(_pattern(pattern).search(code) for pattern in self._patterns)

    def script_is_risky(self) -> bool:
        lines = self.file.lines
        code = "\n".join(line for first, last in self.file.outline.script for line in lines[first - 1 : last])
        return self.is_risky(re.sub(r"\"[^\"\n]*\"|#.*", "", code)) or not self.eager.isdisjoint(_WORD.findall(code))

    def holders(self, owner: Block) -> set[str]:
        """The attributes in which this file keeps an object of the class."""
        return set(re.findall(rf"self\.(\w+) = {re.escape(owner.name)}\(", self.file.text))

    def callers(self, names: Collection[str]) -> list[Block]:
        call = re.compile(rf"(?<!def )\b(?:{'|'.join(map(re.escape, sorted(names)))})\(")
        return [block for block in self.file.outline.functions if names and call.search(self.file.code_of(block))]
