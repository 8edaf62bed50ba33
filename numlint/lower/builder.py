"""The state of a lowering in progress: variables, object attributes and the path condition."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import libcst as cst

from numlint.ir.control import Condition, Context, Loop, conditions
from numlint.ir.graph import Graph, SomeNode
from numlint.ir.hints import Hint
from numlint.ir.kinds import And, Branch, Const, Deferred, Mark, Not, Object, Unknown
from numlint.ir.node import Constant, Node
from numlint.ir.unfollowed import Attribute, Gap, Scope
from numlint.lower.syntax import Definition, Site
from numlint.project.index import Project

if TYPE_CHECKING:
    from numlint.lower.names import Function

Heap = dict[tuple[Node, str], Node]  # copied on write, so that a deferred call can keep the one it saw
Key = TypeVar("Key", bound=Hashable)


class State(NamedTuple):
    variables: dict[str, Node]
    heap: Heap
    path: Condition | None


@dataclass(eq=False)
class Frame:
    definition: Definition
    depth: int
    entry_path: Condition | None
    statement: cst.CSTNode
    outer: Frame | None = None  # of the enclosing function
    instance: Node | None = None
    call: Site | None = None  # that this frame is for
    is_wrapped: bool = False  # its function has a decorator from the project, which is not followed
    variables: dict[str, Node] = field(default_factory=dict)
    returns: list[tuple[State, Node]] = field(default_factory=list)
    raises: list[Node] = field(default_factory=list)
    loop_exits: list[list[tuple[State, bool]]] = field(default_factory=list)  # True for a `break`
    arguments: list[Node] = field(default_factory=list)
    mutated: dict[Node, Node] = field(default_factory=dict)  # the arguments changed in place, and what they became
    declared_global: set[str] = field(default_factory=set)
    declared_nonlocal: dict[str, Frame] = field(default_factory=dict)  # each with the frame that holds it
    # For a variable's value after a branch that binds it on one side only: the test, and its outcome on the other.
    unbound: dict[tuple[str, Node], tuple[Node, bool]] = field(default_factory=dict)
    deleted: set[Node] = field(default_factory=set)  # what variables hold after `del`
    assigned: list[str] = field(default_factory=list)  # the name in each assignment so far
    loop_checks: list[Node] = field(default_factory=list)  # tests that raise inside the loop being lowered


class Builder:
    def __init__(self, graph: Graph, project: Project, definition: Definition, eager: frozenset[str]) -> None:
        self.graph, self.project, self.unfollowed = graph, project, graph.unfollowed
        self.file = definition.file
        self.eager = eager  # names of this file's functions and attributes that may hide a hazard
        self.frame = Frame(definition, 0, None, definition.module)
        self.heap: Heap = {}
        self.path: Condition | None = None
        self.loop: Loop | None = None
        self.context = Context()
        self.alive = True  # false after a return, raise, break or continue
        self.changes = 0  # counts the changes of state that expressions have made
        self.callers: tuple[cst.CSTNode, ...] = ()
        self.closures: list[Function] = []
        self.objects: list[Object] = []  # made by the entry point, with arguments that can bring an event
        self.imports: set[Node] = set()  # the deferred nodes that stand for an imported name
        self.shared: dict[Hashable, Node] = {}  # globals and attributes, each made once
        self.autograd_context: Node | None = None  # the `ctx` that a custom `forward` fills for the entry point
        self.updates: list[tuple[Node, Node]] = []  # each tensor that is changed in place, and what it then holds
        self.bound_by_test: dict[cst.CSTNode, list[str]] = {}  # the names that each `while` binds with `:=`
        self.loop_writes: dict[cst.CSTNode, tuple[set[str], set[str]]] = {}  # variables and attributes, so far

    def add(self, node: SomeNode, syntax: cst.CSTNode) -> SomeNode:
        """Put a new node in the graph, at the point that lowering has reached, and return it."""
        return self.graph.add(node, self.site(syntax), self.path, self.loop, self.context)

    def site(self, syntax: cst.CSTNode) -> Site:
        frame = self.frame
        return tuple.__new__(
            Site, (frame.definition, syntax, frame.statement, frame.depth, frame.call)
        )  # `Site()` is slow

    def suggests(self, name: str, hint: Hint) -> bool:
        return self.graph.names.suggests(name, hint)

    @property
    def is_constructing(self) -> bool:
        return any(isinstance(caller, cst.FunctionDef) and caller.name.value == "__init__" for caller in self.callers)

    def const(self, value: Constant, syntax: cst.CSTNode) -> Const:
        return self.add(Const(value=value), syntax)

    def unknown(
        self, syntax: cst.CSTNode, args: Sequence[Node] = (), what: str = "", callee: Node | None = None
    ) -> Unknown:
        """The result of code that is not followed, and that has `args` and `callee` within its reach."""
        node = self.add(Unknown(list(args), called=what), syntax)
        if args or callee:
            self.unfollowed.gaps.append(Gap(node, (*args, callee) if callee else tuple(args), callee=callee))
        return node

    def gap(self, syntax: cst.CSTNode, reach: Sequence[Node] = (), scope: Scope = Scope.HANDED, what: str = "") -> None:
        """Record that the graph is not exact here. `what` names the cause where the syntax would not."""
        self.unfollowed.gaps.append(Gap(self.add(Mark(what=what), syntax), tuple(reach), scope))

    @contextmanager
    def back_on(self, path: Condition | None) -> Iterator[None]:
        """Around the gap for a wrapper, which stands where the wrapped code began and not on its last branch."""
        with self.preserved():
            self.path = path
            yield

    @contextmanager
    def expecting_no_change(self, syntax: cst.CSTNode) -> Iterator[None]:
        """Around an expression whose parts may run once, often or never. A change that one makes is not followed."""
        changes, start = self.changes, len(self.graph.nodes)
        yield
        if self.changes != changes:
            self.gap(syntax, self.concerned(start))

    def concerned(self, start: int) -> list[Node]:
        """The nodes from position `start` on, and what they read."""
        made = [node for node in self.graph.nodes[start:] if not node.discarded]
        return [*made, *(operand for node in made for operand in node.raw)]

    def select(self, test: Node, then: Node, otherwise: Node) -> Node:
        if then is otherwise:
            return then
        node = self.add(Branch([test, then, otherwise]), self.frame.statement)
        node.label = then.label or otherwise.label
        return node

    def preserved(self) -> _Preserved:
        """Around code after which lowering goes on from the point that it has reached now."""
        return _Preserved(self)

    def defer(self, syntax: cst.CSTNode, args: Sequence[Node], lower: Callable[[], Node]) -> Node:
        """A node that is lowered, in the present state, only if somebody looks at it."""
        seen = self.frame, self.heap, self.path, self.loop, self.context, self.callers
        statement = self.frame.statement

        def resume() -> Node:
            heap, changes = seen[1], self.changes
            with self.preserved():
                self.frame, self.heap, self.path, self.loop, self.context, self.callers = seen
                self.alive = True
                current, self.frame.statement = self.frame.statement, statement
                result = lower()
                seen[0].statement, self.changes = current, changes
                if self.heap is not heap:
                    stored = [Attribute(*key, node) for key, node in self.heap.items() if heap.get(key) is not node]
                    self.unfollowed.unheard += stored
                return result

        return self.add(Deferred(list(args), lower=resume), syntax)

    def assume(self, test: Node, holds: bool, is_check: bool = False) -> None:
        self.path = Condition(test, holds, is_check, self.path)

    def snapshot(self) -> State:
        return State(dict(self.frame.variables), self.heap, self.path)

    def restore(self, state: State) -> None:
        self.frame.variables, self.heap, self.path = dict(state.variables), state.heap, state.path
        self.alive = True

    def conjunction(self, links: Sequence[Condition]) -> Node:
        syntax = self.frame.statement
        terms = [link.test if link.holds else self.add(Not([link.test]), syntax) for link in reversed(links)]
        if len(terms) == 1:
            return terms[0]
        return self.add(And(terms), syntax) if terms else self.const(True, syntax)

    def branch_test(self, path: Condition | None, since: Condition | None) -> Node:
        """True if execution takes the branches that lead from `since` to `path`."""
        return self.conjunction([link for link in conditions(path, since) if not link.is_check])

    def merged(self, test: Node, then: dict[Key, Node], otherwise: dict[Key, Node]) -> dict[Key, Node]:
        if then is otherwise:
            return then
        both = {key: self.select(test, node, otherwise[key]) for key, node in then.items() if key in otherwise}
        return then | otherwise | both

    def set_attribute(self, owner: Node, name: str, value: Node) -> None:
        if (owner, name) in self.heap:
            self.unfollowed.withdrawn.add(self.heap[owner, name])
        self.heap = {**self.heap, (owner, name): value}
        self.changes += 1


class _Preserved:
    """A class, since `contextmanager` is slow for something that each lowered call enters several times."""

    def __init__(self, b: Builder) -> None:
        self._builder, self._saved = b, (b.frame, b.heap, b.path, b.loop, b.context, b.alive, b.callers)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        b = self._builder
        b.frame, b.heap, b.path, b.loop, b.context, b.alive, b.callers = self._saved
