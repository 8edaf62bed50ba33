"""`with numlint.watch()`: check every operation, and name the one that began a NaN or an Inf."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any, Self

from numlint.live.aten import Operator
from numlint.live.findings import LiveFinding, Report, findings_of
from numlint.live.sites import calling_site
from numlint.live.tracker import Tracker
from numlint.live.training import Failure, TrainingObserver
from numlint.live.values import unobserved


class CloseObserver(TrainingObserver):
    """Checks each result as soon as it is made."""

    def __init__(self) -> None:
        super().__init__()
        self.tracker = Tracker()

    def run(self, operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self.tracker.execute(operator, self.locator.locate(operator), args, kwargs)

    def after_backward(self, failures: list[Failure], graph_kept: bool) -> None:
        if failures:
            excuse = self.scale_can_overflow
            with unobserved():
                for tensor, sink in failures:
                    self.tracker.blame(tensor, sink, calling_site(), excuse_scaling=excuse)


class Watch(Report):
    def __init__(self) -> None:
        self._observer: CloseObserver | None = None
        self._stack = ExitStack()
        self._final: list[LiveFinding] = []

    @property
    def findings(self) -> list[LiveFinding]:
        """The cause first. Inside the block, those that have reached a loss, a gradient or `item()` so far."""
        return findings_of(self._observer.tracker.harms) if self._observer else self._final

    def __enter__(self) -> Self:
        if self._observer is not None:
            raise RuntimeError("this watch is already running; call numlint.watch() again for another")
        self._observer = CloseObserver()
        self._stack.enter_context(self._observer.hooks())
        self._stack.enter_context(self._observer)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._stack.close()
        if self._observer is not None:
            with unobserved():
                self._observer.tracker.blame_survivors("error" if kind else "result")
            self._final, self._observer = self.findings, None


def watch() -> Watch:
    """A context manager that finds where the NaNs and Infs in its block begin.

    ```python
    with numlint.watch() as watched:
        model(batch).backward()
    print(watched)
    ```

    It reports those that reach a loss, a gradient or `item()`, or are in a tensor that outlives the block.
    """
    return Watch()
