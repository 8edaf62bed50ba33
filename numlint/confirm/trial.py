"""Try a fix before it is offered: patch the source, analyse it again, and run it on the witness and beyond."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from numlint.analysis.facts import Facts
from numlint.analysis.values import Why
from numlint.confirm.bench import Bench
from numlint.confirm.candidates import noise
from numlint.confirm.judge import Judgement, gradients, outputs_of, run, severity, trainable
from numlint.confirm.plan import Plan
from numlint.confirm.replay import Replay
from numlint.confirm.search import Search
from numlint.confirm.slicing import Slice
from numlint.engine import FileCheck
from numlint.finding import Edit, Fix, SourceError, Span
from numlint.source.graph import Node


def _offset(lines: Sequence[str], line: int, column: int) -> int:
    return sum(len(text) + 1 for text in lines[: line - 1]) + column - 1


def patched(lines: Sequence[str], edits: Sequence[Edit], span: Span) -> tuple[str, range]:
    """The text with `edits` made, and the offsets of what `span` and the edits that touch it became."""
    text = "\n".join(lines)
    start, end = _offset(lines, *span[:2]), _offset(lines, *span[2:])
    for edit in sorted(edits, key=lambda edit: edit.span, reverse=True):
        first, last = _offset(lines, *edit.span[:2]), _offset(lines, *edit.span[2:])
        text, growth = text[:first] + edit.text + text[last:], len(edit.text) - (last - first)
        if last < start or (last == start and first < last) or (first == last == start and edit.text.endswith("\n")):
            start, end = start + growth, end + growth
        elif first <= end:
            start, end = min(start, first), max(end, last) + growth
    return text, range(start, end + 1)


class FixTrial:
    def __init__(self, check: FileCheck, bench: Bench, witness: Judgement, control: Judgement) -> None:
        self.check, self.bench, self.witness, self.control = check, bench, witness, control

    def passes(self, fix: Fix) -> bool | None:
        """None if the patched code could not be run."""
        part = self.bench.part
        site, file = part.target.site, self.check.file
        fused = [
            user for user in part.downstream if user.site.definition is site.definition and _is_replaced(user, fix)
        ]
        text, region = patched(
            file.lines, fix.edits, max(fused, key=lambda node: node.id, default=part.target).site.span
        )
        try:
            check = FileCheck(text, file.path, self.check.options)
            facts, suspects = check.examine(check.entry(part.facts.graph.entry))
        except SourceError:
            return False

        def is_in_region(node: Node) -> bool:
            block = node.site.definition.block
            if node.site.definition.file is not check.file or (block and block.qualified_name) != (
                site.definition.block and site.definition.block.qualified_name
            ):
                return False
            span, lines = node.site.span, check.file.lines
            return _offset(lines, *span[:2]) in region and _offset(lines, *span[2:]) in region

        if any(
            s.hazard.node.op == part.target.op
            and s.hazard.cause.why is part.hazard.cause.why
            and is_in_region(s.hazard.node)
            for s in suspects
        ):
            return False
        tensors = [
            node
            for node in facts.graph.nodes
            if isinstance(node.data, tuple)
            and node.op != "input"
            and not node.discarded
            and node.site.depth == site.depth
        ]
        target = next((node for node in reversed(tensors) if is_in_region(node)), None)
        return None if target is None else self._runs_well(facts, target, bool(fused))

    def _runs_well(self, facts: Facts, target: Node, is_fused: bool) -> bool | None:
        old = self.bench.part
        part = Slice(facts, old.hazard, target)
        twins = _Twins(facts)
        part.trail = {
            twin for node in old.trail if node.op in ("input", "rand", "rand_like") and (twin := twins.of(node))
        }
        bench = Bench(part)

        def carried_over(plan: Plan) -> Plan:
            cuts, waived = (frozenset(filter(None, map(twins.of, nodes))) for nodes in (plan.cuts, plan.waived))
            return plan.changed(cuts=cuts, waived=waived)

        witness, control = self.witness.replay, self.control.replay
        before = run(self.bench, control.plan, control.given)
        after = run(bench, carried_over(control.plan), control.given)
        healed = run(bench, carried_over(witness.plan), witness.given)
        if before is None or after is None or healed is None or witness.needs_cuda:
            return None
        if severity(_measurements(healed)) > severity(_measurements(before)):
            return False
        if old.hazard.cause.why is not Why.UNINITIALISED and (control.plan.follows_result or not is_fused):
            for values in (control.given, self._signed(control)):
                pair = run(self.bench, control.plan, values), run(bench, carried_over(control.plan), values)
                if pair[0] is None or severity(expected := _measurements(pair[0])):
                    continue
                if pair[1] is None or not _agree(expected, _measurements(pair[1])):
                    return False
        return Search(bench, "cpu").finds_nothing(carried_over(control.plan))

    def _signed(self, control: Replay) -> dict[str, Tensor]:
        """A second ordinary input, of both signs and a wider spread than the control."""
        values = dict(control.given)
        for seed, (name, spec) in enumerate(control.plan.tensors.items()):
            if spec.trained and spec.low < -1 and spec.high > 1:
                values[name] = 4 * noise(spec.shape, seed + 10) - 2
        return values


class _Twins:
    """Finds the node of the patched graph that stands where one of the original did."""

    def __init__(self, facts: Facts) -> None:
        self.nodes = facts.graph.nodes
        for node in self.nodes:  # grows as calls are lowered
            node.settled()

    def of(self, node: Node) -> Node | None:
        alike = (
            other for other in self.nodes if (other.op, other.label) == (node.op, node.label) and not other.discarded
        )
        return next((other for other in alike if other.site.quote == node.site.quote), None)


def _is_replaced(node: Node, fix: Fix) -> bool:
    return isinstance(node.data, tuple) and any(edit.span == node.site.span for edit in fix.edits)


def _measurements(replay: Replay) -> list[Tensor]:
    outputs, inputs = outputs_of(replay), trainable(replay)
    ordered = [inputs[name] for name in sorted(inputs)]
    try:
        slopes = gradients(outputs, ordered)
    except RuntimeError:  # an operation has no derivative
        slopes = []
    return [
        *outputs,
        *(torch.zeros_like(x) if slope is None else slope for x, slope in zip(ordered, slopes, strict=False)),
    ]


def _agree(expected: list[Tensor], found: list[Tensor]) -> bool:
    tolerance = 1e-3 if all(tensor.element_size() != 2 for tensor in expected) else 2e-2
    return len(expected) == len(found) and all(
        a.shape == b.shape and torch.allclose(a.to(torch.cdouble), b.to(torch.cdouble), rtol=2e-2, atol=tolerance)
        for a, b in zip(expected, found, strict=True)
    )
