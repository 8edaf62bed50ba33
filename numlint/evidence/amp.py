"""How a training loop sets up mixed precision: the dtype of an optimizer's weights, and its gradient scaler."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from typing import NamedTuple

from numlint.evidence.facts import Facts, Hazard
from numlint.ir.control import are_exclusive, conditions
from numlint.ir.graph import upstream
from numlint.ir.kinds import (
    After,
    Apply,
    Branch,
    Carried,
    Checked,
    Element,
    Entries,
    Input,
    Items,
    Mark,
    Parameter,
    Star,
    Unknown,
)
from numlint.ir.node import Node
from numlint.ops.table import Op
from numlint.project.contents import last_name
from numlint.project.precision import CodeScope

_LISTING = ("parameters", "named_parameters")
_COLLECTING = ("list", "tuple", "filter", "itertools.chain", "dict")
SAME_MODEL = frozenset("to type half bfloat16 float double cuda cpu train eval requires_grad_".split())
_WRAPPERS = ("DataParallel", "torch.compile")


@dataclass
class HalfOptimizer(Hazard):
    """An optimizer whose epsilon is lost on its weights. Confirmation runs torch's own optimizer."""

    cast: Node | None = None  # that makes the weights float16; None if the code is only checked in that precision


def scope_of(facts: Facts, node: Node) -> CodeScope:
    return CodeScope(facts.project, node.site.definition.file, node.site.definition.block)


def called_name(node: Node) -> str:
    """`b` for a node that is written as `a.b()`, whatever lowering made of it."""
    return (node.site.callee or "").rpartition(".")[2]


def receiver_text(node: Node) -> str:
    return (node.site.callee or "").rpartition(".")[0]


def written_call(node: Node) -> ast.Call | None:
    name = called_name(node)
    calls = [call for call in node.site.contents.calls if name and last_name(call.func) == name]
    span = node.site.span if calls else None
    on_its_line = [call for call in calls if span and call.end_lineno == span.end_line]
    return min(on_its_line, key=lambda call: abs((call.end_col_offset or 0) - node.site.span.end_column), default=None)


def calls_before(node: Node) -> list[Node]:
    """The nodes that are written as calls and can run before this one, the latest first."""
    earlier = [
        other
        for other in node.graph.nodes
        if not other.discarded and other.moment < node.moment and other.site.callee is not None
    ]
    possible = [other for other in earlier if not are_exclusive(other.path, node.path)]
    return sorted(possible, key=lambda other: other.moment, reverse=True)


def receiver_of(call: Node) -> Node | None:
    """The object whose method a node calls."""
    if isinstance(call, Apply):
        return call[0] if call.namespace == "method" else None
    gap = next((gap for gap in call.graph.unfollowed.gaps if gap.node is call), None)
    if gap is not None and isinstance(call, Mark):
        return gap.reach[0].settled() if gap.reach else None
    callee = gap and gap.callee and gap.callee.settled()
    if isinstance(callee, Input) and callee.owner is not None and callee not in call.args[:1]:
        return callee.owner.settled()
    return callee if callee in call.args[:1] else None


def models_behind(model: Node, *, with_owners: bool = True) -> list[Node]:
    """A model, and the objects that it is the same as or is a part of: casts and wrappers give no new weights."""
    order = [model.settled()]
    for node in order:
        behind: list[Node | None] = []
        if isinstance(node, Branch):
            behind += node.args[1:]
        elif isinstance(node, (Carried, After, Checked)) or node.called.endswith(_WRAPPERS):
            behind += node.args[:1]
        elif isinstance(node, Input) and with_owners:
            behind.append(node.owner and node.owner.settled())
        elif called_name(node) in SAME_MODEL:
            behind.append(receiver_of(node))
        order += [each for each in behind if each is not None and each not in order]
    return order


def holders_of(weights: Node) -> list[Node]:
    """The models and the single tensors that an optimizer's first argument takes its weights from."""
    order, found = [weights.settled()], []
    for node in order:
        inside = []
        if called_name(node) in _LISTING and (model := receiver_of(node)) is not None:
            found.append(model)
        elif isinstance(node, Element):
            inside = [node.iterable.settled()]
        elif isinstance(node, (Parameter, Apply)) and not isinstance(node, Branch) and called_name(node):
            found.append(node)
        elif isinstance(node, Branch):
            inside = node.args[1:]
        elif isinstance(node, (Items, Entries, Star, After, Carried, Apply)) or node.called in _COLLECTING:
            inside = node.args
        elif node.raw and not isinstance(node, Unknown):
            inside = node.args[:1]
        order += [each for each in inside if each not in order]
    return found


class Cast(NamedTuple):
    node: Node
    dtypes: set[str]  # that it may cast to

    def is_certain_for(self, user: Node) -> bool:
        """Whether it names one dtype, and runs whenever `user` does."""
        own = set(conditions(user.path))
        return len(self.dtypes) == 1 and all(link.is_check or link in own for link in conditions(self.node.path))


def last_cast(facts: Facts, holder: Node) -> Cast | None:
    """The call that has the last word on the dtype of a model's weights, or of a tensor."""
    facts.graph.complete()
    same = set(models_behind(holder[0] if isinstance(holder, Parameter) and holder.raw else holder))
    casts = []
    for node in facts.graph.nodes:
        if node.discarded or node is not node.settled() or not facts.is_reachable(node):
            continue
        receiver = receiver_of(node) if called_name(node) in SAME_MODEL else None
        is_about_it = node in same or (
            receiver is not None and not same.isdisjoint(models_behind(receiver, with_owners=False))
        )
        if is_about_it and (call := written_call(node)) and (dtypes := scope_of(facts, node).cast_by(call)):
            casts.append(Cast(node, dtypes))
    # What an object's constructor does comes before all that is done to the object.
    return max(casts, key=lambda cast: cast.node.moment, default=None)


def is_handed_on(facts: Facts, optimizer: Node) -> bool:
    """Whether other code gets the optimizer, as a library does that keeps float32 copies of the weights."""
    facts.graph.complete()
    return any(
        isinstance(user, Unknown)
        and receiver_of(user) is not optimizer
        and not user.called.startswith(("torch.", "transformers.get_"))
        and called_name(user) not in ("step", "unscale_", "print")
        for user in facts.graph.users(optimizer)
    )


def float16_autocast_behind(facts: Facts, loss: Node) -> Node | None:
    """A step on the way to the loss that runs under a float16 autocast which the code itself turns on."""
    steps = upstream(loss, stop=lambda step: step.context.no_grad or step.op is Op.detach)
    trained = [step for step in steps if step.raw and not step.context.no_grad]
    for step in (step for step in trained if step.context.autocast and step.context.autocast[1] == "float16"):
        for site in (step.site, *step.site.calls()):
            switches = CodeScope(facts.project, site.definition.file, site.definition.block).switches
            if any(mode == "autocast-float16" and site.span.line in lines for _, mode, lines in switches):
                return step
    return None


def scaling_of(backward: Node) -> Node | None:
    """The `scaler.scale(loss)` that a `backward` is called on."""
    near = upstream(*backward.operands, stop=lambda step: isinstance(step, Unknown), most=8)
    return next((step for step in near if isinstance(step, Unknown) and called_name(step) == "scale"), None)
