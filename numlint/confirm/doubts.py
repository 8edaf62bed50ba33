"""Reasons why a witness proves nothing: code that was not followed, and that could touch what the slice reads."""

from __future__ import annotations

import builtins
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property

import torch

from numlint.analysis.facts import Facts, Hazard
from numlint.analysis.reach import Dependents, memory_of, reads_only_form, within_reach
from numlint.analysis.relations import base
from numlint.analysis.values import Kind, Point, Why
from numlint.confirm.purity import only_computes
from numlint.confirm.slicing import Slice, is_leaf
from numlint.engine import FileCheck
from numlint.ops.dtypes import HALVES
from numlint.source.bindings import bindings_of
from numlint.source.files import Project
from numlint.source.graph import CHANGED, Loop, Node, are_exclusive, conditions, upstream
from numlint.source.meddling import meddling, switches_at_top
from numlint.source.unfollowed import Gap, Scope, Write
from numlint.source.wrappers import is_switch

_SETTER = re.compile(r"\._*(set|enable|disable|use)_")  # how torch names the functions that change its global state
_COLLECTING = ("append", "extend")
_MERGES = ("after", "checked")


def root_of(leaf: Node) -> Node:
    """The object that a leaf is an attribute or an entry of, or else the leaf."""
    if leaf.op == "input" and leaf.data.owner is not None:
        return root_of(base(leaf.data.owner))
    return root_of(leaf[0]) if leaf.op == "getitem" else leaf


class Doubts:
    """`special` are the inputs in which the witness differs from the ordinary run; `resized` do so in shape."""

    def __init__(
        self, part: Slice, special: Iterable[Node], resized: Iterable[Node] = (), cuts: Iterable[Node] = ()
    ) -> None:
        self.part, self.facts, self.graph = part, part.facts, part.facts.graph
        self.special, self.cuts = set(special), set(cuts)
        self._computed = {gap.node for gap in self.graph.unfollowed.gaps if only_computes(gap)}
        self.dependents = Dependents(self.graph, self.special, resized, self._computed)
        self._callees = {gap.node: gap.callee for gap in self.graph.unfollowed.gaps if gap.callee is not None}

    def is_on_the_way(self, node: Node) -> bool:
        """Whether a run that gets to the operation can get to `node` too."""
        if node.discarded or not self.facts.is_reachable(node):
            return False
        return node.loop is not None or not are_exclusive(node.path, self.part.target.path)

    @cached_property
    def read(self) -> set[Node]:
        """The values that decide whether the operation fails."""
        target, hazard = self.part.target, self.part.hazard
        starts = target.operands if hazard.phase == "gradient" or hazard.operand not in target.operands else []
        steps = upstream(*starts or [hazard.operand], stop=self._ends_reading)
        layers = [cut[0] for cut in self.cuts.intersection(steps) if cut.op == "layer"]
        return {*steps, *layers, *([target] if hazard.operand is target else [])}

    def _ends_reading(self, node: Node) -> bool:
        is_form = reads_only_form(node) and node not in self.dependents.all
        return is_leaf(node) or node in self.cuts or is_form

    @cached_property
    def deciding(self) -> list[Node]:
        """The tests that pick the failing code over another branch."""
        branches = [link.test for link in conditions(self.part.target.path) if not link.is_check]
        return [test.settled() for test in (*branches, *(test for test, _ in self.part.hazard.point.choices))]

    @cached_property
    def depends_on_switches(self) -> bool:
        return self.part.hazard.phase == "gradient" or any(self.facts.of(node).dtype in HALVES for node in self.read)

    def is_from_outside(self, node: Node) -> bool:
        """Whether a value is whatever the caller, or a library that numlint knows nothing of, cares to make it."""
        node = base(node.settled(), "element")
        if node.op == "element":
            return self.is_from_outside(node.data.iterable)
        if node.op == "branch":
            return all(option.is_none or self.is_from_outside(option) for option in node.args[1:])
        if node.op == "input":
            return node.data.origin != "global" and (
                node.data.owner in (None, self.graph.instance) or self.is_from_outside(node.data.owner)
            )
        if node.op == "name":
            return Project.may_hold(node.data) and not hasattr(builtins, node.data)
        if node.op == "python":
            return node.data in ("zip", "enumerate", "list", "tuple") and any(map(self.is_from_outside, node.args))
        if node.op == "unknown" and node.data == "hasattr":
            return node[0] is self.graph.instance or self.is_from_outside(node[0])
        if node in self.graph.unfollowed.networks:
            return True
        callee = self._callees.get(node)
        is_tensor_method = callee in node.args[:1] and hasattr(torch.Tensor, node.data or "")
        return callee is not None and not is_tensor_method and self.is_from_outside(callee)

    def reasons(self) -> Iterator[str]:
        yield from meddling(self.graph, self.read.union(upstream(*self.deciding, stop=is_leaf)))
        if self.depends_on_switches:
            yield from switches_at_top(self.part.target.site.definition.file)
        yield from self.in_the_code()
        yield from self._about_stand_ins()
        yield from self._about_objects()
        yield from self._about_closures()

    def in_the_code(self) -> Iterator[str]:
        """The gaps, and the changes in place that lowering missed."""
        record = self.graph.unfollowed
        for gap in record.gaps:
            if self.is_on_the_way(gap.node) and self._touches(gap):
                yield f"numlint cannot follow `{gap.name}`, which could guard or change what this reads"
        for write in record.writes:
            if self.is_on_the_way(write.node) and self._is_read_stale(write):
                yield "a value on the way is changed in place, in a way that numlint cannot follow"
        used = self.read.union(upstream(*self.deciding, stop=is_leaf))
        for owner, name, value in record.unheard:
            reads = [read.value.settled() for read in record.reads if read.name == name and read.owner is owner]
            if any(read in used and read is not value.settled() for read in reads):
                yield f"`{name}` is set in a call on the way, which numlint does not follow"

    def _touches(self, gap: Gap) -> bool:
        if gap.scope is Scope.EVERYTHING:
            return True
        if gap.node in self._computed:
            return not self.dependents.resized.isdisjoint(gap.node.operands)  # it may need an element
        is_outside = gap.callee is not None and self.is_from_outside(gap.node)
        # Code from outside that is handed a module gets at its state. To see its calls it would have to leave a hook.
        sees_calls = not is_outside or "hook" in str(gap.node.data)
        reach = within_reach(self.graph, self._handed(gap, is_outside), with_calls=sees_calls)
        if self.depends_on_switches and self._may_switch(gap, reach):
            return True
        is_late = self._comes_too_late(gap)
        if not reach.isdisjoint(self.dependents.all):
            return not (is_late and is_outside and gap.node.data in _COLLECTING)
        if is_late:
            return False
        # A number cannot be changed in place, but an object's own code can set another. Weights are learned anyway.
        settings = set() if is_outside else reach.difference(node.settled() for node in gap.reach)
        tensors = [
            node for node in reach if self._may_be_tensor(node) and not (is_outside and node.op == "layer_object")
        ]
        return not self.read.isdisjoint(memory_of(*tensors) | settings)

    def _handed(self, gap: Gap, is_outside: bool) -> list[Node]:
        handed, callee = list(gap.reach), gap.callee and gap.callee.settled()
        if callee is not None and callee.op == "input" and callee.data.owner is not None:
            handed += [] if callee in gap.node.args else [callee.data.owner]  # it may be a method of its owner
        if is_outside and self.part.hazard.cause.why is not Why.UNINITIALISED:
            # To be handed the bad value is to have it passed on.
            return [node for node in handed if node.settled() not in self.part.downstream]
        return handed

    def _comes_too_late(self, gap: Gap) -> bool:
        """Whether a call that is not made as a check comes after the operation has run, and has read its operands."""
        node, target = gap.node, self.part.target
        may_check = node.site.is_discarded and node.data not in _COLLECTING
        if node.op != "unknown" or may_check or self.part.hazard.cause.why is Why.UNINITIALISED:
            return False
        return node.moment > target.moment

    def _may_be_tensor(self, node: Node) -> bool:
        return node.op != "const" and self.facts.of(node).kind is not Kind.NUMBER

    def _may_switch(self, gap: Gap, reach: set[Node]) -> bool:
        if gap.scope is Scope.SWITCH or any(is_switch(node) for node in reach if node is not gap.callee):
            return True
        if gap.callee is None or not gap.node.site.is_discarded:
            return False
        is_torch = gap.callee.op == "name" and gap.callee.data.startswith("torch.")
        return gap.callee.op == "function" or (is_torch and _SETTER.search(gap.callee.data) is not None)

    def _is_read_stale(self, write: Write) -> bool:
        """Whether the slice reads memory after it was written, through a node that stands for what it held before."""
        written, place = memory_of(write.changed, into_containers=not write.is_container), write.node
        for reader, operand, memory in self._readings:
            if written.isdisjoint(memory) or operand in write.updated or reader in write.updated:
                continue
            if operand.site.statement is place.site.statement and operand.id > write.changed.settled().id:
                continue  # the result of the write itself
            is_later = operand.moment < place.moment < reader.moment and not are_exclusive(place.path, reader.path)
            is_next_pass = reader.op != "carried" and _is_in(reader, place.loop) and not _is_in(operand, place.loop)
            if is_later or is_next_pass:
                return True
        return False

    @cached_property
    def _readings(self) -> list[tuple[Node, Node, set[Node]]]:
        tests = upstream(*(link.test for link in conditions(self.part.target.path)), stop=is_leaf)
        readers = [
            node
            for node in {*self.read, *tests, *self.part.downstream}
            if not (is_leaf(node) or node in self.cuts or reads_only_form(node) or node.op in _MERGES)
            and not (node.op == "branch" and not node.site.is_expression)
        ]
        return [(reader, operand, memory_of(operand)) for reader in readers for operand in reader.operands]

    def _about_stand_ins(self) -> Iterator[str]:
        """A fresh input stands in fairly only for a value that is free."""
        tested = set(upstream(*self.deciding, stop=lambda node: is_leaf(node) or reads_only_form(node)))
        checks = upstream(*(link.test for link in conditions(self.part.target.path)), stop=self._ends_reading)
        for node in checks:
            if self._hides_a_dependence(node):
                yield f"the test of `{node.site.quote}` cannot be run, and could be a guard"
        for node in sorted(self.read | tested, key=lambda node: node.id):
            is_special, quote = node in self.special, node.site.quote
            if node.op == "unknown" and node.data == CHANGED:
                yield "a value on the way is changed in place, in a way that numlint cannot follow"
            elif node in self.graph.unfollowed.stateful and (is_special or (is_leaf(node) and node not in tested)):
                if node.op != "parameter" or "empty" not in self.part.target.op:
                    yield f"other methods set `{node.label or quote}`, and what they leave in it is not known"
            elif node in self.cuts:
                if node in self.dependents.all and not (is_special and self._is_free(node)):
                    yield f"`{quote}` could not be run, and may not be able to give the value that fails"
            elif self._hides_a_dependence(node):
                yield f"`{quote}` cannot be run, and could be a guard"
            elif is_leaf(node) and not self.is_from_outside(node) and self._matters(node, tested):
                yield f"numlint cannot see what `{node.label or quote}` can be"

    def _hides_a_dependence(self, node: Node) -> bool:
        """Whether a leaf is held at an ordinary value, although it would change with the witness."""
        return is_leaf(node) and node in self.dependents.all and node not in self.special

    def _matters(self, leaf: Node, tested: set[Node]) -> bool:
        """Whether the failure rests on a leaf, which is not just a tensor that is held at an ordinary value."""
        if leaf in self.dependents.all or leaf.op == "input":
            return True
        branches = [node[0] for node in self.read if node.op == "branch"]
        return leaf in tested or (self.facts.of(leaf).kind is Kind.NUMBER and leaf not in upstream(*branches))

    def _is_free(self, cut: Node) -> bool:
        source = base(cut)
        is_linear = source.op == "layer" and source.data.startswith(("Linear", "Conv", "Embedding"))
        return is_linear or (is_leaf(source) and self.is_from_outside(source))

    def _about_objects(self) -> Iterator[str]:
        """An object's attributes may be properties, and its truth may be that of its contents."""
        held = [leaf for leaf in self.special if is_leaf(leaf) and root_of(leaf) not in (leaf, self.graph.instance)]
        roots = set(map(root_of, held))
        paths = [self.part.target.path, *(node.path for node in self.graph.unfollowed.raises if not node.discarded)]
        tests = [link.test for path in paths for link in conditions(path)] if roots else []
        tests += [node[0] for node in self.read if node.op == "branch"]
        for step in upstream(*tests, stop=lambda node: is_leaf(node) or reads_only_form(node)):
            is_sibling = is_leaf(step) and step not in self.special and root_of(step) in roots
            if is_sibling or (step.op == "len" and step[0] in roots):
                yield f"the test of `{step.label or step.site.quote}` may be a test of the value that fails"
        for leaf in held:
            for block in leaf.site.definition.file.outline.names.values():
                if leaf.label in block.members and any(each.kind == "function" for each in block.members.values()):
                    yield f"`{leaf.label}` may belong to a `{block.name}`, whose methods could guard it"

    def _about_closures(self) -> Iterator[str]:
        """A closure is lowered as if anybody could call it with anything, which holds if it is returned or public."""
        for function, nodes in self.graph.unfollowed.entered.items():
            if self.part.target not in nodes:
                continue
            made = [node for node in self.graph.nodes if node.op == "function" and node.data is function]
            users = [user for node in made for user in self.graph.users(node)]
            is_guarded = any(self.tests_special(link.test) for user in users for link in conditions(user.path))
            is_public = not self.graph.entry and not any(node.label.startswith("_") for node in made)
            is_handed_out = all(user.op == "sink" and (user.data == "the result" or is_public) for user in users)
            if function.called or is_guarded or not is_handed_out:
                yield f"the code that calls `{function.name}` could guard it"

    def tests_special(self, test: Node) -> bool:
        """Whether a test, which may be one that cannot be run, looks at a value that the witness changes."""
        steps = upstream(test, stop=lambda node: is_leaf(node) or reads_only_form(node))
        objects = [step for step in steps if step.op == "instance"]
        return test.settled() in self.dependents.all or not within_reach(self.graph, objects).isdisjoint(self.special)


def about_callers(check: FileCheck, part: Slice) -> Iterator[str]:
    """A helper that only its own file is meant to call fails for real only if some call does not guard it."""
    entry = check.entry(part.facts.graph.entry)
    if entry is None or not (check.callers.is_internal(entry) or (entry.owner and entry.owner.name.startswith("_"))):
        return
    names, bindings = check.callers.names_of(entry), bindings_of(check.file)
    if entry.name != "forward" and not bindings.is_only_called(entry.name):
        yield f"`{entry.name}` is handed to other code, which could guard it"
    if entry.owner and entry.owner.name.startswith("_") and check.callers.other_uses_of(entry.owner):
        yield f"`{entry.owner.name}` is extended or used in a way that numlint does not follow"
    callers = check.callers.of(entry)
    calls = [call for caller in callers for call in check.callers.calls(part.hazard, caller, names)]
    if callers and all(node is None or _may_be_guarded(facts, part.hazard, node) for _, facts, node in calls):
        yield f"each call of `{entry.name}` has code around it that could guard it"


def _may_be_guarded(facts: Facts, hazard: Hazard, node: Node) -> bool:
    """Whether anything tests or could touch the operand of `node`, which is the hazard's operation in a caller."""
    facts.graph.complete()
    position = hazard.node.operands.index(hazard.operand) if hazard.operand in hazard.node.operands else 0
    operand = node.operands[position] if node.operands else node
    steps = upstream(operand, stop=lambda step: is_leaf(step) or step.op == "layer" or reads_only_form(step))
    data = [step for step in steps if (is_leaf(step) or step.op == "layer") and facts.of(step).kind is not Kind.NUMBER]
    twin = replace(hazard, node=node, operand=operand, point=Point(hazard.point.value, operand))
    doubts = Doubts(Slice(facts, twin), data, cuts=[step for step in data if step.op == "layer"])
    paths = [node.path, *(place.path for place in facts.graph.unfollowed.raises if doubts.is_on_the_way(place))]
    tests = [link.test for path in paths for link in conditions(path)]
    is_tested = any(doubts.tests_special(test) for test in tests if test.site.definition is not node.site.definition)
    return is_tested or (node.context.no_grad and hazard.phase == "gradient") or any(doubts.in_the_code())


def _is_in(node: Node, loop: Loop | None) -> bool:
    return loop is not None and node.is_inside(loop)
