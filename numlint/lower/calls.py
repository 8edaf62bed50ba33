"""Lower calls: work out what is being called, and what the call changes."""

from __future__ import annotations

from functools import partial

import libcst as cst

from numlint.ir.hints import Hint
from numlint.ir.kinds import (
    CHANGED,
    After,
    Apply,
    Branch,
    Carried,
    Checked,
    ClassRef,
    Const,
    Deferred,
    Entries,
    Exit,
    FunctionRef,
    Input,
    Items,
    LayerCall,
    LayerObject,
    ModuleRef,
    Name,
    Object,
    Partial,
    Refilled,
    Sink,
    Star,
    Unknown,
)
from numlint.ir.node import Node
from numlint.ir.unfollowed import Attribute, Scope
from numlint.lower import (
    autograd,
    effects,
    expressions,
    inlining,
    libraries,
    names,
    outsiders,
    probabilistic,
    statements,
    wrappers,
)
from numlint.lower.builder import Builder
from numlint.ops.layers import LAYERS
from numlint.ops.operation import Family, Operation
from numlint.ops.table import SHARED_METHODS, Op, canonical
from numlint.project.classes import call_method, has_unseen_base, member
from numlint.project.contents import CONTAINER_WRITES
from numlint.project.files import Symbol

Keywords = dict[str, Node]

_NOT_METHODS = frozenset(
    {Op.shape, Op.ndim, Op.len, Op.range, Op.tensor, Op.rearrange, Op.empty, Op.full, Op.linear, Op.pad}
)
_RANDOM_FILLS = frozenset({"uniform_", "normal_", "bernoulli_", "exponential_", "random_", "cauchy_"})
_EXITS = frozenset({"exit", "quit", "sys.exit", "os._exit", "os.abort"})


def lower_arguments(b: Builder, syntax: cst.Call) -> tuple[list[Node], Keywords]:
    args: list[Node] = []
    named: Keywords = {}
    for argument in syntax.args:
        value = expressions.lower(b, argument.value)
        if argument.keyword is not None:
            named[argument.keyword.value] = value
        elif argument.star == "**":
            named |= _keywords_in(b, value) if isinstance(value, Entries) else {"**": value}
        else:
            args += expressions.spread(b, value, argument) if argument.star else [value]
    return args, named


def _keywords_in(b: Builder, mapping: Entries) -> Keywords:
    """The entries of a dict as it was written, with those that have been stored in it since."""
    stored = {name: value for (owner, name), value in b.heap.items() if owner is mapping}
    return dict(zip(map(str, mapping.keys), mapping.raw, strict=True)) | stored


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
    if isinstance(receiver, Object) and name in ("register_buffer", "register_parameter"):
        args, named = lower_arguments(b, syntax)
        match [*args, *named.values()]:
            case [key, value, *_] if isinstance(attribute := key.literal(), str):
                statements.store_attribute(b, receiver, attribute, value, syntax)
            case _:
                b.gap(syntax, [receiver])
        return b.const(None, syntax)
    if isinstance(receiver, (Name, ModuleRef, ClassRef, Object)) or (receiver, name) in b.heap:
        return _plain_call(b, names.attribute(b, receiver, name, function), syntax, name, for_effect)
    args, named = lower_arguments(b, syntax)
    result = _method_call(b, receiver, name, args, named, syntax, function.value)
    if for_effect and isinstance(result, Apply) and not result.is_in_place:
        # Nobody calls a tensor's method for nothing, so this is a namesake that writes, such as NumPy's `fill`.
        b.gap(syntax, [receiver, *args, *named.values()])
    elif for_effect and isinstance(result, Unknown):
        effects.note_callback(b, [*args, *named.values()], syntax)
    return result


def _plain_call(b: Builder, callee: Node, syntax: cst.Call, name: str, for_effect: bool) -> Node:
    args, named = lower_arguments(b, syntax)
    first = syntax.args[0].value if args and not syntax.args[0].star else None
    is_initialiser = isinstance(callee, Name) and callee.dotted.startswith("torch.nn.init.") and "calculate" not in name
    in_place = is_initialiser or (name.endswith("_") and not name.startswith("__"))
    if args and isinstance(callee, Name) and callee.dotted.removeprefix("operator.") in effects.AUGMENTED:
        effects.disturb(b, args[0], syntax)
    elif (tensor := effects.written_by_calling(callee)) is not None:
        effects.disturb(b, tensor, syntax)
    if first is not None and isinstance(args[0], Items) and in_place:
        effects.disturb(b, args[0], syntax)
        return b.unknown(syntax, args, name)
    result: Node
    if first is not None and in_place and (is_initialiser or not libraries.is_torch_function(name)):
        result = b.add(Refilled([args[0]]), syntax)
        if not is_initialiser:
            b.gap(syntax, [*args, *named.values(), callee])
            b.unknown(syntax, args[1:], name)  # what it writes may come from these
    elif for_effect and not in_place and not named.keys() & {"out", "inplace"}:
        return _call_for_effect(b, callee, args, named, syntax, name)
    else:
        result = call(b, callee, args, named, syntax, name)
    if first is not None and (in_place or ("inplace" in named and named["inplace"].literal() is not False)):
        effects.write_back(
            b, first, result if not isinstance(result.settled(), Unknown) else b.unknown(syntax, args, CHANGED)
        )
    elif args and isinstance(callee, Name) and _works_in_place(callee, result):
        effects.note_write(b, args[0], syntax, result)
    for argument in syntax.args:
        if argument.keyword is not None and argument.keyword.value == "out":
            _write_out(b, argument.value, named["out"], args, syntax)
    return result


def _write_out(b: Builder, written: cst.BaseExpression, out: Node, args: list[Node], syntax: cst.Call) -> None:
    """Record what a call does to its `out`, which is one tensor or, as for `max`, several."""
    if isinstance(written, cst.Tuple | cst.List) and isinstance(out, Items) and len(out.raw) == len(written.elements):
        for element, tensor in zip(written.elements, out.raw, strict=True):
            _write_out(b, element.value, tensor, args, syntax)
    else:
        effects.write_back(b, written, b.unknown(syntax, [out, *args], CHANGED))


def _works_in_place(callee: Name, result: Node) -> bool:
    """`F.relu(x, True)`, and a function such as `torch.clamp_` that was imported under another name."""
    if not isinstance(result, Apply):
        return False
    return callee.dotted.endswith("_") or ("inplace" in result.params and bool(result.option("inplace", False)))


def _call_for_effect(b: Builder, callee: Node, args: list[Node], named: Keywords, syntax: cst.Call, name: str) -> Node:
    """A call whose result is dropped: it checks its arguments, changes them, or passes them on."""
    if isinstance(callee, Name) and callee.dotted in ("torch._assert", "torch._assert_async", "torch._check") and args:
        statements.require(b, args[0])
        return b.const(None, syntax)
    if isinstance(callee, Name) and callee.dotted in _EXITS:
        statements.raise_error(b, syntax)
        return b.const(None, syntax)
    if isinstance(callee, Name) and wrappers.is_switch(callee) and callee.dotted.endswith("set_grad_enabled"):
        if not wrappers.switch(b, callee.dotted, args, named):
            b.gap(syntax, scope=Scope.SWITCH)
        return b.const(None, syntax)
    if callee in b.imports and args:
        callee = callee.settled()  # only its text can tell whether it changes them
    if isinstance(callee, FunctionRef):
        if _is_urgent(b, callee.function, name, for_effect=True):
            return inlining.inline(b, callee.function, args, named, syntax, with_effects=True)
    elif args and _is_torch_layer(callee.settled()):
        effects.disturb(b, args[0], syntax)  # only an in-place layer is called for nothing
    result = call(b, callee, args, named, syntax, name)
    if isinstance(result, Unknown):
        effects.note_callback(b, [*args, *named.values()], syntax)
    is_check = b.suggests(name, Hint.CHECKS) and not b.suggests(name, Hint.ABOUT_FORM)
    if result.is_pending or (isinstance(result, Unknown) and is_check):

        def passes() -> Node:
            done = result.settled()
            if isinstance(done, Checked):
                return done.raw[1]
            return done if isinstance(done, Unknown) and is_check else b.const(True, syntax)

        statements.require(b, b.defer(syntax, [], passes))
    return result


def _is_urgent(b: Builder, function: names.Function, name: str, *, for_effect: bool = False) -> bool:
    """Whether a call has to be lowered now: it is of a closure, may hide a hazard, or may write."""
    if function.block is None or name in b.eager:
        return True
    return effects.may_write(b, Symbol(function.file, function.block), for_effect=for_effect)


def _is_torch_layer(node: Node) -> bool:
    return isinstance(node, LayerObject) or (isinstance(node, Unknown) and str(node.called).startswith("torch.nn."))


def _super_call(b: Builder, name: str, syntax: cst.Call) -> Node:
    args, named = lower_arguments(b, syntax)
    definition, instance = b.frame.definition, b.frame.instance
    owner = definition.block.owner if definition.block else None

    def resolve() -> Node:
        found = member(b.project, Symbol(definition.file, owner), name, skip=1) if owner and instance else None
        method = names.bind(b, found, instance, syntax) if found and instance else None
        if method is None or not isinstance(method, FunctionRef):
            result = b.unknown(syntax, [*args, *named.values()], f"super().{name}")
            if instance is not None and name != "__init__":
                b.gap(syntax, [instance])
            elif instance is not None and (owner is None or has_unseen_base(b.project, Symbol(definition.file, owner))):
                b.gap(syntax, [node for (holder, _), node in b.heap.items() if holder is instance])
            return result
        return inlining.inline(b, method.function, args, named, syntax)

    if name == "__init__" and owner is not None:
        probabilistic.note_subclass(b, Symbol(definition.file, owner), args, named, syntax)
    # A constructor that is itself being checked needs nothing from its bases.
    is_needed = b.frame.depth > 0 if name == "__init__" else name in b.eager
    return resolve() if is_needed else b.defer(syntax, [*args, *named.values()], resolve)


def _method_call(
    b: Builder, receiver: Node, name: str, args: list[Node], named: Keywords, syntax: cst.Call, written: cst.CSTNode
) -> Node:
    everything = [receiver, *args, *named.values()]
    if (
        name in ("append", "extend")
        and len(args) == 1
        and isinstance(written, cst.Name)
        and not isinstance(receiver, LayerObject)
    ):
        longer = receiver
        for item in args if name == "append" else expressions.spread(b, args[0], syntax):
            longer = expressions.appended(b, longer, item, syntax)
        statements.assign(b, written, longer)
        b.frame.variables |= {alias: longer for alias, held in b.frame.variables.items() if held is receiver}
        effects.note_write(b, receiver, syntax, longer, is_container=True)
        return b.const(None, syntax)
    if name in CONTAINER_WRITES and isinstance(receiver, (Items, Entries, LayerObject, Carried, After)):
        effects.disturb(b, receiver, syntax)
        return b.unknown(syntax, everything, name)
    if name == "save_for_backward" and receiver is b.autograd_context:
        return autograd.save_for_backward(b, receiver, args, syntax)
    if name in ("error", "exit") and receiver.suggests(Hint.PARSER):
        statements.raise_error(b, syntax)
    if name == "backward" and args and not isinstance(receiver, Apply):
        b.gap(syntax, everything, Scope.SWITCH)  # `accelerator.backward(loss)`, or a kernel that fills its arguments
        return b.unknown(syntax, everything, name, callee=receiver)
    if name == "backward":
        if args or named.keys() - {"retain_graph", "create_graph"}:
            b.gap(syntax, everything, Scope.SWITCH)  # `inputs=` picks the gradients that are computed
        return b.add(Sink([receiver], way=Exit.LOSS), syntax)
    if name in ("to", "cuda", "cpu", "float", "half", "train", "eval") and isinstance(receiver, LayerObject):
        if name not in ("cuda", "cpu", "train"):
            b.gap(syntax, [receiver])
        return receiver
    return _value_method(b, receiver, name, args, named, syntax, written)


def _value_method(
    b: Builder, receiver: Node, name: str, args: list[Node], named: Keywords, syntax: cst.Call, written: cst.CSTNode
) -> Node:
    """A method that is a tensor's, or that of an object which is not yet known."""
    everything = [receiver, *args, *named.values()]
    if computed := probabilistic.method_call(b, receiver, name, args, named, syntax):
        return computed
    op = canonical(name) if not isinstance(receiver, (Items, Entries, Const)) else None
    result: Node
    if name in _RANDOM_FILLS:
        result = b.add(Refilled([receiver]), syntax)
    elif op and op not in _NOT_METHODS and (name != "copy") and _fits(op, args, named):
        if op is Op.where and args:
            result = libraries.operation(b, op, ("torch", "where"), [args[0], receiver, *args[1:]], named, syntax)
        else:
            result = libraries.operation(b, op, ("method", name), [receiver, *args], named, syntax)
    elif effects.writes_to_its_receiver(name):
        result = b.unknown(syntax, everything, CHANGED)
    else:

        def resolve() -> Node:
            owner = receiver.settled()
            if isinstance(owner, (Name, ModuleRef, ClassRef, Object)):
                return call(b, names.attribute(b, owner, name, syntax), args, named, syntax, name)
            if computed := probabilistic.method_call(b, owner, name, args, named, syntax):
                return computed
            if isinstance(owner, Unknown) and owner.called == "logging.getLogger":
                return b.add(Unknown(everything, called=name), syntax)
            return b.unknown(syntax, everything, name, callee=owner)

        if isinstance(receiver, Deferred) and name not in b.eager:
            return b.defer(syntax, everything, resolve)
        return resolve()
    if effects.writes_to_its_receiver(name):
        effects.write_back(b, written, result)
    return result


def _fits(op: Operation, args: list[Node], named: Keywords) -> bool:
    """Whether the arguments suit the tensor method. `logger.log(level, text)` and `self.block.norm(x)` do not."""
    family = op.family
    if family in (Family.POINTWISE, Family.EVEN, Family.TEST):
        takes_options = len(op.params) > 1 and all(isinstance(arg, Const) for arg in args)
        return takes_options or not (args or named)
    if family in (Family.NORM, Family.SOFTMAX, Family.NORMALIZE) and args:
        return isinstance(args[0], Const) or args[0].suggests(Hint.REDUCTION_OPTION)
    return (
        op.name not in SHARED_METHODS
        or op is Op.split
        or not any(isinstance(arg, Const) and isinstance(arg.value, str) for arg in args)
    )


def call(b: Builder, callee: Node, args: list[Node], named: Keywords, syntax: cst.CSTNode, name: str) -> Node:
    everything = [*args, *named.values()]
    match callee:
        case Name():
            return libraries.library_call(b, callee.dotted, args, named, syntax)
        case Deferred() if name not in b.eager:
            return b.defer(syntax, everything, lambda: call(b, callee.settled(), args, named, syntax, name))
        case Deferred():
            return call(b, callee.settled(), args, named, syntax, name)
        case FunctionRef(function=function):
            if _is_urgent(b, function, name):
                return inlining.inline(b, function, args, named, syntax, with_effects=True)
            return b.defer(syntax, everything, lambda: inlining.inline(b, function, args, named, syntax))
        case ClassRef():
            probabilistic.note_instance(b, callee, args, named, syntax)
            return _instantiate(b, names.Instance(callee.file, callee.block, (args, named)), everything, syntax)
        case Object(instance=instance):
            if (found := call_method(b.project, instance.symbol)) is not None:
                b.defer(syntax, [], partial(note_object, b, callee))
                return call(b, names.bind(b, found, callee, syntax), args, named, syntax, name)
        case LayerObject():
            return _layer_call(b, callee, args, named, syntax, name)
        case Partial():
            return call(b, callee.raw[0], callee.raw[1:] + args, callee.named | named, syntax, name)
        case Branch():
            path, results = b.path, []
            for holds, option in ((True, callee.raw[1]), (False, callee.raw[2])):
                b.assume(callee.raw[0], holds)
                with b.expecting_no_change(syntax):
                    results.append(call(b, option, args, named, syntax, name))
                b.path = path
            return b.select(callee.raw[0], *results)
        case Input(default=Node() as default) if isinstance(default.settled(), (Name, FunctionRef)):
            return call(b, default.settled(), args, named, syntax, name)
    return _foreign_call(b, callee, args, named, syntax, name)


def _foreign_call(b: Builder, callee: Node, args: list[Node], named: Keywords, syntax: cst.CSTNode, name: str) -> Node:
    """A call of something whose code is not in view."""
    if "**" not in named and (layer := outsiders.annotated_layer(b, callee, syntax)):
        return _layer_call(b, layer, args, named, syntax, name)
    if transformed := probabilistic.transform_call(b, callee, args, syntax):
        return transformed
    is_own_method = isinstance(callee, Input) and callee.owner is b.graph.instance is not None
    if is_own_method and name.startswith("register_") and name.endswith("hook"):
        b.gap(syntax, scope=Scope.EVERYTHING)  # a module's hook sees the arguments, results or gradients of every call
    result = b.unknown(syntax, [*args, *named.values()], name, callee=callee)
    outsiders.note_labels(b, result, named)
    return result


def _instantiate(b: Builder, instance: names.Instance, arguments: list[Node], syntax: cst.CSTNode) -> Node:
    node = b.add(Object(arguments, instance=instance), syntax)
    if b.frame.depth == 0 and (node.site.callee or "").rpartition(".")[2] in b.eager:
        b.objects.append(node)
    if b.is_constructing:  # a model's parts are built only if they are used
        b.gap(syntax, arguments)
    else:
        b.defer(syntax, [], lambda: note_object(b, node))
    return node


def note_object(b: Builder, node: Object) -> Node:
    """Record what an object's class and constructor do besides setting attributes."""
    instance = node.instance
    construct(b, node)
    for culprit in wrappers.around_methods(b, instance.file, instance.block):
        b.gap(node.site.syntax, [node], Scope.EVERYTHING if node is b.graph.instance else Scope.HANDED, culprit)
    return b.const(None, node.site.syntax)


def _layer_call(
    b: Builder, layer: LayerObject, args: list[Node], named: Keywords, syntax: cst.CSTNode, name: str
) -> Node:
    if layer.layer == "Sequential":
        if len(args) != 1 or any(isinstance(part, Star) for part in layer.raw[-1:]):
            return b.unknown(syntax, args, name, callee=layer)
        value = args[0]
        for position, part in enumerate(layer.raw):
            if layer.label:
                part.label = f"{layer.label}[{position}]"
            value = call(b, part, [value], {}, syntax, name)
        return value
    params, op, _, _ = LAYERS[layer.layer]
    if op is None:
        return b.add(LayerCall([layer, *args], named, layer=layer.layer), syntax)
    options = dict(zip(params, layer.raw, strict=False)) | layer.named
    in_place = options.pop("inplace", None)
    if op is Op.contiguous:  # `Identity`, whose result is its argument's own memory
        result = libraries.operation(b, op, ("method", op.name), args, {}, syntax)
    else:
        result = libraries.operation(b, op, ("torch.nn.functional", op.name), args, options | named, syntax)
    b.unfollowed.calls.append(Attribute(layer, "forward", result))
    if args and in_place is not None and in_place.literal(True):
        effects.note_write(b, args[0], syntax, result)
    return result


def construct(b: Builder, owner: Object) -> None:
    """Lower an object's constructor, to learn what its attributes hold."""
    instance = owner.instance
    if instance.attributes is not None:
        return
    instance.attributes = {}
    found = member(b.project, instance.symbol, "__init__")
    if found is None and instance.arguments is not None:
        fields = [name for name, each in instance.block.members.items() if each.kind == "value"]
        instance.attributes = dict(zip(fields, instance.arguments[0], strict=False)) | instance.arguments[1]
    outer, b.graph.resuming = b.graph.resuming, owner
    _run_constructor(b, owner, found)
    b.graph.resuming = outer


def _run_constructor(b: Builder, owner: Object, found: Symbol | None) -> None:
    instance = owner.instance
    if found is None or found[1].kind != "function":
        if member(b.project, instance.symbol, "__post_init__"):
            b.gap(owner.site.syntax, [owner], what=f"{instance.block.name}.__post_init__")
            instance.attributes = {}  # it may replace any field
        elif has_unseen_base(b.project, instance.symbol):
            b.unknown(owner.site.syntax, owner.raw, instance.block.name)
        return
    with b.preserved():
        b.heap, b.path, b.loop, b.context, b.callers = {}, owner.path, owner.loop, owner.context, ()
        function = names.Function(*found, bound=[owner])
        args, named = instance.arguments or inlining.inputs_for(b, function, "constructor", instance.constructor_inputs)
        result = inlining.inline(b, function, args, named, owner.site.syntax)
        instance.passes = result.raw[1] if isinstance(result, Checked) else None
        instance.attributes = {name: node for (holder, name), node in b.heap.items() if holder is owner}
