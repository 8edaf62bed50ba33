"""The static pass over many files: from the cache where possible, and otherwise in workers."""

from __future__ import annotations

import os
from collections.abc import Sequence
from importlib import import_module
from typing import NamedTuple

from numlint.finding import Finding, Options, SourceError, Span
from numlint.workflow.cache import Cache, digest
from numlint.workflow.decoding import finding_from
from numlint.workflow.document import Document, decode
from numlint.workflow.problems import INTERNAL_ERROR, SYNTAX_ERROR, Refusal
from numlint.workflow.progress import with_progress
from numlint.workflow.states import FileStates
from numlint.workflow.suppression import Suppression, read_suppressions

_SECONDS_PER_FILE = 120
_BYTES_PER_WORKER = 100_000  # below this, another process costs more than it saves


class Scan(NamedTuple):
    """All that the static pass has to say about one file, before any of it is filtered."""

    findings: Sequence[Finding]
    codes: Sequence[str] = ("",)  # for each finding, the flagged source free of formatting
    suppressions: Sequence[Suppression] = ()
    dependencies: Sequence[str] = ()


def scan_documents(documents: Sequence[Document], cache: Cache, jobs: int) -> dict[Document, Scan]:
    store = _ScanStore(cache)
    scans = {}
    for document in documents:
        if document.refusal:
            scans[document] = _refused(document.path, document.refusal)
        elif (scan := store.get(document)) is not None:
            scans[document] = scan
    pending = [document for document in documents if document not in scans]
    if not pending:
        return scans

    from numlint.workflow.workers import FORKS, Failure, Pool, Task

    pending.sort(key=lambda document: -len(document.data))  # so that no worker starts a large file last
    size = min(jobs, len(pending), sum(len(document.data) for document in pending) // _BYTES_PER_WORKER + 1)
    if FORKS:
        for module in ("numlint.engine", "libcst") if size > 1 else ("numlint.engine",):
            import_module(module)
    tasks = [[Task(document, (document.path, document.data, document.settings.options))] for document in pending]
    with Pool(size, _SECONDS_PER_FILE) as pool:
        for document, result in with_progress(pool.run(_scan, tasks), len(tasks), "Checking", "file"):
            if isinstance(result, Failure):
                scans[document] = Scan([INTERNAL_ERROR.at(document.path, f"the check failed: {result.reason}")])
            else:
                scans[document] = result
                store.put(document, result)
    return scans


def _scan(path: str, data: bytes, options: Options) -> Scan:
    """Runs in a worker."""
    from pathlib import Path

    from numlint.engine import analyse
    from numlint.workflow.normalising import normalised

    try:
        source = decode(path, data)
        analysis = analyse(source.text, Path(path), options)
    except Refusal as refusal:
        return _refused(path, refusal)
    except RecursionError:
        return _refused(path, Refusal(SYNTAX_ERROR, "the code is nested too deeply to analyse"))
    except SourceError as error:
        span = Span(error.line, error.column, error.line, error.column + 1)
        return Scan([SYNTAX_ERROR.at(path, error.message, span)])
    codes = [normalised(source.listing.excerpt(finding.span)) for finding in analysis.findings]
    return Scan(analysis.findings, codes, list(read_suppressions(source.text)), analysis.dependencies)


def _refused(path: str, refusal: Refusal) -> Scan:
    return Scan([refusal.problem.at(path, refusal.message)])


class _ScanStore:
    """A cached scan is valid while the file and every file that its analysis looked for are unchanged."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._states = FileStates()

    def get(self, document: Document) -> Scan | None:
        entry = self._cache.is_on and self._cache.get(_slot(document), self._key(document))
        if not entry:
            return None
        states, (findings, codes, suppressions, dependencies) = entry
        if not self._states.are_current(states):
            return None
        comments = [Suppression(Span(*span), selector, line) for span, selector, line in suppressions]
        return Scan([finding_from(finding) for finding in findings], codes, comments, dependencies)

    def put(self, document: Document, scan: Scan) -> None:
        if self._cache.is_on and (states := self._states.to_store(scan.dependencies)) is not None:
            self._cache.put(_slot(document), (states, scan), self._key(document))

    def _key(self, document: Document) -> object:
        return digest(document.data), self._states.layout(os.path.dirname(document.path))


def _slot(document: Document) -> object:
    return "scan", document.path, document.settings.options
