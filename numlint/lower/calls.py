"""Lower calls: work out what is being called, and what the call changes."""

from __future__ import annotations

import re

import libcst as cst

from numlint.ir.graph import CHANGED, Node
from numlint.ir.unfollowed import Attribute, Scope
from numlint.lower import effects, expressions, inlining, libraries, names, statements, wrappers
from numlint.lower.builder import Builder
from numlint.ops.layers import LAYERS
from numlint.ops.table import OPERATIONS, SHARED_METHODS, canonical
from numlint.project.bindings import CONTAINER_WRITES
from numlint.project.files import SourceFile
from numlint.project.outline import Block

Keywords = dict[str, Node]

_NOT_METHODS = frozenset({"shape", "ndim", "len", "range", "tensor", "rearrange", "empty", "full", "linear", "pad"})
_RANDOM_FILLS = frozenset({"uniform_", "normal_", "bernoulli_", "exponential_", "random_", "cauchy_"})
_EXITS = frozenset({"exit", "quit", "sys.exit", "os._exit", "os.abort"})
_CHECKS = re.compile(r"assert|check|valid|verify|ensure|require", re.IGNORECASE)
_ABOUT_FORM = re.compile(r"shape|type|dim|size|tensor|device|backend|version", re.IGNORECASE)
_EFFECTS = re.compile(r"[a-z]_\(|\] *[-+*/]?= |self\.\w+ *[-+*/]?= |\w [-+*/]= |register_|update\(")


def lower_arguments(b: Builder, syntax: cst.Call) -> tuple[list[Node], Keywords]:
    args: list[Node] = []
    named: Keywords = {}
    for argument in syntax.args:
        value = expressions.lower(b, argument.value)
        if argument.keyword is not None:
            named[argument.keyword.value] = value
        elif argument.star == "**":
            named |= dict(zip(map(str, value.data), value.raw, strict=True)) if value.op == "mapping" else {"**": value}
        else:
            args += expressions.spread(b, value, argument) if argument.star else [value]
    return args, named


def lower_call(b: Builder, syntax: cst.Call, for_effect: bool = False) -> Node:
    function = syntax.func
    if not isinstance(function, cst.Attribute):
        callee = expressions.lower(b, function)
        name = function.value if isinstance(function, cst.Name) else ""
        return _plain_call(b, callee, syntax, name, for_effect)
    name = function.attr.value
    match function.value:
        case cst.Call(func=cst.Name(value="super")):
            return _super_call(b, name, syntax)
    receiver = expressions.lower(b, function.value)
    if receiver in b.imports and (canonical(name) or for_effect):
        receiver = receiver.settled()
    if receiver.op == "instance" and name in ("register_buffer", "register_parameter"):
        args, named = lower_arguments(b, syntax)
        match [*args, *named.values()]:
            case [key, value, *_] if isinstance(key.literal(), str):
                statements.store_attribute(b, receiver, key.literal(), value, syntax)
            case _:
                b.gap(syntax, [receiver])
        return b.const(None, syntax)
    if receiver.op in ("name", "module", "class", "instance") or (receiver, name) in b.heap:
        return _plain_call(b, names.attribute(b, receiver, name, function), syntax, name, for_effect)
    args, named = lower_arguments(b, syntax)
    return _method_call(b, receiver, name, args, named, syntax, function.value)


def _plain_call(b: Builder, callee: Node, syntax: cst.Call, name: str, for_effect: bool) -> Node:
    args, named = lower_arguments(b, syntax)
    first = syntax.args[0].value if args and not syntax.args[0].star else None
    is_initialiser = callee.op == "name" and callee.data.startswith("torch.nn.init.") and "calculate" not in name
    in_place = is_initialiser or (name.endswith("_") and not name.startswith("__"))
    if first is not None and args[0].op == "sequence" and in_place:
        effects.disturb(b, args[0], syntax)
        return b.unknown(syntax, args, name)
    if first is not None and in_place and (is_initialiser or not libraries.is_torch_function(name)):
        result = b.node("refilled", syntax, [args[0]])
        if not is_initialiser:
            b.gap(syntax, [*args, *named.values(), callee])
    elif for_effect and not in_place and not named.keys() & {"out", "inplace"}:
        return _call_for_effect(b, callee, args, named, syntax, name)
    else:
        result = call(b, callee, args, named, syntax, name)
    if first is not None and (in_place or ("inplace" in named and named["inplace"].literal() is not False)):
        effects.write_back(b, first, result if result.settled().op != "unknown" else b.unknown(syntax, args, CHANGED))
    elif args and callee.op == "name" and _works_in_place(callee, result):
        effects.note_write(b, args[0], syntax, result)
    for argument in syntax.args:
        if argument.keyword is not None and argument.keyword.value == "out":
            effects.write_back(b, argument.value, b.unknown(syntax, [named["out"], *args], CHANGED))
    return result


def _works_in_place(callee: Node, result: Node) -> bool:
    """`F.relu(x, True)`, and a function such as `torch.clamp_` that was imported under another name."""
    if result.op not in OPERATIONS:
        return False
    return callee.data.endswith("_") or ("inplace" in OPERATIONS[result.op].params and result.option("inplace", False))


def shows_effects(file: SourceFile, block: Block) -> bool:
    """Whether a definition's text could change a tensor or an attribute."""
    return _EFFECTS.search(file.code_of(block)) is not None


def _call_for_effect(b: Builder, callee: Node, args: list[Node], named: Keywords, syntax: cst.Call, name: str) -> Node:
    """A call whose result is dropped: it checks its arguments, changes them, or passes them on."""
    if callee.op == "name" and callee.data in ("torch._assert", "torch._assert_async", "torch._check") and args:
        statements.require(b, args[0])
        return b.const(None, syntax)
    if callee.op == "name" and callee.data in _EXITS:
        statements.raise_error(b, syntax)
        return b.const(None, syntax)
    if callee.op == "name" and wrappers.is_switch(callee) and callee.data.endswith("set_grad_enabled"):
        if not wrappers.switch(b, callee.data, args, named):
            b.gap(syntax, scope=Scope.SWITCH)
        return b.const(None, syntax)
    if callee in b.imports and args:
        callee = callee.settled()  # only its text can tell whether it changes them
    if callee.op == "function":
        function = callee.data
        if function.block is None or name in b.eager or shows_effects(function.file, function.block):
            return inlining.inline(b, function, args, named, syntax, with_effects=True)
    elif args and _is_torch_layer(callee.settled()):
        effects.disturb(b, args[0], syntax)  # only an in-place layer is called for nothing
    result = call(b, callee, args, named, syntax, name)
    is_check = _CHECKS.search(name) is not None and not _ABOUT_FORM.search(name)
    if result.op == "lazy" or (result.op == "unknown" and is_check):

        def passes() -> Node:
            done = result.settled()
            if done.op == "checked":
                return done.raw[1]
            return done if done.op == "unknown" and is_check else b.const(True, syntax)

        statements.require(b, b.defer(syntax, [], passes))
    return result


def _is_torch_layer(node: Node) -> bool:
    return node.op == "layer_object" or (node.op == "unknown" and str(node.data).startswith("torch.nn."))


def _super_call(b: Builder, name: str, syntax: cst.Call) -> Node:
    args, named = lower_arguments(b, syntax)
    definition, instance = b.frame.definition, b.frame.instance
    owner = definition.block.owner if definition.block else None

    def resolve() -> Node:
        found = names.member(b, definition.file, owner, name, skip=1) if owner and instance else None
        method = names.bind(b, found, instance, syntax) if found and instance else None
        if method is None or method.op != "function":
            result = b.unknown(syntax, [*args, *named.values()], f"super().{name}")
            if instance is not None and name != "__init__":
                b.gap(syntax, [instance])
            elif instance is not None and (owner is None or names.has_unseen_base(b, definition.file, owner)):
                b.gap(syntax, [node for (holder, _), node in b.heap.items() if holder is instance])
            return result
        return inlining.inline(b, method.data, args, named, syntax)

    # A constructor that is itself being checked needs nothing from its bases.
    return resolve() if name == "__init__" and b.frame.depth else b.defer(syntax, [*args, *named.values()], resolve)


def _method_call(
    b: Builder, receiver: Node, name: str, args: list[Node], named: Keywords, syntax: cst.Call, written: cst.CSTNode
) -> Node:
    everything = [receiver, *args, *named.values()]
    if (
        name in ("append", "extend")
        and len(args) == 1
        and isinstance(written, cst.Name)
        and receiver.op != "layer_object"
    ):
        longer = receiver
        for item in args if name == "append" else expressions.spread(b, args[0], syntax):
            longer = expressions.appended(b, longer, item, syntax)
        statements.assign(b, written, longer)
        effects.note_write(b, receiver, syntax, longer, is_container=True)
        return b.const(None, syntax)
    if name in CONTAINER_WRITES and receiver.op in ("sequence", "mapping", "layer_object", "carried", "after"):
        effects.disturb(b, receiver, syntax)
        return b.unknown(syntax, everything, name)
    if name in ("error", "exit") and "parser" in receiver.label:
        statements.raise_error(b, syntax)
    if name == "backward":
        if args or named.keys() - {"retain_graph", "create_graph"}:
            b.gap(syntax, everything, Scope.SWITCH)  # `inputs=` picks the gradients that are computed
        return b.node("sink", syntax, [receiver], data="the loss")
    if name in ("to", "cuda", "cpu", "float", "half", "train", "eval") and receiver.op == "layer_object":
        if name not in ("cuda", "cpu", "train"):
            b.gap(syntax, [receiver])
        return receiver
    op = canonical(name) if receiver.op not in ("sequence", "mapping", "const") else None
    if name in _RANDOM_FILLS:
        result = b.node("refilled", syntax, [receiver])
    elif op and op not in _NOT_METHODS and (name != "copy") and _fits(op, args, named):
        if op == "where" and args:
            result = libraries.operation(b, op, ("torch", "where"), [args[0], receiver, *args[1:]], named, syntax)
        else:
            result = libraries.operation(b, op, ("method", name), [receiver, *args], named, syntax)
    elif name.endswith("_") and not name.startswith("__"):
        result = b.unknown(syntax, everything, CHANGED)
    else:

        def resolve() -> Node:
            owner = receiver.settled()
            if owner.op in ("name", "module", "class", "instance"):
                return call(b, names.attribute(b, owner, name, syntax), args, named, syntax, name)
            if owner.op == "unknown" and owner.data == "logging.getLogger":
                return b.node("unknown", syntax, everything, data=name)
            return b.unknown(syntax, everything, name, callee=owner)

        if receiver.op in ("lazy", "alias") and name not in b.eager:
            return b.defer(syntax, everything, resolve)
        return resolve()
    if name.endswith("_") and not name.startswith("__"):
        effects.write_back(b, written, result)
    return result


def _fits(op: str, args: list[Node], named: Keywords) -> bool:
    """Whether the arguments suit the tensor method. `logger.log(level, text)` and `self.block.norm(x)` do not."""
    family = OPERATIONS[op].family
    if family in ("pointwise", "even", "test"):
        takes_options = len(OPERATIONS[op].params) > 1 and all(arg.op == "const" for arg in args)
        return takes_options or not (args or named)
    if family in ("norm", "softmax", "normalize") and args:
        return args[0].op == "const" or args[0].label in ("p", "dim", "axis", "ord")
    return (
        op not in SHARED_METHODS
        or op == "split"
        or not any(isinstance(arg.data, str) and arg.op == "const" for arg in args)
    )


def call(b: Builder, callee: Node, args: list[Node], named: Keywords, syntax: cst.CSTNode, name: str) -> Node:
    everything = [*args, *named.values()]
    match callee.op:
        case "name":
            return libraries.library_call(b, callee.data, args, named, syntax)
        case "lazy" | "alias" if name not in b.eager:
            return b.defer(syntax, everything, lambda: call(b, callee.settled(), args, named, syntax, name))
        case "lazy" | "alias":
            return call(b, callee.settled(), args, named, syntax, name)
        case "function" if callee.data.block is None or name in b.eager or callee.data.changes_its_arguments:
            return inlining.inline(b, callee.data, args, named, syntax, with_effects=True)
        case "function":
            return b.defer(syntax, everything, lambda: inlining.inline(b, callee.data, args, named, syntax))
        case "class":
            return _instantiate(b, names.Instance(callee.data[0], callee.data[1], (args, named)), everything, syntax)
        case "instance":
            file, block = callee.data.file, callee.data.block
            found = names.member(b, file, block, "forward") or names.member(b, file, block, "__call__")
            if found is not None:
                b.defer(syntax, [], lambda: note_object(b, callee))
                return call(b, names.bind(b, found, callee, syntax), args, named, syntax, name)
        case "layer_object":
            return _layer_call(b, callee, args, named, syntax, name)
        case "partial":
            return call(b, callee.raw[0], callee.raw[1:] + args, callee.named | named, syntax, name)
        case "branch":
            path, results = b.path, []
            for holds, option in ((True, callee.raw[1]), (False, callee.raw[2])):
                b.assume(callee.raw[0], holds)
                with b.expecting_no_change(syntax):
                    results.append(call(b, option, args, named, syntax, name))
                b.path = path
            return b.select(callee.raw[0], *results)
        case "input" if callee.data.default is not None and callee.data.default.settled().op in ("name", "function"):
            return call(b, callee.data.default.settled(), args, named, syntax, name)
    is_own_method = callee.op == "input" and callee.data.owner is b.graph.instance is not None
    if is_own_method and name.startswith("register_") and name.endswith("hook"):
        b.gap(syntax, scope=Scope.EVERYTHING)  # a module's hook sees the arguments, results or gradients of every call
    return b.unknown(syntax, everything, name, callee=callee)


def _instantiate(b: Builder, instance: names.Instance, arguments: list[Node], syntax: cst.CSTNode) -> Node:
    node = b.node("instance", syntax, arguments, data=instance)
    if b.is_constructing:  # a model's parts are built only if they are used
        b.gap(syntax, arguments)
    else:
        b.defer(syntax, [], lambda: note_object(b, node))
    return node


def note_object(b: Builder, node: Node) -> Node:
    """Record what an object's class and constructor do besides setting attributes."""
    instance: names.Instance = node.data
    construct(b, node)
    for culprit in wrappers.around_methods(b, instance.file, instance.block):
        b.gap(node.site.syntax, [node], Scope.EVERYTHING if node is b.graph.instance else Scope.HANDED, culprit)
    return b.const(None, node.site.syntax)


def _layer_call(b: Builder, layer: Node, args: list[Node], named: Keywords, syntax: cst.CSTNode, name: str) -> Node:
    if layer.data == "Sequential":
        if len(args) != 1 or any(part.op == "star" for part in layer.raw[-1:]):
            return b.unknown(syntax, args, name, callee=layer)
        value = args[0]
        for position, part in enumerate(layer.raw):
            if layer.label:
                part.label = f"{layer.label}[{position}]"
            value = call(b, part, [value], {}, syntax, name)
        return value
    params, op, _ = LAYERS[layer.data]
    if op is None:
        return b.node("layer", syntax, [layer, *args], named, layer.data)
    options = dict(zip(params, layer.raw, strict=False)) | layer.named
    in_place = options.pop("inplace", None)
    if op == "contiguous":  # `Identity`, whose result is its argument's own memory
        result = libraries.operation(b, op, ("method", op), args, {}, syntax)
    else:
        result = libraries.operation(b, op, ("torch.nn.functional", op), args, options | named, syntax)
    b.unfollowed.calls.append(Attribute(layer, "forward", result))
    if args and in_place is not None and in_place.literal(True):
        effects.note_write(b, args[0], syntax, result)
    return result


def construct(b: Builder, owner: Node) -> None:
    """Lower an object's constructor, to learn what its attributes hold."""
    instance: names.Instance = owner.data
    if instance.attributes is not None:
        return
    instance.attributes = {}
    found = names.member(b, instance.file, instance.block, "__init__")
    if found is None and instance.arguments is not None:
        fields = [name for name, member in instance.block.members.items() if member.kind == "value"]
        instance.attributes = dict(zip(fields, instance.arguments[0], strict=False)) | instance.arguments[1]
    outer, b.graph.resuming = b.graph.resuming, owner
    _run_constructor(b, owner, found)
    b.graph.resuming = outer


def _run_constructor(b: Builder, owner: Node, found: tuple[SourceFile, Block] | None) -> None:
    instance: names.Instance = owner.data
    if found is None or found[1].kind != "function":
        if names.member(b, instance.file, instance.block, "__post_init__"):
            b.gap(owner.site.syntax, [owner], what=f"{instance.block.name}.__post_init__")
            instance.attributes = {}  # it may replace any field
        elif names.has_unseen_base(b, instance.file, instance.block):
            b.unknown(owner.site.syntax, owner.raw, instance.block.name)
        return
    with b.preserved():
        b.heap, b.path, b.loop, b.context, b.callers = {}, owner.path, owner.loop, owner.context, ()
        function = names.Function(*found, bound=[owner])
        args, named = instance.arguments or inlining.inputs_for(b, function, "constructor", instance.constructor_inputs)
        result = inlining.inline(b, function, args, named, owner.site.syntax)
        instance.passes = result.raw[1] if result.op == "checked" else None
        instance.attributes = {name: node for (holder, name), node in b.heap.items() if holder is owner}
