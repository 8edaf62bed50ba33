"""The text that a campaign prints."""

from collections import Counter, defaultdict
from textwrap import indent

from .choices import twists
from .program import Violation

_MOST_CAUSES = 12


def listing(program):
    """A program's choices, and its files with line numbers."""
    lines = [f"choices: {', '.join(twists(program.choices))}"]
    for name, text in program.files.items():
        lines += [f"{name}:", *(f"{number:4} {line}".rstrip() for number, line in enumerate(text.splitlines(), 1))]
    return "\n".join(lines)


def problems_of(result):
    """Each of a program's violations and unchecked findings, and then the program."""
    headings = [
        f"{_label(problem)} {result.program.name} {problem.kind}\n{indent(problem.detail, '    ')}"
        for problem in result.problems
    ]
    return "\n".join([*headings, indent(listing(result.program), "    "), ""])


def _label(problem):
    return "VIOLATION" if isinstance(problem, Violation) else "UNCHECKED"


def causes(results):
    """For each kind of problem, the choices that explain most of it.

    The choice whose programs show the problem most often comes first. Its programs are then set aside, so that the
    choices which merely came with it are not listed too.
    """
    choices = {result.program.name: twists(result.program.choices) for result in results}
    uses = Counter(choice for each in choices.values() for choice in each)
    by_kind = defaultdict(dict)
    for result in results:
        for problem in result.problems:
            by_kind[f"{_label(problem)} {problem.kind}"][result.program.name] = choices[result.program.name]
    lines = []
    for kind, left in sorted(by_kind.items()):
        lines.append(f"{kind}: {len(left)} programs")
        for _ in range(_MOST_CAUSES):
            if not left:
                break
            hits = Counter(choice for each in left.values() for choice in each)
            # Adding 1 keeps a choice that was drawn once from beating one that failed nine times in ten.
            cause = max(hits, key=lambda choice, hits=hits: hits[choice] / (uses[choice] + 1))
            example = next(name for name, each in left.items() if cause in each)
            lines.append(f"  {hits[cause]:5} of {uses[cause]:<5} {cause} (such as {example})")
            left = {name: each for name, each in left.items() if cause not in each}
        if left:
            lines.append(f"  {len(left):5} others")
    return "\n".join(lines)


def share(results):
    """The share of programs with a confirmed finding or a plain fix."""
    return sum(bool(result.confirmed or result.rewritten) for result in results) / max(len(results), 1)


def counts(results):
    """The last line. `confirmed` counts findings, and `rewritten` counts plain fixes."""
    totals = {name: sum(getattr(result, name) for result in results) for name in ("findings", "confirmed", "rewritten")}
    totals = {"programs": len(results), **totals, "confirmed_or_rewritten": f"{share(results):.3f}"}
    totals |= {name: sum(len(getattr(result, name)) for result in results) for name in ("unchecked", "violations")}
    return " ".join(f"{name}={value}" for name, value in totals.items())
