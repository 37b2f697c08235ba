"""What the clients did and saw, as a file with one JSON object on each line. Times are seconds from its start."""

import json
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TextIO

Outcome = Literal["committed", "label_used", "failed", "unknown"]
"""`label_used` is the reply that an earlier try committed. `failed` is a promise that this try never will."""


@dataclass(frozen=True)
class Attempt:
    """One try of a write. The tries of a write share its id, and its label if it has one."""

    table: str
    write: int
    rows: int
    kind: str
    node: str
    start: float
    end: float
    outcome: Outcome
    error: str = ""
    register: int | None = None
    """A write replaces the rows of those with the same register and a smaller id."""


@dataclass(frozen=True)
class Read:
    table: str
    kind: str
    node: str
    start: float
    end: float
    seen: list[tuple[int, int, int]]
    """For each write that shows: its id, its rows, and the sum of their numbers, which count from 0."""
    error: str = ""


@dataclass(frozen=True)
class Note:
    """A fault, or the end of one."""

    start: float
    text: str


Event = Attempt | Read | Note
EVENT_TYPES: dict[str, type[Event]] = {each.__name__: each for each in (Attempt, Read, Note)}


class History:
    def __init__(self, file: TextIO) -> None:
        self.file = file
        self.lock = threading.Lock()
        self.origin = time.monotonic()

    def now(self) -> float:
        return time.monotonic() - self.origin

    def record(self, event: Event) -> None:
        line = json.dumps({"type": type(event).__name__, **vars(event)}, separators=(",", ":"))
        with self.lock:
            print(line, file=self.file, flush=True)

    def note(self, text: str) -> None:
        """Also shows the time as the nodes' logs give it."""
        print(f"  {self.now():6.1f} s  {time.strftime('%H:%M:%S', time.gmtime())}  {text}", flush=True)
        self.record(Note(self.now(), text))


def read_history(file: Path) -> list[Event]:
    return [EVENT_TYPES[fields.pop("type")](**fields) for fields in map(json.loads, file.read_text().splitlines())]
