"""Writing the script that shows each confirmed finding."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path

from numlint.documents.paths import shown
from numlint.model.errors import UsageError
from numlint.model.finding import Finding
from numlint.report.repro import render
from numlint.runner.document import Document, is_notebook

_LONGEST_STEM = 80


class ReproWriter:
    def __init__(self, folder: str) -> None:
        self._folder = os.path.abspath(folder)
        self._names: set[str] = set()

    def write(self, document: Document, finding: Finding) -> str:
        """Returns the script's path as it is shown."""
        importable = not (document.from_stdin or is_notebook(document.path))
        script = render(finding, Path(document.path) if importable else None)
        path = os.path.join(self._folder, self._name(document, finding))
        try:
            os.makedirs(self._folder, exist_ok=True)
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)  # it could be a link to a file of the user's
            with open(path, "xb") as file:
                file.write(script.encode(errors="backslashreplace"))
        except OSError as error:
            raise UsageError(f"cannot write {shown(path)}: {error.strerror}") from None
        return shown(path)

    def _name(self, document: Document, finding: Finding) -> str:
        """The prefix keeps a script from replacing, or shadowing on import, a file of the user's."""
        cell, line = document.listing.locate(finding.span.line)
        stem = re.sub(r"[^a-z0-9]+", "_", Path(document.path).stem.lower()).strip("_")[:_LONGEST_STEM]
        parts = ["repro", stem, cell and f"cell{cell}", line, finding.rule.replace("-", "_")]
        name = base = "_".join(str(part) for part in parts if part)
        copy = 1
        while name in self._names:
            copy += 1
            name = f"{base}_{copy}"
        self._names.add(name)
        return f"{name}.py"
