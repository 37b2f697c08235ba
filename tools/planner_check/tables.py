"""Tiny tables of small numbers, so that duplicates, NULLs, matches and misses are all common."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Table:
    name: str
    columns: dict[str, str]
    rows: str
    weight: int
    """How often queries read it, against the others."""

    def statements(self) -> list[str]:
        columns = ", ".join(f"{name} {type_name}" for name, type_name in self.columns.items())
        inserts = [f"INSERT INTO {self.name} VALUES {self.rows}"] if self.rows else []
        return [f"CREATE TABLE {self.name} ({columns})", *inserts]


SHARED_COLUMN = "a"
"""Every table and derived table has it, so any two can join with USING."""

TABLES = [
    Table(
        "t",
        {"a": "INT", "b": "INT", "c": "INT"},
        "(1, 1, 1), (1, 1, 1), (1, 2, NULL), (2, NULL, 3), (NULL, 2, 0), (3, 3, 2), (NULL, NULL, NULL), (0, 4, 2)",
        weight=3,
    ),
    Table(
        "u",
        {"a": "INT", "b": "INT", "d": "BIGINT"},
        "(1, 2, 1), (1, 2, 1), (2, 2, NULL), (2, 1, 3), (NULL, 3, 2), (4, NULL, 0), (3, 0, 5)",
        weight=3,
    ),
    Table(
        "v",
        {"a": "INT NOT NULL", "e": "INT NOT NULL", "f": "INT"},
        "(1, 1, NULL), (2, 0, 2), (2, 3, 1), (5, 2, 2)",
        weight=2,
    ),
    Table("z", {"a": "INT", "b": "INT"}, "", weight=1),
]
SETUP = [statement for table in TABLES for statement in table.statements()]
