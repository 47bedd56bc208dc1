"""Ctrl-C, and the SIGTERM that schedulers and containers send."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager


def _stop(number: int, frame: object = None) -> None:
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)


@contextmanager
def _handling(handler: Callable[[int, object], None], *numbers: int) -> Iterator[None]:
    is_allowed = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handler) for number in numbers if is_allowed}
    try:
        yield
    finally:
        for number, old in previous.items():
            signal.signal(number, old or signal.SIG_DFL)


def exiting_on_sigterm() -> AbstractContextManager[None]:
    """By an exception, so that temporary files are removed. A program's own handler stays."""
    return _handling(_stop, *[signal.SIGTERM] * (signal.getsignal(signal.SIGTERM) == signal.SIG_DFL))


@contextmanager
def deferring_signals() -> Iterator[list[int]]:
    """Gives the signals received so far, which take effect when the block ends. A second Ctrl-C does not wait."""
    received: list[int] = []

    def note(number: int, frame: object) -> None:
        if number == signal.SIGINT and received:
            _stop(number)
        received.append(number)

    with _handling(note, signal.SIGINT, signal.SIGTERM):
        yield received
    if received:
        signal.raise_signal(received[0])
        _stop(received[0])
