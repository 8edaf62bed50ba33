"""One check of some documents: the static pass, the user's filters, then confirmation of what is left."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from numlint.finding import Finding
from numlint.workflow.baseline import Accepted, Baseline
from numlint.workflow.cache import Cache
from numlint.workflow.document import Document
from numlint.workflow.errors import UsageError
from numlint.workflow.problems import INTERNAL_ERROR, PROBLEMS, UNUSED_SUPPRESSION
from numlint.workflow.settings import Settings
from numlint.workflow.static import Scan, scan_documents
from numlint.workflow.suppression import unused_suppressions
from numlint.workflow.verdicts import Confirmer


class Flagged(NamedTuple):
    finding: Finding
    code: str


class Checked(NamedTuple):
    document: Document
    flagged: list[Flagged]  # in order of position
    baselined: int
    dependencies: Sequence[str]

    @property
    def findings(self) -> list[Finding]:
        return [finding for finding, _ in self.flagged]

    @property
    def failure(self) -> Finding | None:
        """The finding that says why the file was not analysed, if it was not."""
        return next((f for f in self.findings if f.rule in PROBLEMS and f.rule != UNUSED_SUPPRESSION.name), None)


class Checker:
    def __init__(self, cache: Cache, jobs: int, confirmer: Confirmer | None, use_baselines: bool) -> None:
        self._cache, self._jobs, self._confirmer, self._use_baselines = cache, jobs, confirmer, use_baselines
        self._baselines: dict[str, Baseline] = {}

    def check(self, documents: Sequence[Document]) -> list[Checked]:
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
            requests = [(result.document, result.flagged[index].finding) for result, index in slots]
            for (result, index), outcome in zip(slots, self._confirmer.outcomes(requests), strict=True):
                finding, code = result.flagged[index]
                result.flagged[index] = Flagged(replace(finding, outcome=outcome), code)
        return results

    def _filtered(self, document: Document, scan: Scan) -> Checked:
        if not scan.findings and not scan.suppressions:
            return Checked(document, [], 0, scan.dependencies)
        flagged = sorted(_reportable(document, scan), key=lambda each: (each.finding.span, each.finding.rule))
        new = list(self._not_in_baseline(document, flagged)) if self._use_baselines else flagged
        return Checked(document, new, len(flagged) - len(new), scan.dependencies)

    def _not_in_baseline(self, document: Document, flagged: Iterable[Flagged]) -> Iterator[Flagged]:
        baseline = self._baseline(document.settings)
        seen: Counter[Accepted] = Counter()
        for each in flagged:
            identity = baseline.identify(document.path, *each)
            seen[identity] += 1
            if seen[identity] > baseline.allowance(identity) or each.finding.rule == INTERNAL_ERROR.name:
                yield each

    def _baseline(self, settings: Settings) -> Baseline:
        if settings.baseline not in self._baselines:
            self._baselines[settings.baseline] = Baseline(settings.baseline, must_exist=settings.baseline_is_named)
        return self._baselines[settings.baseline]


def updated_baselines(results: Sequence[Checked], default: Settings) -> list[Baseline]:
    """Each project's baseline, changed to accept `results`."""
    for result in results:
        if result.failure and result.failure.rule == INTERNAL_ERROR.name:
            raise UsageError(f"no baseline was written: in {result.document.shown_path}, {result.failure.message}")
    paths = {result.document.settings.baseline for result in results} or {default.baseline}
    return [_updated(Baseline(path), results) for path in sorted(paths)]


def _updated(baseline: Baseline, results: Sequence[Checked]) -> Baseline:
    own = {result.document.path: result for result in results if result.document.settings.baseline == baseline.path}

    def was_checked(path: str, rule: str) -> bool:
        result = own.get(path)
        return result is not None and not result.failure and result.document.settings.reports(rule, path)

    baseline.update((baseline.identify(path, *each) for path in own for each in own[path].flagged), was_checked)
    return baseline


def _reportable(document: Document, scan: Scan) -> Iterator[Flagged]:
    def reports(rule: str) -> bool:
        return document.settings.reports(rule, document.path)

    for finding, code in zip(scan.findings, scan.codes, strict=True):
        if reports(finding.rule) and not any(suppression.covers(finding) for suppression in scan.suppressions):
            yield Flagged(finding, code)
    if scan.suppressions and reports(UNUSED_SUPPRESSION.name):
        # Only a comment that names this rule excuses others: a bare `ignore` would excuse itself.
        excuses = [each for each in scan.suppressions if each.selector == UNUSED_SUPPRESSION.name]
        for finding in unused_suppressions(document.path, scan.suppressions, scan.findings, reports):
            if not any(excuse.covers(finding) or excuse.span == finding.span for excuse in excuses):
                yield Flagged(finding, document.listing.excerpt(finding.span))
