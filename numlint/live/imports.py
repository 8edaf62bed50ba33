"""Act on a heavy module without being the one to import it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


@contextmanager
def once_imported(name: str, callback: Callable[[], None]) -> Iterator[None]:
    """Call back now if the module is loaded, or else as soon as the block imports it."""

    class Finder:
        def find_spec(self, wanted: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
            if wanted != name:
                return None
            later = sys.meta_path[sys.meta_path.index(self) + 1 :]
            others = (finder.find_spec(wanted, path, target) for finder in later if hasattr(finder, "find_spec"))
            spec = next(filter(None, others), None)
            if spec is not None and spec.loader is not None:
                loader: Any = spec.loader
                execute = loader.exec_module

                def execute_then_call(module: ModuleType) -> None:
                    vars(loader).pop("exec_module", None)
                    execute(module)
                    callback()

                loader.exec_module = execute_then_call
            return spec

    if name in sys.modules:
        callback()
        yield
        return
    finder = Finder()
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
