"""The few relations between two operands that ranges alone cannot see."""

from __future__ import annotations

import re
from collections.abc import Iterator

from numlint.evidence.roles import words_of
from numlint.ir.graph import Node, upstream
from numlint.ops.table import OPERATIONS

_MAXIMA = frozenset({"max", "amax", "logsumexp", "topk", "kthvalue", "maximum"})
_MINIMA = frozenset({"min", "amin", "aminmax"})
_SEARCHES = frozenset({"argmax", "multinomial", "bucketize", "searchsorted", "nonzero"})
_ORDER_STATISTICS = _MAXIMA | _MINIMA | {"sort", "median", "quantile", "mean", "argmax", "unique", "cumsum"}


def family(node: Node) -> str:
    return OPERATIONS[node.op].family if node.op in OPERATIONS else node.op


def views(node: Node, *also: str) -> Iterator[Node]:
    """`node`, then each tensor that it is only a rearrangement, part or cast of."""
    while True:
        node = node.settled()
        yield node
        if family(node) not in ("view", "cast", "getitem", "checked", "after", *also) or not node.raw:
            return
        node = node.raw[0]


def base(node: Node, *also: str) -> Node:
    return list(views(node, *also))[-1]


def _extreme(node: Node) -> str:
    for step in views(node, "bound", "choice", "repair"):
        words = [*words_of(step.label), *words_of(step.data if step.op == "unknown" and step.data else "")]
        if step.op == "getitem" and step[0].op == "aminmax":
            return "max" if step[1].literal() == 1 else "min"
        if step.op in _MAXIMA or {"max", "maxes", "maximum", "amax", "lse", "logsumexp"} & set(words):
            return "max"
        if step.op in _MINIMA or {"min", "mins", "minimum"} & set(words):
            return "min"
        if step.op == "mean":
            return "mean"
    return ""


def shift(difference: Node) -> str:
    """What is subtracted: the "max", "min" or "mean"; a minimum from a maximum ("range"); or an overlap ("union")."""
    right = difference.get("other")
    if right is None or right.op == "const":
        return ""
    found = _extreme(right)
    if (
        base(right).op == "maximum"
        and "max" not in right.label
        and not any(base(side) is base(difference[0]) for side in base(right).args)
    ):
        return ""  # the larger of two other tensors, as in the overlap of two boxes
    if found == "min" and _extreme(difference[0]) == "max":
        return "range"
    if found == "min" and base(right).op not in _MINIMA:
        return ""
    return found or ("union" if difference[0].op == "add" else "")


def _reduction_behind(node: Node) -> tuple[Node, bool]:
    """`x.max(-1)` in `x.max(-1).values.unsqueeze(-1)`, and whether the result lines up with the axes of `x`."""
    restored = []
    while node.op in ("detach", "unsqueeze") or (node.op == "getitem" and node[0].op in ("max", "min")):
        if node.op == "getitem" and node[1].literal() != 0:
            return node, False
        if node.op == "unsqueeze":
            restored.append(node.option("dim", None))
        node = node[0]
    if node.op not in ("max", "amax", "min", "amin"):
        return node, False
    dim = node.option("dim", None)
    if restored:
        return node, dim is not ... and restored == [dim] and node.option("keepdim", False) is False
    return node, dim in (None, 0) or node.option("keepdim", False) is True


def sign_of_shift(difference: Node) -> int:
    """-1 for `x - x.max()`, 1 for `x - x.min()` and `x.max() - x.min()`, and 0 where no sign is certain."""
    extreme, lines_up = _reduction_behind(difference.operands[-1])
    if not lines_up:
        return 0
    values, is_minimum = extreme[0].identity(), extreme.op in _MINIMA
    if difference[0].identity() == values:
        return 1 if is_minimum else -1
    top, lines_up = _reduction_behind(difference[0])
    return int(is_minimum and lines_up and top.op in _MAXIMA and top[0].identity() == values)


def takes_mean(loss: Node) -> bool:
    """Whether a loss function averages, going by `reduction` and by the two older options that overrule it."""
    size_average, reduce = loss.option("size_average", None), loss.option("reduce", None)
    if size_average is None and reduce is None:
        return bool(loss.option("reduction", "mean") == "mean")
    return size_average in (None, True) and reduce in (None, True)


def normaliser(quotient: Node) -> str | None:
    """ "norm" for x / |x| and "sum" for x / sum(x), with or without a floor on the divisor."""
    divisor = quotient.get("other")
    if divisor is None:
        return None
    divisor = base(divisor, "bound")
    if divisor.op == "add" and divisor[1].op in ("const", "input", "finfo"):
        divisor = base(divisor[0])
    whole = {"norm": "norm", "vector_norm": "norm", "sqrt": "norm", "sum": "sum"}.get(divisor.op)
    if whole is None:
        return None
    inner = base(divisor[0], "sum", "even", "power") if divisor.op == "sqrt" else base(divisor[0])
    return whole if inner.identity() == base(quotient[0]).identity() else None


def is_weighted_square(product: Node) -> bool:
    """`w * x * x`."""
    first, second = product.args
    return any(
        a.op == "mul" and b.identity() in map(Node.identity, a.args) for a, b in ((first, second), (second, first))
    )


def is_outer_square(product: Node) -> bool:
    """`x[:, None, :] * x[:, :, None]`."""
    if (
        product.op not in ("mul", "logical_and")
        or len(product.raw) != 2
        or any(side.op not in ("getitem", "unsqueeze") for side in product.args)
    ):
        return False
    first, second = product.args
    gains_axis = all(side.op == "unsqueeze" or any(part.is_none for part in side[1].args) for side in product.args)
    return gains_axis and first.identity() != second.identity() and base(first).identity() == base(second).identity()


def counts_the_rest(difference: Node) -> bool:
    """`len(x) - mask.sum()`."""
    total, counted = base(difference[0]), base(difference.operands[-1])
    return family(total) == "size" and counted.op == "sum" and family(base(counted[0])) in ("comparison", "logic")


def is_cosine(quotient: Node) -> bool:
    """An inner product over the product of two norms."""
    parts = upstream(*quotient.args[1:], stop=lambda node: family(node) not in ("arithmetic", "view", "bound"), most=10)
    return family(base(quotient[0])) in ("sum", "contraction") and sum(family(part) == "norm" for part in parts) == 2


def is_extent(difference: Node) -> bool:
    """One fixed part of a tensor minus another: the side of a box, or the step between neighbours."""
    parts = difference.args
    is_sliced = all(
        part.op == "gather" or (part.op == "getitem" and part[1].op in ("sequence", "slice", "const")) for part in parts
    )
    return len(parts) == 2 and is_sliced and base(parts[0]).op == "input" and base(parts[0]) is base(parts[1])


def is_enclosing_extent(difference: Node) -> bool:
    """The larger of two upper corners minus the smaller of two lower ones: at least the side of either box."""
    difference = next((step for step in upstream(difference, most=12) if step.op == "sub"), difference)
    return difference.op == "sub" and [base(side).op for side in difference.args] == ["maximum", "minimum"]


def are_given_limits(difference: Node) -> bool:
    """`max_y - min_y`, where only the names say so: the ends of a chosen interval, not the range of any data."""
    return not any(
        step.op in _MAXIMA | _MINIMA
        or (step.op == "unknown" and re.search("max|min", step.data or ""))
        or (step.op == "input" and step.data.origin == "state")
        for step in upstream(*difference.args, stop=lambda step: step.op == "unknown", most=24)
    )


def straight_through(total: Node) -> Node | None:
    """`y` in `x + (y - x).detach()`, which has its value and the gradient of `x`."""
    if total.op != "add" or len(total.raw) != 2 or total[1].op != "detach" or (change := total[1][0]).op != "sub":
        return None
    return change[0] if change.operands[-1].identity() == total[0].identity() else None


def factor(term: Node, depth: int = 6) -> float:
    """The product of the numbers by which a term is scaled, in its last few operations."""
    if isinstance(number := term.literal(), int | float):
        return number
    if depth and term.op == "mul" and len(term.raw) == 2:
        return factor(term[0], depth - 1) * factor(term[1], depth - 1)
    if depth and (term.op == "neg" or family(term) in ("view", "cast", "sum")):
        return factor(term[0], depth - 1) * (-1 if term.op == "neg" else 1)
    return 1.0


def has_negative_term(total: Node) -> bool:
    return any(factor(term) < 0 for term in total.args)


def picks_by_content(container: Node, index: Node) -> bool:
    """Whether the positions were found by searching the tensor's own values, or those that it comes from."""
    searches = [
        step for step in upstream(index, stop=lambda step: step.op in _SEARCHES, most=14) if step.op in _SEARCHES
    ]
    if not searches:
        return False
    behind = upstream(container, stop=lambda step: step.op == "unknown", most=20)
    sources = {step.identity() for step in behind if step.op != "const"}
    return any(base(side, "comparison").identity() in sources for search in searches for side in search.args)


def is_step_of_running_total(difference: Node) -> bool:
    sources = {base(side) for side in difference.args if side.op == "getitem"}
    return len(sources) == 1 == len({side.op for side in difference.args}) and any(
        step.op == "cumsum" for step in upstream(*sources, most=24)
    )


def can_be_one(size: Node) -> bool:
    """The length of a batch, or a width or height that the caller chooses."""
    if size.op == "input":
        return size.is_argument and size.label in ("width", "height")
    if size.op == "getitem":
        return (
            size[0].op in ("shape", "size") and size[1].literal() == 0 and base(size[0][0], "arithmetic").op == "input"
        )
    is_length = size.op == "len" or (size.op == "size" and size.option("dim", None) == 0)
    return is_length and base(size[0], "arithmetic").op == "input"


def is_position_test(comparison: Node) -> bool:
    """`arange(n) < lengths`: what it selects is decided by the lengths alone."""
    return any(base(operand).op == "arange" for operand in comparison.operands)


def always_matches_somewhere(comparison: Node) -> bool:
    """A tensor compared with itself, with its own maximum, or with one of its own unique values."""
    operands = comparison.operands
    near = upstream(*operands, stop=lambda node: family(node) not in ("arithmetic", "view", "even"), most=8)
    if any(node.op == "sub" and "max" in (shift(node), _extreme(node[0])) for node in near):
        return True
    if len(operands) != 2 or any(operand.op == "const" for operand in operands):
        return False
    for own, other in (operands, operands[::-1]):
        if base(own).identity() == base(other).identity():
            return True
        sources = upstream(other, stop=lambda node: node.op in ("input", "unknown", "layer"), most=12)
        is_statistic = any(node.op in _ORDER_STATISTICS for node in sources)
        if is_statistic and any(base(node).identity() == base(own).identity() for node in sources):
            return True
    return False
