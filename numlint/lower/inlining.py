"""Lower a function's body into the graph, as an entry point or in place of a call."""

from __future__ import annotations

import ast
from functools import cache, partial

import libcst as cst

from numlint.ir.graph import Graph
from numlint.ir.hints import NameReader
from numlint.ir.kinds import (
    CHANGED,
    Checked,
    Const,
    Entries,
    Exit,
    FunctionRef,
    Input,
    Items,
    Not,
    Object,
    Or,
    Sink,
    Star,
    Supplier,
    Unknown,
)
from numlint.ir.node import Node
from numlint.ir.unfollowed import Attribute, Scope
from numlint.lower import autograd, calls, effects, expressions, names, statements, wrappers
from numlint.lower.builder import Builder, Frame
from numlint.lower.syntax import Definition, Site, definition_of
from numlint.project.classes import call_method, inherited_readers
from numlint.project.contents import Contents
from numlint.project.files import SourceFile, Symbol, entry_name
from numlint.project.index import Project
from numlint.project.outline import Block

_PLAIN_ANNOTATIONS = ("", "Tensor", "torch.Tensor", "int", "float", "bool", "str")
# Past these a call is left unknown, which keeps the work for one entry point bounded.
_DEEPEST_CALL, _DEEPEST_PROPERTY, _DEEPEST_CONSTRUCTOR = 5, 8, 16
# In pieces of syntax, of which a line has about 8. The smaller is for a call into another file that may not matter.
_LARGEST_HELPER, _LARGEST_IMPORTED_HELPER = 1200, 350
_MOST_NODES = 1200  # besides the entry point's own


def lower_entry(
    file: SourceFile,
    block: Block | None,
    project: Project,
    eager: frozenset[str],
    reader: NameReader,
    autocast: str | None = None,
) -> Graph:
    """The graph of one function, or with no block, of the file's top-level statements.

    `autocast` is the dtype of the CUDA autocast that it is called under.
    """
    definition = definition_of(file, block)
    graph = Graph(entry_name(file, block) if block else "", reader)
    b = Builder(graph, project, definition, eager)
    if autocast is not None:
        b.context = b.context._replace(autocast=("cuda", autocast))
    if block is None:
        statements.run(b, definition.body)
        for value in b.frame.variables.values():
            b.add(Sink([value], way=Exit.STORED), definition.module)
    else:
        function = names.Function(file, block)
        if block.owner is not None and not function.is_decorated("staticmethod"):
            instance = names.Instance(file, block.owner, None, {} if block.name == "__init__" else None)
            graph.instance = b.add(Object(instance=instance), definition.module)
            function.bound = [graph.instance]
            graph.lower_constructor = cache(partial(calls.note_object, b, graph.instance))
        if autograd.is_of_a_function(block):
            b.context = b.context._replace(no_grad=True)
        b.unfollowed.globals[file, block.qualified_name.partition(".")[0]] = None
        frame = _enter(b, function, graph.arguments)
        if block.name == "__init__" and graph.instance is not None and frame.returns:
            _enter_inherited(b, graph.instance, frame)
    for made in b.objects:
        if not any(call.owner is made for call in b.unfollowed.calls):
            _enter_method(b, made, call_method(project, made.instance.symbol), made.site)
    for closure in b.closures:
        if not closure.called:
            b.alive, b.loop, b.path, start = True, None, closure.path, len(graph.nodes)
            _enter(b, closure, [])
            b.unfollowed.entered[closure], closure.called = graph.nodes[start:], False
    effects.note_lasting_updates(b)
    return graph


def _enter_inherited(b: Builder, made: Object, constructor: Frame) -> None:
    """Call the inherited methods that use what a constructor has just stored."""
    syntax = cst.ensure_type(constructor.definition.body[0], cst.FunctionDef)
    site = Site(constructor.definition, syntax.name, syntax, 0, None)
    for method in inherited_readers(b.project, made.instance.symbol):
        if method.block.name in b.eager:
            b.heap = constructor.returns[-1][0].heap
            _enter_method(b, made, method, site)


def _enter_method(b: Builder, made: Object, method: Symbol | None, call: Site) -> None:
    """Call a method of an object that the entry point only makes, since somebody will."""
    if method is None or method.block.kind != "function":
        return
    function, start = names.Function(*method, bound=[made]), len(b.graph.nodes)
    b.alive, b.loop, b.path = True, None, made.path
    _enter(b, function, [], call)
    b.unfollowed.entered[function] = b.graph.nodes[start:]


def _enter(b: Builder, function: names.Function, inputs: list[Input], call: Site | None = None) -> Frame:
    args, named = inputs_for(b, function, "argument", inputs)
    if args and call is None:
        autograd.lower_forward(b, function, args[0])
    frame = _run_body(b, function, _bind(b, function, args, named) or {}, call)
    for state, value in frame.returns:
        b.path = state.path
        b.add(Sink([value], way=Exit.RESULT), frame.statement)
    b.path = None
    for before, after in frame.mutated.items():
        if before in inputs:
            b.add(Sink([after], way=Exit.STORED), frame.statement)
    return frame


def _parsed(function: names.Function) -> tuple[Definition, cst.FunctionDef | cst.Lambda]:
    if function.closure is not None and function.syntax is not None:
        return function.closure.definition, function.syntax
    definition = definition_of(function.file, function.block)
    return definition, cst.ensure_type(definition.body[0], cst.FunctionDef)


def _has_own_decorator(function: names.Function) -> bool:
    """Whether one of its decorators is defined in its own file. Those are written to change what a call does."""
    syntax = _parsed(function)[1]
    for decorator in syntax.decorators if isinstance(syntax, cst.FunctionDef) else ():
        written = decorator.decorator.func if isinstance(decorator.decorator, cst.Call) else decorator.decorator
        name = written.attr.value if isinstance(written, cst.Attribute) else getattr(written, "value", "")
        if name in function.file.outline.names:
            return True
    return False


def _frame(b: Builder, function: names.Function, depth: int) -> Frame:
    definition, syntax = _parsed(function)
    instance = function.closure.instance if function.closure else next(iter(function.bound), None)
    statement = function.closure.statement if function.closure and isinstance(syntax, cst.Lambda) else syntax
    return Frame(definition, depth, b.path, statement, function.closure, instance)


def inputs_for(
    b: Builder, function: names.Function, origin: Supplier, inputs: list[Input]
) -> tuple[list[Node], dict[str, Node]]:
    """Fresh inputs for each of a function's parameters, as the arguments of a call."""
    definition, syntax = _parsed(function)
    params = syntax.params
    positional = [*params.posonly_params, *params.params][len(function.bound) :]
    with b.preserved():
        b.frame = _frame(b, function, int(origin != "argument"))
        for param in (*positional, *params.kwonly_params):
            annotation = definition.annotation(param)
            default = expressions.lower(b, param.default) if param.default else None
            inputs.append(
                b.add(Input(name=param.name.value, origin=origin, annotation=annotation, default=default), param)
            )
            inputs[-1].label, inputs[-1].is_keyword_only = param.name.value, param in params.kwonly_params
            if annotation not in _PLAIN_ANNOTATIONS:
                b.defer(param, [], partial(wrappers.note_annotation, b, inputs[-1]))
    return [*inputs[: len(positional)]], {node.label: node for node in inputs[len(positional) :]}


def _bind(b: Builder, function: names.Function, args: list[Node], named: dict[str, Node]) -> dict[str, Node] | None:
    _, syntax = _parsed(function)
    params, args, named = syntax.params, [*function.bound, *args], dict(named)
    positional = [*params.posonly_params, *params.params]
    if any(isinstance(arg, Star) for arg in args):
        return None
    more = named.pop("**", None)
    # The entry point's own **kwargs can be left empty. Any other may well hold this parameter.
    may_be_passed = more is not None and not (isinstance(more, Unknown) and isinstance(more.site.syntax, cst.Param))
    variables = {param.name.value: arg for param, arg in zip(positional, args, strict=False)}
    with b.preserved():
        b.frame = _frame(b, function, b.frame.depth + 1)
        for param in (*positional[len(args) :], *params.kwonly_params):
            if param.name.value in named:
                variables[param.name.value] = named.pop(param.name.value)
            else:
                default = None if may_be_passed else param.default
                variables[param.name.value] = value = expressions.lower(b, default) if default else b.unknown(param)
                if function.closure is not None and not isinstance(
                    value, Const
                ):  # it was worked out when the closure was made
                    b.gap(param, [value])
        if isinstance(params.star_arg, cst.Param):
            rest = b.add(Items(args[len(positional) :], is_tuple=True), syntax)
            variables[params.star_arg.name.value] = rest if rest.raw else b.unknown(params.star_arg)
        if params.star_kwarg is not None:
            keywords = b.add(Entries(list(named.values()), keys=list(named)), syntax)
            variables[params.star_kwarg.name.value] = keywords if named and not more else b.unknown(params.star_kwarg)
    for name, value in variables.items():
        if not value.label:
            value.name_as(name)
    return variables


def _run_body(b: Builder, function: names.Function, variables: dict[str, Node], call: Site | None) -> Frame:
    depth = call.depth + 1 if call else 0
    _, syntax = _parsed(function)
    function.called = True
    with b.preserved():
        frame = b.frame = _frame(b, function, depth)
        frame.call = call
        decorators = syntax.decorators if isinstance(syntax, cst.FunctionDef) else ()
        unknown = [wrapper for decorator in decorators if (wrapper := wrappers.enter(b, decorator.decorator))]
        frame.is_wrapped = any(wrappers.is_the_projects(b, decorator.decorator) for decorator in decorators if unknown)
        frame.variables, frame.arguments, b.callers = variables, list(variables.values()), (*b.callers, syntax)
        context, start = b.context, len(b.graph.nodes)
        if isinstance(syntax, cst.Lambda):
            statements.leave(b, expressions.lower(b, syntax.body))
        else:
            statements.run(b, syntax.body.body)
            if b.alive:
                statements.leave(b, b.const(None, syntax.name))
        b.path = frame.entry_path  # what follows holds whichever branch returns
        for wrapper in unknown:
            b.gap(wrapper.site.syntax, [*frame.arguments, *b.concerned(start)], Scope.SWITCH, f"@{wrapper.site.quote}")
        if depth and b.context != context:  # its caller goes on with gradients switched
            b.gap(syntax, scope=Scope.SWITCH, what=function.name)
    return frame


def inline(
    b: Builder,
    function: names.Function,
    args: list[Node],
    named: dict[str, Node],
    syntax: cst.CSTNode,
    with_effects: bool = False,
) -> Node:
    """The result of calling `function`. With `with_effects`, the caller also sees tensors that it changed in place."""
    block = function.block
    contents = function.file.contents_of(block) if block else Contents()
    deepest = _DEEPEST_PROPERTY if function.is_decorated("property") else _DEEPEST_CALL
    within_limits = len(b.callers) < deepest and b.graph.inlined < _MOST_NODES
    is_constructor = block is not None and block.name == "__init__"
    within_limits = (
        within_limits
        or (block is None and len(b.graph.nodes) < 20 * _MOST_NODES)
        or (is_constructor and function.bound == [b.graph.instance] and len(b.callers) < _DEEPEST_CONSTRUCTOR)
    )
    is_wanted = function.file is b.file or is_constructor or with_effects or b.graph.is_being_completed
    is_short = contents.size < (_LARGEST_HELPER if is_wanted else _LARGEST_IMPORTED_HELPER)
    is_abstract = function.is_decorated("abstract") or (
        contents.size < 20 and "NotImplementedError" in contents.variables
    )
    is_plain = is_short and not is_abstract and contents.kinds.isdisjoint((ast.Yield, ast.YieldFrom))
    can_inline = (
        within_limits and is_plain and not _has_own_decorator(function) and _parsed(function)[1] not in b.callers
    )
    variables = _bind(b, function, args, named) if can_inline else None
    size, inlined = len(b.graph.nodes), b.graph.inlined
    frame = variables is not None and _run_body(b, function, variables, b.site(syntax))
    b.graph.inlined = inlined + (len(b.graph.nodes) - size) * (block is not None and not is_constructor)
    if not frame:
        callee = b.add(FunctionRef(function=function), syntax)
        result: Node = b.unknown(syntax, [*args, *named.values()], block.name if block else "", callee)
        if block is not None and block.name == "forward" and not (within_limits and is_short):
            b.unfollowed.networks.add(result)
        return result
    if not frame.returns:  # it always raises
        if with_effects:
            statements.raise_error(b, syntax)
        return b.add(Checked([b.unknown(syntax, what=function.name), b.const(False, syntax)]), syntax)
    result, heap = frame.returns[-1][1], frame.returns[-1][0].heap
    for state, value in reversed(frame.returns[:-1]):
        taken = b.branch_test(state.path, frame.entry_path)
        result, heap = b.select(taken, value, result), effects.merged_heaps(b, taken, state.heap, heap)
    b.heap = heap
    if frame.is_wrapped:  # the wrapper may well hand the result on, with its events, but need not
        result = b.select(b.unknown(syntax), result, b.unknown(syntax, [result], CHANGED))
    for owner in function.bound:
        if owner is not b.graph.instance:  # whatever intercepts this object's calls has these within its reach
            b.unfollowed.calls += [Attribute(owner, function.name, node) for node in (result, *args, *named.values())]
    if with_effects:
        for before, after in frame.mutated.items():
            is_certain = len(frame.returns) == 1 and after.path is frame.entry_path and after.loop is b.loop
            effects.disturb(b, before, syntax, after if is_certain and after.called != CHANGED else None)
    if not frame.raises:
        return result
    passes = b.add(Not([b.add(Or(frame.raises), syntax)]), syntax)
    if with_effects:
        statements.require(b, passes)
    return b.add(Checked([result, passes]), syntax)
