"""The static pass over many files: from the cache where possible, and otherwise in workers."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from importlib import import_module

from numlint.model.finding import Options, Span
from numlint.model.problems import INTERNAL_ERROR
from numlint.policy.scan import Flagged, Scan
from numlint.policy.suppression import Suppression
from numlint.runner.cache import Cache
from numlint.runner.decoding import finding_from
from numlint.runner.document import Document
from numlint.runner.progress import with_progress
from numlint.runner.states import FileStates

_SECONDS_PER_FILE = 120
_BYTES_PER_WORKER = 100_000  # below this, another process costs more than it saves


def scan_documents(documents: Sequence[Document], cache: Cache, jobs: int) -> dict[Document, Scan]:
    store = _ScanStore(cache)
    scans = {}
    for document in documents:
        if document.refusal:
            scans[document] = Scan([Flagged(document.refusal.problem.at(document.path, document.refusal.message))])
        elif (scan := store.get(document)) is not None:
            scans[document] = scan
    pending = [document for document in documents if document not in scans]
    if pending:
        scans |= _scan_in_workers(pending, store, jobs)
    store.states.save()
    return scans


def _scan_in_workers(pending: list[Document], store: _ScanStore, jobs: int) -> dict[Document, Scan]:
    scans = {}

    from numlint.runner.workers import FORKS, Failure, Pool, Task

    size = min(jobs, len(pending), sum(len(document.data) for document in pending) // _BYTES_PER_WORKER + 1)
    if FORKS:
        import_module("numlint.runner.scanner")
        if size > 1:
            import_module("libcst")
    tasks = [
        [Task(document, (document.path, document.data, document.settings.options)) for document in neighbours]
        for neighbours in _by_folder(pending)
    ]
    with Pool(size, _SECONDS_PER_FILE) as pool:
        for document, result in with_progress(pool.run(_scan, tasks), len(pending), "Checking", "file"):
            if isinstance(result, Failure):
                failure = INTERNAL_ERROR.at(document.path, f"the check failed: {result.reason}")
                scans[document] = Scan([Flagged(failure)])
            else:
                scans[document] = result
                store.put(document, result)
    return scans


def _by_folder(documents: list[Document]) -> list[list[Document]]:
    """Neighbours share helpers, which one worker then parses once. The largest come first, so none is started last."""
    folders = defaultdict(list)
    for document in sorted(documents, key=lambda document: -len(document.data)):
        folders[os.path.dirname(document.path)].append(document)
    return sorted(folders.values(), key=lambda group: -sum(len(document.data) for document in group))


def _scan(path: str, data: bytes, options: Options) -> Scan:
    """Runs in a worker. Where workers are not forked, only they need the import."""
    from numlint.runner.scanner import scan

    return scan(path, data, options)


class _ScanStore:
    """A cached scan is valid while the file and every file that its analysis looked for are unchanged."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self.states = FileStates(cache)

    def get(self, document: Document) -> Scan | None:
        entry = self._cache.is_on and self._cache.get(_slot(document), self._key(document))
        if not entry:
            return None
        states, (flagged, suppressions, dependencies) = entry
        if not self.states.are_current(states):
            return None
        comments = [Suppression(Span(*span), selector, line) for span, selector, line in suppressions]
        return Scan([Flagged(finding_from(finding), *rest) for finding, *rest in flagged], comments, dependencies)

    def put(self, document: Document, scan: Scan) -> None:
        if self._cache.is_on and (states := self.states.to_store(scan.dependencies)) is not None:
            self._cache.put(_slot(document), (states, scan), self._key(document))

    def _key(self, document: Document) -> object:
        return document.digest, self.states.layout(os.path.dirname(document.path))


def _slot(document: Document) -> object:
    return "scan", document.path, _spelled(document.settings.options)


_spelled = lru_cache(repr)  # spelling the same options again for each file is a noticeable part of a warm run
