"""Values whose origin is out of view, judged by the author's own hints: names, annotations and defaults."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import lru_cache
from math import inf
from typing import TYPE_CHECKING

from numlint.analysis.relations import base
from numlint.analysis.values import Kind, Origin, Point, Value, Why, event
from numlint.evidence.roles import LEGAL_MAGNITUDE, Role, role_of, words_of
from numlint.ir.kinds import CHANGED, Input, Object
from numlint.ir.node import Node
from numlint.ops.dtypes import FLOATS

if TYPE_CHECKING:
    from numlint.analysis.ranges import Ranges
    from numlint.lower.syntax import Definition

# Stand-ins for numbers that the source does not show. They are chosen to be harmless.
TYPICAL_SETTING, TYPICAL_SIZE, TYPICAL_EPSILON = 0.37, 8.0, 0.01

_FOREIGN = re.compile(r"ndarray|NDArray|\bnp\.|numpy|Path|\bstr\b|DataFrame|Series|Image\b")
_NUMBER = re.compile(r"(Optional\[|Union\[|None|int|float|bool|[\s|,\]])+")
_FOREIGN_LIBRARIES = ("numpy.", "pathlib.", "os.", "scipy.", "pandas.", "PIL.", "cv2.", "jax.", "tensorflow.", "mlx.")
_FOREIGN_METHODS = ("numpy", "astype", "str", "resolve", "joinpath", "format", "join")
_SIZE = re.compile(
    r"(^|_)(dims?|size|heads|channels|(in|out|hidden)_features|width|height|len|length|rank|steps|groups|[bhwcdnk])$|^(num|n|d)_"
)
_SETTING = re.compile(r"(^|_)(temperature|temp|tau|gamma|lr|margin|thr|thresh|threshold|momentum|factor|rate|coef)$")
_PADDING_MASK = re.compile(r"(attention|attn|pad|padding|pixel|token)_mask")
_RAW_INPUT = re.compile(r"(input|pixel|past)_(values|features)|contingency")
_RECORDED = re.compile(r"wav|audio|frames|reward|advantage|^adv$")  # differentiated only on the way to a loss
_SCALE = re.compile(
    r"sigma|ratio|range|radius|scale|kernel|homography|quat|^[A-Z](_mat)?$|(^|_)th$|(^|_)(alpha|beta)(s|$)"
    r"|lambda|snr|timestep|_size$|shape$|stride|offset|affine|grid|^win(dow)?$"
)
_TOTAL = re.compile(r"\w_(count|degree)$|^(num|n)_samples$")
_ROTATING = re.compile(r"rot|euler|quat|so3|angle", re.IGNORECASE)
_SPREAD_WORDS = frozenset({"std", "stddev", "var", "variance", "norm"})
_GUARD_WORDS = frozenset({"clamp", "clamped", "safe", "sanitize", "stabilize"})
_DENSE_WORDS = frozenset(
    "emb embs embed embeds embedding embeddings hidden query key q k weight latent latents z "
    "anchor anchors proposals priors noise uncond direction directions".split()
)
TARGET_WORDS = frozenset("target targets tgt gt true truth label labels ref reference teacher old grad".split())
PREDICTION_WORDS = frozenset("pred preds prediction predictions predicted output outputs input inputs".split())


def is_size_name(name: str) -> bool:
    return _SIZE.search(name.lower()) is not None


def is_scale_name(name: str) -> bool:
    return _SCALE.search(name) is not None


def _is_running(node: Node) -> bool:
    owner = node.owner if isinstance(node, Input) else None
    return owner is not None and "running" in owner.label + node.label


def number(node: Node, typical: float, low: float = -inf, high: float = inf) -> Value:
    return Value(low, high, (Point(typical, node),), Kind.NUMBER)


def size(node: Node, tensor: Node) -> Value:
    """Being 1 is one event however the size is read, so that `len(x) > 1` guards `x.shape[0] - 1`."""
    source = node.graph.number(("size", base(tensor).identity()))
    return Value(0, inf, (Point(TYPICAL_SIZE, node), Point(1.0, node, frozenset({(source, 1.0)}))), Kind.NUMBER)


def cosine_points(node: Node, dtype: str | None) -> list[Point]:
    beyond = 1 + FLOATS.get(dtype or "", FLOATS["float32"]).eps
    return [
        event(node, 1.0, Why.ALIGNED, "is 1 for aligned inputs"),
        event(node, -1.0, Why.SIGNED, "is -1 for opposite inputs"),
        event(node, beyond, Why.ROUNDING, "can round to just above 1"),
    ]


def unbounded_points(node: Node, text: str) -> list[Point]:
    return [event(node, sign * LEGAL_MAGNITUDE, Why.UNBOUNDED, text) for sign in (1, -1)]


def probability_points(node: Node) -> list[Point]:
    return [event(node, edge, Why.PROBABILITY, f"can be exactly {edge:g}", partial=True) for edge in (0.0, 1.0)]


def by_role(node: Node, role: Role, known: Value) -> Value:
    """`known`, with the range and the events that the role implies."""
    low, high, points = -inf, inf, list(known.points)
    trained = known.has_gradient
    match role:
        case Role.EPSILON:
            return number(node, TYPICAL_EPSILON, 0)
        case Role.MASK:
            low, high, trained = 0, 1, False
            points = [event(node, 0.0, Why.EMPTY, "can be all 0"), event(node, 1.0, Why.EMPTY, "can be all 1")]
            points *= "causal" not in node.label  # which keeps its diagonal
        case Role.COUNT:
            low, trained = 0, False
            # One total is a Python number, which raises rather than giving NaN, or else counts a whole run.
            is_total = known.kind is not Kind.TENSOR and _TOTAL.search(node.label) is not None
            points = [event(node, 0.0, Why.EMPTY, "can be 0")] * (not is_total)
        case Role.INDEX:
            trained = False
            points = [point for point in points if point.value == 0]
        case Role.PROBABILITY:
            low, high, points = 0, 1, probability_points(node)
        case Role.MAGNITUDE:
            low = 0
            # A spread that is handed in is usually a constant of the data set, unless it is a running estimate.
            is_measured = known.origin is Origin.DATA and _SPREAD_WORDS.isdisjoint(words_of(node.label))
            points = [event(node, 0.0, Why.FLAT, "can be exactly 0")] * (is_measured or _is_running(node))
        case Role.WEIGHT | Role.PIXELS:
            low = 0 if role is Role.WEIGHT and known.origin is Origin.DATA else low
            points = [point for point in points if point.value >= 0]
        case Role.LOG_SCALE if isinstance(node, Input) and _is_clamped_somewhere(node):
            points = []
        case Role.SCORE if node.label == "logits" and isinstance(node, Input) and node.origin == "attribute":
            points = []  # a distribution's, which are normalised
        case Role.SCORE | Role.LOG_SCALE:
            points = unbounded_points(node, "has no upper bound")
        case Role.LOG_PROBABILITY:
            high = 0
            points = [
                event(node, 0.0, Why.SATURATED, "is 0 for a certain prediction", partial=True),
                event(node, -LEGAL_MAGNITUDE, Why.UNBOUNDED, "has no lower bound", partial=True),
            ]
        case Role.COSINE:
            points = cosine_points(node, known.dtype)
        case Role.ROTATION:
            points = cosine_points(node, known.dtype)
            points[0].because(Why.ALIGNED, "has entries of exactly 1 for a turn about an axis")
            points[1].because(Why.SIGNED, "has entries of -1 for a half turn")
    if words_of(node.label)[:1] in (("avg",), ("mean",)) and role in (Role.MAGNITUDE, Role.PROBABILITY):
        points = []  # an average is 0 only if all that went into it is
    origin = known.origin if role is Role.REAL else max(known.origin, Origin.OPAQUE)
    return replace(known, low=low, high=high, points=tuple(points), has_gradient=trained, origin=origin)


@lru_cache(maxsize=64)
def _used_as_masks(definition: Definition) -> frozenset[str]:
    uses = re.findall(r"(?:~|(\w*)\.masked_fill_?\(|_mask=)(\w+)\b(?![.(]| *[=!<>]=?)", definition.text)
    # In `torch.masked_fill(x, mask, 0)` the mask is not the first argument.
    return frozenset(name for receiver, name in uses if receiver not in definition.file.outline.imports)


def data(node: Node, dtype: str, kind: Kind = Kind.UNSURE) -> Value:
    """A tensor that the caller supplies."""
    words = set(words_of(node.label))
    is_dense = not words.isdisjoint(_DENSE_WORDS) or is_scale_name(node.label)
    possible = [event(node, value) for value in (0.0, LEGAL_MAGNITUDE, -LEGAL_MAGNITUDE)[is_dense:]]
    origin = Origin.LEARNED if is_dense else Origin.DATA
    known = Value(-inf, inf, tuple(possible), kind, dtype, origin, not words & TARGET_WORDS)
    if isinstance(node, Input) and node.default is not None and _PADDING_MASK.search(node.label):
        # An optional mask of a model's input marks padding, and every sample has something that is not.
        return replace(known, low=0, high=1, points=(), has_gradient=False)
    known.has_gradient &= _RAW_INPUT.search(node.label) is None
    known.has_gradient &= _RECORDED.search(node.label) is None or "loss" in node.site.definition.file.text.lower()
    if node.label in _used_as_masks(node.site.definition):
        return by_role(node, Role.MASK, known)
    is_rotation = node.label == "R" or (words & {"matrix", "r", "mat"} and _ROTATING.search(node.graph.entry))
    return by_role(node, Role.ROTATION if is_rotation else role_of(node.label), known)


def opaque(node: Node, dtype: str, kind: Kind = Kind.UNSURE) -> Value:
    role = role_of(node.label)
    if role is Role.REAL and kind is Kind.UNSURE and is_size_name(node.label):
        return number(node, TYPICAL_SIZE)
    return by_role(node, role, Value(kind=kind, dtype=dtype, origin=Origin.OPAQUE, has_gradient=True))


def of_input(ranges: Ranges, node: Input) -> Value:
    name, origin, annotation, default, owner = node.name, node.origin, node.annotation, node.default, node.owner
    is_tensor = "Tensor" in annotation
    if not is_tensor and _FOREIGN.search(annotation):
        return Value(kind=Kind.FOREIGN)
    if default is not None and (fallback := ranges.of(default)).kind is Kind.NUMBER and fallback.points:
        # Off by default, as in `smooth=0.0`, stays 0; a flag says nothing about its value.
        return Value(kind=Kind.NUMBER) if isinstance(default.literal(), bool) else fallback
    role = role_of(name)
    if role is Role.EPSILON:
        return number(node, TYPICAL_EPSILON, 0)
    is_named_as_number = _SETTING.search(name) or (role is Role.REAL and is_size_name(name) and len(name) > 1)
    has_elements = is_named_as_number and re.search(
        rf"\b{name}(\.\w|\[)|(sigmoid|softmax|relu|tanh)\({name}\b", node.site.definition.text
    )
    if not is_tensor and (_NUMBER.fullmatch(annotation) or (is_named_as_number and not has_elements)):
        if "int" in annotation or is_size_name(name):
            return Value(points=(Point(TYPICAL_SIZE, node), event(node, 1.0)), kind=Kind.NUMBER)
        return number(node, TYPICAL_SETTING)
    if origin == "argument":
        return data(node, ranges.dtype, Kind.TENSOR if is_tensor else Kind.UNSURE)
    root = owner
    while root is not None and isinstance(root, Input) and root.owner is not None:
        root = root.owner
    is_config = owner is not None and re.search(r"config|cfg|args|params|opts?$", owner.label) is not None
    if root is not None and root.is_argument and not is_config:
        return replace(data(node, ranges.dtype), kind=max(Kind.UNSURE, ranges.of(root).kind))
    if (
        role in (Role.MASK, Role.LOG_SCALE, Role.SCORE)
        and (origin == "attribute" or role is Role.MASK)
        and not is_config
    ):
        if role is Role.LOG_SCALE and owner is not None and not isinstance(owner, Object):
            return of_parameter(ranges, node)  # another object's, as in `self.policy.log_std`
        return opaque(node, ranges.dtype) if role is not Role.MASK else Value(0, 1, dtype=ranges.dtype)
    if origin == "state" and role is Role.COUNT:
        return Value(
            0, dtype=ranges.dtype, origin=Origin.OPAQUE
        )  # a running total, read after it has counted something
    if origin == "state" or role is Role.COSINE or (role is Role.MAGNITUDE and _is_running(node)):
        return opaque(node, ranges.dtype)
    return number(node, TYPICAL_SIZE if is_size_name(name) else TYPICAL_SETTING)


def of_unknown(ranges: Ranges, node: Node) -> Value:
    called = node.called
    # The variable's name no longer tells after a change or a guard, nor of a sparse tensor's stored, non-zero values.
    if called in (CHANGED, "values") or not _GUARD_WORDS.isdisjoint(words_of(called)):
        return Value(dtype=ranges.dtype, origin=Origin.OPAQUE, has_gradient=True)
    if called.startswith(_FOREIGN_LIBRARIES) or called in _FOREIGN_METHODS:
        return Value(kind=Kind.FOREIGN)
    return opaque(node, ranges.dtype, Kind.TENSOR if called.startswith("torch.") else Kind.UNSURE)


def _is_clamped_somewhere(node: Node) -> bool:
    name = re.escape(node.label)
    return re.search(rf"\.{name}(\.data)?(\.clamp_| = .*clamp)", node.site.definition.file.text) is not None


def of_parameter(ranges: Ranges, node: Node) -> Value:
    learned = Value(kind=Kind.TENSOR, dtype=ranges.dtype, origin=Origin.LEARNED, has_gradient=True)
    if node.raw and isinstance(node[0], Input) and node[0].origin == "constructor":
        return data(node, ranges.dtype, Kind.TENSOR)  # the caller's own tensor, such as an identity
    # A parameter moves by about the learning rate a step. It gets to 88 only in a loss's temperature, which every
    # step pushes up, but to float16's 11 far more easily.
    is_driven = "Loss" in node.graph.entry or ranges.dtype == "float16" or "autocast(" in node.site.definition.file.text
    if role_of(node.label) is Role.LOG_SCALE and is_driven and not _is_clamped_somewhere(node):
        return replace(learned, points=tuple(unbounded_points(node, "is learned, and nothing bounds it")))
    return learned
