"""The releases of torch that the checked code may run on, and what changed between them."""

from __future__ import annotations

from typing import NamedTuple

Release = tuple[int, int]  # major and minor

OLDEST_SUPPORTED: Release = (2, 6)


class TorchVersions(NamedTuple):
    """Every release from `oldest` to `newest`. With no `newest`, releases to come are included."""

    oldest: Release = OLDEST_SUPPORTED
    newest: Release | None = None
