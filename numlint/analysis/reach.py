"""What a piece of unseen code can get at: shared memory, the contents of objects, and what depends on a value."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable

from numlint.analysis.relations import family
from numlint.ir.graph import CHANGED, Graph, Node
from numlint.ops.table import COPYING_VIEWS, OPERATIONS

_CONTAINERS = ("sequence", "mapping", "star", "partial", "instance", "layer_object")
_PASSING = ("checked", "after", "carried", "parameter", "refilled", "store")
_SELECTING = ("masked_select", "nonzero", "argwhere", "unique", "repeat_interleave", "arange", "range")


def _may_be_part_of(node: Node, into_containers: bool) -> list[Node]:
    if node.op in OPERATIONS:
        is_view = family(node) == "view" and node.op not in COPYING_VIEWS
        is_same = family(node) == "cast" and node.op not in ("item", "tolist", "tensor", "new_tensor")
        return node.args[:1] if is_view or is_same or node.is_in_place or node.op in ("real", "imag") else []
    if node.op == "getitem":
        is_by_mask = node[1].op in OPERATIONS and OPERATIONS[node[1].op].dtype == "bool"
        return [] if is_by_mask or family(node[0]) == "size" else [node[0]]
    if node.op == "element":
        return [node.data.iterable.settled()]
    if node.op == "input":
        return _may_stand_for(node)
    if node.op == "branch":
        return node.args[1:]
    if node.op in _PASSING:
        return node.args[:1]
    if node.op in _CONTAINERS:
        return node.operands if into_containers else []
    return node.operands if node.op in ("unknown", "or", "and", "python") and not reads_only_form(node) else []


def _may_stand_for(entry: Node) -> list[Node]:
    """An attribute or an entry that lowering lost track of is an input. It may be whatever was put in its owner."""
    owner = entry.data.owner and entry.data.owner.settled()
    if owner is None or owner.op in ("input", "instance"):
        return []
    stores = entry.graph.unfollowed.stores.values()
    return [owner, *(each.value.settled() for each in stores if each.owner.settled() is owner)]


def memory_of(*nodes: Node, into_containers: bool = True) -> set[Node]:
    """`nodes`, and all whose memory they may be, or hold, a view of. In doubt, a node is included."""
    order = [node.settled() for node in nodes if node.op != "const"]
    found = set(order)
    for node in order:
        fresh = [source for source in _may_be_part_of(node, into_containers) if source.op != "const"]
        order += [source for source in fresh if source not in found]
        found.update(fresh)
    return found


def reads_only_form(node: Node) -> bool:
    """Whether the node looks at its operands' shape or type, and not at their elements."""
    if node.op == "python":
        return node.data in ("dtype", "device", "isinstance", "is_tensor", "finfo")
    return (
        node.op in ("is", "finfo") or family(node) == "size" or (family(node) == "creation" and "full" not in node.op)
    )


def within_reach(graph: Graph, handed: Iterable[Node], *, with_calls: bool = True) -> set[Node]:
    """`handed`, with what its containers and objects hold and what its functions capture.

    `with_calls` adds the arguments and the results of its objects' calls.
    """
    order = list(dict.fromkeys(node.settled() for node in handed))
    found = set(order)
    attributes = [*graph.unfollowed.reads, *graph.unfollowed.stores.values()]
    attributes += graph.unfollowed.calls if with_calls else []
    held_by: dict[Node, list[Node]] = {}
    for owner, _, value in attributes:
        held_by.setdefault(owner.settled(), []).append(value)
    for node in order:
        held = [*held_by.get(node, ())]
        if node.op in _CONTAINERS or node.op in ("branch", "checked", "after", "carried"):
            held += node.operands[1:] if node.op == "branch" else node.operands
        elif node.op == "input" and _may_be_bound_method(node):
            held.append(node.data.owner)
        elif node.op == "function":
            held += _captured(graph, node)
        elif node.op == "element" and node.data.iterable.settled().op in _CONTAINERS:
            held.append(node.data.iterable)
        fresh = [each for each in dict.fromkeys(each.settled() for each in held) if each not in found]
        found.update(fresh)
        order += fresh
    return found


def _may_be_bound_method(attribute: Node) -> bool:
    """`n.clamp_` as a value holds `n`. Any attribute of a computed value may be such a method."""
    owner = attribute.data.owner
    return owner is not None and (owner.op not in ("input", "instance") or attribute.data.name.endswith("_"))


def _captured(graph: Graph, node: Node) -> list[Node]:
    function, frame = node.data, node.data.closure
    captured = [*function.bound, *graph.unfollowed.entered.get(function, ())]
    words = set(re.findall(r"\w+", frame.definition.module.code_for_node(function.syntax))) if frame else set()
    while frame is not None:
        captured += [value for name, value in frame.variables.items() if name in words]
        frame = frame.outer
    return captured


def next_passes(graph: Graph) -> dict[Node, list[Node]]:
    """For each value that a pass of a loop leaves in a variable, the nodes that read it in the next pass."""
    found: dict[Node, list[Node]] = {}
    for loop in dict.fromkeys(node.data for node in graph.nodes if node.op == "carried" and not node.discarded):
        for variable, after in loop.carried:
            found.setdefault(after.settled(), []).append(variable)
    return found


class Dependents:
    """The nodes whose elements or size change with those of some inputs. Of unknown code, only `through` counts."""

    def __init__(
        self, graph: Graph, changed: Iterable[Node], resized: Iterable[Node], through: Container[Node]
    ) -> None:
        self.resized, self.all = set(resized), {*changed, *resized}
        read_later = next_passes(graph)
        for owner, name, value in graph.unfollowed.stores.values():
            for read in graph.unfollowed.reads:
                if read.name == name and read.owner.settled() is owner.settled():
                    read_later.setdefault(value.settled(), []).append(read.value.settled())
        for entry in [node for node in graph.nodes if node.op == "input"]:
            for source in _may_stand_for(entry):
                read_later.setdefault(source, []).append(entry)
        pending = list(self.all)
        while pending:
            node = pending.pop()
            for user in (*graph.users(node), *read_later.get(node, ())):
                is_end = user.op == "sink" or (user.op == "unknown" and user.data != CHANGED and user not in through)
                if is_end or (reads_only_form(user) and node not in self.resized):
                    continue
                is_resized = node in self.resized or _selects_by(user, node)
                if user not in self.all or (is_resized and user not in self.resized):
                    self.all.add(user)
                    self.resized.update([user] if is_resized else [])
                    pending.append(user)


def _selects_by(user: Node, operand: Node) -> bool:
    if user.op == "getitem":
        return user[1] is operand and family(user[0]) != "size"
    return user.op in _SELECTING
