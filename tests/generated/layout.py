"""Put a function's body into files: its class, wrapper, caller, helpers and imports."""

import ast
import builtins
import re
from textwrap import indent
from typing import NamedTuple

from .catalogue import parts
from .inputs import ROLES
from .program import Program

_LIBRARIES = {name: f"import {name}" for name in "contextlib dataclasses functools itertools math operator".split()}
_LIBRARIES |= {"sys": "import sys", "types": "import types", "np": "import numpy as np"}
_MODULES = {"torch": "torch", "F": "torch.nn.functional", "nn": "torch.nn"}
_TORCH_NAME = re.compile(r"(?<![\w.])(torch|F|nn)\.(\w+)")
_FLOAT = re.compile(r"(?<![\w.])\d+(?:\.\d+|e-?\d+)(?![\w.])")
_SUBCLASS = """\
class Variant(Loss):
    def __init__(self):
        super().__init__()
        self.sigmoid = self.softmax = self.tanh = nn.Softplus()"""


class Function(NamedTuple):
    body: str
    parameters: list[str]
    annotations: dict[str, str]
    packed: str


def lay_out(function, draft, choices, caller):
    """The program that holds `function`, the draft's definitions, and the part `caller` if that has a body."""
    wrapper, imports = parts("wrappers")[choices["wrapper"]], parts("imports")[choices["imports"]]
    draft.define_all(wrapper)
    draft.define_all(caller)
    shape = choices["shape"]
    if shape != "subclassed" and ("self." in function.body or draft.definitions["init"]):
        shape = "module"
    is_method = shape not in ("function", "private")
    name = "forward" if is_method else "_f" if shape == "private" and caller.get() else "f"
    target = f"Loss.{name}" if is_method else name
    callee = f"Loss().{name}" if is_method else name

    declared = [_declared(parameter, function.annotations) for parameter in function.parameters]
    own = ["self"] if is_method and shape != "static method" else []
    code = _def(name, own + declared + draft.definitions["parameters"][:1], function.body)
    if choices["apart"] == "constants":
        code = _with_named_constants(code, draft)
    is_rebound = choices["wrapping"] == "rebinding" and shape != "static method"
    if wrapper.get("wrapper") and not is_rebound:
        code = f"@{wrapper.get('wrapper')}\n{code}"
    blocks = [_class(code, shape, draft, inherits=choices["apart"] == "base class") if is_method else code]
    targets, outer = [] if name == "_f" else [target], ""
    if wrapper.get("wrapper") and is_rebound:
        blocks.append(f"{target} = {wrapper.get('wrapper')}({target})")
    if shape == "subclassed":
        blocks.append(_SUBCLASS)
        targets.append("Variant.forward")
    if caller.get():
        outer = _def("outer", declared, caller.filled(call=f"{callee}({', '.join(function.parameters)})").get())
        targets.append("outer")
    if choices["apart"] != "caller":
        blocks.append(outer)

    helpers, place = "\n\n\n".join(draft.definitions["helpers"]), choices["helpers"]
    if place == "below" and not wrapper.get("wrapper") and choices["apart"] != "base class":
        blocks.append(helpers)
    elif not place.startswith("sibling"):
        blocks.insert(0, helpers)
    text = "\n\n\n".join(filter(None, [*draft.definitions["top"], *blocks]))
    calling = _calling_file(outer, text, helpers, place) if outer and choices["apart"] == "caller" else ""
    sibling = link = ""
    if helpers and place.startswith("sibling"):
        sibling = _with_imports(helpers, parts("imports")["usual"])
        text, link = _linked(text, helpers, place)
    examples = [ROLES[parameter].example for parameter in function.parameters]
    example = f"{callee}({', '.join(examples)})" if all(examples) else "pass"
    text = _with_imports(text, imports.filled(example=example), link)
    return Program(text, sibling, tuple(targets), function.packed, caller=calling)


def _with_named_constants(code, draft):
    """`code` with a name for each number like 1e-6 or 0.5. The draft's helpers get their definitions."""
    names = {number: f"CONSTANT_{at}" for at, number in enumerate(dict.fromkeys(_FLOAT.findall(code)))}
    for number, name in names.items():
        draft.define("helpers", f"{name} = {number}")
    return _FLOAT.sub(lambda found: names[found[0]], code)


def _calling_file(outer, text, helpers, place):
    """A whole file with the function `outer`, which imports what it needs from the program and from its sibling."""
    needed = [name for name in _defined_in(text) if re.search(rf"(?<![\w.]){name}\b", outer)]
    links = [f"from program import {', '.join(needed)}"]
    if helpers and place.startswith("sibling"):
        outer, link = _linked(outer, helpers, place)
        links.append(link)
    return _with_imports(outer, parts("imports")["usual"], "\n".join(links))


def _defined_in(text):
    """The names that the statements of `text` define or assign to."""
    statements = ast.parse(text).body
    names = [node.name for node in statements if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    assigned = [target for node in statements if isinstance(node, ast.Assign) for target in node.targets]
    return list(dict.fromkeys(names + [target.id for target in assigned if isinstance(target, ast.Name)]))


def _declared(name, annotations):
    annotation = "bool" if name == "flag" else annotations.get(name)
    return f"{name}: {annotation}" if annotation else name


def _def(name, parameters, body):
    return f"def {name}({', '.join(parameters)}):\n{indent(body, '    ')}"


def _class(method, shape, draft, inherits):
    """The class `Loss`. If it `inherits`, its other members go to a base class among the draft's helpers."""
    method = "@staticmethod\n" + method if shape == "static method" else method
    constructor, others = [], draft.definitions["methods"]
    if draft.definitions["init"]:
        body = "\n".join(["super().__init__()", *draft.definitions["init"]])
        constructor = [_def("__init__", ["self", *draft.definitions["constructor"]], body)]
    bases = "" if shape in ("plain class", "static method") else "(nn.Module)"
    inherited = "\n\n".join(constructor + others)
    # The helpers may be in the sibling, which cannot see what stays in the file.
    stays = any(re.search(rf"\b{name}\b", inherited) for name in _defined_in("\n".join(draft.definitions["top"])))
    if inherits and inherited and not stays:
        draft.define("helpers", f"class Parent{bases}:\n{indent(inherited, '    ')}")
        return f"class Loss(Parent):\n{indent(method, '    ')}"
    return f"class Loss{bases}:\n" + indent("\n\n".join([*constructor, method, *others]), "    ")


def _linked(text, helpers, place):
    """The text as it is written when `helpers` are in the sibling module, and the import that it then needs."""
    names = [getattr(node, "name", None) or node.targets[0].id for node in ast.parse(helpers).body]
    if place == "sibling module":
        return re.sub(rf"(?<![\w.])({'|'.join(names)})\b", r"support.\1", text), "import support"
    return text, f"from support import {'*' if place == 'sibling star' else ', '.join(dict.fromkeys(names))}"


def _with_imports(text, style, link=""):
    """A whole file: `text` with torch's names written in the given style, and all the imports that it needs."""
    prefixes, imported = dict(zip(_MODULES, style.get("prefixes").split(), strict=True)), set()

    def respell(found):
        module, name = found.groups()
        if prefixes[module] != "-":
            return prefixes[module] + name
        local = f"torch_{name}" if hasattr(builtins, name) else name
        imported.add(f"from {_MODULES[module]} import {name}" + ("" if local == name else f" as {local}"))
        return local

    text = "\n\n\n".join(filter(None, [_TORCH_NAME.sub(respell, text), style.get("footer")]))
    libraries = [line for name, line in _LIBRARIES.items() if re.search(rf"(?<![\w.]){name}\.", text)]
    header = style.filled(imported="\n".join(sorted(imported))).get("header")
    return ("\n".join(filter(None, [*libraries, link, header])) + f"\n\n\n{text}\n").lstrip("\n")
