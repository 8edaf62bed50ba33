"""Keep Ctrl-C from landing while state is half put back."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from numlint.live.sites import is_users


class Interrupts:
    """Ctrl-C acts at once in the user's own code, and when pressed again. Elsewhere it waits for `deliver`."""

    def __init__(self) -> None:
        self._waiting = False

    def deliver(self) -> None:
        if self._waiting:
            self._waiting = False
            raise KeyboardInterrupt

    @contextmanager
    def held(self) -> Iterator[None]:
        is_usual = signal.getsignal(signal.SIGINT) is signal.default_int_handler
        if not is_usual or threading.current_thread() is not threading.main_thread():
            yield
            return
        signal.signal(signal.SIGINT, self._receive)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            self.deliver()

    def _receive(self, number: int, frame: FrameType | None) -> None:
        at_once = self._waiting or (frame is not None and is_users(frame.f_code.co_filename))
        self._waiting = True
        if at_once:
            self.deliver()
