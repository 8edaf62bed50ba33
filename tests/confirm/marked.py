"""The marked programs, confirmed once for all the tests that read the outcomes."""

from functools import cache

from ..support import confirmed


def confirmed_programs(programs, device):
    """Each finding with its outcome, after the text of its program."""
    return [(each.text, finding) for each in programs for finding in _confirmed(each.text, device)]


@cache
def _confirmed(text, device):
    return confirmed(text, device=device)
