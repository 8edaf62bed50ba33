from functools import cache

import pytest
import torch

from .behaviour import results
from .programs import LOOP, PROGRAMS, TWINS, UNROLLED_LOOP
from .projects import alone, check
from .transforms import TRANSFORMS, cases_for, measure

# What numlint gets wrong today. A test that is listed here must fail, so take it out when you mend its cause.
KNOWN_FAILURES = {
    "a regex reads comments and docstrings": """
        comments-no-gradient docstrings-no-gradient
        numpy-in-comment numpy-in-docstring hook-in-comment lossless-in-comment""",
    "a regex expects the usual spacing": """
        without-spaces spread-out stored-loss-without-spaces guard-in-place-without-spaces""",
    "an import decides that no gradient flows": "import-sklearn rmse-beside-sklearn step-beside-sklearn",
    "a name decides that no gradient flows": """
        named-predict named-post named-eval
        rmse-named-predict rmse-named-post rmse-named-generate step-named-update layer-named-post""",
    "a whole file is exempt as a test": "file-test-prefix file-test-suffix step-beside-test",
    "a variable's name is misread": """
        mask-with-suffix probabilities-with-suffix
        ratio-inside-duration ratio-inside-operation ratio-inside-iteration""",
    "a helper is judged apart from its caller": "body-into-helper body-into-base-class operation-into-helper",
    "arguments and findings do not cross files": """
        body-into-base-class-elsewhere body-into-module operation-into-module helper-imported logit-of-one-repaired""",
    "only four callers are read": "unguarded-caller-last",
}


def marks(name):
    """The marks for the test of that name: a strict `xfail` if it is a known failure."""
    reasons = [reason for reason, names in KNOWN_FAILURES.items() if name in names.split()]
    return [pytest.mark.xfail(reason=reason, strict=True, raises=AssertionError) for reason in reasons]


def each_of(names):
    return pytest.mark.parametrize("name", [pytest.param(name, marks=marks(name)) for name in names])


@each_of(TRANSFORMS)
def test_transform_keeps_the_findings(name):
    kept_share, lost, false_alarms = measure(name)
    if false_alarms:  # not an assertion, so that a known loss of findings cannot excuse it
        pytest.fail(f"false alarms: {false_alarms}")
    assert kept_share >= TRANSFORMS[name].least_share, f"lost: {lost}"


@cache
def reported_in_programs():
    return check(PROGRAMS, "--no-confirm")


@each_of(PROGRAMS)
def test_program_is_reported_only_where_it_is_marked(name):
    findings = reported_in_programs()[name]
    assert [finding for finding in findings if not finding.is_marked] == []
    assert findings or not any("# hazard" in text for text in PROGRAMS[name].files.values())


@each_of(TWINS)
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
