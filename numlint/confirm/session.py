"""Confirm one finding: the entry point of the dynamic pass."""

from __future__ import annotations

import contextlib
import warnings
from functools import lru_cache
from pathlib import Path

import torch
from torch import Tensor

from numlint.analysis.relations import base
from numlint.analysis.roles import Role, role_of
from numlint.analysis.values import Origin
from numlint.confirm import script
from numlint.confirm.bench import Bench, Stuck
from numlint.confirm.fitting import Unfit, can_stand_in, fit
from numlint.confirm.judge import Judgement, judge, run
from numlint.confirm.plan import DEFAULT, Plan
from numlint.confirm.printing import format_tensor
from numlint.confirm.replay import Replay
from numlint.confirm.search import Search
from numlint.confirm.slicing import Slice, is_leaf
from numlint.confirm.trial import FixTrial
from numlint.engine import FileCheck, Suspect
from numlint.finding import Finding, Options, Outcome, Proof
from numlint.ops.table import OPERATIONS
from numlint.source.graph import CHANGED, Node, upstream

_PRECISIONS = ("float32", "float16", "bfloat16")
_LARGEST_WHOLE_SLICE = 120
_LEAST_FREE_MEMORY = 256 * 2**20


def resolve_device(requested: str) -> tuple[str, str]:
    """The device to use, and a notice if it is not the one that would be expected."""
    if requested == "cpu" or (requested == "auto" and not torch.cuda.is_available()):
        return "cpu", ""
    index = int(requested.partition(":")[2] or 0)
    if not torch.cuda.is_available():
        raise ValueError(f"--device {requested}: torch {torch.__version__} sees no GPU")
    if index >= torch.cuda.device_count():
        raise ValueError(f"--device {requested}: torch sees only {torch.cuda.device_count()} GPU(s)")
    device = f"cuda:{index}"
    try:
        torch.ones(1, device=device)
        problem = "is full" if torch.cuda.mem_get_info(index)[0] < _LEAST_FREE_MEMORY else ""
    except RuntimeError:
        problem = "is busy or full"
    if problem and requested != "auto":
        raise ValueError(f"--device {requested}: the GPU {problem}")
    return ("cpu", f"the GPU {problem}, so confirmation ran on the CPU") if problem else (device, "")


@lru_cache(maxsize=4)
def _file_check(text: str, path: Path, options: Options) -> FileCheck:
    return FileCheck(text, path, options)


def confirm(text: str, path: Path, options: Options, finding: Finding, device: str) -> Outcome:
    torch.set_num_threads(1)
    check, outcomes = _file_check(text, path, options), []
    with warnings.catch_warnings(action="ignore"):
        for entry in finding.entries:
            for suspect in check.examine(check.entry(entry))[1]:
                node = suspect.hazard.node
                if suspect.rule.name == finding.rule and node.site.span == finding.span:
                    try:
                        outcomes.append(_confirm(check, suspect, finding, device))
                    except torch.OutOfMemoryError:
                        outcomes.append(_confirm(check, suspect, finding, "cpu"))
                    break
            if outcomes and outcomes[-1].verdict == "confirmed":
                return outcomes[-1]
    undecided = [outcome for outcome in outcomes if outcome.verdict == "not-run"]
    return next(iter(undecided or outcomes), Outcome("not-run", "a file that it imports changed during the run"))


def _plans(bench: Bench) -> list[Plan]:
    """The code as written, and then with a fresh input for each layer's output, since training changes the weights."""
    part = bench.part
    nearest = upstream(part.target, stop=lambda node: is_leaf(node) or (node.op == "layer" and node is not part.target))
    layers = frozenset(
        node
        for node in nearest
        if node.op == "layer" and node.data.startswith(("Linear", "Conv", "Emb")) and can_stand_in(bench, node)
    )
    is_readable = not any(node.op == "unknown" for node in part.feeding)
    plans = [Plan()] if not layers or (is_readable and len(part.feeding) <= _LARGEST_WHOLE_SLICE) else []
    plans += [Plan(cuts=layers)] if layers else []
    # Once something is assumed, no script can call the real function, and what follows need only be read.
    for plan in plans:
        plan.follows_result = not (part.may_stop_at_operation and (plan.cuts or not is_readable))
    return plans


def _confirm(check: FileCheck, suspect: Suspect, finding: Finding, device: str) -> Outcome:
    bench = Bench(Slice(suspect.facts, suspect.hazard))
    if (doubt := _doubt(bench.part)) is not None:
        return Outcome("not-run", doubt)
    outcome = Outcome("not-run")
    for start in _plans(bench):
        try:
            outcome = _try_plan(check, bench, fit(bench, start), finding, device)
        except (Unfit, Stuck) as obstacle:
            outcome = outcome if outcome.reason else Outcome("not-run", str(obstacle))
        if outcome.verdict == "confirmed":
            return outcome
    if outcome.verdict == "not-reproduced":
        # The shapes were a guess. Before the finding is hidden, it gets a second one.
        with contextlib.suppress(Unfit, Stuck):
            return _try_plan(check, bench, fit(bench, Plan(size=4, rank=3)), finding, device)
    return outcome


def _try_plan(check: FileCheck, bench: Bench, plan: Plan, finding: Finding, device: str) -> Outcome:
    probe = Replay(bench, plan.changed(), strict=False).run()
    if probe.needs_cuda and not device.startswith("cuda"):
        return Outcome("not-run", "it runs under CUDA autocast, which the CPU does not imitate")
    result = Search(bench, device).run(plan)
    if result.witness and result.control:
        trial, trials = FixTrial(check, bench, result.witness, result.control), []
        for fix in finding.fixes:
            trials.append(False if True in trials else trial.passes(fix))
        return Outcome("confirmed", proof=_proof(result.witness, result.control.replay), fix_trials=tuple(trials))
    if result.control is None:
        return Outcome("not-run", "found no ordinary input that passes the guards and stays finite")
    if _assumptions(probe) or probe.layers or not plan.follows_result or bench.part.hazard.cause.node not in probe.done:
        return Outcome("not-run", "only part of the code could be run, and that part did not fail")
    if not result.is_exhausted:
        return Outcome("not-run", "the search ended before it had tried everything")
    return Outcome("not-reproduced")


def _mirrored(operand: Node) -> Node:
    """The value that `operand` is a view of, as it stands or as `-x` or `1 - x`."""
    node = base(operand)
    if node.op == "neg" or (node.op == "sub" and node[0].op == "const"):
        return _mirrored(node.raw[-1])
    return node


def _doubt(part: Slice) -> str | None:
    """Code that bears on the operand in a way that the slice cannot imitate."""
    source, op = _mirrored(part.hazard.operand), OPERATIONS.get(part.target.op)
    # Scores are expected to grow, so that much may be assumed of what is named as one.
    is_guess = op is not None and (bool(op.singular) or (op.name == "exp" and role_of(source.label) is Role.REAL))
    if is_guess and is_leaf(source) and not _is_supplied(part, source):
        return f"the operand comes straight from `{source.site.quote}`, which numlint cannot see into"
    for node in part.operand_sources:
        if node.op == "unknown" and node.data == CHANGED and part.bears_on_event(node):
            return "a value on the way is changed in place, in a way that numlint cannot follow"
    own = (
        wrapper
        for wrapper in part.facts.graph.decorators
        if wrapper.data in part.target.site.definition.file.outline.names
    )
    return next((f"the decorator `{wrapper.data}` could change the call" for wrapper in own), None)


def _bystanders(part: Slice) -> tuple[str, ...]:
    """Assumptions about unseen code that is handed the witness, which the real call in a script still tests."""
    graph = part.facts.graph
    calls = [
        user
        for step in sorted(part.trail, key=lambda step: step.id)
        for user in graph.users(step)
        if user.op == "unknown"
    ]
    earlier = [
        call
        for call in calls
        if call.id < part.target.id
        and call not in part.feeding
        and call.site.is_discarded
        and call.data not in ("print", CHANGED)
    ]
    found = [f"`{call.site.quote}` accepts this input and leaves it unchanged" for call in earlier]
    return (*dict.fromkeys(found), *(f"`@{wrapper.data}` passes the call on unchanged" for wrapper in graph.decorators))


def _is_supplied(part: Slice, leaf: Node) -> bool:
    return leaf.op == "input" and (
        leaf.data.origin in ("argument", "constructor") or part.facts.of(leaf).origin is Origin.DATA
    )


def _assumptions(replay: Replay) -> tuple[str, ...]:
    found = []
    for name, value in replay.inputs.items():
        leaf, spec = replay.bench.leaves[name], replay.plan.specs[name]
        if _is_supplied(replay.part, leaf) or leaf.op == "parameter" or "empty" in leaf.op or leaf.op == "refilled":
            continue
        written = name if leaf.op == "input" else leaf.site.quote
        if not isinstance(value, Tensor):
            found.append(f"`{written}` can be {value!r}")
        elif "rand" not in leaf.op or spec.searched or replay.part.bears_on_event(leaf):
            verb, noun = "hold" if leaf.op == "input" else "return", spec.role.noun.replace("real", "value")
            found.append(f"`{written}` can {verb} any {noun}")
    found += sorted(f"the test `{test.site.quote.partition(':')[0]}` lets it through" for test in replay.plan.waived)
    return tuple(dict.fromkeys(found))


def _fails_in(witness: Replay) -> tuple[str, ...]:
    def fails(precision: str) -> bool:
        replay = run(witness.bench, witness.plan, witness.given, device=witness.device, precision=precision)
        return replay is not None and judge(replay).phase is not None

    return tuple(precision for precision in _PRECISIONS if precision == witness.precision or fails(precision))


def _proof(witness: Judgement, control: Replay) -> Proof:
    replay = witness.replay
    assert witness.phase is not None
    shown = []
    for name, value in replay.inputs.items():
        spec, leaf = replay.plan.specs[name], replay.bench.leaves[name]
        if isinstance(value, Tensor):
            healthy = control.inputs.get(name)
            is_same = isinstance(healthy, Tensor) and torch.equal(value.cpu(), healthy.cpu())
            if not is_same:
                shown.append((name, format_tensor(value)))
        elif spec is not DEFAULT and leaf.is_argument:
            shown.append((name, repr(value)))
    operands = replay.observed[0][0]
    dtype = next((str(t.dtype).removeprefix("torch.") for t in operands if t.is_floating_point()), replay.precision)
    is_cast = dtype != replay.precision
    assumptions = _assumptions(replay)
    fails_in = (dtype,) if is_cast else _fails_in(replay)
    text = script.write(witness, is_assumed=bool(assumptions))
    return Proof(
        replay.device,
        dtype,
        fails_in,
        witness.phase,
        witness.effect,
        tuple(shown),
        assumptions + _bystanders(replay.part),
        text,
    )
