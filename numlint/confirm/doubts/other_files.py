"""What the rest of the project does to the names that a graph takes at face value."""

from __future__ import annotations

from collections.abc import Iterator

from numlint.confirm.doubts.exposure import Exposure
from numlint.project.bindings import bindings_of
from numlint.project.contents import dotted_name
from numlint.project.files import SourceFile, Symbol
from numlint.project.index import ImportedModule, Project
from numlint.project.uses import files_naming


def about_other_files(project: Project, exposure: Exposure) -> Iterator[str]:
    graph = exposure.graph
    entry = graph.nodes[0].site.definition
    nodes = sorted({*exposure.used, *exposure.part.feeding}, key=lambda node: node.id)
    homes = dict.fromkeys(site.definition for node in nodes for site in (node.site, *node.site.calls()))
    if any(home.file is not entry.file for home in homes) and _puts_a_folder_first(entry.file):
        yield "the file changes `sys.path`, so its imports may find other modules"
    for home in homes:
        if home is entry or home.block is None:
            continue
        if home.block.owner is None and _is_patched(project, Symbol(home.file, home.block)):
            yield f"another file could replace `{home.block.name}`"
        elif home.block.owner is not None and _is_a_hook(project, Symbol(home.file, home.block)):
            yield f"`{home.block.owner.name}` is abstract, and a subclass could replace `{home.block.name}`"


def _puts_a_folder_first(file: SourceFile) -> bool:
    return any(dotted_name(call.func).endswith("path.insert") for call in file.contents.calls)


def _is_patched(project: Project, symbol: Symbol) -> bool:
    """Whether some file may assign to a module's top-level name, as in `config.EPS = 1e-6`."""
    name = symbol.block.name
    files = files_naming(project, symbol.file, f".{name}")
    if files is None:
        return True
    for file in files:
        for dotted in bindings_of(file).altered:
            owner, _, last = dotted.rpartition(".")
            module = project.resolve(file, owner) if last == name and owner else None
            if isinstance(module, ImportedModule) and project.resolve(file, dotted) == symbol:
                return True
    return False


def _is_a_hook(project: Project, method: Symbol) -> bool:
    """Whether a method belongs to a class that cannot be built, and another class defines one of that name."""
    owner, name = method.block.owner, method.block.name
    if owner is None or name == "__init__" or not any(each.is_decorated("abstract") for each in owner.members.values()):
        return False
    files = files_naming(project, method.file, name)
    return files is None or any(
        block.name == name and block is not method.block for file in files for block in file.outline.functions
    )
