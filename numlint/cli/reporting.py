"""From the results of a check to the report that the options ask for."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from numlint.cli.output import say
from numlint.model.finding import Finding
from numlint.model.problems import FAILURES, PROBLEMS
from numlint.policy.file_names import FileNames
from numlint.policy.selection import catalogue
from numlint.report.entries import Report
from numlint.report.plain import counted, without_runner_commands
from numlint.report.publishing import deliver, render, write_file, write_stdout
from numlint.report.style import stdout_takes_colour
from numlint.runner.checker import FileResult
from numlint.runner.document import Document

if TYPE_CHECKING:
    from numlint.runner.fixing import Repair


def shown_findings(options: Namespace, results: Sequence[FileResult]) -> Iterator[tuple[Document, Finding, str]]:
    for result in results:
        for finding, code, *_ in result.flagged:
            if options.show_all or finding.outcome.verdict != "not-reproduced":
                yield result.document, finding, code


def build_report(options: Namespace, results: Sequence[FileResult], fixes: int) -> Report:
    """Also writes the repro scripts, whose names the report gives."""
    writer = None
    if options.repro_dir:
        from numlint.runner.repros import ReproWriter

        writer = ReproWriter(options.repro_dir)
    names = FileNames()
    entries = []
    for document, found, code in shown_findings(options, results):
        entry = names.entry(replace(found, path=document.path), document.listing, code)
        finding = entry.finding
        problem = PROBLEMS[finding.rule].level if finding.rule in PROBLEMS else None
        repro = writer.write(document, finding) if writer and finding.outcome.proof else None
        entries.append(entry._replace(problem=problem, repro=repro))
    return Report(
        entries,
        files=len(results),
        not_reproduced=sum(len(result.flagged) for result in results) - len(entries),
        baselined=sum(result.baselined for result in results),
        fixed=fixes,
        colour=_takes_colour(options),
    )


def publish(options: Namespace, report: Report, stdout_is_taken: bool) -> None:
    deliver(report, _render(options, report), options.output_format, options.output_file, stdout_is_taken)


def publish_diff(options: Namespace, repairs: Sequence[Repair]) -> None:
    from numlint.report import diff

    changed = [(repair.before.document, repair.after.document) for repair in repairs if repair.fixes]
    patch = b"".join(diff.patch(old.shown_path, old.data, new.data) for old, new in changed)
    if options.output_file:
        write_file(options.output_file, patch)
    elif _takes_colour(options) or sys.stdout.isatty():
        write_stdout(without_runner_commands(diff.for_reading(patch, _takes_colour(options))))
    else:
        write_stdout(without_runner_commands(patch.decode("latin-1")).encode("latin-1"))  # keeps every byte
    for repair in repairs:
        for failure in repair.before.findings:
            if failure.rule in FAILURES:
                say(f"warning: {repair.before.document.shown_path} was not checked in full: {failure.message}")
    fixes = sum(repair.fixes for repair in repairs)
    say(f"Would fix {counted(fixes, 'finding')} in {counted(len(changed), 'file')}.")


def _render(options: Namespace, report: Report) -> str:
    name = options.output_format
    if options.statistics:
        from numlint.report import statistics

        return statistics.render_json(report) if name == "json" else statistics.render(report)
    return render(report, name, catalogue)


def _takes_colour(options: Namespace) -> bool:
    if options.color == "auto":
        return not options.output_file and stdout_takes_colour()
    return bool(options.color == "always")
