"""Ctrl-C, and the SIGTERM that schedulers and containers send."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

_SIGNAL_STATUS = 128  # Shells report death by a signal as this plus the signal's number.


def _stop(signal_number: int, frame: object = None) -> None:
    if signal_number == signal.SIGINT:
        raise KeyboardInterrupt
    raise SystemExit(_SIGNAL_STATUS + signal_number)


@contextmanager
def _handling(handler: Callable[[int, object], None], *signal_numbers: int) -> Iterator[None]:
    """Give these signals to `handler` during the block. Python allows that only in the main thread."""
    previous_handlers = {}
    if threading.current_thread() is threading.main_thread():
        for signal_number in signal_numbers:
            previous_handlers[signal_number] = signal.signal(signal_number, handler)
    try:
        yield
    finally:
        for signal_number, previous in previous_handlers.items():
            signal.signal(signal_number, previous or signal.SIG_DFL)


def exiting_on_sigterm() -> AbstractContextManager[None]:
    """Return a context in which SIGTERM raises `SystemExit`, so that temporary files are removed."""
    if signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        return nullcontext()  # A program's own handler stays.
    return _handling(_stop, signal.SIGTERM)


@contextmanager
def deferring_signals() -> Iterator[list[int]]:
    """Yield the signals received so far, which take effect when the block ends. A second Ctrl-C does not wait."""
    received: list[int] = []

    def note(signal_number: int, frame: object) -> None:
        if signal_number == signal.SIGINT and received:
            _stop(signal_number)
        received.append(signal_number)

    with _handling(note, signal.SIGINT, signal.SIGTERM):
        yield received
    if received:
        signal.raise_signal(received[0])
        _stop(received[0])
