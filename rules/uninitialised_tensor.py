import math
from collections.abc import Iterator

from numlint.rule import (
    CHANGED,
    WHOLE,
    Bounds,
    Carried,
    Claim,
    Const,
    Editor,
    Element,
    Exit,
    Facts,
    Family,
    Fit,
    Fix,
    Hazard,
    Hit,
    Items,
    LayerCall,
    Name,
    Node,
    Objection,
    Op,
    Parameter,
    Refilled,
    Rule,
    Sink,
    Store,
    Unknown,
    Why,
    event,
    explain,
    family,
    is_written_elsewhere,
    mask_of,
    onward,
)

_READS = (
    Family.ARITHMETIC,
    Family.CONTRACTION,
    Family.POINTWISE,
    Family.EVEN,
    Family.POWER,
    Family.SUM,
    Family.MEAN,
    Family.JOIN,
    LayerCall,
)


def _leaves_gap(facts: Facts, stores: list[Node]) -> bool:
    """Whether a single store plainly misses part of the tensor."""
    if len(stores) != 1 or stores[0].loop is not None:
        return False
    index = stores[0][1]
    if not isinstance(index, (Const, Bounds, Items, Name)):
        return mask_of(facts.ranges, stores[0]) is not None
    parts = index.args if isinstance(index, Items) else [index]
    ends = [
        (part[0].literal(), part[1].literal())
        for part in parts
        if isinstance(part, Bounds) and all(isinstance(end, Const) for end in part.args)
    ]
    return any((isinstance(start, int) and start > 0) or (isinstance(stop, int) and stop < 0) for start, stop in ends)


def _may_write(user: Node) -> bool:
    is_unread = user.called == CHANGED and not user.graph.users(user)
    return isinstance(user, (Unknown, Refilled, Carried, Element)) and not is_unread


def _reader(facts: Facts, allocation: Node) -> Node | None:
    """An operation that computes with the memory while some of it is still unwritten."""
    current = allocation
    stores: list[Node] = []
    while True:
        users = onward(current)
        reader = next(
            (
                user
                for user in users
                if family(user) in _READS
                or user.op in (Op.index_add, Op.scatter_add)
                or (isinstance(user, Items) and any(family(later) is Family.JOIN for later in onward(user)))
            ),
            None,
        )
        if any(_may_write(user) for user in current.graph.users(current)):
            return None
        if reader is not None or (stores and any(isinstance(user, Sink) for user in users)):
            return (reader or users[0]) if not stores or _leaves_gap(facts, stores) else None
        following = [
            user
            for user in users
            if user.raw
            and user[0] is current
            and (isinstance(user, (Store, Parameter)) or family(user) in (Family.VIEW, Family.CAST))
        ]
        if len(following) != 1:
            return None
        current = following[0]
        stores += [current] * (isinstance(current, Store))


def _holders(allocation: Node) -> list[Node]:
    """The forms in which the memory is kept in an attribute, where other code can find it."""
    forms = [allocation]
    for form in forms:
        forms += [
            user for user in onward(form) if isinstance(user, Parameter) or family(user) in (Family.VIEW, Family.CAST)
        ]
    return [
        form
        for form in forms
        if isinstance(form, Parameter)
        or any(isinstance(user, Sink) and user.way is Exit.STORED for user in onward(form))
    ]


def check(facts: Facts, node: Node) -> Hit | None:
    sizes = [size for operand in node.args for size in (operand.args if isinstance(operand, Items) else [operand])]

    if any(size.literal() == 0 for size in sizes) or facts.of(node).dtype in WHOLE or _reader(facts, node) is None:
        return None
    point = event(node, math.nan, Why.UNINITIALISED, "holds whatever was in that memory")
    assert point.cause is not None
    is_written = any(is_written_elsewhere(facts.project, holder) for holder in _holders(node))
    hazard = Hazard(
        node, node, point, point.cause, "value", objections=(Objection.INITIALISED_ELSEWHERE,) if is_written else ()
    )
    return Hit(hazard, explain(facts, hazard, "it can be NaN when it is read before being written"))


def repairs(editor: Editor) -> Iterator[Fix | None]:
    call = editor.text(editor.node)
    callee, bracket, arguments = call.partition("(")
    module, dot, name = callee.rpartition(".")
    zeros = "zeros" if name in ("Tensor", "FloatTensor") else name.replace("empty", "zeros")
    if zeros != name:
        yield editor.fix("start from zeros", [editor.replace(editor.node, module + dot + zeros + bracket + arguments)])


RULE = Rule(
    name="uninitialised-tensor",
    summary="Memory from `torch.empty` or `torch.Tensor(n)` that is read before it is written.",
    explanation="""
    Fresh memory is usually zeros and sometimes NaN, so the failure comes and goes, and can vanish when you add a
    print. A parameter counts as initialised if `nn.init`, `reset_parameters`, a loop over `parameters()` or any
    other code in the file writes to it.
    """,
    advice="Initialise it with `nn.init`, or allocate it with `torch.zeros`.",
    bad="""
    def f(x):
        padded = torch.empty(len(x) + 1)
        padded[1:] = x
        return padded.sum()

    ARGS = (torch.ones(3),)
    """,
    good="""
    def f(x):
        padded = torch.zeros(len(x) + 1)
        padded[1:] = x
        return padded.sum()
    """,
    operations=(Op.empty, Op.empty_like, Op.new_empty),
    check=check,
    repairs=repairs,
    live=Claim(Fit.EARLIER, lambda incident: incident.source == "uninitialised"),
)
