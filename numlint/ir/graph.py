"""The flow graph: each node is one canonical operation with its arguments, its source and its path condition."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from numlint.ir.unfollowed import Unfollowed
from numlint.ops.layers import LAYERS
from numlint.ops.table import OPERATIONS, keywords_for

if TYPE_CHECKING:
    from numlint.lower.syntax import Site

# Besides the operation table's names, `Node.op` is one of these. `data` is described after the colon.
#
#   const: the Python value          name: a dotted name from another library, such as "torch.float16"
#   input: an Input                  unknown: the source has something that numlint cannot see into
#   sequence, mapping (the keys), slice, getitem, store (a copy of a tensor with a region replaced)
#   branch (condition, then, else), not, and, or, is, in, python: the name of a harmless builtin
#   star (an unpacked argument), checked (a helper's result, and that it did not raise), finfo: the field
#   refilled (a tensor after an initialiser), rearrange and reduce (einops)
#   element, carried, after: a Loop     parameter (its initial value), sink (a value leaves the code)
#   function, class, instance, module: what `names.py` and `calls.py` resolve
#   layer_object, layer (a call of one): the `torch.nn` class name
#   mark: what stands there, for the record in `unfollowed.py`
#   lazy: how to lower it, replaced by `alias` on first use


EXCEPTION = "an exception"  # the data of the `unknown` test that is true if a statement raised
_CONSUMING = ("next", "pop", "popleft", "popitem")  # Python's own ways to get another item on each call
CHANGED = "a change in place"  # the data of an `unknown` that was written to in a way that cannot be followed


class Condition(NamedTuple):
    """One link of a path condition, which is a chain back to the entry of the function."""

    test: Node
    holds: bool
    is_check: bool  # the code raises otherwise
    outer: Condition | None


def conditions(path: Condition | None, since: Condition | None = None) -> Iterator[Condition]:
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


class Input(NamedTuple):
    name: str
    origin: str  # "argument", "constructor" (an argument of it), "attribute", "state" (one that changes), "global"
    annotation: str = ""
    default: Node | None = None
    owner: Node | None = None  # of an attribute


class Node:
    __slots__ = (
        "context",
        "data",
        "discarded",
        "graph",
        "id",
        "key",
        "label",
        "loop",
        "named",
        "op",
        "path",
        "raw",
        "site",
        "within",
    )

    def __init__(
        self,
        graph: Graph,
        op: str,
        raw: list[Node],
        named: dict[str, Node],
        data: Any,
        site: Site,
        path: Condition | None,
        loop: Loop | None,
        context: Context,
    ) -> None:
        self.graph, self.op, self.raw, self.named = graph, op, raw, named
        self.data = data  # for a table operation, its spelling: a namespace, "method" or "operator", and a name
        self.site, self.path, self.loop, self.context = site, path, loop, context
        self.label = ""  # the variable that holds it
        self.discarded = False  # made by a trial lowering
        self.key: int | None = None
        self.within = graph.resuming  # the node whose lowering was put off, and of which this is a part
        self.id = len(graph.nodes)
        graph.nodes.append(self)

    def __repr__(self) -> str:
        return f"%{self.id}:{self.op}" + (f"<{self.label}>" if self.label else "")

    def settled(self) -> Node:
        """The node itself, or for a call or attribute whose lowering was put off, what it turns out to be."""
        node = self
        while node.op in ("lazy", "alias"):
            if node.op == "lazy":
                lower: Callable[[], Node] = node.data
                node.op, node.data = "unknown", None  # what a definition that needs itself sees
                outer, node.graph.resuming = node.graph.resuming, node
                result = lower()
                node.graph.resuming = outer
                if result.settled() is node or (not node.raw and result._rests_on(node)):
                    break
                node.op, node.raw, node.named = "alias", [result], {}
                node.graph.unindexed.append(node)
                if node.label:
                    result.settled().name_as(node.label)
            node = node.raw[0]
        return node

    def _rests_on(self, attribute: Node) -> bool:
        """A constructor can update an attribute that only a base class out of view has set."""
        order, seen = [self], {self}
        for node in order:
            fresh = {*node.raw, *node.named.values()} - seen
            seen |= fresh
            order += fresh
        return attribute in seen

    def name_as(self, label: str) -> None:
        if self.op != "const" and (not self.label or self.graph.tells(label) > self.graph.tells(self.label)):
            self.label = label

    @property
    def moment(self) -> tuple[int, ...]:
        """Sorts nodes in the order in which the program computes them."""
        return (*self.within.moment, self.id) if self.within else (self.id,)

    def is_inside(self, loop: Loop) -> bool:
        current = self.loop
        while current is not None and current is not loop:
            current = current.outer
        return current is loop

    @property
    def is_none(self) -> bool:
        return self.op == "const" and self.data is None

    @property
    def is_argument(self) -> bool:
        """Whether the caller of the entry point supplies it."""
        return self.op == "input" and self.data.origin == "argument"

    @property
    def is_in_place(self) -> bool:
        """Whether this is a table operation that is written as `x.exp_()` or `x += y`."""
        if self.op not in OPERATIONS:
            return False
        namespace, name = self.data
        return self.site.is_augmented if namespace == "operator" else name.endswith("_")

    @property
    def args(self) -> list[Node]:
        return [node.settled() for node in self.raw]

    @property
    def operands(self) -> list[Node]:
        return [node.settled() for node in (self.raw + list(self.named.values()) if self.named else self.raw)]

    def __getitem__(self, index: int) -> Node:
        """An operand by position. One that is passed by keyword follows the others."""
        return self.raw[index].settled() if index < len(self.raw) else self.operands[index]

    def position(self, param: str) -> int | str | None:
        """Where the call passes a parameter of the table's signature: an index, a keyword, or nowhere."""
        if param in self.named:
            return param
        if self.op == "layer":
            params = ("layer", *LAYERS[self.data].call)
        else:
            params = LAYERS[self.data].params if self.op == "layer_object" else OPERATIONS[self.op].params
        if param in params[: len(self.raw)]:
            return params.index(param)
        if not self.named or param not in params:
            return None
        return next((keyword for keyword in keywords_for(param) if keyword in self.named), None)

    def get(self, param: str) -> Node | None:
        """The argument for a parameter; None if it is left out or None."""
        position = self.position(param)
        if position is None:
            return None
        node = (self.raw[position] if isinstance(position, int) else self.named[position]).settled()
        return None if node.is_none else node

    def literal(self, otherwise: Any = None) -> Any:
        """The constant that this is, or that it defaults to."""
        node = self.settled()
        if node.op == "input" and node.data.default is not None:
            return node.data.default.literal(otherwise)
        return node.data if node.op == "const" else otherwise

    def option(self, param: str, default: Any) -> Any:
        """The constant passed for a parameter, `default` if none is passed, and `...` if it is not a constant."""
        node = self.get(param)
        return default if node is None else node.literal(...)

    def identity(self) -> int:
        """Equal for nodes that compute the same expression from the same values."""
        node = self.settled()
        if node.key is None:
            shape: Hashable = node.id
            if node.op in ("const", "name"):
                shape = (node.op, repr(node.data))
            elif node.op not in ("input", "element", "carried", "after", "instance", "function", "layer_object"):
                is_call = node.op == "unknown" and node.raw and node.data not in _CONSUMING
                if is_call or (node.op != "unknown" and not node.op.startswith("rand")):
                    detail = node.data if node.op in ("unknown", "python") else None
                    shape = (
                        node.op,
                        detail,
                        *node.named,
                        *map(Node._identity_unopened, (*node.raw, *node.named.values())),
                    )
            node.key = node.graph.identities.setdefault(shape, len(node.graph.identities))
        return node.key

    def _identity_unopened(self) -> int:
        """Telling calls apart does not need their bodies, so one that is still put off stays that way."""
        if self.op == "lazy" and self.raw:
            self.key = self.graph.identities.setdefault(self.id, len(self.graph.identities))
        return self.identity() if self.key is None else self.key


@dataclass(eq=False)
class Graph:
    """One entry point, with the helpers that it calls lowered into it."""

    entry: str
    tells: Callable[[str], bool]  # whether a variable's name says something about its value
    nodes: list[Node] = field(default_factory=list)
    arguments: list[Node] = field(default_factory=list)
    instance: Node | None = None  # `self`
    unfollowed: Unfollowed = field(default_factory=Unfollowed)
    resuming: Node | None = None
    inlined: int = 0  # how many nodes have come from helpers
    lower_constructor: Callable[[], object] = lambda: None  # that of `self`, if nothing has needed it yet
    identities: dict[Hashable, int] = field(default_factory=dict)
    unindexed: list[Node] = field(default_factory=list)
    _users: dict[Node, list[Node]] = field(default_factory=dict)
    _indexed: int = 0

    def complete(self) -> None:
        """Lower all that was put off, so that `unfollowed` is whole."""
        self.lower_constructor()
        for node in self.nodes:  # grows as calls are lowered
            if not node.discarded:
                node.settled()

    def _index(self) -> None:
        fresh = [*self.nodes[self._indexed :], *self.unindexed]
        self._indexed, self.unindexed = len(self.nodes), []
        for user in fresh:
            if user.discarded:
                continue
            feeds = [*user.raw, *user.named.values()]
            if user.op == "element" and user.data.iterable is not None:
                feeds.append(user.data.iterable)
            for operand in feeds:
                self._users.setdefault(operand, []).append(user)

    def users(self, node: Node) -> list[Node]:
        """The operations that take `node`, looking into the calls that it is passed to."""
        while True:
            self._index()
            direct = self._users.get(node, [])
            pending = [user for user in direct if user.op == "lazy"]
            if not pending:
                break
            for user in pending:
                user.settled()
        found: dict[Node, None] = {}
        for user in list(direct):
            if user.op != "alias":
                found[user] = None
            elif user.raw[0] is node:
                found.update(dict.fromkeys(self.users(user)))
        return list(found)


def upstream(*starts: Node, stop: Callable[[Node], bool] = lambda _: False, most: int = 1 << 30) -> list[Node]:
    """`starts` and about the `most` nearest nodes that they are computed from, not looking behind where `stop` says."""
    seen = dict.fromkeys(node.settled() for node in starts)
    order = list(seen)
    for node in order:
        if len(order) >= most:
            break
        if stop(node):
            continue
        feeds = node.operands
        if node.op in ("element", "after") and node.data.iterable is not None:
            feeds.append(node.data.iterable.settled())
        if node.op == "carried":
            feeds += [after.settled() for variable, after in node.data.carried if variable is node]
        for feed in feeds:
            if feed not in seen:
                seen[feed] = None
                order.append(feed)
    return order
