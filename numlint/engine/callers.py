"""Judge a function's hazard again from each place in its file that calls it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

from numlint.analysis.facts import Facts, Hazard
from numlint.analysis.guards import size_is_tested
from numlint.analysis.values import NOTHING_SELECTED, Origin, Why
from numlint.evidence.purpose import is_named_as_measuring
from numlint.ir.graph import upstream
from numlint.ir.kinds import And, Apply, Builtin, Const, GetItem, In, Input, Is, Items, Name, Not, Or
from numlint.ir.node import Node
from numlint.ir.paths import conditions
from numlint.ops.table import Op
from numlint.project.bindings import bindings_of
from numlint.project.outline import Block

if TYPE_CHECKING:
    from numlint.engine.triage import Triage
    from numlint.rule import Rule

_MOST_CALLERS = 4
_MOST_LEVELS = 3
_OPTION_TESTS = (Input, Const, Name, Items, Builtin, Op.eq, Op.ne, Is, In, Not, And, Or)
_LISTED_NAMES = re.compile(r"""(?:[\s,\[\]()]|"\w+"|'\w+')+""")
_NO_GRADIENT = r"(?:no_grad|inference_mode)\b"


class Callers:
    def __init__(
        self, triage: Triage, rules: Sequence[Rule], lower: Callable[[Block | None, Iterable[str]], Facts]
    ) -> None:
        self.file, self.triage, self.rules, self._lower = triage.file, triage, rules, lower
        self._graphs: dict[tuple[Block | None, frozenset[str]], Facts] = {}

    def facts_of(self, caller: Block | None, names: frozenset[str]) -> Facts:
        """A caller, or the file's top level, with its calls of `names` lowered into it."""
        if (caller, names) not in self._graphs:
            self._graphs[caller, names] = self._lower(caller, names)
        return self._graphs[caller, names]

    def names_of(self, block: Block) -> frozenset[str]:
        """What the file writes to call the function."""
        is_forward = block.owner is not None and block.name == "forward"
        return frozenset(self.triage.holders(block.owner) if block.owner and is_forward else {block.name})

    def of(self, block: Block) -> list[Block]:
        """The functions that call it. One of the same name only hands its own callers' arguments on."""
        return [caller for caller in self.triage.callers(self.names_of(block)) if not is_delegate(caller, block)]

    def other_uses_of(self, owner: Block) -> set[int]:
        """The lines outside a class that name it, other than to keep an object of it in an attribute."""
        holders, mentions = self.triage.holders(owner), bindings_of(self.file).mentions(owner.name)
        outside = {mention.lineno for mention in mentions if not owner.first <= mention.lineno <= owner.last}
        return {line for line in outside if not any(f"self.{name} =" in self.file.lines[line - 1] for name in holders)}

    def is_internal(self, block: Block) -> bool:
        """Whether the file's own calls are the only ones meant: the name is private, or `__all__` leaves it out."""
        if block.name.startswith("_") and not block.name.endswith("__"):
            return True
        home = block.owner or block
        exports = self.file.outline.names.get("__all__")
        is_listed = (
            exports is not None and _LISTED_NAMES.fullmatch(self.file.code_of(exports).partition("=")[2]) is not None
        )
        return is_listed and not re.search(rf"[\"']{home.name}[\"']", self.file.text)

    def dismiss(self, hazard: Hazard, entry: Block | None, inlined: frozenset[str] = frozenset()) -> bool:
        """Whether the calls of `entry`, in whose graph the hazard was found, show that it does no harm.

        An internal function needs only callers whose arguments can be read. A public one needs them all to guard it.
        """
        if entry is None or len(inlined) >= _MOST_LEVELS:
            return False
        if hazard.phase == "gradient" and self.is_never_trained(entry):
            return True
        is_internal = self.is_internal(entry)
        if is_internal and self._is_never_called(entry):
            return True
        is_internal |= _is_plain_method(entry) and hazard.cause.text == NOTHING_SELECTED
        if not is_internal and not isinstance(hazard.cause.node, Input):
            return False
        names = inlined | self.names_of(entry)
        calls = [call for caller in self.of(entry)[:_MOST_CALLERS] for call in self.calls(hazard, caller, names)]
        if not is_internal:
            return bool(calls) and all(_is_guarded(hazard, facts, node) for _, facts, node in calls)
        return bool(calls) and all(self._is_harmless(hazard, *call, names) for call in calls)

    def _is_never_called(self, block: Block) -> bool:
        """Whether the file builds a layer, keeps it in an attribute, and never names that attribute again."""
        holders = self.names_of(block) if block.name == "forward" and block.owner else ()
        is_only_stored = all(len(re.findall(rf"\b{holder}\b", self.file.text)) == 1 for holder in holders)
        return (
            bool(holders)
            and is_only_stored
            and self.file.text.count(f"{block.qualified_name.partition('.')[0]}(") == 1 + len(holders)
        )

    def calls(self, hazard: Hazard, caller: Block, names: frozenset[str]) -> list[tuple[Block, Facts, Node | None]]:
        """The hazard's operation as `caller` reaches it. It is None where constants rule its branch out."""
        facts, site = self.facts_of(caller, names), hazard.node.site
        inside = [
            n
            for n in facts.graph.nodes
            if n.site.definition is site.definition and n.site.depth > site.depth and not n.discarded
        ]
        same = [n for n in inside if n.site.syntax is site.syntax and n.op == hazard.node.op]
        is_skipped = not same and _is_under_option(hazard.node) and any(isinstance(node, Apply) for node in inside)
        return [(caller, facts, node) for node in same] + [(caller, facts, None)] * is_skipped

    def _is_harmless(
        self, hazard: Hazard, caller: Block, facts: Facts, node: Node | None, names: frozenset[str]
    ) -> bool:
        if node is None or not facts.is_reachable(node) or _is_guarded(hazard, facts, node):
            return True
        hit = next(filter(None, (rule.check(facts, node) for rule in self.rules if node.op in rule.operations)), None)
        if hit is not None:
            return self.dismiss(hit.hazard, caller, names)
        if hazard.phase == "gradient" and not facts.is_trained(node, *node.operands):
            return True
        fate = facts.fate(node, float("nan"))
        if hazard.phase == "value" and (fate.is_expected or (fate.masked_by is not None and not fate.escapes)):
            return True
        # An event that arises in the helper's own code does not need the caller to bring it.
        is_own = hazard.cause.node is hazard.operand and isinstance(hazard.operand, GetItem)
        is_brought = any(isinstance(step, Input) for step in upstream(hazard.point.source.node, most=6))
        # Unseen code can give any value, but a mask that it makes shows by its name if it can be empty.
        is_seen = facts.of(node).origin is not Origin.OPAQUE or hazard.cause.text == NOTHING_SELECTED
        return is_seen and is_brought and not is_own

    def _only_measures(self, block: Block) -> bool:
        return is_named_as_measuring(block.qualified_name) and "backward(" not in self.file.code_of(block)

    def is_never_trained(self, block: Block, below: tuple[Block, ...] = ()) -> bool:
        """Whether a method or internal function is called in this file, and only where no gradient is taken."""
        is_internal = self.is_internal(block)
        if block in below or len(below) > _MOST_LEVELS or not (_is_plain_method(block) or below or is_internal):
            return False
        if "loss" in block.name and not is_internal:
            return False
        names = "|".join(map(re.escape, self.names_of(block)))
        # One that is stored or passed on, as in `func = _step`, is called by whoever does that.
        use = re.compile(rf"(?<!def )\b(?:{names})\(|[=(,] ?(?:self\.)?(?:{names})\b")
        others = [other for other in self.file.outline.functions if other is not block and names]
        callers = [other for other in others if use.search(self.file.code_of(other))]
        return bool(callers) and all(
            _calls_without_gradient(self.file.code_of(caller), names)
            or (self._only_measures(caller) and (bool(below) or is_internal))
            or self.is_never_trained(caller, (*below, block))
            for caller in callers
        )


def is_delegate(caller: Block, block: Block) -> bool:
    return caller is block or (caller.name == block.name and caller.name != "forward")


def _is_plain_method(block: Block) -> bool:
    return block.owner is not None and block.name != "forward" and not block.name.endswith("__")


def _is_under_option(node: Node) -> bool:
    """Whether a test of nothing but the function's own arguments decides if the operation runs."""
    tests = [upstream(link.test, most=8) for link in conditions(node.path) if not link.is_check]
    return any(all(step.op in _OPTION_TESTS for step in steps) for steps in tests)


def _calls_without_gradient(code: str, names: str) -> bool:
    if re.search(rf"@.*{_NO_GRADIENT}", code.partition("def ")[0]):
        return True
    outside = re.sub(rf"(?m)^( +)with .*{_NO_GRADIENT}.*\n(?:\1 .*\n?)*", "", code)
    return re.search(rf"\b(?:{names})\b", outside) is None


def _is_guarded(hazard: Hazard, facts: Facts, node: Node | None) -> bool:
    """Whether a caller keeps the operand, here that of `node`, from the hazard's value."""
    if node is None:
        return False
    if hazard.cause.why is Why.SINGLE:
        return size_is_tested(node, node[0])
    if hazard.operand not in hazard.node.operands:
        return False
    value = facts.of(node.operands[hazard.node.operands.index(hazard.operand)])
    return value.origin is not Origin.FIXED and not value.low <= hazard.point.value <= value.high
