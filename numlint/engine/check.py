"""The static pass over one file: pick definitions, lower them, apply the rules, and keep one finding a cause."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from numlint.analysis.facts import Facts, Hazard
from numlint.analysis.values import NOTHING_SELECTED, Why
from numlint.engine.callers import Callers, is_delegate
from numlint.engine.triage import Triage, is_triggered
from numlint.evidence.purpose import is_test_module, promises_nan
from numlint.evidence.roles import Role, role_of
from numlint.ir.graph import Graph
from numlint.ir.paths import conditions
from numlint.model.finding import Analysis, Finding, Fix, Options
from numlint.ops.dtypes import HALVES
from numlint.project.files import Project, SourceFile, entry_name
from numlint.project.outline import Block
from numlint.repair.editor import Editor
from numlint.rule import Rule, messages
from numlint.rule.registry import all_rules

_MOST_ENTRIES = 2


class Suspect(NamedTuple):
    rule: Rule
    facts: Facts
    hazard: Hazard
    message: str


class FileCheck:
    def __init__(self, text: str, path: Path, options: Options) -> None:
        self.file, self.options, self.project = SourceFile(text, path), options, Project()
        is_half = options.dtype in HALVES
        self.rules = [rule for rule in all_rules().values() if is_half or any(word in text for word in rule.requires)]
        self.triage = Triage(self.file, self.rules)
        self.callers = Callers(self.triage, self.rules, lambda block, names: Facts(self.lower(block, names), options))

    def entry(self, name: str) -> Block | None:
        """The definition that `Finding.entries` calls `name`."""
        return next((block for block in self.file.outline.functions if entry_name(self.file, block) == name), None)

    def lower(self, block: Block | None, also_eager: Iterable[str] = ()) -> Graph:
        from numlint.lower.inlining import lower_entry  # libcst is slow to import, and most commits need none

        eager = self.triage.eager.union(also_eager)
        return lower_entry(self.file, block, self.project, eager, lambda name: role_of(name) is not Role.REAL)

    def examine(self, block: Block | None) -> tuple[Facts, list[Suspect]]:
        """Lower one entry point and apply the rules to its operations, those of this file's helpers included."""
        graph = self.lower(block)
        facts, suspects = Facts(graph, self.options), []
        nodes = [node for node in graph.nodes if not node.discarded and node.site.definition.file is self.file]
        text = "\n".join({node.site.definition: node.site.definition.text for node in nodes}.values())
        rules_for: dict[object, list[Rule]] = defaultdict(list)
        for rule in self.rules:
            if self.options.dtype in HALVES or is_triggered(rule, text):
                for op in rule.operations:
                    rules_for[op].append(rule)
        for node in nodes:
            for rule in rules_for.get(node.op, ()):
                if (hit := rule.check(facts, node)) and facts.is_reachable(node):
                    suspects.append(Suspect(rule, facts, *hit))
                    break
        return facts, suspects

    def is_documented(self, hazard: Hazard, entry: Block | None) -> bool:
        """Whether a docstring promises NaN or Inf as a result: the function's own, or a private one's callers'."""
        home = hazard.node.site.definition.block
        if hazard.cause.why in (Why.MISSING, Why.UNINITIALISED) or home is None or entry is None:
            return False
        callers = self.callers.of(entry) if self.callers.is_internal(entry) else []
        return any(promises_nan(self.file, block) for block in {home, entry}) or (
            bool(callers) and all(promises_nan(self.file, caller) for caller in callers)
        )

    def suspects(self, exhaustive: bool) -> list[list[Suspect]]:
        """The suspects by operation: one for each entry point from which it fails."""
        blocks: list[Block | None] = [*(self.file.outline.functions if exhaustive else self.triage.risky)]
        if self.file.outline.script and (exhaustive or self.triage.script_is_risky()):
            blocks.append(None)
        results = {block: self.examine(block) for block in blocks}
        # A caller can supply the event that breaks a helper.
        undecided = {
            block.name for block, (facts, _) in results.items() if block and facts.undecided
        } & self.triage.eager
        results |= {block: self.examine(block) for block in self.triage.callers(undecided) if block not in results}
        by_syntax, entries = defaultdict(list), {facts: block for block, (facts, _) in results.items()}
        for block, (_, found) in results.items():
            # Where a helper's arguments cannot matter, its own check has had the last word.
            counted = [
                s
                for s in found
                if (home := s.hazard.node.site.definition.block) is block
                or not home
                or (
                    (home.name in undecided or home.name not in self.triage.eager)
                    and not (block and is_delegate(block, home))
                )
            ]
            for suspect in _one_for_each_cause(counted):
                by_syntax[suspect.hazard.node.site.syntax].append(suspect)
        groups = [sorted(group, key=lambda suspect: suspect.hazard.node.site.depth) for group in by_syntax.values()]
        return [group for group in groups if not all(self.is_dismissed(s, entries[s.facts]) for s in group)]

    def is_dismissed(self, suspect: Suspect, entry: Block | None) -> bool:
        return not self.options.strict and (
            self.callers.dismiss(suspect.hazard, entry) or self.is_documented(suspect.hazard, entry)
        )

    def finding(self, group: list[Suspect]) -> Finding:
        rule, _, hazard, message = group[0]
        site = hazard.node.site
        entries = [suspect for suspect in group if suspect.rule is rule][:_MOST_ENTRIES]
        fixes = self.fixes(group[0])
        return Finding(
            rule.name,
            str(self.file.path),
            site.span,
            message,
            rule.advice,
            site.definition.block.qualified_name if site.definition.block else "",
            site.statement_lines,
            messages.notes(hazard),
            fixes,
            tuple(dict.fromkeys(suspect.facts.graph.entry for suspect in entries)),
            operation=hazard.node.traits.name or "layer",
        )

    def fixes(self, suspect: Suspect) -> tuple[Fix, ...]:
        editor = Editor(suspect.facts, suspect.hazard, self.callers)
        fixes = tuple(dict.fromkeys(fix for fix in suspect.rule.repairs(editor) if fix))
        return () if fixes and editor.is_filtered_by_callers() else fixes


def _one_for_each_cause(suspects: list[Suspect]) -> list[Suspect]:
    """Of the operations that one event breaks on one path, the first; a bad value goes before a bad gradient."""
    kept: list[Suspect] = []
    for suspect in sorted(suspects, key=lambda suspect: suspect.hazard.phase != "value"):
        if not any(_same_cause(earlier.hazard, suspect.hazard) for earlier in kept):
            kept.append(suspect)
    return kept


def _same_cause(first: Hazard, second: Hazard) -> bool:
    early, late = sorted((first.node, second.node), key=lambda node: node.id)
    branch = next((link for link in conditions(early.path) if not link.is_check), None)
    always_runs_before = branch is None or any(link is branch for link in conditions(late.path))
    is_one_selection = first.cause.text == second.cause.text == NOTHING_SELECTED
    is_one_source = is_one_selection or first.cause.node is second.cause.node
    return always_runs_before and is_one_source and first.point.events == second.point.events


def analyse(text: str, path: Path, options: Options, *, exhaustive: bool = False) -> Analysis:
    """Check one file's text. `exhaustive` turns triage off, which must change nothing but the time it takes."""
    check = FileCheck(text, path, options)
    if is_test_module(check.file) and not options.strict:
        return Analysis((), ())
    groups = check.suspects(exhaustive or options.strict or options.dtype in HALVES)
    # A definition under a top-level `if` is lowered by itself, and again as part of the script.
    findings = {(finding.span, finding.rule): finding for finding in map(check.finding, reversed(groups))}
    return Analysis(tuple(findings[key] for key in sorted(findings)), tuple(check.project.consulted))
