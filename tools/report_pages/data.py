"""What is derived from ad_events: ready-made summaries, an aggregate-key table and the bodies of small loads."""

from collections import Counter
from dataclasses import dataclass

import duckdb

from benchmark.engines import quoted
from benchmark.suites import WORKLOADS, Suite, Table

LAST_DAY = "2026-03-30"
ROWS_IN_A_LOAD = 1000


def derived(name: str, events: Suite, is_summed: bool) -> Suite:
    """With `is_summed`, a table that ad_events' suite lacks has one row for each value of its key."""

    def write_files(suite: Suite) -> None:
        sources = {table.name: table.parquet for table in events.tables}
        with duckdb.connect() as connection:
            for table in suite.tables:
                must_sum = is_summed and table.name not in sources
                keys = table.sort_key.split(", ")
                outputs = (
                    f"CAST(sum({column.name}) AS {column.type}) AS {column.name}"
                    if must_sum and column.name not in keys
                    else column.name
                    for column in table.columns
                )
                source = quoted(sources.get(table.name, sources["ad_events"]))
                rows = connection.sql(f"SELECT {', '.join(outputs)} FROM {source}{' GROUP BY ALL' * must_sum}")
                rows.write_parquet(str(table.parquet))

    return Suite(name, events.label.replace(events.name, name), write_files, {})


@dataclass(frozen=True)
class Batch:
    body: bytes
    impressions: Counter[int]
    """By advertiser."""


def batches(table: Table, count: int, is_spread: bool) -> list[Batch]:
    """Rows from the generator of ad_events. They lie on the last day, unless each batch is spread over all days."""
    on_last_day = f"REPLACE (DATE '{LAST_DAY}' AS dt, DATE '{LAST_DAY}' + CAST(event_time AS TIME) AS event_time)"
    fields = ", ".join(f"coalesce(CAST({column.name} AS VARCHAR), '\\N')" for column in table.columns)
    with duckdb.connect() as connection:
        connection.execute("SET VARIABLE row_count = ?", [count * ROWS_IN_A_LOAD])
        connection.execute((WORKLOADS / "ad_events.gen.sql").read_text())
        connection.execute(
            f"SELECT concat_ws(chr(9), {fields}), advertiser_id, impressions"
            f" FROM (SELECT * {'' if is_spread else on_last_day} FROM ad_events) ORDER BY hash(event_time, user_id)"
        )
        made = []
        while rows := connection.fetchmany(ROWS_IN_A_LOAD):
            impressions: Counter[int] = Counter()
            for _, advertiser, shown in rows:
                impressions[advertiser] += shown
            made.append(Batch("".join(f"{row[0]}\n" for row in rows).encode(), impressions))
        return made
