"""Ranges and events through operations that make, move or cast elements without computing on them."""

from __future__ import annotations

import math
from dataclasses import replace
from math import inf
from typing import TYPE_CHECKING

from numlint.analysis import comparisons, counting, pointwise, reductions, stock_values, tables
from numlint.analysis.relations import family, picks_by_content
from numlint.analysis.values import NOTHING_SELECTED, Kind, Origin, Point, Value, Why, event, pruned
from numlint.ir.hints import Hint, Role
from numlint.ir.kinds import (
    Apply,
    Bounds,
    Builtin,
    Const,
    Element,
    Finfo,
    GetItem,
    Input,
    Items,
    Name,
    Py,
)
from numlint.ir.node import Node
from numlint.ops.dtypes import DTYPES, FLOATS, INTEGERS, NARROW_INTEGERS, WHOLE, rounded
from numlint.ops.operation import Family
from numlint.ops.table import DROPOUTS, FILLED, RANDOM, WITH_POSITIONS, Op

if TYPE_CHECKING:
    from numlint.analysis.ranges import Ranges, Transfer


def _like(ranges: Ranges, node: Node, source: Value) -> Value:
    value = ranges.result(node, [source])
    value.low, value.high, value.form = source.low, source.high, source.form
    value.points = tuple(point.moved(node) for point in source.points)
    return value


def _view(ranges: Ranges, node: Apply) -> Value:
    source = ranges.of(node.raw[0])
    value = _like(ranges, node, source)
    if node.op in (Op.unique, Op.unique_consecutive) and node.named.keys() & {"return_counts", "return_inverse"}:
        value.low, value.high, value.points = -inf, inf, ()
    elif node.op in (Op.gather, Op.index_select):
        is_chosen = (index := node.get("index")) is not None and picks_by_content(node[0], index)
        value.points = tuple(point for point in value.points if not is_unused_count(point) and not is_chosen)
    elif node.op.takes_part or node.op in (Op.flip, Op.roll, Op.sort):
        value.points = tables.without_ends(value.points)
    if node.op is Op.detach:
        value.has_gradient = False
    elif node.op is Op.requires_grad:
        value.has_gradient = value.dtype in FLOATS
    elif node.op in DROPOUTS:
        _drop_out(node, value)
    elif node.op is Op.interpolate:
        _overshoot(node, value)
    elif node.op is Op.diag:
        value.low, value.high = min(value.low, 0), max(value.high, 0)
        if _is_vector(node[0]):
            value.points = pruned([*value.points, _off_the_diagonal(node)])
            return value
    if node.op in (Op.diag, Op.diagonal) and source.origin is not Origin.FIXED:
        # A diagonal is special: a matrix's own entries can vanish where its diagonal does not.
        value.points = tuple(p for p in value.points if not (p.cause and p.cause.why in (Why.EMPTY, Why.SATURATED)))
    return value


def _drop_out(node: Node, value: Value) -> None:
    if node.option("p", 0.5) == 0 or node.option("training", True) is False:
        return
    # Weights that are normalised afterwards are few enough to be dropped all at once. A layer's features are not.
    dropped = event(node, 0.0, Why.ZERO, "is 0 where it drops an element", partial=value.low < 0 or value.high > 1)
    value.points = pruned([*value.points, dropped])
    value.low, value.high, value.form = -inf if value.low < 0 else 0, inf, ""


def _overshoot(node: Node, value: Value) -> None:
    """A cubic kernel has negative weights, so the result leaves its input's range, by less than the range's width."""
    mode, width = node.option("mode", "nearest"), value.high - value.low
    if mode in ("bicubic", "lanczos") and value.origin is not Origin.FIXED and 0 <= value.low < width / 10 < inf:
        below = event(node, value.low - width / 10, Why.SIGNED, "overshoots to below 0 at an edge", partial=True)
        value.points = pruned([below, *value.points])
    if mode in ("bicubic", "lanczos", ...):
        value.low, value.high = value.low - width, value.high + width
    if not str(mode).startswith("nearest"):
        pointwise.set_range(value, [value.low, value.high], 64)  # a cubic kernel rounds in 16 products


def _is_vector(node: Node) -> bool:
    """Whether what `diag` is given is plainly a vector, of which it makes a matrix."""
    while family(node) in (Family.POINTWISE, Family.EVEN, Family.POWER, Family.BOUND, Family.CAST) and node.raw:
        node = node[0]
    if node.op in (Op.view, Op.reshape, Op.flatten):
        return [size.literal() for size in node.args[1:]] == ([] if node.op is Op.flatten else [-1])
    return (
        family(node) in (Family.SUM, Family.MEAN, Family.NORM)
        and node.op is not Op.cumsum
        and node.get("keepdim") is None
    )


def _off_the_diagonal(node: Node) -> Point:
    return event(node, 0.0, Why.ZERO, "is 0 off the diagonal", partial=True)


def is_mask(ranges: Ranges, index: Node) -> bool:
    value = ranges.of(index)
    return value.dtype == "bool" or (index.settled().role is Role.MASK and value.high == 1)


def element_of(ranges: Ranges, node: Node, container: Node) -> Value:
    """One element of a tensor or a list. Of an unknown tuple, the name it is given says more than the tuple's."""
    source = ranges.of(container)
    if container.op in (Op.shape, Op.size):
        return source
    if source.low > source.high:
        return Value()  # of a list that starts empty, and that a loop has filled meanwhile
    if source.kind in (Kind.NUMBER, Kind.FOREIGN) and not isinstance(container, Input):
        return source
    if (assumed := ranges.assumptions.part(ranges, node, container)) is not None:
        return assumed
    return replace(source, points=tuple(point.moved(node) for point in source.points))


def _is_a_walker(iterable: Node | None, function: Py) -> bool:
    return isinstance(iterable, Builtin) and iterable.function is function


def _walked_by(variable: Node) -> Node | None:
    """The iterable whose items a loop's variable takes, looking into `zip` and `enumerate`; None for any other node."""
    if isinstance(variable, Element):
        return variable.iterable.settled()
    if not isinstance(variable, GetItem) or not isinstance(variable[1], Const):
        return None
    walker, position = _walked_by(variable[0]), variable[1].literal()
    if walker is None or not isinstance(position, int):
        return None
    if _is_a_walker(walker, Py.ZIP):
        return walker[position] if 0 <= position < len(walker.raw) else None
    return walker[0] if _is_a_walker(walker, Py.ENUMERATE) and position else None


def is_positions(node: Node) -> bool:
    """Whether it is the indices that `max`, `sort` or their like give beside the values."""
    return isinstance(node, GetItem) and node[0].op in WITH_POSITIONS and node[1].literal() == 1


def getitem(ranges: Ranges, node: Node) -> Value:
    container, index = node[0], node[1]
    if (walked := _walked_by(node)) is not None:
        return element_of(ranges, node, walked)
    if _is_a_walker(_walked_by(container), Py.ENUMERATE) and index.literal() == 0:
        return stock_values.number(node, stock_values.TYPICAL_SIZE, 0)
    if container.op in (Op.var_mean, Op.std_mean) and index.literal() == 0:
        return reductions.spread(ranges, container)
    if is_positions(node):
        return Value(0, inf, (), Kind.TENSOR, "int64", ranges.of(container).origin)
    if container.op is Op.eigh and index.literal() == 1:
        return replace(ranges.of(container), points=())
    if container.op in (Op.shape, Op.size) and index.literal() != 0:
        return stock_values.number(node, stock_values.TYPICAL_SIZE, 0)
    value = element_of(ranges, node, container)
    value = replace(value, points=tuple(point for point in value.points if tables.survives(point, index)))
    for part in index.args if isinstance(index, Items) else [index]:
        if isinstance(part, (Const, Bounds, Name)):
            continue
        if ranges.of(part).origin is Origin.FIXED and not is_mask(ranges, part):
            value = replace(value, points=tables.without_ends(value.points))  # which entries it picks is not followed
        if value.points and picks_by_content(container, part):
            value = replace(value, points=())
        if is_mask(ranges, part):
            kept = tuple(point for point in value.points if not ranges.excludes(part, True, point))
            value = replace(
                value,
                points=kept,
                empty=stock_values.emptiness(node, ranges.of(part)),
                kind=max(value.kind, ranges.of(part).kind),
            )
        elif (empty := ranges.of(part).empty) is not None:
            kept = tuple(point for point in value.points if not _selected_against(ranges, part, point))
            value = replace(value, points=kept, empty=empty.moved(node).because(Why.EMPTY, NOTHING_SELECTED))
        elif ranges.of(part).kind is not Kind.NUMBER:
            value = replace(value, points=tuple(p for p in value.points if not is_unused_count(p)))
    return _narrowed_by(ranges, value, container, index)


def _narrowed_by(ranges: Ranges, value: Value, container: Node, mask: Node) -> Value:
    """The value of `container[mask]`, within the bounds that the mask sets on the container itself."""
    low, high = value.low, value.high
    for is_floor, limit in comparisons.bounds_set_by(ranges, mask, container):
        limits = (limit, rounded(limit, "float32"), rounded(limit, value.dtype))
        low, high = (max(low, min(limits)), high) if is_floor else (low, min(high, max(limits)))
    if low > high or (low, high) == (value.low, value.high):
        return value
    return replace(value, low=low, high=high, points=tuple(p for p in value.points if low <= p.value <= high))


def _selected_against(ranges: Ranges, indices: Node, point: Point) -> bool:
    while indices.op not in (Op.nonzero, Op.argwhere) and indices.raw:
        indices = indices[0]
    return bool(indices.raw) and ranges.excludes(indices[0], True, point)


def is_unused_count(point: Point) -> bool:
    """The zero count of an index that never occurs. Gathering by the counted indices never reads it."""
    return point.cause is not None and point.cause.node.op in (Op.scatter_add, Op.index_add, Op.bincount)


def _selection(ranges: Ranges, node: Apply) -> Value:
    value, mask = _like(ranges, node, ranges.of(node.raw[0])), node.get("mask")
    if mask is not None:
        value.points = tuple(point for point in value.points if not ranges.excludes(mask, True, point))
        value.empty = stock_values.emptiness(node, ranges.of(mask))
    return value


def _join(ranges: Ranges, node: Apply) -> Value:
    listing = node[0]
    value = _like(ranges, node, ranges.of(listing))
    if isinstance(listing, Items) and len(listing.raw) > 1:
        parts = [ranges.of(part) for part in listing.raw]
        value.points = _side_by_side(node, value, parts)
        value.empty = value.empty if all(part.empty for part in parts) else None
        added = _added_ends(node, value, parts[0].constant, parts[-1].constant) if node.op is Op.cat else []
        value.points = pruned([*tables.without_ends(value.points), *added])
    else:
        if value.empty and counting.is_of_a_list(value.empty):
            value.empty = None  # joining no tensors raises
        # What a helper returns side by side, such as hits and misses, does not all vanish for one reason.
        value.points = tuple(p.moved(node, partial=True) if _is_one_of_several(p) else p for p in value.points)
    value.form = value.form if value.form != "unit" else ""
    return value


def _side_by_side(node: Node, whole: Value, parts: list[Value]) -> tuple[Point, ...]:
    """The points of a tensor that is made of `parts`. One fills it only if every part can take that value."""
    everywhere = set.intersection(*({p.value for p in part.points if not p.partial} for part in parts))
    return tuple(p.moved(node, partial=p.partial or p.value not in everywhere) for p in whole.points)


def _added_ends(node: Node, table: Value, first: float | None, last: float | None) -> list[Point]:
    """The constants that are put before and after a table. Beside data, only a 1 starts one: a 0 is padding."""
    ends = ((tables.FIRST, first), (tables.LAST, last))
    is_fixed = table.origin is Origin.FIXED
    return [tables.entry(node, end, fill) for end, fill in ends if fill == 1 or (fill == 0 and is_fixed)]


def _is_one_of_several(point: Point) -> bool:
    return any(isinstance(step.node, Items) and step.node.is_tuple and len(step.node.raw) > 2 for step in point.trail())


def _padding(ranges: Ranges, node: Apply) -> Value:
    source = ranges.of(node.raw[0])
    value = _like(ranges, node, source)
    filler = node.get("value") if node.op in (Op.pad, Op.fill_diagonal, Op.index_fill) else None
    fill = ranges.of(filler) if filler else stock_values.number(node, 0.0, 0.0, 0.0)
    value.low, value.high = (
        min(value.low, rounded(fill.low, value.dtype)),
        max(value.high, rounded(fill.high, value.dtype)),
    )
    points = [
        p.moved(node, partial=p.value != fill.constant or (p.partial and node.op is not Op.fill_diagonal))
        for p in tables.without_ends(source.points)
    ]
    if node.op is Op.pad and node.option("mode", "constant") != "constant":
        points = list(value.points)
    elif fill.constant and node.op is Op.fill_diagonal:
        points = [point for point in points if point.value != 0]
    elif node.op is Op.diag_embed:
        points.append(_off_the_diagonal(node))
    elif node.op is Op.pad and isinstance(widths := node.get("pad"), Items) and len(widths.raw) == 2:
        points += _added_ends(node, value, *(fill.constant if width.literal() else None for width in widths.args))
    value.points, value.empty = pruned(points), None
    return value


def _overwrite(ranges: Ranges, node: Apply) -> Value:
    filler = node.get("value") if node.op is not Op.zero else None
    source = ranges.of(filler) if filler else stock_values.number(node, 0.0, 0.0, 0.0)
    return _converted(ranges, node, source, ranges.of(node.raw[0]).dtype)


def _converted(ranges: Ranges, node: Node, source: Value, dtype: str | None) -> Value:
    value = _like(ranges, node, source)
    value.dtype, value.kind = dtype or ranges.dtype, Kind.TENSOR
    value.has_gradient = value.has_gradient and value.dtype in FLOATS
    if value.dtype == "bool":
        value.low, value.high = 0, 1
        value.points = pruned(point.moved(node, float(bool(point.value))) for point in source.points)
    elif value.dtype in INTEGERS and source.dtype not in WHOLE:
        value.low, value.high = (
            float(math.trunc(end)) if math.isfinite(end) else end for end in (source.low, source.high)
        )
        value.points = tuple(point for point in value.points if point.value.is_integer() or not point.events)
        brightest = NARROW_INTEGERS["uint8"][1]
        if value.dtype == "uint8" and value.origin is Origin.DATA and value.high >= brightest:
            value.points += (event(node, brightest),)
    else:
        value.low, value.high = rounded(source.low, value.dtype), rounded(source.high, value.dtype)
        if value.dtype in FLOATS and not FLOATS[value.dtype].has_infinity:
            largest = FLOATS[value.dtype].max
            value.low, value.high = min(value.low, largest), max(value.high, -largest)
        converted = [(point, point.moved(node, rounded(point.value, value.dtype))) for point in source.points]
        value.points = pruned(new for old, new in converted if math.isfinite(new.value) == math.isfinite(old.value))
    return value


def _cast(ranges: Ranges, node: Apply) -> Value:
    given = node[1] if node.op is Op.new_tensor and len(node.raw) > 1 else node[0]
    source = ranges.of(given)
    if node.op in (Op.item, Op.tolist):
        return replace(source, kind=Kind.NUMBER, dtype=None, has_gradient=False)
    dtype = DTYPES.get(node.op.name) or ranges.dtype_named_by(node.named.get("dtype"))
    if node.op in (Op.to, Op.type, Op.type_as) and dtype is None:
        for argument in node.args[1:]:
            is_tensor = node.op is Op.type_as or ranges.of(argument).kind is Kind.TENSOR
            dtype = dtype or (ranges.of(argument).dtype if is_tensor else ranges.dtype_named_by(argument))
        if dtype is None and (
            "dtype" in node.named or any(argument.suggests(Hint.DTYPE) for argument in node.args[1:])
        ):
            dtype = ranges.dtype
    if node.op is Op.new_tensor:
        dtype = dtype or ranges.of(node.raw[0]).dtype
    value = _converted(ranges, node, source, dtype or source.dtype or "float32")
    if node.op in (Op.tensor, Op.new_tensor):
        value.has_gradient = False
    if isinstance(given, Items) and len(given.raw) > 1 and value.origin is not Origin.FIXED:
        value.points = _side_by_side(node, value, [ranges.of(item) for item in given.raw])
    value.is_scalar = source.is_scalar or (source.kind is Kind.NUMBER and isinstance(given, (Const, Input, Finfo)))
    if source.kind is Kind.FOREIGN:
        value.origin = Origin.OPAQUE
    return value


def _size(ranges: Ranges, node: Apply) -> Value:
    is_length = node.op in (Op.shape, Op.len, Op.numel) or (node.op is Op.size and node.option("dim", 0) == 0)
    value = stock_values.size(node, node[0]) if is_length else stock_values.number(node, stock_values.TYPICAL_SIZE, 0)
    if is_length and (empty := ranges.of(node.raw[0]).empty) is not None:
        value.points += (empty.moved(node, 0.0).because(Why.EMPTY, "is 0 when nothing is selected"),)
    return value


def _creation(ranges: Ranges, node: Apply) -> Value:
    like = node.get("like")
    value = ranges.result(node, [])
    given = ranges.dtype_named_by(node.named.get("dtype"))
    value.dtype = given or (like and ranges.of(like).dtype) or ("int64" if value.dtype == "int64" else "float32")
    value.kind = Kind.TENSOR
    if node.op in RANDOM and ranges.assumptions.admits_rare_events:
        value.origin = Origin.OPAQUE  # a random mask can come out empty
    if node.op in FILLED and (fill := node.get("fill_value")) is not None:
        return replace(_converted(ranges, node, ranges.of(fill), value.dtype), has_gradient=False)
    if value.constant is not None:
        value.points = (Point(float(value.low), node),)
    elif node.op in (Op.randn, Op.randn_like) and "requires_grad" in node.named:
        value.origin, value.has_gradient = Origin.LEARNED, True
    elif node.op is Op.randint and len(node.raw) in (2, 3) and not node.named.keys() & {"low", "high", "size"}:
        value.low, value.high = ranges.of(node[0]).low if len(node.raw) == 3 else 0, ranges.of(node.raw[-2]).high
    elif node.op in (Op.rand, Op.rand_like):
        value.points = (event(node, 0.0, Why.PROBABILITY, "can draw exactly 0", partial=True),)
    return value


def _progression(ranges: Ranges, node: Apply) -> Value:
    ends = [ranges.of(end) for end in (*node.raw, node.named.get("end")) if end is not None][:2]
    is_from_zero = node.op is Op.arange and len(ends) == 1
    value = ranges.result(node, [])
    if node.op is Op.range:
        return stock_values.number(node, stock_values.TYPICAL_SIZE, 0 if len(node.raw) == 1 else -inf)
    value.dtype = ranges.dtype_named_by(node.named.get("dtype")) or ("float32" if node.op is Op.linspace else "int64")
    if is_from_zero:
        value.low = 0
    elif len(ends) == 2 and all(end.low >= 0 for end in ends):
        value.low = rounded(min(end.low for end in ends), value.dtype)
    if node.op is Op.linspace and len(ends) == 2 and all(end.constant is not None for end in ends):
        pointwise.set_range(value, [end.low for end in ends])
    first = 0.0 if is_from_zero else ends[0].constant if ends else None
    last = ends[1].constant if node.op is Op.linspace and len(ends) == 2 else None
    if node.op in (Op.arange, Op.linspace):
        known = ((tables.FIRST, first), (tables.LAST, last))
        value.points = tuple(tables.entry(node, end, rounded(at, value.dtype)) for end, at in known if at is not None)
    return value


FAMILIES: dict[Family, Transfer] = {
    Family.VIEW: _view,
    Family.SELECTION: _selection,
    Family.JOIN: _join,
    Family.PADDING: _padding,
    Family.OVERWRITE: _overwrite,
    Family.CAST: _cast,
    Family.SIZE: _size,
    Family.CREATION: _creation,
    Family.PROGRESSION: _progression,
}
