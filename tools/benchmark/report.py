"""Prints one suite's results as a Markdown table."""

from collections.abc import Callable
from statistics import geometric_mean

from benchmark.measure import Fault, Results

DETAIL_CHARACTERS = 600
Summary = Callable[[list[float]], float]
SUMMARIES: dict[str, Summary] = {"geometric mean": geometric_mean, "total": sum}


def print_report(title: str, results: list[Results]) -> None:
    """Ratios are the first engine's figure over another's, so below 1 the first is faster or smaller."""
    subject, others = results[0], results[1:]
    header = [title, *(each.engine.name for each in results)]
    rows = [header + [f"{subject.engine.name}/{other.engine.name}" for other in others]]
    for number in subject.queries:
        rows.append(row(f"Q{number} (ms)", [each.queries[number] for each in results], 1e3))
    for name, summary in SUMMARIES.items():
        figures = [cell(summed_up(summary, each, each), 1e3) for each in results]
        rows.append([f"{name} (ms)", *figures, *(shared_ratio(summary, subject, other) for other in others)])
    if any(each.faults for each in results):
        right = (f"{len(each.queries) - len(each.faults)} of {len(each.queries)}" for each in results)
        rows.append(["right answers", *right, *[""] * len(others)])
    rows.append(row("load (s)", [each.load_seconds for each in results], 1))
    rows.append(row("on disk (MB)", [each.bytes_on_disk for each in results], 1e-6))
    if subject.restart_seconds is not None:
        rows.append(row("start to first answer (ms)", [each.restart_seconds for each in results], 1e3))
    print_table(rows)
    for each in results:
        for number, fault in each.faults.items():
            print(f"{each.engine.name} Q{number} {fault.kind}: {fault.detail[:DETAIL_CHARACTERS]}")


def print_speed_up(before: Results, after: Results) -> None:
    ratios = (f"{shared_ratio(summary, before, after)} by {name}" for name, summary in SUMMARIES.items())
    print(f"Speed-up from {before.engine.name} to {after.engine.name}: {', '.join(ratios)}.", flush=True)


def shared_ratio(summary: Summary, results: Results, other: Results) -> str:
    return ratio(summed_up(summary, results, other), summed_up(summary, other, results))


def summed_up(summary: Summary, results: Results, other: Results) -> float | None:
    """Over the queries that both answered rightly."""
    both = [time for number, time in results.queries.items() if number not in other.faults and isinstance(time, float)]
    return summary(both) if both else None


def row(name: str, figures: list[float | Fault | None], factor: float) -> list[str]:
    return [name, *(cell(figure, factor) for figure in figures), *(ratio(figures[0], other) for other in figures[1:])]


def cell(figure: float | Fault | None, factor: float) -> str:
    if isinstance(figure, Fault):
        return figure.kind.upper()
    return "" if figure is None else f"{figure * factor:.1f}"


def ratio(figure: float | Fault | None, other: float | Fault | None) -> str:
    return f"{figure / other:.2f}" if isinstance(figure, float | int) and isinstance(other, float | int) else ""


def print_table(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    print()
    for name, *cells in [rows[0], rule, *rows[1:]]:
        print(f"| {' | '.join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])} |")
    print(flush=True)
