"""Find shapes, dtypes and settings with which a slice runs, by trying tiny CPU tensors and learning from each error."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from numlint.analysis.relations import family
from numlint.analysis.roles import Role
from numlint.analysis.values import Kind, Origin
from numlint.confirm.plan import DEFAULT, Plan, TensorSpec, tensor_spec, usage_of
from numlint.confirm.replay import Bench, Illegal, Replay, Stuck
from numlint.confirm.slicing import is_leaf
from numlint.source.graph import Node, upstream

# Work is counted in evaluated nodes and never in seconds, so that the same input gives the same verdict.
_MOST_WORK = 8000
_MOST_WORK_ON_ONE_ERROR = 2500
_LARGEST_AXIS = 1024


class Unfit(Exception):
    """No honest run of the slice was found. The message says why."""


class Trial(NamedTuple):
    plan: Plan
    replay: Replay
    stuck: Stuck | None

    @property
    def progress(self) -> tuple[bool, bool, int]:
        return self.stuck is None, bool(self.replay.observed), len(self.replay.done)


def attempt(bench: Bench, plan: Plan) -> Trial:
    replay = Replay(bench, plan, strict=False)
    try:
        with torch.no_grad():
            replay.run()
    except Stuck as stuck:
        return Trial(plan, replay, stuck)
    except Illegal:
        return Trial(plan, replay, Stuck(bench.part.target, "a guard on the way is not met"))
    return Trial(plan, replay, None)


def fit(bench: Bench, start: Plan) -> Plan:
    best, spent, obstacles = attempt(bench, start), 0, set()
    while best.stuck is not None:
        obstacles.add((best.stuck.node, best.stuck.reason))
        cost = len(best.replay.done) + 10
        budget = min(_MOST_WORK_ON_ONE_ERROR, _MOST_WORK - spent) // cost if not best.stuck.is_refusal else 8
        better, sideways, tried = None, None, [best.plan]
        for plan in _repairs(bench, best, best.stuck):
            if len(tried) > budget:
                break
            if plan in tried:
                continue
            tried.append(plan.changed())
            trial = attempt(bench, plan)
            if _improves(trial, best):
                better = trial
                break
            if (
                sideways is None
                and trial.stuck
                and (trial.stuck.node, trial.stuck.reason) not in obstacles
                and _is_a_step(trial, best)
            ):
                sideways = trial
        spent += len(tried) * cost
        if better is None:
            relaxed = _relaxed(bench, best, best.stuck) if spent < 1.3 * _MOST_WORK else None
            better = attempt(bench, relaxed) if relaxed else sideways
        if better is None:
            raise Unfit(_describe(best.stuck))
        best = better
    used = best.replay.inputs
    return replace(best.plan, specs={name: spec for name, spec in best.plan.specs.items() if name in used})


def _is_a_step(trial: Trial, best: Trial) -> bool:
    """A change may trade one complaint for another, when two things are wrong at once."""
    assert trial.stuck is not None and best.stuck is not None
    if best.stuck.wanted is not None:
        return trial.stuck.wanted is not None and trial.plan.tensors.items() >= best.plan.tensors.items()
    return trial.stuck.node is best.stuck.node and re.sub(r"\d", "", trial.stuck.reason) != re.sub(
        r"\d", "", best.stuck.reason
    )


def _improves(trial: Trial, best: Trial) -> bool:
    if trial.stuck is None or best.stuck is None:
        return True
    if trial.stuck.node is best.stuck.node:
        # One of several conditions joined by `and` may now hold.
        return best.stuck.wanted is not None and len(trial.replay.done) > len(best.replay.done)
    if trial.stuck.node in best.replay.done:
        return False
    # Turning a setting can skip code, so that less has run although the obstacle is behind us.
    is_past = best.stuck.node in trial.replay.done and best.stuck.wanted is not None
    return trial.progress > best.progress or (is_past and trial.progress[:2] >= best.progress[:2])


def _describe(stuck: Stuck) -> str:
    if stuck.is_refusal:
        return stuck.reason
    if stuck.wanted is not None:
        return f"found no settings or shapes that pass `{stuck.node.site.quote}`"
    return f"found no shapes with which `{stuck.node.site.quote}` runs"


def _leaves_behind(bench: Bench, trial: Trial, node: Node) -> dict[str, Any]:
    """The inputs that `node` was computed from in this trial, nearest first."""
    plan, done = trial.plan, trial.replay.done
    steps = upstream(
        node, stop=lambda step: step is not node and (step not in done or is_leaf(step) or step in plan.cuts)
    )
    names = [
        bench.name(step)
        for step in steps
        if step in done and (is_leaf(step) or step in plan.cuts or (step.op == "parameter" and not step.raw))
    ]
    return {name: plan.specs[name] for name in names if name in plan.specs}


def _numbers(trial: Trial, stuck: Stuck) -> list[int]:
    """Sizes that the error message or the code near it mentions."""
    nearby = upstream(
        stuck.node,
        stop=lambda step: (
            step is not stuck.node
            and step.op
            not in ("sequence", "slice", "not", "and", "or", "eq", "ne", "lt", "gt", "le", "ge", "in", "branch")
        ),
    )
    written = [
        abs(step.data)
        for step in nearby
        if step.op == "const" and type(step.data) is int and (step.data > 0 or stuck.wanted is None)
    ]
    said = [int(word) for word in re.findall(r"\d+", stuck.reason)[:8]]
    if "out of bounds" in stuck.reason:
        said = [said[0] + 1, 4, 6, 9] if said else []
    if target := re.match(r"shape '\[(.*)\]' is invalid", stuck.reason):
        axes = [abs(int(word)) for word in target[1].split(",") if word]
        said = [math.prod(axes[start:]) for start in (2, 1, 3)] + said
    if re.search("Padding size|Kernel size|too small", stuck.reason):
        said = [2 * max(said, default=8) + 2]
    found = [*written, *said] if stuck.wanted is not None else [*said, *written]
    return [n for n in dict.fromkeys(found) if 0 < n <= _LARGEST_AXIS]


def _resized(spec: TensorSpec, axes: tuple[int, ...], size: int) -> TensorSpec:
    shape = list(spec.shape)
    for axis in axes:
        if -len(shape) <= axis < len(shape):
            shape[axis] = size
    return replace(spec, shape=tuple(shape))


def _reranked(spec: TensorSpec, rank: int, size: int) -> TensorSpec:
    rank = max(0, min(rank, 6))
    return replace(spec, shape=((size,) * rank + spec.shape)[-rank:] if rank else ())


def _repairs(bench: Bench, trial: Trial, stuck: Stuck) -> Iterator[Plan]:
    """Changes that might get past the error, the likeliest first."""
    plan, reason = trial.plan, stuck.reason
    if stuck.wanted is not None:
        for change in _settings_for(bench, trial, stuck.node, stuck.wanted):
            yield plan.changed(change)
    behind = _leaves_behind(bench, trial, stuck.node)
    tensors = {name: spec for name, spec in behind.items() if isinstance(spec, TensorSpec)}
    settings = {name: spec for name, spec in behind.items() if name not in tensors}
    if re.search(
        r"needs a tensor|must be Tensor|NoneType|not subscriptable|has no (len|attr)|not iterable|invalid combination",
        reason,
    ):
        for name in list(settings)[:4]:
            yield plan.changed({name: tensor_spec(bench.part, bench.leaves[name], plan)})
    if re.search(r"iteration over a 0-d|unpack|cannot be interpreted as an integer|only integer", reason):
        pair = (plan.size, plan.size)
        for name in [
            name for name in tensors if bench.leaves[name] not in bench.part.trail and re.search("shape|size", name)
        ][:2]:
            yield from (plan.changed({name: setting}) for setting in (pair, [pair]))
    if re.search(r"[lL]ong|[bB]ool|dtype|type|[iI]nt|Float|indices", reason):
        yield from _retypings(bench, plan, tensors, settings)
    numbers = _numbers(trial, stuck)
    groups = [list(tensors), *([name] for name in list(tensors)[:4] if len(tensors) > 1)]
    floats = [name for name, spec in tensors.items() if spec.dtype == "float" and spec.role is not Role.MASK]
    groups[1:1] = [floats] if 1 < len(floats) < len(tensors) else []
    if len(plan.tensors) > len(tensors) and tensors:
        groups.insert(
            0, [name for name, spec in plan.tensors.items() if spec.shape in {s.shape for s in tensors.values()}]
        )
    specs = plan.tensors

    def reranked() -> Iterator[Plan]:
        for group in groups:
            ranks = (
                [n for n in numbers if n <= 5][:2] if re.search(r"unpack|not met|needs|\dD|dimensional", reason) else []
            )
            for rank in ranks:
                yield plan.changed({name: _reranked(specs[name], rank, plan.size) for name in group})
        for step in (1, -1, 2, 3, -2):
            for group in groups:
                yield plan.changed(
                    {name: _reranked(specs[name], len(specs[name].shape) + step, plan.size) for name in group}
                )

    def resized() -> Iterator[Plan]:
        for size in [n for n in numbers if n != plan.size][:3] + (
            [plan.size] * any(n != plan.size for s in tensors.values() for n in s.shape)
        ):
            for axes in [(0,)] * ("unpack" in reason) + [(-1,), (-2, -1), (1,), (0,), (-2,), (-3,)]:
                for group in groups[:4]:
                    yield plan.changed({name: _resized(specs[name], axes, size) for name in group})
        for axes, size in (((-1,), 1), ((-2, -1), 8), ((1,), 1), ((-1,), 2 * plan.size)):
            for group in groups[:4]:
                yield plan.changed({name: _resized(specs[name], axes, size) for name in group})

    def resettled() -> Iterator[Plan]:
        for name, setting in settings.items():
            value = trial.replay.inputs.get(name)
            if type(value) in (int, float) and (setting is not DEFAULT or type(value) is int):
                yield from (
                    plan.changed({name: number})
                    for number in (1, plan.size, 2, *numbers[:1])
                    if number != value or type(value) is float
                )

    is_about_rank = stuck.wanted is not None or re.search(
        r"unpack|[dD]imension out|too many ind|\dD|-D|dimensional|needs \d|"
        r"number of dim|subscripts|out of range|matrix",
        reason,
    )
    streams = [reranked(), resized()] if is_about_rank else [resized(), reranked()]
    streams.insert(0 if "invalid for input" in reason or "divisible" in reason else 2, resettled())
    yield from _interleaved(streams)
    for size in (4, 2, 6):
        yield _rescaled(plan, size)


def _interleaved(streams: list[Iterator[Plan]]) -> Iterator[Plan]:
    """A few from each in turn, the first stream favoured. The budget would otherwise never reach the last."""
    for _ in range(8):
        for position, stream in enumerate(streams):
            for _, plan in zip(range(6 if position == 0 else 4), stream, strict=False):
                yield plan


def _rescaled(plan: Plan, size: int) -> Plan:
    def rescale(spec: Any) -> Any:
        if isinstance(spec, TensorSpec):
            high = spec.high + size - plan.size if spec.role in (Role.INDEX, Role.COUNT) else spec.high
            return replace(
                spec, shape=tuple(size if n == plan.size else n for n in spec.shape), high=max(high, spec.low)
            )
        return size if type(spec) is int and spec == plan.size else spec

    return plan.changed({name: rescale(spec) for name, spec in plan.specs.items()}, size=size)


def _retypings(bench: Bench, plan: Plan, tensors: dict[str, TensorSpec], settings: dict[str, Any]) -> Iterator[Plan]:
    for name, spec in list(tensors.items())[:4]:
        if spec.dtype != "float" and not (spec.role is Role.INDEX and usage_of(bench.leaves[name]).as_index):
            yield plan.changed({name: replace(spec, dtype="float")})
        if spec.role in (Role.MASK, Role.REAL) and spec.dtype != "bool":
            yield plan.changed({name: TensorSpec(spec.shape, "bool", Role.MASK, 0, 1)})
        if spec.role in (Role.COUNT, Role.MASK):
            yield plan.changed({name: replace(spec, dtype="int64")})
        elif spec.role is Role.REAL:
            yield plan.changed({name: TensorSpec(spec.shape, "int64", Role.INDEX, 0, plan.size - 1)})
        if (
            bench.leaves[name] not in bench.part.trail
            and bench.part.facts.of(bench.leaves[name]).kind is not Kind.TENSOR
        ):
            yield from (plan.changed({name: setting}) for setting in (plan.size, (plan.size, plan.size), torch.float32))
    for name, setting in list(settings.items())[:4]:
        if setting is not DEFAULT:
            yield from (plan.changed({name: other}) for other in (1, torch.float32, None))


def _settings_for(bench: Bench, trial: Trial, test: Node, holds: bool, depth: int = 0) -> Iterator[dict[str, Any]]:
    """Settings that would make `test` come out as `holds`."""
    test, plan = test.settled(), trial.plan
    if depth > 12 or test not in trial.replay.done:
        return
    values = trial.replay.root.values
    if test in values and not isinstance(values[test], torch.Tensor) and bool(values[test]) == holds:
        return
    if is_leaf(test):
        yield {bench.name(test): holds}
    elif test.op in ("not", "and", "or", "checked", "branch"):
        for position, operand in reversed(list(enumerate(test.args))):
            for wanted in (True, False) if test.op == "branch" and position == 0 else [holds != (test.op == "not")]:
                yield from _settings_for(bench, trial, operand, wanted, depth + 1)
    elif len(test.raw) == 2:
        for subject, other in (test.args, test.args[::-1]):
            while subject.op == "branch" or (subject.op == "unknown" and subject.data == "lower"):
                subject = next((side for side in subject.args[::-1] if side in trial.replay.done), subject[-1])
            if is_leaf(subject):
                for setting in _values_for(bench, plan, test, subject, values.get(other, other.literal()), holds):
                    yield {bench.name(subject): setting}


def _values_for(bench: Bench, plan: Plan, test: Node, leaf: Node, other: Any, holds: bool) -> list[Any]:
    tensor = tensor_spec(bench.part, leaf, plan)
    if test.op == "python":
        return [tensor, plan.size, 0.5, (plan.size, plan.size), [tensor.high], True, ""]
    if test.op == "in":
        return list(other)[:4] if holds and isinstance(other, list | tuple) else ["", None]
    if test.op in ("is", "eq", "ne") and holds == (test.op != "ne"):
        return [] if isinstance(other, torch.Tensor) else [other]
    if other is None:
        facts = bench.part.facts.of(leaf)
        annotation = leaf.data.annotation if leaf.op == "input" else ""
        is_number = "Tensor" not in annotation and (facts.kind is Kind.NUMBER or re.search("int|float", annotation))
        return [plan.size if "int" in annotation else 0.5, tensor] if is_number else [tensor, plan.size]
    if isinstance(other, int | float) and not isinstance(other, bool):
        return [other + 1, other + 0.5, other - 1, other]
    return [
        *(option for option in usage_of(leaf).compared if type(option) is type(other) and option != other),
        not other,
        "",
    ]


def _relaxed(bench: Bench, trial: Trial, stuck: Stuck) -> Plan | None:
    """Run less: waive a test that cannot be evaluated, stop at the operation, or stand in for what feeds it."""
    part, plan = bench.part, trial.plan
    if trial.replay.observed and plan.follows_result and part.may_stop_at_operation:
        return plan.changed(follows_result=False)
    if stuck.guard is not None and stuck.guard not in plan.waived:
        # A test on the very values that the search will change is a real guard, and cannot be waived.
        tested = upstream(
            stuck.guard, stop=lambda step: is_leaf(step) or family(step) == "size" or step.op in ("is", "python")
        )
        guards_values = any(
            family(step) in ("comparison", "test", "extreme")
            and part.facts.of(step).origin is not Origin.FIXED
            and not set(upstream(step, stop=lambda s: family(s) == "size")).isdisjoint(part.trail)
            for step in tested
        )
        is_about_unknowns = any(
            step.op == "unknown" or (step.op == "input" and step.data.origin == "global")
            for step in upstream(stuck.guard, stop=is_leaf)
        )
        if not guards_values and (stuck.wanted is None or is_about_unknowns):
            return plan.changed(waived=plan.waived | {stuck.guard})
    cut = _cut_after(bench, plan, stuck.node)
    return None if cut is None else plan.changed(cuts=plan.cuts | {cut})


def can_stand_in(bench: Bench, node: Node) -> bool:
    """Whether a fresh input is a fair model of a computed value: it is free, and the event happens after it."""
    part = bench.part
    value = part.facts.of(node)
    if (
        node in part.downstream
        or value.kind in (Kind.NUMBER, Kind.FOREIGN)
        or node.op in ("sequence", "star", "slice", "layer_object")
    ):
        return False
    if not part.bears_on_event(node):
        return value.origin is not Origin.FIXED or (value.kind is Kind.TENSOR and node not in part.operand_sources)
    is_free = value.low == -float("inf") and value.high == float("inf") and not value.form.startswith("unit")
    is_mask = value.dtype == "bool" and any(point.cause and not point.partial for point in value.points)
    if value.origin is Origin.FIXED or not (is_free or is_mask):
        return False
    return node in part.event_sources or (node in part.trail and (is_mask or node.id < part.hazard.cause.node.id))


def _cut_after(bench: Bench, plan: Plan, failed: Node) -> Node | None:
    needed = set(
        upstream(
            bench.part.target,
            *bench.part.exits,
            stop=lambda step: step in plan.cuts or (is_leaf(step) and step not in bench.part.exits),
        )
    )
    order = [failed]
    for node in order:
        if node not in plan.cuts and not is_leaf(node) and can_stand_in(bench, node):
            parts = [
                user
                for user in node.graph.users(node)
                if user.op == "getitem" and user.data and user in needed and user not in plan.cuts
            ]
            return parts[0] if parts and can_stand_in(bench, parts[0]) else node
        order += [user for user in node.graph.users(node) if user in needed and user not in order]
    return None
