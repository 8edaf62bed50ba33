"""Do some work in a forked copy of this process, so that nothing in memory here can change."""

from __future__ import annotations

import multiprocessing
import os
import pickle
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, TypeVar

import torch
from tqdm import TMonitor

Result = TypeVar("Result")


def can_fork() -> bool:
    """A child has none of its parent's threads, workers or devices, and would wait for them for ever."""
    if sys.platform != "linux" or not hasattr(os, "fork") or multiprocessing.current_process().daemon:
        return False
    # tqdm leaves a thread behind that only redraws its bars.
    threads = [thread for thread in threading.enumerate() if not isinstance(thread, TMonitor)]
    alone = len(threads) == 1 and not multiprocessing.active_children()
    distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
    # Where there is a GPU, even a backward pass on the CPU starts autograd's threads for it.
    accelerated = torch.cuda.device_count() > 0 or torch.xpu.device_count() > 0 or torch.cuda.is_initialized()
    return alone and not distributed and not accelerated


def in_child(work: Callable[[], Result]) -> Result:
    """Return what `work` returns, or raise what it raises."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_serve, args=(work, sender))
    child.start()
    sender.close()
    try:
        result, error = pickle.loads(receiver.recv_bytes())
        child.join()
    except EOFError:
        child.join()
        raise ChildProcessError(f"the process that ran the callable ended with status {child.exitcode}") from None
    finally:
        receiver.close()
        child.kill()
        child.join()
    if error is not None:
        raise error
    return result  # type: ignore[no-any-return]


def _serve(work: Callable[[], Any], sender: Connection) -> None:
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
    _unshare_positions()
    try:
        message = pickle.dumps((work(), None))
    except BaseException as error:
        message = _pickled_error(error)
    sender.send_bytes(message)


def _pickled_error(error: BaseException) -> bytes:
    frames = "".join(traceback.format_tb(error.__traceback__))
    try:
        copy = pickle.loads(pickle.dumps(error))
    except Exception:  # its class is local, or it holds something that cannot be sent
        copy = RuntimeError("".join(traceback.format_exception_only(error)).rstrip())
    copy.add_note(f"It was raised in a child process, at:\n{frames}")
    return pickle.dumps((None, copy))


def _unshare_positions() -> None:
    """Parent and child share their position in each open file, so open those that are only read afresh."""
    import fcntl  # Windows has none

    for name in os.listdir("/proc/self/fd"):
        descriptor, path = int(name), f"/proc/self/fd/{name}"
        with suppress(OSError):
            if os.path.isfile(path) and fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
                with open(path, "rb", buffering=0) as fresh:
                    fresh.seek(os.lseek(descriptor, 0, os.SEEK_CUR))
                    os.dup2(fresh.fileno(), descriptor)
