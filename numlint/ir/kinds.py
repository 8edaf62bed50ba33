"""The kinds of node. Each docstring says what the operands are."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from enum import Enum
from types import EllipsisType
from typing import TYPE_CHECKING, Literal

from numlint.ir.control import Loop
from numlint.ir.node import Constant, Node
from numlint.ops.layers import LAYERS
from numlint.ops.operation import Operation
from numlint.ops.table import RANDOM

if TYPE_CHECKING:
    from numlint.lower.names import Function, Instance
    from numlint.project.files import SourceFile
    from numlint.project.outline import Block

EXCEPTION = "an exception"  # what the `Unknown` test is called that is true if a statement raised
IMAGINARY = "an imaginary number"  # what the `Unknown` for a literal such as `1j` is called
CHANGED = "a change in place"  # what an `Unknown` is called that was written to in a way that cannot be followed
LOOP_CHECK = "a check in a loop"  # what the `Unknown` test is called that is true if a loop did not raise
_CONSUMING = ("next", "pop", "popleft", "popitem")  # Python's own ways to get another item on each call

# "constructor" is an argument of `__init__`, and "state" an attribute that changes after it.
Supplier = Literal["argument", "constructor", "attribute", "state", "global"]


class Py(Enum):
    """The harmless functions and attributes of plain Python that the graph knows."""

    ALL = "all"
    ANY = "any"
    BOOL = "bool"
    DEVICE = "device"
    DTYPE = "dtype"
    EINSUM_LETTERS = "einsum_letters"  # an einops pattern, as torch writes it
    ENUMERATE = "enumerate"
    FINFO = "finfo"
    FORMAT = "format"  # any text that is put together
    INT = "int"
    IS_TENSOR = "is_tensor"
    ISINSTANCE = "isinstance"
    LIST = "list"
    MAX = "max"
    MIN = "min"
    PROD = "prod"
    REVERSED = "reversed"
    SIZE = "Size"
    SORTED = "sorted"
    SUM = "sum"
    TUPLE = "tuple"
    ZIP = "zip"


class Exit(Enum):
    """How a value leaves the code, in the words of a message."""

    RESULT = "the result"
    STORED = "a stored value"
    LOSS = "the loss"  # `backward` is called on it
    DENSITY = "the distribution's `log_prob`"  # it is a parameter of one


@dataclass(eq=False, repr=False, slots=True, kw_only=True)
class Apply(Node):
    """An operation of the table, on its arguments."""

    op: Operation
    namespace: str = "method"
    spelling: str = ""

    @property
    def traits(self) -> Operation:
        return self.op

    @property
    def params(self) -> tuple[str, ...]:
        return self.op.params

    @property
    def is_in_place(self) -> bool:
        return self.site.is_augmented if self.namespace == "operator" else self.spelling.endswith("_")

    def _expression(self) -> Hashable:
        return self.id if self.op in RANDOM else self._applying(None)


class Unique(Node):
    """A node that is equal to no other, whatever its operands are."""

    __slots__ = ()

    def _expression(self) -> Hashable:
        return self.id


@dataclass(eq=False, repr=False, slots=True, kw_only=True)
class Const(Node):
    """A number, a string or `None`."""

    value: Constant

    @property
    def is_none(self) -> bool:
        return self.value is None

    def name_as(self, label: str) -> None:
        """A constant says more than any name."""

    def written_value(self) -> Constant:
        return self.value

    def _expression(self) -> Hashable:
        return Const, repr(self.value)


@dataclass(eq=False, repr=False, slots=True, kw_only=True)
class Name(Node):
    """A builtin, or a name from another library."""

    dotted: str  # "torch.float16"

    def _expression(self) -> Hashable:
        return Name, self.dotted


@dataclass(eq=False, repr=False, slots=True, kw_only=True)
class Input(Unique):
    """A value that comes from outside the entry point."""

    name: str
    origin: Supplier
    annotation: str = ""
    default: Node | None = None
    owner: Node | None = None  # of an attribute
    is_keyword_only: bool = False

    @property
    def is_argument(self) -> bool:
        return self.origin == "argument"

    @property
    def is_optional(self) -> bool:
        return self.default is not None

    def written_value(self) -> Constant | EllipsisType:
        return ... if self.default is None else self.default.written_value()


@dataclass(eq=False, repr=False, slots=True, kw_only=True)
class Unknown(Node):
    """The result of code that numlint cannot see into, with what that code is given.

    Two calls of one name on the same values are taken to agree, so that a test of one guards the other.
    """

    called: str = ""

    def passed(self, keyword: str, position: int | None = None) -> Node | None:
        """What a function is given for a parameter; None if that is left out, or is among unpacked arguments."""
        keywords = self.site.keywords
        if keywords is None or len(keywords) > len(self.raw):
            return None
        first_keyword = len(self.raw) - len(keywords)
        if keyword in keywords:
            return self[first_keyword + keywords.index(keyword)]
        return self[position] if position is not None and position < first_keyword else None

    def _expression(self) -> Hashable:
        return self._applying(self.called) if self.raw and self.called not in _CONSUMING else self.id


@dataclass(eq=False, repr=False, slots=True, kw_only=True)
class Builtin(Node):
    """A harmless piece of Python, on its arguments."""

    function: Py

    def _expression(self) -> Hashable:
        return self._applying(self.function)


@dataclass(eq=False, repr=False, slots=True, kw_only=True)
class Finfo(Node):
    """One limit of the dtype that is its operand."""

    limit: str  # "eps"

    def _expression(self) -> Hashable:
        return self._applying(self.limit)


@dataclass(eq=False, repr=False, slots=True, kw_only=True)
class Items(Node):
    """A list or a tuple of its operands."""

    is_tuple: bool = False


@dataclass(eq=False, repr=False, slots=True, kw_only=True)
class Entries(Node):
    """A dict, whose values are its operands."""

    keys: list[Constant]


@dataclass(eq=False, repr=False, slots=True, kw_only=True)
class GetItem(Node):
    """`container[index]`."""

    unpacked: int | None = None  # in `a, b = container`, how many elements are expected


class Bounds(Node):
    """`start:stop:step`."""

    __slots__ = ()


class Store(Node):
    """A copy of a tensor after `tensor[index] = value`."""

    __slots__ = ()


class Star(Node):
    """`*operand`."""

    __slots__ = ()


class Branch(Node):
    """Of a test and two values, the first if the test holds and otherwise the second."""

    __slots__ = ()


class Not(Node):
    """Python's `not`."""

    __slots__ = ()


class And(Node):
    """Python's `and`, over any number of operands."""

    __slots__ = ()


class Or(Node):
    """Python's `or`, over any number of operands."""

    __slots__ = ()


class Is(Node):
    """Python's `is`."""

    __slots__ = ()


class In(Node):
    """`item in container`."""

    __slots__ = ()


class Checked(Node):
    """A helper's result, and the test that is true if the helper did not raise."""

    __slots__ = ()


class Refilled(Node):
    """A tensor after an initialiser has written over it."""

    __slots__ = ()


class Parameter(Node):
    """A learned tensor, with its initial value if that is in view."""

    __slots__ = ()


class Partial(Node):
    """`functools.partial`: a callable, then the arguments that it is given beforehand."""

    __slots__ = ()


@dataclass(eq=False, repr=False, slots=True, kw_only=True)
class Element(Unique):
    """The item of one pass through a `for`."""

    of: Loop

    @property
    def iterable(self) -> Node:
        assert self.of.iterable is not None
        return self.of.iterable


@dataclass(eq=False, repr=False, slots=True, kw_only=True)
class Carried(Unique):
    """A variable at the start of a pass. Its operand is the value before the loop."""

    of: Loop


@dataclass(eq=False, repr=False, slots=True, kw_only=True)
class After(Unique):
    """A variable after a loop: what the last pass left, then its `Carried` if it had a value before."""

    of: Loop


@dataclass(eq=False, repr=False, slots=True, kw_only=True)
class Sink(Node):
    """The place where its operand leaves the code."""

    way: Exit


@dataclass(eq=False, repr=False, slots=True, kw_only=True)
class Mark(Node):
    """A place, for the record in `unfollowed.py`."""

    what: str = ""  # what stands there, where the syntax would not say


@dataclass(eq=False, repr=False, slots=True, kw_only=True)
class LayerObject(Unique):
    """A `torch.nn` module, with its constructor's arguments."""

    layer: str  # "Linear"

    @property
    def params(self) -> tuple[str, ...]:
        return LAYERS[self.layer].params


@dataclass(eq=False, repr=False, slots=True, kw_only=True)
class LayerCall(Node):
    """A `LayerObject` that has weights, then the arguments that it is called with."""

    layer: str

    @property
    def params(self) -> tuple[str, ...]:
        return ("layer", *LAYERS[self.layer].call)


@dataclass(eq=False, repr=False, slots=True, kw_only=True)
class FunctionRef(Unique):
    """A function of the project."""

    function: Function


@dataclass(eq=False, repr=False, slots=True, kw_only=True)
class ClassRef(Unique):
    """A class of the project."""

    file: SourceFile
    block: Block


@dataclass(eq=False, repr=False, slots=True, kw_only=True)
class ModuleRef(Unique):
    """A module of the project, as `importer` names it."""

    file: SourceFile
    dotted: str
    importer: SourceFile


@dataclass(eq=False, repr=False, slots=True, kw_only=True)
class Object(Unique):
    """An object of one of the project's classes, with its constructor's arguments."""

    instance: Instance


@dataclass(eq=False, repr=False, slots=True, kw_only=True)
class Deferred(Node):
    """A call or an attribute that is lowered, once, when something first asks what it is.

    Most calls never bear on a risky operation, so this saves most of the work. Its operands are those of the call
    until then, and its result afterwards.
    """

    lower: Callable[[], Node] | None
    _result: Node | None = field(default=None, init=False)

    @property
    def is_pending(self) -> bool:
        return self.lower is not None

    def settled(self) -> Node:
        if self.lower is not None:
            self._resolve(self.lower)
        if self._result is None:  # it is being lowered, and its definition needs itself
            self._result = self.graph.add(Unknown(self.raw, self.named), self.site, self.path, self.loop, self.context)
            self._result.label, self._result.within = self.label, self
        return self._result

    def _resolve(self, lower: Callable[[], Node]) -> None:
        graph, self.lower = self.graph, None
        outer, graph.resuming = graph.resuming, self
        result = lower()
        graph.resuming = outer
        if result.settled() is self._result or (not self.raw and self._is_behind(result)):
            result = self.settled()
        self._result, self.raw, self.named = result.settled(), [result], {}
        graph.unindexed.append(self)
        if self.label:
            self._result.name_as(self.label)

    def _is_behind(self, result: Node) -> bool:
        """Whether `result` is computed from this: a constructor can update what a base class out of view has set."""
        order, seen = [result], {result}
        for node in order:
            fresh = {*node.raw, *node.named.values()} - seen
            seen |= fresh
            order += fresh
        return self in seen

    def written_value(self) -> Constant | EllipsisType:
        return self.settled().written_value()

    def identity(self) -> int:
        return self.settled().identity()

    def identity_as_operand(self) -> int:
        if self._identity is None and self.is_pending and self.raw:
            self._identity = self.graph.number(self.id)
        return self.identity() if self._identity is None else self._identity
