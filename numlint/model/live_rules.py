"""The rules for what only a run can show. `check` never reports them."""

from __future__ import annotations

from typing import NamedTuple


class LiveRule(NamedTuple):
    name: str
    summary: str
    advice: str

    @property
    def documentation(self) -> str:
        return f"## {self.name}\n\n{self.summary} Seen only in a run.\n\n{self.advice}\n"


NAN_FROM_ANOTHER_RANK = LiveRule(
    "nan-from-another-rank",
    "A NaN or Inf that a collective brought from another rank.",
    "Read that rank's report.",
)
NAN_IN_DATA = LiveRule(
    "nan-in-data",
    "A NaN or Inf that an input already held, or that was written into the data.",
    "Clean or drop such samples where they are loaded. Where NaN marks a missing value, replace it before any "
    "arithmetic.",
)
NAN_IN_PARAMETER = LiveRule(
    "nan-in-parameter",
    "A NaN or Inf that a parameter already held, or that an optimizer step left in it.",
    "Check that it is initialised, that its checkpoint is sound, and that the optimizer's eps and state fit its dtype.",
)
NON_FINITE_RESULT = LiveRule(
    "non-finite-result",
    "A NaN or Inf from an operation that no other rule covers.",
    "Keep the operands inside this operation's domain.",
)
OVERFLOW = LiveRule(
    "overflow",
    "A result that is too large for float32.",
    "The operands have grown too large. Normalise them, lower the learning rate or clip the gradients.",
)
UNTRACED_NAN = LiveRule(
    "untraced-nan",
    "A NaN or Inf from something that torch's dispatcher does not see.",
    "Look at custom kernels, NumPy code and other threads. Under `numlint run`, try --every-operation.",
)

LIVE_RULES = {
    rule.name: rule
    for rule in (NAN_FROM_ANOTHER_RANK, NAN_IN_DATA, NAN_IN_PARAMETER, NON_FINITE_RESULT, OVERFLOW, UNTRACED_NAN)
}
