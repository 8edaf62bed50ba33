"""Functions that only their own project calls. Their arguments are what those calls make them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from numlint.analysis.reach import reads_only_form
from numlint.analysis.relations import family
from numlint.analysis.values import Kind, Point
from numlint.confirm.doubts.exposure import Exposure
from numlint.confirm.doubts.gaps import about_gaps
from numlint.confirm.doubts.writes import about_writes
from numlint.confirm.slicing import Slice, is_leaf
from numlint.engine.callers import is_internal, suspect_with_event
from numlint.engine.file_check import FileCheck
from numlint.evidence.facts import Facts, Hazard
from numlint.ir.control import conditions
from numlint.ir.graph import upstream
from numlint.ir.kinds import Apply, Exit, FunctionRef, LayerCall, Sink
from numlint.ir.node import Node
from numlint.ops.operation import Family
from numlint.project.files import Symbol

_KEEP_THE_EVENT = (Family.VIEW, Family.CAST, Family.SIZE, Family.COMPARISON, Family.LOGIC)


def about_closures(exposure: Exposure) -> Iterator[str]:
    """A closure is lowered as if anybody could call it with anything, which holds if it is returned or public."""
    for function, nodes in exposure.graph.unfollowed.entered.items():
        if exposure.part.target not in nodes:
            continue
        made = [node for node in exposure.graph.nodes if isinstance(node, FunctionRef) and node.function is function]
        users = [user for node in made for user in exposure.graph.users(node)]
        is_guarded = any(exposure.tests_special(link.test) for user in users for link in conditions(user.path))
        is_public = not exposure.graph.entry and not any(node.label.startswith("_") for node in made)
        is_handed_out = all(isinstance(user, Sink) and (user.way is Exit.RESULT or is_public) for user in users)
        if function.called or is_guarded or not is_handed_out:
            yield f"the code that calls `{function.name}` could guard it"


def about_callers(check: FileCheck, part: Slice) -> Iterator[str]:
    """A helper that only its own project is meant to call fails for real only if some call does not guard it."""
    entry = check.entry(part.facts.graph.entry)
    if entry is None:
        return
    function = Symbol(check.file, entry)
    if not (is_internal(function) or (entry.owner and entry.owner.name.startswith("_"))) or entry.name == "__init__":
        return
    uses = check.callers.uses_outside_tests(function)
    if uses is None or not all(use.only_calls for use in uses):
        yield f"`{entry.name}` is extended or handed to other code, which could guard it"
        return
    sites = (site for use in uses for site in check.callers.call_sites(part.hazard, use))
    if uses and all(node is None or _may_be_guarded(facts, part.hazard, node) for _, facts, node in sites):
        yield f"each call of `{entry.name}` has code around it that could guard it"


def _is_reworked(steps: list[Node], hazard: Hazard) -> bool:
    """Whether a caller gets the operand by some arithmetic that the helper alone does not have."""
    own = {step.site.syntax for step in upstream(hazard.operand)}
    return any(
        isinstance(step, Apply) and family(step) not in _KEEP_THE_EVENT and step.site.syntax not in own
        for step in steps
    )


def _may_be_guarded(facts: Facts, hazard: Hazard, node: Node) -> bool:
    """Whether anything tests or could touch the operand of `node`, which is the hazard's operation in a caller."""
    facts.graph.complete()
    position = hazard.node.operands.index(hazard.operand) if hazard.operand in hazard.node.operands else 0
    operand = node.operands[position] if node.operands else node
    steps = upstream(operand, stop=lambda step: is_leaf(step) or isinstance(step, LayerCall) or reads_only_form(step))
    data = [
        step
        for step in steps
        if (is_leaf(step) or isinstance(step, LayerCall)) and facts.of(step).kind is not Kind.NUMBER
    ]
    if _is_reworked(steps, hazard) and not suspect_with_event(facts, node):
        return True
    twin = replace(hazard, node=node, operand=operand, point=Point(hazard.point.value, operand))
    exposure = Exposure(Slice(facts, twin), data, cuts=[step for step in data if isinstance(step, LayerCall)])
    paths = [node.path, *(place.path for place in facts.graph.unfollowed.raises if exposure.is_on_the_way(place))]
    tests = [link.test for path in paths for link in conditions(path)]
    is_tested = any(exposure.tests_special(test) for test in tests if test.site.definition is not node.site.definition)
    if is_tested or (node.context.no_grad and hazard.phase == "gradient"):
        return True
    return any(about_gaps(exposure)) or any(about_writes(exposure))
