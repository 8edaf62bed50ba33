"""Findings about a file itself, rather than about a numerical hazard in it."""

from __future__ import annotations

from typing import NamedTuple

from numlint.model.finding import Finding, Level, Outcome, Span

MOST_SOURCE_BYTES = 5_000_000
MOST_NOTEBOOK_BYTES = 200_000_000  # nearly all of a large notebook is output


class Problem(NamedTuple):
    name: str
    summary: str
    advice: str
    level: Level = "error"

    @property
    def documentation(self) -> str:
        return f"## {self.name}\n\n{self.summary}\n\n{self.advice}\n"

    def at(self, path: str, message: str, span: Span = Span(1, 1, 1, 1)) -> Finding:  # noqa: B008
        outcome = Outcome("not-run", "there is nothing to run")
        return Finding(self.name, path, span, message, self.advice, outcome=outcome)


SYNTAX_ERROR = Problem(
    "syntax-error",
    "The file or notebook cell is not valid Python, or is nested too deeply to analyse, so it was not checked.",
    "Correct the file, or add it to `extend-exclude`.",
)
UNREADABLE_FILE = Problem(
    "unreadable-file",
    "The file could not be opened or decoded, or is not a valid notebook, so it was not checked.",
    "Correct the path or the file, or add it to `extend-exclude`.",
)
FILE_TOO_LARGE = Problem(
    "file-too-large",
    f"The file has over {MOST_SOURCE_BYTES // 10**6} MB of code, or is a notebook of over "
    f"{MOST_NOTEBOOK_BYTES // 10**6} MB, so it was not checked.",
    "Split the file, or add it to `extend-exclude`.",
)
INTERNAL_ERROR = Problem(
    "internal-error",
    "numlint failed on this file, so it was not checked.",
    "This is a fault in numlint. Set NUMLINT_DEBUG=1 for a traceback to report.",
)
UNUSED_SUPPRESSION = Problem(
    "unused-suppression",
    "A `# numlint: ignore` comment silences nothing. Reported only when selected.",
    "Remove the comment, or correct the rule's name.",
    "warning",
)

PROBLEMS = {
    problem.name: problem
    for problem in (SYNTAX_ERROR, UNREADABLE_FILE, FILE_TOO_LARGE, INTERNAL_ERROR, UNUSED_SUPPRESSION)
}
FAILURES = PROBLEMS.keys() - {UNUSED_SUPPRESSION.name}  # those that say that code went unchecked


class Refusal(Exception):
    """The file cannot be checked."""

    def __init__(self, problem: Problem, message: str) -> None:
        super().__init__(message)
        self.problem, self.message = problem, message
