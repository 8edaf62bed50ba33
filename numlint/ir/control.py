"""Where in the program a node stands: under which conditions, in which loop, and in which mode of torch."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from numlint.ir.node import Node


class Condition(NamedTuple):
    """One link of a path condition, which is a chain back to the entry of the function."""

    test: Node
    holds: bool
    is_check: bool  # the code raises otherwise
    outer: Condition | None


def conditions(path: Condition | None, since: Condition | None = None) -> Iterator[Condition]:
    """The links of `path`, the latest first, back to `since`."""
    while path is not None and path is not since:
        yield path
        path = path.outer


def are_exclusive(first: Condition | None, second: Condition | None) -> bool:
    """Whether two paths take opposite sides of one test, so that no pass runs both."""
    taken = {(link.test, link.holds) for link in conditions(first)}
    return any((link.test, not link.holds) in taken for link in conditions(second))


class Context(NamedTuple):
    no_grad: bool = False
    autocast: tuple[str, str] | None = None  # device type and dtype


@dataclass(eq=False)
class Loop:
    outer: Loop | None
    iterable: Node | None = None
    test: Node | None = None  # of a `while`
    stop: Node | None = None  # true at the end of a pass that hit `break`
    carried: list[tuple[Node, Node]] = field(default_factory=list)  # the variable, and its value after a pass

    def updates(self, variable: Node) -> list[Node]:
        """What a pass leaves in one of the carried variables."""
        return [after for each, after in self.carried if each is variable]
