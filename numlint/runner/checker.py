"""One check of some documents: the static pass, the user's filters, then confirmation of what is left."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from numlint.model.errors import UsageError
from numlint.model.finding import Finding
from numlint.model.problems import FAILURES, INTERNAL_ERROR, PROBLEMS, UNUSED_SUPPRESSION
from numlint.policy.baseline import Baseline
from numlint.policy.scan import Flagged, Scan
from numlint.policy.settings import Settings
from numlint.policy.suppression import silenced, unused_suppressions
from numlint.runner.cache import Cache
from numlint.runner.document import Document
from numlint.runner.static import scan_documents
from numlint.runner.verdicts import Confirmer, Request


class FileResult(NamedTuple):
    document: Document
    flagged: list[Flagged]  # in order of position
    dependencies: Sequence[str]
    baselined: int = 0
    unselected: Sequence[Flagged] = ()  # of rules that are switched off
    failures: Sequence[Finding] = ()  # why the file or some cells were not analysed, whether reported or not

    @property
    def findings(self) -> list[Finding]:
        return [each.finding for each in self.flagged]


class Checker:
    def __init__(
        self, cache: Cache, jobs: int, confirmer: Confirmer | None, use_baselines: bool, only_line: int | None = None
    ) -> None:
        """With `only_line`, findings that start on other lines are left out."""
        self._only_line = only_line
        self._cache, self._jobs, self._confirmer, self._use_baselines = cache, jobs, confirmer, use_baselines
        self._baselines: dict[str, Baseline] = {}

    def check(self, documents: Sequence[Document]) -> list[FileResult]:
        for settings in {document.settings for document in documents} if self._use_baselines else ():
            self._baseline(settings)  # so that a broken one stops the run before the work, not after
        scans = scan_documents(documents, self._cache, self._jobs)
        results = [self._filtered(document, scans[document]) for document in documents]
        if self._confirmer:
            slots = [
                (result, index)
                for result in results
                if result.document.settings.options.confirming
                for index, finding in enumerate(result.findings)
                if finding.rule not in PROBLEMS
            ]
            requests = [Request(result.document, result.flagged[index], result.failures) for result, index in slots]
            for (result, index), outcome in zip(slots, self._confirmer.outcomes(requests), strict=True):
                each = result.flagged[index]
                result.flagged[index] = each._replace(finding=each.finding.with_outcome(outcome))
        return results

    def _filtered(self, document: Document, scan: Scan) -> FileResult:
        if self._only_line is not None:
            scan = scan._replace(flagged=[each for each in scan.flagged if each.finding.span.line == self._only_line])
        if not scan.flagged and not scan.suppressions:
            return FileResult(document, [], scan.dependencies)
        selected: list[Flagged] = []
        unselected: list[Flagged] = []
        for each in sorted(_unsuppressed(document, scan), key=lambda each: (each.finding.span, each.finding.rule)):
            (selected if document.settings.reports(each.finding.rule, document.path) else unselected).append(each)
        new = selected
        if self._use_baselines:  # an unselected finding uses up its entry too, which could otherwise accept another
            entries = self._baseline(document.settings).entries_for(document.path, selected + unselected)
            new = [each for each, entry in zip(selected, entries, strict=False) if entry is None]
        failures = [each.finding for each in scan.flagged if each.finding.rule in FAILURES]
        return FileResult(document, new, scan.dependencies, len(selected) - len(new), unselected, failures)

    def _baseline(self, settings: Settings) -> Baseline:
        if settings.baseline not in self._baselines:
            self._baselines[settings.baseline] = Baseline(settings.baseline, must_exist=settings.baseline_is_named)
        return self._baselines[settings.baseline]


def updated_baselines(results: Sequence[FileResult], default: Settings) -> list[Baseline]:
    """Each project's baseline, changed to accept `results`."""
    by_baseline = defaultdict(list)
    for result in results:
        for failure in result.failures:
            if failure.rule == INTERNAL_ERROR.name:
                raise UsageError(f"no baseline was written: in {result.document.shown_path}, {failure.message}")
        by_baseline[result.document.settings.baseline].append(result)
    baselines: dict[str, Baseline] = {}  # by real path, since links can lead to one by several
    for path in sorted(by_baseline) or [default.baseline]:
        baseline = baselines.setdefault(os.path.realpath(path), Baseline(path))
        baseline.drop_deleted_files()
        for result in by_baseline[path]:
            _accept(baseline, result)
    return list(baselines.values())


def _accept(baseline: Baseline, result: FileResult) -> None:
    document = result.document

    def was_checked(rule: str) -> bool:
        return document.settings.reports(rule, document.path) and (rule in FAILURES or not result.failures)

    baseline.update(document.path, result.flagged, result.unselected, was_checked)


def _unsuppressed(document: Document, scan: Scan) -> Iterator[Flagged]:
    def reports(rule: str) -> bool:
        return document.settings.reports(rule, document.path)

    covered = silenced(scan.suppressions, scan.flagged)
    hidden = set().union(*covered.values())
    yield from (each for index, each in enumerate(scan.flagged) if index not in hidden)
    if scan.suppressions and reports(UNUSED_SUPPRESSION.name):
        # Only a comment that names this rule excuses others: a bare `ignore` would excuse itself.
        excuses = [each for each in scan.suppressions if each.selector == UNUSED_SUPPRESSION.name]
        idle = [suppression for suppression, indexes in covered.items() if not indexes]
        for finding in unused_suppressions(document.path, idle, reports):
            if not any(excuse.covers(finding) or excuse.span == finding.span for excuse in excuses):
                yield Flagged(finding, document.listing.excerpt(finding.span))
