"""Starts and controls Staffa processes on this machine. It needs only Python's standard library."""

import argparse
import signal
import time
from collections.abc import Callable
from pathlib import Path


class CheckFailed(Exception):
    """Staffa did not do what a tool expects of it."""


def expect(holds: object, complaint: str) -> None:
    if not holds:
        raise CheckFailed(complaint)


def wait_until(what: str, condition: Callable[[], object], seconds: float = 120, step: float = 0.25) -> float:
    """Returns the seconds that it took. A condition may raise `CheckFailed` to say why it does not hold yet."""
    start = time.monotonic()
    while True:
        try:
            if condition():
                return time.monotonic() - start
            reason = ""
        except CheckFailed as failure:
            reason = f": {failure}"
        expect(time.monotonic() - start < seconds, f"waited {seconds} s for {what}{reason}")
        time.sleep(step)


def unwind_on_terminate() -> None:
    """Makes SIGTERM act as Ctrl-C does, so that no node outlives the tool."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def existing_file(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text} does not exist")
    return Path(text).resolve()


def seed_range(text: str) -> range:
    first, end = text.split("..")
    if int(first) >= int(end):
        raise argparse.ArgumentTypeError(f"{text} holds no seed")
    return range(int(first), int(end))
