"""The scoreboard's executable cases, whose labels were proved by running them."""

from .invariance.projects import alone, cases, check

# Every other hazard is confirmed. A case that becomes confirmed must leave this table.
NOT_CONFIRMED = {"batch_hard_triplet": "not-run"}


def reported_in(label, *flags):
    """The findings in each case with that label, from one run: a run for each would import torch each time."""
    return check({name: alone(text) for name, text in cases(label).items()}, *flags)


def test_each_hazard_is_reported_at_its_mark_with_the_pinned_verdict():
    reported = reported_in("hazard", "--confirm", "--device=cpu")
    verdicts = {
        name: {finding.verdict if finding.is_marked else f"stray at {finding.place}" for finding in findings}
        for name, findings in reported.items()
    }
    assert verdicts == {name: {NOT_CONFIRMED.get(name, "confirmed")} for name in [*cases("hazard"), *NOT_CONFIRMED]}


def test_each_safe_case_is_silent():
    # Without confirmation, which could hide a false alarm by failing to reproduce it.
    reported = reported_in("safe", "--no-confirm")
    assert reported, "there are no safe cases"
    assert {name: findings for name, findings in reported.items() if findings} == {}
