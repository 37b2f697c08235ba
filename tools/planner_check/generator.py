"""Writes random queries that each have one right answer, as a set of rows with duplicates.

`depth` is how many more levels of subquery may open. `outer` holds the columns of enclosing queries.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from random import Random

from planner_check.tables import SHARED_COLUMN, TABLES

LONGEST_QUERY = 620
"""In characters. Longer queries are slow to plan and hard to read when they fail."""

OUTPUT_NAMES = [SHARED_COLUMN, "b"]
AGGREGATES = [
    "count(*)",
    "count({})",
    "sum({})",
    "min({})",
    "max({})",
    "avg({})",
    "count(DISTINCT {})",
    "sum(DISTINCT {})",
    "count(*) FILTER (WHERE {} > 1)",
]
RANGES = [
    "1 PRECEDING AND 1 FOLLOWING",
    "CURRENT ROW AND UNBOUNDED FOLLOWING",
    "2 PRECEDING AND 1 PRECEDING",
    "1 FOLLOWING AND 2 FOLLOWING",
]


@dataclass(frozen=True)
class Scope:
    own: list[str]
    outer: list[str]


def queries(seed: int) -> Iterator[str]:
    """Endless, and the same for the same seed."""
    random = Random(seed)
    while True:
        query = Generator(random).query([], depth=random.choice([1, 1, 1, 2]), width=random.choice([1, 2]))
        if len(query) <= LONGEST_QUERY:
            yield query


class Generator:
    """Writes one query, in which no two tables have the same alias."""

    def __init__(self, random: Random) -> None:
        self.random = random
        self.alias_numbers = count(1)

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def pick(self, *choices: str) -> str:
        return self.random.choice(choices)

    def weighted(self, **weights: int) -> str:
        return self.random.choices(list(weights), list(weights.values()))[0]

    def query(self, outer: list[str], depth: int, width: int) -> str:
        if self.chance(0.08):
            operator = self.pick("UNION", "UNION ALL", "INTERSECT", "EXCEPT")
            return f"({self.query([], depth, width)}) {operator} ({self.query([], 0, width)})"
        select = self.select(outer, depth, width)
        return select + self.limit(width, self.random.randrange(4)) if self.chance(0.15) else select

    def limit(self, width: int, rows: int) -> str:
        """Sorts by every column, so that rows which tie are equal."""
        order = ", ".join(f"{position}{self.pick('', ' DESC')}" for position in range(1, width + 1))
        return f" ORDER BY {order} LIMIT {rows}{self.pick('', '', ' OFFSET 1')}"

    def select(self, outer: list[str], depth: int, width: int) -> str:
        clauses, columns = self.joined_tables(outer, depth)
        scope = Scope(columns, outer)
        if self.chance(0.85 if outer else 0.5):
            clauses += f" WHERE {self.condition(scope, depth)}"
        match self.weighted(groups=25, totals=7, rows=68):
            case "groups":
                keys = list(dict.fromkeys(self.random.choices(columns, k=2)))
                clauses += self.grouping(keys, scope, depth)
                items = [
                    self.aggregate(columns) if self.chance(0.5) else self.value(Scope(keys, []), depth)
                    for _ in range(width)
                ]
            case "totals":
                items = [self.aggregate(columns) for _ in range(width)]
            case _:
                items = [self.window(columns) if self.chance(0.12) else self.value(scope, depth) for _ in range(width)]
        named = ", ".join(f"{item} AS {name}" for item, name in zip(items, OUTPUT_NAMES[:width], strict=True))
        return f"SELECT {'DISTINCT ' if self.chance(0.12) else ''}{named} FROM {clauses}"

    def grouping(self, keys: list[str], scope: Scope, depth: int) -> str:
        clause = " GROUP BY " + self.pick("{}", "{}", "{}", "ROLLUP ({})", "CUBE ({})").format(", ".join(keys))
        grouped = Scope(keys, scope.outer)
        match self.weighted(all_groups=3, by_aggregate=1, by_keys=1):
            case "by_aggregate":
                return f"{clause} HAVING {self.aggregate(scope.own)} > {self.value(grouped, depth)}"
            case "by_keys":
                return f"{clause} HAVING {self.condition(grouped, depth)}"
            case _:
                return clause

    def joined_tables(self, outer: list[str], depth: int) -> tuple[str, list[str]]:
        """The text after FROM, and its columns."""
        text, columns = self.table(outer, depth)
        for is_first in (True, False):
            if not self.chance(0.27):
                break
            right, right_columns = self.table([], depth)
            join = self.pick("JOIN", "LEFT JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN")
            both = Scope(columns + right_columns, [])
            if is_first and self.chance(0.2):
                matching = f"USING ({SHARED_COLUMN})"
            elif self.chance(0.8):
                matching = f"ON {self.pick(*columns)} = {self.pick(*right_columns)}"
                if self.chance(0.4):
                    matching += f" AND {self.condition(both, depth if join == 'JOIN' else 0)}"
            else:
                matching = f"ON {self.condition(both, 0)}"
            text, columns = f"{text} {join} {right} {matching}", both.own
        return text, columns

    def table(self, outer: list[str], depth: int) -> tuple[str, list[str]]:
        alias = f"r{next(self.alias_numbers)}"
        if depth > 0 and self.chance(0.25):
            names = OUTPUT_NAMES
            source = f"({self.query(outer if self.chance(0.3) else [], depth - 1, len(names))})"
        else:
            [table] = self.random.choices(TABLES, [table.weight for table in TABLES])
            source, names = table.name, list(table.columns)
        return f"{source} {alias}", [f"{alias}.{name}" for name in names]

    def column(self, scope: Scope) -> str:
        return self.pick(*(scope.outer if scope.outer and self.chance(0.3) else scope.own))

    def seen_by_subquery(self, scope: Scope) -> list[str]:
        return scope.own + scope.outer if self.chance(0.3) else scope.own

    def value(self, scope: Scope, depth: int) -> str:
        match self.weighted(subquery=20 if depth else 0, column=60, constant=7, arithmetic=8, coalesce=7, case=8):
            case "subquery":
                return f"({self.scalar_query(self.seen_by_subquery(scope), depth - 1)})"
            case "column":
                return self.column(scope)
            case "constant":
                return self.pick("0", "1", "2", "CAST(NULL AS INT)")
            case "arithmetic":
                return f"({self.value(scope, 0)} {self.pick('+', '-', '*')} {self.value(scope, 0)})"
            case "coalesce":
                return f"coalesce({self.value(scope, depth)}, {self.random.randrange(3)})"
            case _:
                condition = self.condition(scope, depth)
                return f"CASE WHEN {condition} THEN {self.value(scope, 0)} ELSE {self.value(scope, 0)} END"

    def scalar_query(self, outer: list[str], depth: int) -> str:
        if self.chance(0.4):
            return self.select(outer, depth, 1) + self.limit(1, 1)
        tables, columns = self.joined_tables(outer, depth)
        query = f"SELECT {self.aggregate(columns)} FROM {tables} WHERE {self.condition(Scope(columns, outer), depth)}"
        return f"{query} HAVING {self.aggregate(columns)} > 1" if self.chance(0.15) else query

    def condition(self, scope: Scope, depth: int) -> str:
        maybe_not = self.pick("", "NOT ")
        if depth > 0 and self.chance(0.45):
            seen = self.seen_by_subquery(scope)
            if self.chance(0.45):
                return f"{maybe_not}EXISTS ({self.query(seen, depth - 1, 1)})"
            members = self.query(seen if self.chance(0.6) else [], depth - 1, 1)
            return f"({self.value(scope, 0)} {maybe_not}IN ({members}))"
        correlation = 17 if scope.outer else 0
        match self.weighted(pair=12, null=7, negation=3, in_list=4, correlation=correlation, other=28 - correlation):
            case "pair":
                return f"({self.condition(scope, depth)} {self.pick('AND', 'OR')} {self.condition(scope, 0)})"
            case "null":
                return f"({self.value(scope, depth)} IS {maybe_not}NULL)"
            case "negation":
                return f"(NOT {self.condition(scope, depth)})"
            case "in_list":
                return f"({self.column(scope)} {maybe_not}IN (1, {self.pick('2', 'NULL', self.column(scope))}))"
            case "correlation":
                operator = self.pick("=", "=", "=", "<", "<>", "IS NOT DISTINCT FROM")
                return f"({self.pick(*scope.own)} {operator} {self.pick(*scope.outer)})"
            case _:
                return f"({self.value(scope, 0)} {self.pick('=', '<', '>=', '<>')} {self.value(scope, depth)})"

    def aggregate(self, columns: list[str]) -> str:
        terms = self.random.choices(columns, k=1 if self.chance(0.8) else 2)
        return self.pick(*AGGREGATES).format(" + ".join(terms))

    def window(self, columns: list[str]) -> str:
        """Only functions and frames that give the same value to rows that tie."""
        partition = f"PARTITION BY {self.pick(*columns)} " if self.chance(0.5) else ""
        order = f"ORDER BY {self.pick(*columns)}{self.pick('', ' DESC')}"
        if self.chance(0.3):
            return f"{self.pick('rank', 'dense_rank')}() OVER ({partition}{order})"
        frame = self.pick("", order, f"{order} RANGE BETWEEN {self.pick(*RANGES)}")
        return f"{self.pick('sum', 'count', 'min', 'max')}({self.pick(*columns)}) OVER ({partition}{frame})"
