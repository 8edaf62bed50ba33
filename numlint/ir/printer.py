"""Print a graph, one node a line, for tests and for whoever wonders what lowering made of some code."""

from __future__ import annotations

from collections.abc import Callable

from numlint.ir import kinds
from numlint.ir.control import conditions
from numlint.ir.graph import Graph
from numlint.ir.node import Node


def printed(graph: Graph) -> str:
    """The nodes that lead to a sink, numbered from 0, with constants written in place. Calls are looked into."""
    graph.complete()
    numbers: dict[Node, str] = {}
    lines: list[str] = []

    def reference(node: Node) -> str:
        node = node.settled()
        if isinstance(node, kinds.Const):
            return repr(node.value)
        if isinstance(node, kinds.Name):
            return node.dotted
        if node not in numbers:
            text = _line(node, reference)
            numbers[node] = f"%{len(numbers)}"
            lines.append(f"{numbers[node]} = {text}")
        return numbers[node]

    for node in sorted(graph.nodes, key=lambda node: node.moment):
        if isinstance(node, kinds.Sink) and not node.discarded:
            lines.append(_line(node, reference))
    for node in list(numbers):
        if isinstance(node, kinds.Carried):
            lines.extend([f"next {numbers[node]} = {reference(after)}" for after in node.of.updates(node)])
    return "\n".join(lines)


def _line(node: Node, reference: Callable[[Node], str]) -> str:
    feeds = [node.iterable] if isinstance(node, kinds.Element) else node.raw
    operands = [*map(reference, feeds), *(f"{key}={reference(given)}" for key, given in node.named.items())]
    words = [_title(node) + (f"({', '.join(operands)})" if operands else "")]
    for link in reversed(list(conditions(node.path))):
        words.append(f"{'given' if link.is_check else 'if'} {'' if link.holds else 'not '}{reference(link.test)}")
    if node.context.no_grad:
        words.append("no_grad")
    if node.context.autocast:
        words.append("autocast " + " ".join(node.context.autocast))
    return "  ".join(words)


def _title(node: Node) -> str:
    match node:
        case kinds.Apply():
            return node.op.name
        case kinds.Input():
            return f"{node.origin} {node.name}"
        case kinds.Sink():
            return node.way.name.lower()
        case kinds.Builtin():
            return f"Builtin:{node.function.value}"
        case kinds.Finfo():
            return f"Finfo:{node.limit}"
        case kinds.LayerObject() | kinds.LayerCall():
            return f"{type(node).__name__}:{node.layer}"
    return type(node).__name__ + (f":{node.called}" if node.called else "")
