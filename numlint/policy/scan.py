"""All that the static pass has to say about one document, before any of it is filtered."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from numlint.model.finding import Finding
from numlint.policy.suppression import Suppression


class Flagged(NamedTuple):
    finding: Finding
    code: str = ""  # the flagged source, free of formatting
    neighbours: Sequence[str] = ()  # the other rules that could report this operation


class Scan(NamedTuple):
    flagged: Sequence[Flagged]
    suppressions: Sequence[Suppression] = ()
    dependencies: Sequence[str] = ()
