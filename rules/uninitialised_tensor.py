import math
import re
from collections.abc import Iterator

from numlint.rule import (
    CHANGED,
    WHOLE,
    Bounds,
    Carried,
    Const,
    Editor,
    Element,
    Exit,
    Facts,
    Family,
    Fix,
    Hazard,
    Hit,
    Items,
    LayerCall,
    Name,
    Node,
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
_WALKS_PARAMETERS = re.compile(
    r"for \w+(, \w+)? in [\w.]+\.(named_)?parameters\(.*\n(?:.*\n){0,6}?.*(init\w*\.|[a-z]_\()"
)


def _is_initialised_by_name(parameter: Node) -> bool:
    """Whether anything in the file, such as an owner's `_init_weights`, writes to an attribute of this name."""
    text, name = parameter.site.definition.file.text, re.escape(parameter.label)
    writes = (
        rf"\.{name}(\.data)?(\[.*\])?\.\w+_\(",
        rf"\.{name}(\.data|\[.*\]) *=",
        rf"(_|init\w*|glorot|zeros|ones|uniform|normal|constant|reset\w*)\(\s*[\w.\[\]]*\.{name}\b",
        rf"[\"']{name}[\"']\s*[,:\])]",
    )
    is_reassigned = len(re.findall(rf"self\.{name} = ", text)) > 1
    # A pretrained model's weights are loaded, or initialised by its base class.
    is_loaded = "from_pretrained" in text or "PreTrained" in text
    return is_reassigned or is_loaded or any(re.search(pattern, text) for pattern in (*writes, _WALKS_PARAMETERS))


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
        if len(following) != 1 or (isinstance(following[0], Parameter) and _is_initialised_by_name(following[0])):
            return None
        current = following[0]
        stores += [current] * (isinstance(current, Store))


def check(facts: Facts, node: Node) -> Hit | None:
    sizes = [size for operand in node.args for size in (operand.args if isinstance(operand, Items) else [operand])]
    is_attribute = any(isinstance(user, Sink) and user.way is Exit.STORED for user in onward(node))
    if (
        any(size.literal() == 0 for size in sizes)
        or facts.of(node).dtype in WHOLE
        or (is_attribute and _is_initialised_by_name(node))
        or _reader(facts, node) is None
    ):
        return None
    point = event(node, math.nan, Why.UNINITIALISED, "holds whatever was in that memory")
    assert point.cause is not None
    hazard = Hazard(node, node, point, point.cause, "value")
    return Hit(hazard, explain(facts, hazard, "it can be NaN when it is read before being written"))


def repairs(editor: Editor) -> Iterator[Fix | None]:
    call = editor.text(editor.node)
    zeros = re.sub(r"\b(new_)?empty(_like)?\(|\b(?:Float)?Tensor\(", r"\1zeros\2(", call, count=1)
    yield editor.fix("start from zeros", [editor.replace(editor.node, zeros)]) if zeros != call else None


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
    trigger=r"(?:empty(?:_like)?\((?![0)]|\(0)|Tensor\((?!\[))(?!.*\)\.\w+_\()",
    keywords=("empty", "Tensor("),
    requires=("empty", "Tensor("),
)
