"""Judge a function's hazard again from each place in the project that calls it."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterable
from enum import Enum
from typing import NamedTuple

from numlint.analysis.guards import size_is_tested
from numlint.analysis.relations import base
from numlint.analysis.values import NOTHING_SELECTED, Origin, Why
from numlint.engine.examiner import Examiner, Suspect, suspect_at
from numlint.evidence.facts import Facts, Hazard
from numlint.evidence.judgement import Objection
from numlint.evidence.purpose import is_test
from numlint.evidence.vocabulary import suggests
from numlint.ir.control import conditions
from numlint.ir.graph import upstream
from numlint.ir.hints import Hint
from numlint.ir.kinds import (
    And,
    Apply,
    Builtin,
    Const,
    GetItem,
    In,
    Input,
    Is,
    Items,
    LayerCall,
    Name,
    Not,
    Or,
    Unknown,
)
from numlint.ir.node import Node
from numlint.model.finding import SourceError
from numlint.ops.table import Op
from numlint.project.files import SourceFile, Symbol
from numlint.project.uses import Use, calls_at_once, files_naming, runs_without_gradient, uses_of
from numlint.rule.registry import all_rules

_MOST_CALLERS = 16
_MOST_LEVELS = 4
_ABOUT_ARGUMENTS = frozenset({Objection.EMPTY_BATCH, Objection.EMPTY_SENTENCE, Objection.COLLAPSED_SHAPE})
_OPTION_TESTS = (Input, Const, Name, Items, Builtin, Op.eq, Op.ne, Is, In, Not, And, Or)


class Effect(Enum):
    """What one caller does to a hazard. Each value completes a sentence whose subject is the caller."""

    GUARDS = "keeps the operand from the bad value"
    SKIPS = "does not run the operation"
    NO_GRADIENT = "takes no gradient through it"
    REPAIRS = "repairs the result"
    NO_EVENT = "passes values that do not bring the event"
    PASSES_ON = "passes on what its own callers make harmless"
    TRUSTED = "passes a mask from code that numlint does not see, and which it trusts to keep something"
    UNSEEN = "shows neither a guard nor the event"
    EXPOSES = "can bring the event"
    UNKNOWN = "uses it in a way that numlint does not follow"


_HARMLESS = (Effect.NO_EVENT, Effect.NO_GRADIENT, Effect.PASSES_ON, Effect.TRUSTED)


class CallSite(NamedTuple):
    """A hazard's operation as one caller runs it."""

    use: Use
    facts: Facts
    node: Node | None  # None where constants rule its branch out


class Callers:
    def __init__(self, examiner: Examiner) -> None:
        self._examiner, self.project = examiner, examiner.project
        self._uses: dict[Symbol, list[Use] | None] = {}

    def uses(self, function: Symbol) -> list[Use] | None:
        """The code that may call a function, that of its own file first; None if it cannot be listed."""
        if function not in self._uses:
            self._uses[function] = uses_of(self.project, function)
        return self._uses[function]

    def uses_outside_tests(self, function: Symbol) -> list[Use] | None:
        uses = self.uses(function)
        return uses and [use for use in uses if not self._is_trial(use, function)]

    def _uses_that_count(self, function: Symbol) -> list[Use] | None:
        """Those that can expose a hazard: the typical ones, and any other that takes a gradient and is no test."""
        uses = self.uses(function)
        return uses and [
            use
            for use in uses
            if not self._is_trial(use, function)
            or (use.file.contents_of(use.block).mentions("backward", "grad") and not is_test(use.file, use.block))
        ]

    def _is_trial(self, use: Use, function: Symbol) -> bool:
        """Whether a use is a test or a demonstration, whose inputs say nothing of the usual ones."""
        if not use.only_calls and not is_test(use.file, use.block):
            return False  # it may hand the function to code that does the real work
        if use.block is None:
            return not is_internal(function)
        apart = set(use.file.path.with_suffix("").parts) - set(function.file.path.with_suffix("").parts)
        return suggests(use.block.name, Hint.TEST) or any(suggests(name, Hint.DEMO) for name in apart)

    def is_imported(self, file: SourceFile) -> bool:
        """Whether another file could import this one, and so read its top-level variables."""
        name = file.path.parent.name if file.path.stem == "__init__" else file.path.stem
        files = files_naming(self.project, file, name)
        imported = (dotted for other in files or () if other is not file for _, dotted in other.every_import)
        return files is None or any(name in dotted.split(".") for dotted in imported)

    def facts_of(self, use: Use, names: Iterable[str] = ()) -> Facts:
        """A caller, with its calls of the function and of `names` lowered into it. Raises `SourceError`."""
        return self._examiner.facts_of(use.file, use.block, use.names.union(names))

    def call_sites(self, hazard: Hazard, use: Use, names: Iterable[str] = ()) -> list[CallSite]:
        """Each run of the hazard's operation in a caller. It is empty if lowering does not get there."""
        try:
            facts, site = self.facts_of(use, names), hazard.node.site
        except SourceError:
            return []
        inside = [
            node
            for node in facts.graph.nodes
            if node.site.definition is site.definition and node.site.depth > site.depth and not node.discarded
        ]
        same = [node for node in inside if node.site.syntax is site.syntax and node.op is hazard.node.op]
        if not same and _is_under_option(hazard.node) and any(isinstance(node, Apply) for node in inside):
            return [CallSite(use, facts, None)]
        return [CallSite(use, facts, node) for node in same]

    def is_only_tested(self, function: Symbol, level: int = 0) -> bool:
        """Whether it is a test, or a helper in a module of tests that nothing but tests uses."""
        if is_test(*function):
            return True
        if level == _MOST_LEVELS or not suggests(function.file.path.stem, Hint.TEST_MODULE):
            return False
        uses = self.uses(function)
        return bool(uses) and all(
            use.block is not None and self.is_only_tested(Symbol(use.file, use.block), level + 1) for use in uses or ()
        )

    def take_a_gradient(
        self, hazard: Hazard, entry: Symbol, names: frozenset[str] = frozenset(), level: int = 0
    ) -> bool:
        """Whether some caller is seen to call `backward` on what the operation gives."""
        for use in (self._uses_that_count(entry) or [])[:_MOST_CALLERS] if level < _MOST_LEVELS else ():
            may_train = use.file.contents.mentions("backward", "grad")
            for _, facts, node in self.call_sites(hazard, use, names) if may_train else ():
                if node is not None and facts.shows_gradient(node):
                    return True
            if (
                may_train
                and use.block
                and self.take_a_gradient(hazard, Symbol(use.file, use.block), names | use.names, level + 1)
            ):
                return True
        return False

    def are_all_harmless(
        self, hazard: Hazard, entry: Symbol, names: frozenset[str] = frozenset(), level: int = 0
    ) -> bool:
        """Whether the project calls `entry`, in whose graph the hazard was found, and never so that it can fail."""
        uses = self._uses_that_count(entry) if level < _MOST_LEVELS else None
        if not uses or len(uses) > _MOST_CALLERS or not self.uses_outside_tests(entry):
            return False
        effects = set()
        for use in uses:
            effects.add(effect := self.effect(hazard, entry, use, names, level))
            if effect in (Effect.EXPOSES, Effect.UNKNOWN) or (effect is Effect.UNSEEN and not is_internal(entry)):
                return False
        if Effect.GUARDS in effects and Effect.TRUSTED in effects:
            return False  # a caller that needs a guard shows that the event happens
        # The calls of an internal function are alike, so the harmless ones speak for those that cannot be read.
        return Effect.UNSEEN not in effects or not effects.isdisjoint(_HARMLESS)

    def effect(
        self, hazard: Hazard, entry: Symbol, use: Use, names: frozenset[str] = frozenset(), level: int = 0
    ) -> Effect:
        """What one caller does to the hazard. Of several calls, the worst counts."""
        if hazard.phase == "gradient" and self._takes_no_gradient(use, level):
            # A public loss is there to be trained on, even if its own project only reports it.
            is_for_training = suggests(entry.block.name, Hint.LOSS) and not is_internal(entry)
            return Effect.UNKNOWN if is_for_training else Effect.NO_GRADIENT
        sites = self.call_sites(hazard, use, names) if use.only_calls else []
        effects = [self._effect_at(hazard, entry, site, names | use.names, level) for site in sites]
        return max(effects, key=list(Effect).index, default=Effect.UNKNOWN)

    def _effect_at(self, hazard: Hazard, entry: Symbol, site: CallSite, names: frozenset[str], level: int) -> Effect:
        use, facts, node = site
        if node is None or not facts.is_reachable(node):
            return Effect.SKIPS if is_internal(entry) else Effect.UNSEEN  # others may choose that option
        if _is_guarded(hazard, facts, node):
            return Effect.GUARDS
        if hazard.phase == "gradient" and not facts.is_trained(node, *_twins_trained(hazard, node)):
            is_made_up = facts.of(node).origin is Origin.FIXED and not node.context.no_grad
            return Effect.UNSEEN if is_made_up and not is_internal(entry) else Effect.NO_GRADIENT
        if suspect := suspect_with_event(facts, node):
            if Objection.MEASURES in suspect.hazard.objections:
                return Effect.NO_GRADIENT
            if _is_brought(hazard) and not _ABOUT_ARGUMENTS.isdisjoint(suspect.hazard.objections):
                is_unseen = isinstance(base(suspect.hazard.point.source.node), Unknown)
                return Effect.TRUSTED if is_unseen else Effect.NO_EVENT
            if use.block and self.are_all_harmless(suspect.hazard, Symbol(use.file, use.block), names, level + 1):
                return Effect.PASSES_ON
            return Effect.EXPOSES
        fate = facts.fate(node, math.nan)
        is_dropped = is_internal(entry) and fate.masked_by is not None and not fate.escapes
        if hazard.phase == "value" and (fate.is_expected or is_dropped):
            return Effect.REPAIRS
        return Effect.NO_EVENT if _needs_what_is_not_passed(hazard, entry, facts, node) else Effect.UNSEEN

    def _takes_no_gradient(self, use: Use, level: int) -> bool:
        """Whether a caller's syntax puts its uses under `no_grad`, or all its own callers' does. Nothing is lowered."""
        if runs_without_gradient(use):
            return True
        if use.block is None or level >= _MOST_LEVELS or not calls_at_once(use):
            return False
        caller = Symbol(use.file, use.block)
        if caller.contents.mentions("backward", "grad") or not self.uses_outside_tests(caller):
            return False
        above = self._uses_that_count(caller) or []
        return len(above) <= _MOST_CALLERS and all(self._takes_no_gradient(each, level + 1) for each in above)


def suspect_with_event(facts: Facts, node: Node) -> Suspect | None:
    """What a rule finds at the operation, if it sees an event that breaks it, however unlikely that is."""
    suspect = suspect_at(all_rules().values(), facts, node)
    return suspect if suspect and suspect.has_event else None


def is_internal(function: Symbol) -> bool:
    """Whether the project's own calls are the only ones meant: the name is private, or `__all__` leaves it out."""
    file, block = function
    if block.name.startswith("_") and not block.name.endswith("__"):
        return True
    exports = file.outline.names.get("__all__")
    is_listed = exports is not None and isinstance(exports.value, (ast.List, ast.Tuple))
    return is_listed and (block.owner or block).name not in file.contents.constants


def _needs_what_is_not_passed(hazard: Hazard, entry: Symbol, facts: Facts, node: Node) -> bool:
    """Whether the event comes with the arguments, and the caller's are in view and give no sign of it."""
    is_selection = hazard.cause.text == NOTHING_SELECTED
    is_method = entry.block.owner is not None and entry.block.name != "forward"
    if not (is_internal(entry) or (is_selection and is_method)):
        return False
    # Unseen code can give any value, but a mask that it makes shows by its name if it can be empty.
    return _is_brought(hazard) and (
        facts.of(_twin_operand(hazard, node) or node).origin is not Origin.OPAQUE or is_selection
    )


def _is_brought(hazard: Hazard) -> bool:
    """Whether the event comes with an argument, and does not arise in the function's own code."""
    is_own = hazard.cause.node is hazard.operand and isinstance(hazard.operand, GetItem)
    near = upstream(hazard.point.source.node, stop=lambda step: isinstance(step, (Unknown, LayerCall)), most=6)
    return not is_own and any(isinstance(step, Input) for step in near)


def _is_under_option(node: Node) -> bool:
    """Whether a test of nothing but the function's own arguments decides if the operation runs."""
    tests = [upstream(link.test, most=8) for link in conditions(node.path) if not link.is_check]
    return any(all(step.op in _OPTION_TESTS for step in steps) for steps in tests)


def _is_guarded(hazard: Hazard, facts: Facts, node: Node) -> bool:
    """Whether a caller keeps the operand, here that of `node`, from the hazard's value."""
    if hazard.cause.why is Why.SINGLE:
        return size_is_tested(node, node[0])
    operand = _twin_operand(hazard, node)
    if operand is None or hazard.cause.text == NOTHING_SELECTED:
        return False
    value = facts.of(operand)
    events = [point for point in value.points if point.value == hazard.point.value and point.events]
    is_tested = bool(events) and not any(facts.can_happen(node, point) for point in events)
    return is_tested or not value.low <= hazard.point.value <= value.high


def _twins_trained(hazard: Hazard, node: Node) -> list[Node]:
    """The operands of `node`, the same operation in a caller, whose gradient fails. All of them if that is not told."""
    pairs = zip(hazard.node.operands, node.operands, strict=False)
    twins = [twin for own, twin in pairs if own in hazard.trained]
    return twins if twins and len(twins) >= len(hazard.trained) else node.operands


def _twin_operand(hazard: Hazard, node: Node) -> Node | None:
    """The hazard's operand as it is in `node`, which is the same operation in a caller."""
    operands = hazard.node.operands
    return node.operands[operands.index(hazard.operand)] if hazard.operand in operands else None
