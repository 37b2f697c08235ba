"""Random small queries. Each names its tables `{by_day}` and `{by_unit}`, for a server to fill in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random

from report_pages.data import LAST_DAY

ADVERTISERS = 50_000
DAYS = f"dt BETWEEN ? AND '{LAST_DAY}'"
SCOPE = f"advertiser_id = ? AND {DAYS}"
REPORTS = [
    f"SELECT sum(impressions), sum(clicks), sum(cost) FROM {{by_day}} WHERE {SCOPE}",
    f"SELECT dt, sum(impressions), sum(clicks), sum(cost) FROM {{by_day}} WHERE {SCOPE} GROUP BY dt ORDER BY dt",
    f"SELECT ad_type, sum(clicks), sum(conversions) FROM {{by_day}} WHERE {SCOPE} GROUP BY ad_type ORDER BY ad_type",
    f"SELECT unit_id, sum(cost) AS spend FROM {{by_unit}} WHERE {SCOPE}"
    " GROUP BY unit_id ORDER BY spend DESC, unit_id LIMIT 5",
]
"""The queries of dashboard.lua."""
DIMENSIONS = ["dt", "ad_type", "unit_id", "creative_id", "province", "gender", "age", "os"]
WITH_ADVERTISERS = "FROM {by_day} e JOIN advertisers a ON a.advertiser_id = e.advertiser_id"


@dataclass(frozen=True)
class Query:
    template: str
    values: Sequence[int | str] = ()

    def on(self, tables: dict[str, str]) -> "Query":
        return Query(self.template.format_map(tables), self.values)

    def text(self) -> str:
        return self.template.replace("?", "{!r}").format(*self.values)

    def line(self) -> str:
        """As replay.lua reads it."""
        return "\t".join([*map(str, self.values), self.template])


Draw = Callable[[Random], Query]


def advertisers(random: Random, count: int = 1) -> list[int]:
    return random.sample(range(1, ADVERTISERS + 1), count)


def first_day(random: Random) -> str:
    return f"2026-03-{random.randint(1, 24):02}"


def report(random: Random) -> Query:
    return Query(random.choice(REPORTS), [*advertisers(random), first_day(random)])


def flexible(traffic: Sequence[int]) -> Draw:
    """`traffic` is the advertisers of some random events."""

    def draw(random: Random) -> Query:
        groups = ", ".join(sorted(random.sample(DIMENSIONS, random.randint(1, 4))))
        template = (
            f"SELECT {groups}, sum(impressions), sum(clicks), sum(cost) AS spend FROM {{by_day}} WHERE {SCOPE}"
            f" GROUP BY {groups} ORDER BY spend DESC, {groups} LIMIT 50"
        )
        return Query(template, [random.choice(traffic), first_day(random)])

    return draw


def lookup(random: Random) -> Query:
    return Query("SELECT name, tier, daily_budget FROM advertisers WHERE advertiser_id = ?", advertisers(random))


def in_list(random: Random) -> Query:
    count = random.randint(2, 20)
    condition = f"advertiser_id IN ({', '.join('?' * count)})"
    template = f"SELECT advertiser_id, name FROM advertisers WHERE {condition} ORDER BY advertiser_id"
    return Query(template, advertisers(random, count))


def top_of_range(random: Random) -> Query:
    template = (
        "SELECT advertiser_id, name, daily_budget FROM advertisers WHERE advertiser_id BETWEEN ? AND ?"
        " ORDER BY daily_budget DESC, advertiser_id LIMIT 10"
    )
    [first] = advertisers(random)
    return Query(template, [first, first + 100])


def join(random: Random) -> Query:
    template = (
        f"SELECT a.name, e.ad_type, sum(e.cost) {WITH_ADVERTISERS} WHERE e.{SCOPE}"
        " GROUP BY a.name, e.ad_type ORDER BY e.ad_type"
    )
    return Query(template, [*advertisers(random), first_day(random)])


def join_of_list(random: Random) -> Query:
    template = (
        f"SELECT a.tier, sum(e.clicks), sum(e.cost) {WITH_ADVERTISERS}"
        f" WHERE e.advertiser_id IN (?, ?, ?, ?, ?) AND {DAYS} GROUP BY a.tier ORDER BY a.tier"
    )
    return Query(template, [*advertisers(random, 5), first_day(random)])


SHAPES: dict[str, Draw] = {
    "key lookup": lookup,
    "IN list": in_list,
    "top of a range": top_of_range,
    "join": join,
    "join of an IN list": join_of_list,
}


def sample(draw: Draw, count: int, seed: int = 0) -> list[Query]:
    random = Random(seed)
    return [draw(random) for _ in range(count)]
