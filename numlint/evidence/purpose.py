"""What code is for, by its author's own names and tests: training, or only measuring."""

from __future__ import annotations

import re

from numlint.analysis.values import Point
from numlint.evidence.roles import words_of
from numlint.ir.kinds import Not
from numlint.ir.node import Node
from numlint.ir.paths import conditions
from numlint.ops.table import Op
from numlint.project.files import SourceFile
from numlint.project.outline import Block

# Words by which authors mark code that is not trained through.
_UNTRAINED = frozenset(
    "metric metrics eval evaluate evaluation evaluator postprocess post preprocess "
    "visualize visualise visualization visualizer plot draw assigner matcher "
    "processor generate inference predict init initialize reset stats statistics optimizer scheduler test".split()
)
_METRIC_STEPS = ("compute", "_update", "_score")
_METRIC_PACKAGE = re.compile(r"metrics\b|\bmetric\b")
_GIVES, _NOT_FINITE = r"\b(returns?|gives?|yields?|is|are|be)\s+", r"`*(nan|inf|infinite|non-finite)\b"
_PROMISE = re.compile(rf"(?i)(?<!never )(?<!not )(?<!would )(?<!can ){_GIVES}{_NOT_FINITE}")
_MENTION = re.compile(rf"(?i){_GIVES}(\S+\s+){{1,5}}?{_NOT_FINITE}")
_PREVENTION = re.compile(
    r"(?i)\b(never|not\b|avoid|prevent|guard|otherwise|would|instead|ignor|replac|mask|stab|eps"
    r"|if true|raise|contain|must|(can|may) be)"
)


def is_named_as_measuring(*names: str) -> bool:
    words = {word for name in names for word in words_of(name)}
    return "loss" not in words and (not words.isdisjoint(_UNTRAINED) or any(n.endswith(_METRIC_STEPS) for n in names))


def is_measuring(node: Node) -> bool:
    """Whether the operation belongs to a metric, or to other code that no loss is built on."""
    block, file = node.site.definition.block, node.site.definition.file
    names = [node.graph.entry, block.name if block else "", *(block.owner.bases if block and block.owner else ())]
    if "Module" not in file.text and any(map(_METRIC_PACKAGE.search, [*file.packages, *file.outline.imports.values()])):
        names.append("metric")
    return is_named_as_measuring(*names)


def is_test_module(file: SourceFile) -> bool:
    """Whether pytest would collect tests from the file. Their inputs are the ones that the author wrote down."""
    is_named_so = file.path.stem.startswith("test_") or file.path.stem.endswith("_test")
    return (
        is_named_so and any(block.name.startswith("test") for block in file.outline.functions) and "assert" in file.text
    )


def promises_nan(file: SourceFile, block: Block) -> bool:
    """Whether a docstring names NaN or Inf as an outcome, rather than as something that the code prevents."""
    if block.docstring is None:
        return False
    first, last = block.docstring
    sentences = re.split(r"(?<=[.:])\s", "\n".join(file.lines[first - 1 : last]))
    return any(
        _PROMISE.search(sentence) or (_MENTION.search(sentence) and not _PREVENTION.search(sentence))
        for sentence in sentences
    )


def is_outside_training(node: Node, point: Point) -> bool:
    """Whether the event needs a branch that is taken only when no gradient is wanted, or a statistic that skips NaN."""
    skips_nan = any(
        step.node.op in (Op.sum, Op.mean) and step.node.spelling.startswith("nan") for step in point.trail()
    )
    if skips_nan and "loss" not in node.graph.entry.lower():
        return True
    taken = [*point.choices, *((link.test, link.holds) for link in conditions(node.path))]
    for test, holds in taken:
        test = test.settled()
        if isinstance(test, Not):
            test, holds = test[0], not holds
        if not holds and (test.label in ("training", "requires_grad") or test.called == "torch.is_grad_enabled"):
            return True
    return False
