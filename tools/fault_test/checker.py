"""Decides whether a history could have come from one database that commits each write whole, once and in order.

A write has an id that its rows carry, so a read names the writes that it holds. Each table is checked alone.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import pairwise
from math import inf

from fault_test.history import Attempt, Event, Read

UPDATE = "update"
"""The kind of a write that reads the rows that it changes."""


class Fault(StrEnum):
    LOST = "acknowledged write lost"
    LOST_UPDATE = "lost update"
    DOUBLED = "write doubled"
    FAILED_VISIBLE = "failed write visible"
    INVENTED = "rows that nobody wrote"
    STALE = "stale read"
    PARTIAL = "partial read"
    FORKED = "reads disagree on the order of commits"
    UNCHECKED = "nothing to check"


@dataclass(frozen=True)
class Violation:
    fault: Fault
    detail: str

    def __str__(self) -> str:
        return f"{self.fault}: {self.detail}"


class Write:
    def __init__(self, attempts: list[Attempt]) -> None:
        self.attempts = sorted(attempts, key=lambda attempt: attempt.start)
        self.first = self.attempts[0]
        self.acknowledged = min(
            (each.end for each in attempts if each.outcome in ("committed", "label_used")), default=inf
        )
        self.possible = min((each.start for each in attempts if each.outcome in ("committed", "unknown")), default=inf)
        """The earliest that it can have committed."""

    def __str__(self) -> str:
        tries = ", ".join(f"{each.outcome} at {each.end:.3f} s on {each.node}" for each in self.attempts[-4:])
        return f"{self.first.kind} {self.first.write} of {self.first.table} ({tries})"


def describe(read: Read) -> str:
    return f"the {read.kind} read of {read.table} on {read.node} from {read.start:.3f} to {read.end:.3f} s"


def check(events: Sequence[Event]) -> list[Violation]:
    attempts: defaultdict[str, defaultdict[int, list[Attempt]]] = defaultdict(lambda: defaultdict(list))
    reads: defaultdict[str, list[Read]] = defaultdict(list)
    for event in events:
        if isinstance(event, Attempt):
            attempts[event.table][event.write].append(event)
        elif isinstance(event, Read) and not event.error:
            reads[event.table].append(event)
    if not attempts:
        return [Violation(Fault.UNCHECKED, "the history has no write")]
    violations: list[Violation] = []
    for table in sorted({*attempts, *reads}):
        writes = {number: Write(tries) for number, tries in attempts[table].items()}
        violations += check_table(table, writes, sorted(reads[table], key=lambda read: read.start))
    return violations


def check_table(table: str, writes: dict[int, Write], reads: list[Read]) -> Iterator[Violation]:
    acknowledged = [write.acknowledged for write in writes.values() if write.acknowledged < inf]
    if not acknowledged or not reads or reads[-1].start < max(acknowledged):
        yield Violation(Fault.UNCHECKED, f"{table} has no acknowledged write, or was not read after its last")
    for write in writes.values():
        yield from check_replies(write)
    for read in reads:
        yield from check_rows(read, writes)
    snapshots = [(read, snapshot_of(read, writes)) for read in reads]
    yield from check_freshness(snapshots, writes)
    yield from check_order(snapshots)


def check_replies(write: Write) -> Iterator[Violation]:
    if sum(attempt.outcome == "committed" for attempt in write.attempts) > 1:
        yield Violation(Fault.DOUBLED, f"one label committed twice: {write}")
    if write.acknowledged < write.possible:
        yield Violation(Fault.FAILED_VISIBLE, f"the label counts as committed, though every try had failed: {write}")


def check_rows(read: Read, writes: dict[int, Write]) -> Iterator[Violation]:
    registers: dict[int, Write] = {}
    for number, rows, row_number_sum in read.seen:
        write = writes.get(number)
        if write is None or read.end < write.first.start:
            yield Violation(Fault.INVENTED, f"{describe(read)} holds write {number}, which had not been sent")
            continue
        if read.end < write.possible:
            yield Violation(Fault.FAILED_VISIBLE, f"{describe(read)} holds {write}")
        if rows > write.first.rows:
            yield Violation(Fault.DOUBLED, f"{describe(read)} holds {rows} rows, not {write.first.rows}, of {write}")
        elif (rows, row_number_sum) != (write.first.rows, sum(range(write.first.rows))):
            found = f"{rows} of {write.first.rows} rows, with numbers that add up to {row_number_sum},"
            yield Violation(Fault.PARTIAL, f"{describe(read)} holds {found} of {write}")
        elif write.first.register is not None and registers.setdefault(write.first.register, write) is not write:
            yield Violation(Fault.DOUBLED, f"{describe(read)} holds {write} and another with the same keys")


def snapshot_of(read: Read, writes: dict[int, Write]) -> set[int]:
    """The writes that a read holds, and those that they replaced."""
    seen = {number for number, _, _ in read.seen if number in writes}
    latest = {writes[number].first.register: number for number in sorted(seen)}
    latest.pop(None, None)
    return seen | {number for number, write in writes.items() if number < latest.get(write.first.register, -inf)}


def check_freshness(snapshots: list[tuple[Read, set[int]]], writes: dict[int, Write]) -> Iterator[Violation]:
    """A read must hold each write that was acknowledged, or that a finished read held, before it began."""
    known = {number: write.acknowledged for number, write in writes.items()}
    for read, snapshot in snapshots:
        for number in snapshot:
            known[number] = min(known[number], read.end)
    for number, since in known.items():
        write = writes[number]
        missed = [read for read, snapshot in snapshots if since < read.start and number not in snapshot]
        if not missed:
            continue
        if missed[-1] is snapshots[-1][0] and write.acknowledged < inf:
            fault = Fault.LOST_UPDATE if write.first.kind == UPDATE else Fault.LOST
        else:
            fault = Fault.STALE
        yield Violation(fault, f"{describe(missed[0])} lacks {write}, known to be committed since {since:.3f} s")


def check_order(snapshots: list[tuple[Read, set[int]]]) -> Iterator[Violation]:
    """Commits have one order, so of any two snapshots one holds the other."""
    for (first, smaller), (second, larger) in pairwise(sorted(snapshots, key=lambda each: len(each[1]))):
        if not smaller <= larger:
            only = f"only {describe(first)} holds write {min(smaller - larger)}"
            yield Violation(Fault.FORKED, f"{only}, and only {describe(second)} holds write {min(larger - smaller)}")
