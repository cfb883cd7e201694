"""Ctrl-C and SIGTERM, put off until the state can be saved."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def deferred_signals() -> Iterator[Callable[[], int]]:
    """Yield a function that gives the first signal received, or 0.

    Later ones are ignored: a terminal, make and torchrun may each pass on the same Ctrl-C.
    """
    received: list[int] = []
    on_main_thread = threading.current_thread() is threading.main_thread()
    earlier = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in ((signal.SIGINT, signal.SIGTERM) if on_main_thread else ())
    }
    try:
        yield lambda: received[0] if received else 0
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
