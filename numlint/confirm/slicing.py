"""The part of a graph that matters to one hazard: what feeds the operation, its guards, and where its result goes."""

from __future__ import annotations

import math
from functools import cached_property

from numlint.analysis.facts import Facts, Hazard
from numlint.analysis.fate import is_exit, mask_of, onward, passed_through
from numlint.analysis.relations import family
from numlint.analysis.values import Origin
from numlint.confirm.events import claims_of
from numlint.confirm.purity import is_container, only_computes
from numlint.ir.graph import Node, upstream

_MOST_EXITS = 4
# Operations that keep every NaN they are given.
_SPREADING = frozenset(
    "arithmetic pointwise even power bound sum mean norm spread contraction cast join sequence mapping star layer "
    "softmax normalize cosine distance product checked after branch linear_map python accumulated_product".split()
)
_HANDING_ON = ("sink", "unknown", "instance", "sequence", "branch")
_PARTIAL_VIEWS = frozenset("narrow select diagonal diag gather index_select take_along_dim take unique unfold".split())


def is_leaf(node: Node) -> bool:
    """Whether the node's value comes from outside the code that numlint can read."""
    if node.op == "getitem" and node[1].op == "const":
        return node[0].op == "unknown" or (node[0].op == "getitem" and is_leaf(node[0]))
    return node.op in ("input", "unknown")


class Slice:
    def __init__(self, facts: Facts, hazard: Hazard, target: Node | None = None) -> None:
        self.facts, self.hazard = facts, hazard
        self.target = target or hazard.node
        self.choices = {test.identity(): holds for test, holds in hazard.point.choices} if target is None else {}
        self.source: Node | None = hazard.point.source.node if target is None else None  # of the event
        self.claims = claims_of(hazard) if target is None else []
        self.trail = {step.node for step in hazard.point.trail()} if target is None else set()

    @cached_property
    def feeding(self) -> set[Node]:
        return set(upstream(self.target, stop=is_leaf))

    @cached_property
    def operand_sources(self) -> set[Node]:
        return set(upstream(self.hazard.operand, stop=is_leaf))

    @cached_property
    def event_sources(self) -> set[Node]:
        """The values from which the hazard's event arises, such as the operand of a sigmoid that saturates."""
        return set(upstream(*self.hazard.point.source.node.operands, stop=is_leaf))

    def is_supplied(self, leaf: Node) -> bool:
        """Whether the caller hands the leaf over, so that any legal value for it needs no assumption."""
        if leaf.op != "input":
            return False
        return leaf.data.origin in ("argument", "constructor") or self.facts.of(leaf).origin is Origin.DATA

    def bears_on_event(self, node: Node) -> bool:
        """Whether the search has to vary this value. Any other computed value can be held at an ordinary one."""
        if node in self.trail or node in self.event_sources:
            return True
        events = self.hazard.point.events
        return node in self.operand_sources and any(not events.isdisjoint(p.events) for p in self.facts.of(node).points)

    @cached_property
    def may_stop_at_operation(self) -> bool:
        return self.hazard.masked_by is None and (self.hazard.phase == "gradient" or self.always_escapes(math.nan))

    @cached_property
    def downstream(self) -> set[Node]:
        order, seen = [self.target], {self.target}
        for node in order:
            if not is_exit(node):
                fresh = [user for user in onward(node) if user not in seen]
                seen.update(fresh)
                order += fresh
        return seen

    @cached_property
    def exits(self) -> list[Node]:
        """Where the result leaves: returns first, then stores, then calls into unknown code."""
        found = [node for node in self.downstream if is_exit(node) and self.lets_out(node)]
        return sorted(found, key=lambda node: (node.op != "sink", node.data != "the result", node.id))[:_MOST_EXITS]

    def lets_out(self, leaving: Node) -> bool:
        """Whether a value that gets to this exit stays out: it is not only printed, nor stored and then taken back."""
        record = self.facts.graph.unfollowed
        if leaving.op == "unknown":
            if is_container(leaving):
                return any(user.op in _HANDING_ON for user in onward(leaving))
            return any(gap.node is leaving and not only_computes(gap) for gap in record.gaps)
        if leaving not in record.stores:
            return leaving.op != "instance" or not self._is_local(leaving)
        owner, _, value = record.stores[leaving]
        return value not in record.withdrawn and not self._is_local(owner)

    def _is_local(self, holder: Node) -> bool:
        """Whether a dict or an object is made here, and is not handed on."""
        is_made_here = holder.op in ("mapping", "instance") and holder is not self.facts.graph.instance
        return is_made_here and not any(user.op in _HANDING_ON for user in onward(holder))

    def always_escapes(self, bad: float) -> bool:
        """Whether some path to an exit keeps the bad value whatever the shapes, so that it need not be run."""
        pending, seen = [(self.target, bad)], {self.target}
        while pending:
            node, value = pending.pop()
            for user in onward(node):
                if is_exit(user) and self.lets_out(user):
                    return not self.facts.fate(self.target, bad).is_expected
                is_whole = family(user) == "view" and user.op not in _PARTIAL_VIEWS
                is_kept = user.op == "store" and user[0] is not node and mask_of(self.facts.ranges, user) is None
                if user not in seen and (is_whole or is_kept or _only_adds_axes(user) or family(user) in _SPREADING):
                    seen.add(user)
                    after = passed_through(self.facts.ranges, user, node, value)
                    if not math.isfinite(after) and (math.isnan(after) or family(user) != "softmax"):
                        pending.append((user, after))
        return False


def _only_adds_axes(node: Node) -> bool:
    if node.op != "getitem":
        return False
    parts = node[1].args if node[1].op == "sequence" else [node[1]]
    return all(part.op == "name" or all(end.is_none for end in part.args or [part]) for part in parts)
