"""What the rest of a file does to the names that a graph takes at face value."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from numlint.ops.layers import LAYERS
from numlint.ops.table import canonical
from numlint.source.bindings import Function, bindings_of
from numlint.source.files import Project, SourceFile
from numlint.source.graph import Graph
from numlint.source.outline import dotted_name

_SWITCHES = ("set_grad_enabled", "__enter__", "set_default_dtype", "set_default_tensor_type", "set_detect_anomaly")


def meddling(graph: Graph) -> Iterator[str]:
    """A sentence for each name that the graph uses, and that is bound again or changed from outside."""
    entry_file, entry = graph.nodes[0].site.definition.file, graph.nodes[0].site.definition.block
    if entry is not None and entry.owner is not None and entry.owner.members[entry.name].kind == "value":
        yield f"`{entry.name}` is bound again, perhaps to a wrapper that guards it"
    for file, name in sorted(graph.unfollowed.globals, key=lambda each: (each[0].path, each[1])):
        bindings = bindings_of(file)
        is_entry = file is entry_file and name == graph.entry.partition(".")[0].rstrip("'")
        are_definitions = all(isinstance(node, Function | ast.ClassDef) for node in bindings.at_top.get(name, ()))
        if not bindings.is_bound_once(name) and not (is_entry and are_definitions):
            yield f"`{name}` is bound more than once, and numlint cannot tell to what"
        elif bindings.may_be_replaced(name):
            yield f"a later `import *` could bind `{name}`"
        elif any(_alters(file, dotted, name) for dotted in bindings.altered):
            yield f"`{name}` is changed elsewhere in its file"


def _alters(file: SourceFile, dotted: str, name: str) -> bool:
    if dotted.partition(".")[0] != name:
        return False
    if name in file.outline.imports and not Project.may_hold(file.outline.imports[name]):
        last = dotted.rpartition(".")[2]  # of a library, only the functions that are run matter
        return "." in dotted and (canonical(last) is not None or last in LAYERS)
    return name in file.outline.names or name in file.outline.imports


def switches_at_top(file: SourceFile) -> Iterator[str]:
    """A sentence for each top-level call that changes how torch takes gradients, or in which precision."""
    for call in bindings_of(file).calls_at_top:
        if (name := dotted_name(call.func).rpartition(".")[2]) in _SWITCHES:
            yield f"the file calls `{name}` when it is imported"
