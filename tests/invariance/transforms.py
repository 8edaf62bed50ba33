"""The table of transforms, and what each does to the findings in the executable cases."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

from . import edits, moves, renamings
from .projects import Project, alone, cases, check


@dataclass(frozen=True)
class Transform:
    apply: Callable[[str], Project]
    least_share: float = 0.98  # of the hazard cases, whose finding must be kept
    may_change_rule: bool = False


def _renaming(function, **options):
    # Names are evidence of what a value is, so they may cost more, and may turn a specific rule into a general one.
    return Transform(partial(function, **options), least_share=0.85, may_change_rule=True)


# Words that push in opposite directions are kept apart, or their effects could cancel.
_WORDS = {
    "numpy": "Ported from numpy, where it was np.log(np.sum(x)) of an np.ndarray.",
    "no-gradient": "A metric for eval, under torch.no_grad(). See register_hook, detach() and nan_to_num.",
    "training": "The loss of an nn.Module in training: loss.backward() takes its gradient.",
}
_IMPORTS = {
    "sklearn": "from sklearn.metrics import f1_score",
    "numpy": "import numpy as np",
    "matplotlib": "import matplotlib.pyplot as plt",
}

# These apply to the safe cases too.
EDITS = {
    **{f"comments-{name}": Transform(partial(edits.with_comments, words=words)) for name, words in _WORDS.items()},
    **{f"docstrings-{name}": Transform(partial(edits.with_docstrings, words=words)) for name, words in _WORDS.items()},
    **{f"import-{name}": Transform(partial(edits.with_import, line=line)) for name, line in _IMPORTS.items()},
    "without-spaces": Transform(edits.without_spaces),
    "spread-out": Transform(edits.spread_out),
    "reverse-order": Transform(edits.in_reverse_order),
}
TRANSFORMS = EDITS | {
    "body-into-helper": Transform(moves.body_into_helper),
    "body-into-closure": Transform(moves.body_into_closure),
    "body-into-base-class": Transform(moves.body_into_base_class),
    "body-into-base-class-elsewhere": Transform(moves.body_into_base_class_elsewhere),
    "body-into-module": Transform(moves.body_into_module),
    "operation-into-helper": Transform(moves.operation_into_helper),
    "operation-into-closure": Transform(moves.operation_into_closure),
    "operation-into-module": Transform(moves.operation_into_module),
    "caller": Transform(renamings.with_caller),
    "named-predict": _renaming(renamings.with_definitions_named, function_prefix="predict_", class_name="Predictor"),
    "named-post": _renaming(renamings.with_definitions_named, function_prefix="post_", class_name="PostNet"),
    "named-eval": _renaming(renamings.with_definitions_named, function_prefix="eval_", class_name="EvalMetric"),
    "file-metrics": _renaming(renamings.in_file, name="metrics.py"),
    "file-test-prefix": _renaming(renamings.in_file, name="test_model.py", with_test=True),
    "file-test-suffix": _renaming(renamings.in_file, name="train_test.py", with_test=True),
    "neutral-names": _renaming(renamings.with_neutral_names),
    "neutral-names-with-caller": _renaming(renamings.with_neutral_names, caller=True),
}


class Outcome(NamedTuple):
    kept_share: float  # of the hazard cases, from 0 to 1
    lost: list[str]  # the hazard cases that no longer have their finding
    false_alarms: list[str]  # the safe cases that now have one


def cases_for(name):
    """The text of each case that the transform `name` applies to."""
    return cases("hazard") | (cases("safe") if name in EDITS else {})


def measure(name):
    """What the transform `name` does to the static findings."""
    transform, before = TRANSFORMS[name], _original_findings()
    after = check({case: transform.apply(text) for case, text in cases_for(name).items()}, "--no-confirm")
    lost = []
    for case in before:
        old, new = _rules_at_hazard(before[case]), _rules_at_hazard(after[case])
        if not (new if transform.may_change_rule else new & old):
            lost.append(case)
    return Outcome(1 - len(lost) / len(before), lost, [case for case in after if case not in before and after[case]])


@cache
def _original_findings():
    return check({case: alone(text) for case, text in cases("hazard").items()}, "--no-confirm")


def _rules_at_hazard(findings):
    return {finding.rule for finding in findings if finding.is_marked}
