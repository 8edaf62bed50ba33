"""The invariants of a graph, which tests check on everything that they lower."""

from __future__ import annotations

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

from numlint.ir import kinds
from numlint.ir.control import conditions
from numlint.ir.graph import Graph
from numlint.ir.node import Node

_OPERAND_COUNTS: dict[type[Node], tuple[int, ...]] = {
    **dict.fromkeys((kinds.Const, kinds.Name, kinds.Input, kinds.Element, kinds.Mark), (0,)),
    **dict.fromkeys((kinds.Not, kinds.Star, kinds.Sink, kinds.Carried, kinds.Refilled), (1,)),
    **dict.fromkeys((kinds.GetItem, kinds.Is, kinds.In, kinds.Checked), (2,)),
    **dict.fromkeys((kinds.Branch, kinds.Store, kinds.Bounds), (3,)),
    kinds.After: (1, 2),
    kinds.Parameter: (0, 1),
}


def faults(graph: Graph) -> list[str]:
    """A sentence for each way in which the graph is malformed."""
    graph.complete()
    live = [node for node in graph.nodes if not node.discarded]
    found = [f"{node!r}, `{node.site.quote}`, {fault}" for node in live for fault in _faults_of(graph, node)]
    try:
        TopologicalSorter({node: node.operands for node in live}).prepare()
    except CycleError as error:
        found.append(f"these are computed from one another: {error.args[1]}")
    return found


def _faults_of(graph: Graph, node: Node) -> Iterator[str]:
    if len(node.raw) not in _OPERAND_COUNTS.get(type(node), (len(node.raw),)):
        yield f"is a {type(node).__name__} with {len(node.raw)} operands"
    if isinstance(node, kinds.Entries) and len(node.keys) != len(node.raw):
        yield "has more keys or more values"
    if isinstance(node, kinds.Carried) and len(node.of.updates(node)) != 1:
        yield "is not updated once by its loop"
    if any(other.graph is not graph for other in (*node.operands, *(link.test for link in conditions(node.path)))):
        yield "refers to another graph"
