"""The record of what lowering did not follow exactly.

The graph is good enough to suspect an operation. A proof or a plain fix needs more: that nothing which the graph
leaves out can touch the values concerned. So every place where lowering approximates writes down what it left out.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING, NamedTuple

from numlint.ir.kinds import Mark

if TYPE_CHECKING:
    from numlint.ir.node import Node
    from numlint.lower.names import Function
    from numlint.project.files import SourceFile


class Scope(Enum):
    HANDED = "the values within its reach"
    SWITCH = "those, and whether gradients are taken and in which precision"
    EVERYTHING = "any value"


class Gap(NamedTuple):
    """Code that was not followed. It may raise on, or change, whatever is within its reach."""

    node: Node  # where it stands. For a call, the unknown result
    reach: tuple[Node, ...]
    scope: Scope = Scope.HANDED
    callee: Node | None = None  # what is called, or the object whose method is

    @property
    def name(self) -> str:
        """What to call it in a message."""
        if self.node.called == "get_ipython":  # what a notebook's magic is read as
            return "%magic"
        return str(self.node.what) if isinstance(self.node, Mark) and self.node.what else self.node.site.quote


class Write(NamedTuple):
    """A change in place. Lowering updates the names that plainly refer to the memory, and may miss others."""

    node: Node  # where it stands
    changed: Node
    updated: tuple[Node, ...]  # the nodes that stand for the new contents
    is_container: bool  # a list or a dict was changed, and not the tensors in it


class Attribute(NamedTuple):
    """One read or store of an attribute, or of a dict's entry."""

    owner: Node
    name: str
    value: Node


@dataclass
class Unfollowed:
    gaps: list[Gap] = field(default_factory=list)
    writes: list[Write] = field(default_factory=list)
    raises: list[Node] = field(default_factory=list)  # a node for each `raise`, on the path that leads to it
    reads: list[Attribute] = field(default_factory=list)
    calls: list[Attribute] = field(default_factory=list)  # what goes into and comes out of each object's methods
    stores: dict[Node, Attribute] = field(default_factory=dict)  # by the sink of the store
    unheard: list[Attribute] = field(default_factory=list)  # stores in a call that was put off, lost to its caller
    withdrawn: set[Node] = field(default_factory=set)  # stored values that were replaced or changed afterwards
    stateful: set[Node] = field(default_factory=set)  # attributes that code in view sets, at a time that is not known
    networks: set[Node] = field(default_factory=set)  # the results of modules that are too large to lower
    globals: dict[tuple[SourceFile, str], Node | None] = field(
        default_factory=dict
    )  # top-level names, as they were read
    entered: dict[Function, list[Node]] = field(default_factory=dict)  # closures that nothing was seen to call
