"""Build the text edits of a repair, in the file's own style."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

from numlint.analysis.facts import Facts, Hazard
from numlint.analysis.relations import family
from numlint.analysis.singular import critical_operand
from numlint.analysis.values import Kind
from numlint.explain import vanished_epsilon
from numlint.finding import Edit, Fix, Span
from numlint.ops.table import OPERATIONS
from numlint.source.graph import Node

if TYPE_CHECKING:
    from numlint.source.syntax import Written

_FUNCTIONAL = "torch.nn.functional"
# The smallest floors whose reciprocal, and whose distance from 1, the dtype can hold.
_FLOORS = {"float16": "1e-4"}
_MARGINS = {"float16": "1e-3", "bfloat16": "1e-2"}


def _end_of(span: Span) -> Span:
    return Span(span.end_line, span.end_column, span.end_line, span.end_column)


class Editor:
    def __init__(self, facts: Facts, hazard: Hazard) -> None:
        self.facts, self.hazard, self.node = facts, hazard, hazard.node
        self.file = hazard.node.site.definition.file
        self.dtype = facts.of(hazard.operand).dtype or "float32"
        self._imports: list[Edit] = []

    def floor(self) -> str:
        return _FLOORS.get(self.dtype, "1e-12")

    @property
    def margin(self) -> str:
        return _MARGINS.get(self.dtype, "1e-6")

    def fix(self, title: str, edits: Sequence[Edit | None] | None, *, equivalent: bool = False) -> Fix | None:
        imports, self._imports = self._imports, []
        present = [edit for edit in edits or () if edit is not None]
        return Fix(title, (*imports, *present), equivalent) if edits and len(present) == len(edits) else None

    def module(self, dotted: str) -> str:
        """How this file refers to `torch` or one of its modules. An import is added only if there is no way yet."""
        known = sorted(self.file.outline.imports.items(), key=lambda item: -len(item[1]))
        for local, target in known:
            if (dotted + ".").startswith(target + ".") and local not in self.file.outline.names:
                return local + dotted[len(target) :]
        line = self.file.outline.imports_end + 1
        while (
            line <= len(self.file.lines)
            and self.file.lines[line - 1].startswith("#")
            and not self.file.outline.imports_end
        ):
            line += 1
        opening = enumerate(self.file.lines[: self.file.outline.imports_end], 1)
        line = next((number for number, text in opening if re.match(r"(import|from) torch\b", text)), line)
        self._imports = [Edit(Span(line, 1, line, 1), "import torch\n")]
        return dotted

    @property
    def functional(self) -> str:
        return self.module(_FUNCTIONAL)

    def written(self, node: Node, operand: Node | None) -> Written | None:
        """How `operand` is spelled in the expression for `node`."""
        if operand is None or node.site.definition.file is not self.file:
            return None
        positions: list[int | str] = [*range(len(node.raw)), *node.named]
        position = next((p for p, given in zip(positions, node.operands, strict=True) if given is operand), None)
        is_method = isinstance(node.data, tuple) and node.data[0] == "method"
        return None if position is None else node.site.argument(position, is_method)

    def repeatable(self, node: Node, operand: Node | None) -> str | None:
        """The operand's text, if it can be written a second time without evaluating anything twice."""
        written = self.written(node, operand)
        return written.text if written and re.fullmatch(r"[-\w.]+|[(\[][-\d, ]+[)\]]", written.text) else None

    def spells(self, node: Node, operand: Node | None, number: float) -> bool:
        """Whether the operand is written as this very number, and is not a variable that happens to hold it."""
        return self.repeatable(node, operand) in (f"{number:g}", f"{number:.1f}")

    def reduction_options(self, node: Node) -> str | None:
        """A reduction's `dim` and `keepdim`, as keyword arguments for another call."""
        given = {name: self.repeatable(node, node.get(name)) for name in ("dim", "keepdim") if node.get(name)}
        is_complete = all(given.values()) and len(given) == len(node.operands) - 1
        return ", ".join(f"{name}={text}" for name, text in given.items()) if is_complete else None

    @staticmethod
    def text(node: Node) -> str:
        return node.site.definition.code(node.site.span)

    def append(self, node: Node, text: str) -> Edit | None:
        return Edit(_end_of(node.site.span), text) if self.is_replaceable(node) else None

    def is_replaceable(self, node: Node) -> bool:
        is_in_place = isinstance(node.data, tuple) and node.data[1].endswith("_")
        return node.site.definition.file is self.file and node.site.is_expression and not is_in_place

    def replace(self, node: Node, text: str, *, is_atom: bool = True) -> Edit | None:
        if not self.is_replaceable(node):
            return None
        line, column, end_line, end_column = span = node.site.span
        before, after = (
            self.file.lines[line - 1][: column - 1].rstrip(),
            self.file.lines[end_line - 1][end_column - 1 :],
        )
        stands_alone = node.site.is_whole_value or (
            before.endswith(("(", ",", "[")) and after.startswith((")", ",", "]"))
        )
        return Edit(span, text if is_atom or stands_alone else f"({text})")

    def call_on(self, node: Node, operand: Node | None, call: str) -> list[Edit | None]:
        """Append a method call to an operand."""
        written = self.written(node, operand)
        is_receiver_in_place = operand is node[0] and not self.is_replaceable(node)
        if written is None or is_receiver_in_place:
            return [None]
        if written.is_atom:
            return [Edit(_end_of(written.span), f".{call}")]
        return [Edit(written.span, f"({written.text}).{call}")]

    def add_keyword(self, node: Node, keyword: str, value: str) -> Edit | None:
        """Pass one more keyword to a call, or change the literal that it passes."""
        if node.site.definition.file is not self.file:
            return None
        if (given := node.site.argument(keyword, False)) is not None:
            return (
                Edit(given.span, value) if re.fullmatch(r"True|False|None|[-\d.e]+|[\"']\w*[\"']", given.text) else None
            )
        place = node.site.end_of_arguments
        return place and Edit(place[0], f"{place[1]}{keyword}={value}")

    def bounded(self, node: Node, operand: Node | None, low: str | None, high: str | None = None) -> Fix | None:
        """Keep an operand within bounds, by changing the clamp that it already has or by adding one."""
        if operand is None or (operand.op == "branch" and self.facts.of(operand).kind is not Kind.TENSOR):
            return None
        bounds = f"{low}, {high}" if low and high else f"min={low}" if low else f"max={high}"
        title = f"clamp({bounds})"
        if self.facts.of(operand).kind is Kind.NUMBER:
            written = self.written(node, operand)
            return (
                self.fix(f"max(..., {low})", [written and Edit(written.span, f"max({written.text}, {low})")])
                if low
                else None
            )
        if (
            family(operand) == "bound"
            and operand.op not in ("maximum", "minimum")
            and len(operand.graph.users(operand)) == 1
        ):
            limits = [(operand.get(side), text) for side, text in (("min", low), ("max", high)) if text]
            olds = [
                (self.written(operand, limit) if limit and limit.op == "const" else None, text)
                for limit, text in limits
            ]
            if all(old and re.fullmatch(r"[-+\d.e ]+", old.text) for old, _ in olds):
                return self.fix(title, [old and Edit(old.span, text) for old, text in olds])
        readers = operand.graph.users(operand)
        if (
            len(readers) > 1
            and operand.op in OPERATIONS
            and operand.site.assigned_name
            and operand.site.definition is node.site.definition
            and all(r.op == node.op == "div" and r[0] is not operand for r in readers)
        ):
            # A divisor that is only ever divided by is best repaired once, where it is made.
            return self.fix(
                title,
                [
                    self.append(operand, f".{title}")
                    if self.text(operand).endswith(")") and operand.data[0] != "operator"
                    else self.replace(operand, f"({self.text(operand)}).{title}")
                ],
            )
        return self.fix(title, self.call_on(node, operand, title))

    def larger_epsilon(self) -> Fix | None:
        """Replace a literal epsilon that rounds away."""
        found = vanished_epsilon(self.facts, self.hazard)
        written = found and self.written(*found)
        if written is None or not re.fullmatch(r"[\d.]+e-\d+", written.text):
            return None
        size = self.floor() if self.dtype == "float16" else self.margin
        return self.fix(f"an epsilon of {size}, which {self.dtype} can hold", [Edit(written.span, size)])

    def floors_for_divisor(self) -> list[Fix | None]:
        """Keep a divisor away from zero without changing its sign."""
        node, divisor = self.node, critical_operand(self.node)
        fixes = [self.larger_epsilon()]
        root = next((step.node for step in reversed(self.hazard.point.trail()) if step.node.op == "sqrt"), None)
        if root is not None and self.facts.is_trained(root, root[0]):
            fixes.append(self.bounded(root, root[0], self.floor()))
        elif self.facts.of(self.hazard.operand).low >= 0 or node.op in ("rsqrt", "pow"):
            fixes.append(self.bounded(node, divisor, self.floor()))
        elif name := self.repeatable(node, divisor):
            call = f"masked_fill({name} == 0, {self.floor()})"
            fixes.append(self.fix(call, self.call_on(node, divisor, call)))
        return fixes

    def floors_for_logarithm(self) -> list[Fix | None]:
        node, operand = self.node, self.hazard.operand
        if node.op == "log1p" and operand.op == "neg" and operand.site.statement is node.site.statement:
            floor = self.bounded(operand, operand[0], None, f"1 - {self.margin}")
        elif node.op == "log1p":
            floor = self.bounded(node, operand, f"-1 + {self.margin}")
        elif node.op == "logit":
            floor = self.fix(f"eps={self.margin}", [self.add_keyword(node, "eps", self.margin)])
        else:
            floor = self.bounded(node, operand, self.floor())
        return [self.larger_epsilon(), floor]

    def rewrite(
        self, chain: Sequence[Node], inner: Node, title: str, template: str, absorbed: Sequence[Node] = ()
    ) -> Fix | None:
        """Replace the operations `chain`, outermost first, by `template` around the innermost one's operand.

        `{}` in the template stands for that operand, and `{atom}` for it in parentheses if it needs them.
        `absorbed` are other readers of the chain that disappear with its outermost operation.
        """
        written, edits = self.written(chain[-1], inner), []
        if written is None or not all(map(self.is_replaceable, chain)):
            return self.fix(title, None)
        is_shared = False
        if any(step.site.statement is not chain[0].site.statement for step in absorbed):
            return self.fix(title, None)
        for outer, step in pairwise(chain):
            if step.site.statement is outer.site.statement and self.file is step.site.definition.file:
                if step.site.definition is not outer.site.definition or step.site.depth != outer.site.depth:
                    return self.fix(title, None)
                continue
            variable = step.site.assigned_name
            if variable is None or step.site.definition is not self.node.site.definition or step.loop is not outer.loop:
                return self.fix(title, None)
            readers = [user for user in step.graph.users(step) if user not in absorbed]
            mentions = step.site.later_mentions(variable) if variable != written.text else 0
            is_shared = is_shared or len(readers) > 1 or mentions > 1 + len(absorbed)
            if not is_shared:
                edits.append(step.site.removal())
        removed = {step.site.assigned_name for step in chain[1:]} if not is_shared else set()
        first, last = chain[-1].site.statement_lines[0], chain[0].site.statement_lines[0]
        between = "\n".join(self.file.lines[first - 1 : last - 1])
        for name in set(re.findall(r"[^\W\d]\w*", written.text)):
            writes = re.findall(
                rf"(?<![\w(]){name}\b(?:\[.*\]|,.*)? *[-+*/]?=(?!=)|\b{name}\.\w+_\(|\b(?:for|as|del) {name}\b", between
            )
            if len(writes) > (name in removed):
                return self.fix(title, None)
        is_commented = any("#" in self.text(step) for step in chain)
        if is_commented or re.search(r"_\(|\] *[-+*/]?= |[-+*/]= |out=|inplace", between):
            return self.fix(title, None)  # a comment would be lost, or the operand may have been changed through a view
        is_plain = re.fullmatch(r"-?[\w.]+", written.text) is not None
        if not is_plain and (is_shared or (first != last and _crosses_a_branch(chain))):
            return self.fix(title, None)
        text = template.format(written.bare, atom=written.text if written.is_atom else f"({written.text})")
        return self.fix(title, [*edits, self.replace(chain[0], text)], equivalent=True)


def _crosses_a_branch(chain: Sequence[Node]) -> bool:
    return any(step.context != chain[0].context or step.path is not chain[0].path for step in chain)
