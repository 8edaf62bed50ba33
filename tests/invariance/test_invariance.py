from functools import cache

import pytest
import torch

from .behaviour import results
from .programs import LOOP, PROGRAMS, TWINS, UNROLLED_LOOP
from .projects import alone, check
from .transforms import TRANSFORMS, cases_for, measure


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transform_keeps_the_findings(name):
    kept_share, lost, false_alarms = measure(name)
    assert not false_alarms
    assert kept_share >= TRANSFORMS[name].least_share, f"lost: {lost}"


@cache
def reported_in_programs():
    return check(PROGRAMS, "--no-confirm")


@pytest.mark.parametrize("name", PROGRAMS)
def test_program_is_reported_only_where_it_is_marked(name):
    findings = reported_in_programs()[name]
    assert [finding for finding in findings if not finding.is_marked] == []
    assert findings or not any("# hazard" in text for text in PROGRAMS[name].files.values())


@pytest.mark.parametrize("name", TWINS)
def test_program_is_reported_as_its_twin_is(name):
    program, control = TWINS[name]
    reported = check({"program": program, "control": control}, "--no-confirm")
    assert reported["program"] == reported["control"]


def test_loop_is_not_proved_safe_by_its_first_round():
    reported = check({"unrolled": alone(UNROLLED_LOOP), "loop": alone(LOOP)}, "--no-confirm", "--strict")
    assert any(finding.is_marked for finding in reported["unrolled"])
    assert any(finding.is_marked for finding in reported["loop"])


@cache
def original_results(case, text):
    return results(case, alone(text))


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
@pytest.mark.parametrize("name", TRANSFORMS)
def test_transform_keeps_the_behaviour(name):
    # Each transform starts at another case, so that between them they run nearly all.
    first = list(TRANSFORMS).index(name) % 17
    for case, text in list(cases_for(name).items())[first::17]:
        before, after = original_results(case, text), results(case, TRANSFORMS[name].apply(text))
        assert any(before), f"{case} gave nothing to compare"
        torch.testing.assert_close(after, before, equal_nan=True, msg=f"{case} behaves differently")
