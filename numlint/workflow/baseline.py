"""The baseline: a file of accepted findings, so that only new ones fail."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from numlint.finding import Finding
from numlint.workflow.errors import UsageError
from numlint.workflow.paths import shown, write_atomically

FORMAT_VERSION = 1


class Accepted(NamedTuple):
    """What identifies a finding. It has no position and no verdict, so neither can make an old finding new."""

    path: str  # from the baseline's folder
    function: str
    rule: str
    code: str


class Baseline:
    def __init__(self, path: str, must_exist: bool = False) -> None:
        self.path = path
        self._counts = _read(path) if must_exist or os.path.exists(path) else Counter()

    def __len__(self) -> int:
        return self._counts.total()

    def identify(self, file: str, finding: Finding, code: str) -> Accepted:
        relative = os.path.relpath(file, os.path.dirname(self.path)).replace(os.sep, "/")
        return Accepted(relative, finding.function, finding.rule, code)

    def allowance(self, accepted: Accepted) -> int:
        """How many findings like this one are accepted."""
        return self._counts[accepted]

    def update(self, current: Iterable[Accepted], was_checked: Callable[[str, str], bool]) -> None:
        """Accepts `current`, and keeps what this run cannot speak for. `was_checked` takes a path and a rule."""
        for accepted in list(self._counts):
            file = os.path.normpath(os.path.join(os.path.dirname(self.path), accepted.path))
            if was_checked(file, accepted.rule) or not os.path.lexists(file):
                del self._counts[accepted]
        self._counts |= Counter(current)

    def write(self) -> None:
        """One finding a line, in order, so that a change reads well in review."""
        rows = [{**accepted._asdict(), "count": count} for accepted, count in sorted(self._counts.items())]
        listed = ",".join(f"\n    {json.dumps(row, ensure_ascii=False)}" for row in rows)
        text = f'{{\n  "version": {FORMAT_VERSION},\n  "findings": [{listed}\n  ]\n}}\n'
        try:
            write_atomically(self.path, text.encode(errors="backslashreplace"))
        except OSError as error:
            raise UsageError(f"cannot write the baseline {shown(self.path)}: {error.strerror}") from None


def _read(path: str) -> Counter[Accepted]:
    counts: Counter[Accepted] = Counter()
    try:
        with open(path, "rb") as file:
            document = json.load(file)
        if document["version"] != FORMAT_VERSION:
            versions = f"format {document['version']}, and this numlint reads format {FORMAT_VERSION}"
            raise UsageError(f"the baseline {shown(path)} has {versions}")
        for row in document["findings"]:
            counts[Accepted(*(str(row[field]) for field in Accepted._fields))] += row["count"]
    except OSError as error:
        hint = "; create it with --update-baseline" * isinstance(error, FileNotFoundError)
        raise UsageError(f"cannot read the baseline {shown(path)}: {error.strerror}{hint}") from None
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        detail = f"no {error} key" if isinstance(error, KeyError) else error
        raise UsageError(
            f"{shown(path)} is not a valid baseline ({detail}); repair it, or delete it and use --update-baseline"
        ) from None
    return counts
