"""Replace a chain of operations, such as a sigmoid and a logarithm, by one. This may move the innermost operand."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING

from numlint.analysis.reach import reads_only_form
from numlint.analysis.relations import family
from numlint.ir.kinds import Apply, Bounds, Const, Deferred, Finfo, GetItem, Input, Items, Name, Unknown
from numlint.ir.node import Node
from numlint.model.finding import Edit, Fix
from numlint.ops.operation import Family
from numlint.ops.table import DROPOUTS, RANDOM, Op
from numlint.project.bindings import Function, bindings_of, names_bound_by
from numlint.project.contents import dotted_name
from numlint.repair import shown

if TYPE_CHECKING:
    from numlint.repair.editor import Editor

_LOOK_UP = (Const, Name, Input, Finfo)
_ARRANGE = (Items, Bounds, GetItem)
_OF_A_TENSOR = ("shape", "dtype", "device", "ndim", "T", "mT", "weight", "bias")
_READ_ANY_VARIABLE = ("locals", "vars", "eval", "exec", "breakpoint", "get_ipython")
_READ_ANY_FRAME = ("f_locals", "getargvalues")
_RUN_OUT_OF_ORDER = (ast.Lambda, ast.comprehension, ast.NamedExpr, ast.Yield, ast.YieldFrom, ast.Await)


class Fusion:
    """`chain` lists the operations, outermost first. `absorbed` are other readers that go with the outermost."""

    def __init__(self, editor: Editor, chain: Sequence[Node], absorbed: Sequence[Node]) -> None:
        self.editor, self.chain, self.absorbed = editor, chain, absorbed
        self.outer, self.operand = chain[0], chain[-1][0]
        self.written = editor.written(chain[-1], self.operand)

    def fix(self, title: str, template: str, assumed: Sequence[str]) -> Fix | None:
        """The rewrite; None where it would plainly, or might silently, change what the program does."""
        editor, written = self.editor, self.written
        if written is None or not self._is_spelled_out() or not self._may_be_float():
            return editor.fix(title, None)
        text = template.format(written.bare, atom=written.text if written.is_atom else f"({written.text})")
        kept = [step for step in self.chain[1:] if step.site.statement is not self.outer.site.statement]
        removals = self._removals(kept, text) if kept else []
        if removals is None:
            return editor.fix(title, None)
        assumptions = [*assumed, *self._about_the_operand(), *self._about_what_is_kept(kept, removals)]
        assumptions += self._about_the_order(kept)
        assumptions += editor.unshown(self.outer, [self.outer, self.operand])
        return editor.fix(title, [*removals, editor.replace(self.outer, text)], assumptions, is_rewrite=True)

    def _is_spelled_out(self) -> bool:
        """Whether each operation is named where it stands, and takes the next as it is or through one variable."""
        steps = [*self.chain, *self.absorbed]
        if not all(self.editor.is_replaceable(step) and self._names_itself(step) for step in steps):
            return False
        if any("#" in self.editor.text(step) for step in steps):
            return False  # a comment would be lost
        if any(step.site.statement is not self.outer.site.statement for step in self.absorbed):
            return False
        if self.absorbed and not all(map(_is_pure, self._nodes_of(self.chain[-1]))):
            return False  # the operand may be written twice, and would be evaluated once
        for outer, step in pairwise(self.chain):
            written = self.editor.written(outer, step)
            is_one_run = (step.site.depth, step.path, step.loop) == (outer.site.depth, outer.path, outer.loop)
            if written is None or step.site.definition is not outer.site.definition or not is_one_run:
                return False
            is_nested = step.site.statement is outer.site.statement
            if written.bare != (self.editor.text(step) if is_nested else step.site.assigned_name):
                return False
        return all(self._is_written_inside(step) for step in self.absorbed)

    def _is_written_inside(self, step: Node) -> bool:
        written = self.editor.written(self.outer, step)
        return written is not None and written.bare == self.editor.text(step)

    def _names_itself(self, step: Node) -> bool:
        """`torch.sigmoid(x)` and `x.sigmoid()` do. `self.act(x)` does not, whatever `act` is by default."""
        callee, file = step.site.callee, self.editor.file
        if callee is None:
            return bool(step.namespace == "operator")
        if step.namespace == "method":
            return callee.rpartition(".")[2] == step.spelling and "." in callee
        root = callee.partition(".")[0]
        return (
            root in file.outline.imports
            and file.outline.imports[root].partition(".")[0] == "torch"
            and (not self.editor.is_rebound(root))
        )

    def _may_be_float(self) -> bool:
        return not shown.may_be_integer(self.operand) and not shown.may_be_complex(self.operand)

    def _about_the_operand(self) -> list[str]:
        assert self.written is not None
        # Of the operations that are fused, only squares and sums take a sparse tensor, and only softmax no integers.
        needs_dense = family(self.chain[-1]) in (Family.EVEN, Family.POWER)
        if self.chain[-1].op is Op.softmax and shown.is_tensor(self.chain[-1]):
            return []
        is_float = partial(shown.is_float_tensor, dense=needs_dense)
        if self.outer.site.depth == 0 and self.editor.is_shown(is_float, self.chain[-1], self.operand):
            return []
        return [f"`{self.editor.short(self.written)}` is a {'dense ' if needs_dense else ''}floating-point tensor"]

    def _about_what_is_kept(self, kept: list[Node], removals: list[Edit]) -> list[str]:
        """The new code's gradient no longer passes through an intermediate value that others can get hold of."""
        for step in kept[len(removals) :]:
            others = [user for user in step.graph.users(step) if user not in (*self.chain, *self.absorbed)]
            if not all(_computes_afresh(user) for user in others):
                return [f"nothing asks for the gradient of `{step.site.assigned_name}`"]
        return []

    def _about_the_order(self, kept: list[Node]) -> list[str]:
        """An operand that moves is read later than before, and an object's attribute may be a property that notices."""
        if not kept:
            return []
        first, last = kept[-1].site.span.line, self.outer.site.statement_lines[1]
        for read in bindings_of(self.editor.file).attributes_read(first, last):
            owner = dotted_name(read.value)
            is_known = owner == "self" or owner.partition(".")[0] in self.editor.file.outline.imports
            if not is_known and read.attr not in _OF_A_TENSOR:
                return [f"reading `{ast.unparse(read)}` changes nothing"]
        return []

    def _nodes_of(self, innermost: Node) -> list[Node]:
        """The nodes of the operand's own expression."""
        assert self.written is not None
        first, last = self.written.span[:2], self.written.span[2:]
        made = [node for node in innermost.graph.nodes if node.site.statement is innermost.site.statement]
        return [node for node in made if first <= node.site.span[:2] and node.site.span[2:] <= last]

    def _removals(self, kept: list[Node], text: str) -> list[Edit] | None:
        """The edits that delete the assignments which nothing needs any more; None if the operand cannot be moved."""
        assert self.written is not None
        scope = bindings_of(self.editor.file).scope_at(self.outer.site.span.line)
        statements = _run_between(scope, kept[-1].site.span.line, self.outer.site.statement_lines[0]) if scope else []
        if scope is None or not statements:
            return None
        removed: list[Node] = []
        for step in kept:
            if not self._is_only_for_the_chain(step, scope):
                break
            removed.append(step)
        if any(isinstance(user, Unknown) for step in kept for user in step.graph.users(step)):
            return None  # such as a hook
        needed = {node.id for node in ast.walk(ast.parse(f"({text})")) if isinstance(node, ast.Name)}
        gone = {step.site.span.line for step in removed}
        staying = [each for each in statements[:-1] if not any(each.lineno <= line <= _end(each) for line in gone)]
        if any(needed.intersection(names_bound_by(node)) for each in staying for node in ast.walk(each)):
            return None
        is_evaluated_twice = len(removed) < len(kept)
        if (is_evaluated_twice and not self.written.bare.isidentifier()) or not self._can_wait():
            return None
        return [step.site.removal() for step in removed]

    def _is_only_for_the_chain(self, step: Node, scope: ast.stmt) -> bool:
        """Whether an intermediate variable is local, and no other code can read it."""
        everything = list(ast.walk(scope))
        if not isinstance(scope, Function) or any(map(bindings_of(self.editor.file).mentions, _READ_ANY_FRAME)):
            return False
        if any(isinstance(each, ast.Name) and each.id in _READ_ANY_VARIABLE for each in everything):
            return False
        name, after = step.site.assigned_name, step.site.statement_lines[1]
        if any(isinstance(each, ast.Global | ast.Nonlocal) and name in each.names for each in everything):
            return False
        mentions = [each for each in everything if isinstance(each, ast.Name) and each.id == name]
        first = step.site.statement_lines[0]
        is_own_operand = any(first <= each.lineno <= after and isinstance(each.ctx, ast.Load) for each in mentions)
        if is_own_operand:  # `x = x.sigmoid()`, after which only a loop or a closure can come back to an earlier line
            if step.loop is not None or any(isinstance(each, Function | ast.Lambda) for each in everything[1:]):
                return False
        elif sum(name in names_bound_by(each) for each in everything) > 1:
            return False  # the assignment also lets go of another value
        others = [each for each in mentions if each.lineno > after or (not is_own_operand and each.lineno < first)]
        readers = [user for user in step.graph.users(step) if user in (*self.chain, *self.absorbed)]
        return len(others) == len(readers)

    def _can_wait(self) -> bool:
        """Whether all that runs between the innermost and the outermost operation leaves the operand as it is."""
        innermost = self.chain[-1]
        between = innermost.graph.nodes[innermost.id + 1 : self.outer.id]
        others = [node for node in between if node not in (*self.chain, *self.absorbed)]
        if all(map(_is_pure, self._nodes_of(innermost))):
            return all(map(_is_pure, others))
        return all(isinstance(node, (Const, Name)) for node in others)


def _end(statement: ast.stmt) -> int:
    return statement.end_lineno or statement.lineno


def _run_between(scope: ast.stmt, first_line: int, last_line: int) -> list[ast.stmt]:
    """The statements from one line to another, if they are plain assignments in one block; or else none."""
    for parent in ast.walk(scope):
        for block in (getattr(parent, field, None) for field in ("body", "orelse", "finalbody")):
            run = (
                [each for each in block if first_line <= _end(each) and each.lineno <= last_line]
                if isinstance(block, list)
                else []
            )
            if len(run) > 1 and run[-1].lineno == last_line:
                are_plain = all(isinstance(each, ast.Assign) for each in run[:-1]) and not hasattr(run[-1], "body")
                is_in_order = not any(isinstance(node, _RUN_OUT_OF_ORDER) for each in run for node in ast.walk(each))
                return run if are_plain and is_in_order else []
    return []


def _is_pure(node: Node) -> bool:
    """Whether evaluating the node changes nothing, draws no random number, and runs no code of the user's."""
    if isinstance(node, Apply):
        is_random = node.op in (*RANDOM, *DROPOUTS, Op.multinomial, Op.gumbel_softmax)
        return not node.is_in_place and not is_random
    if isinstance(node, Deferred):  # an attribute of `self` is, unless it is a property
        value = node.settled()
        home = value.site.definition.block
        is_stored = isinstance(value, Input) or (home is not None and home.name == "__init__")
        return node.site.callee is None and is_stored
    return node.op in _LOOK_UP or node.op in _ARRANGE or reads_only_form(node)


def _computes_afresh(user: Node) -> bool:
    return reads_only_form(user) or (isinstance(user, Apply) and family(user) not in (Family.VIEW, Family.CAST))
