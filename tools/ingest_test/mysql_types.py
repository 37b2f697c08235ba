"""Values of each type, through a copy and through the binlog."""

from collections.abc import Callable
from functools import partial

from ingest_test.mysql_mirror import Mirror

Samples = dict[str, list[str]]
"""Literals for each column type."""


def labels(count: int) -> str:
    return ", ".join(f"'v{number}'" for number in range(count))


INTEGERS: Samples = {
    name + sign: [str(value) for value in values]
    for name, bits in {"TINYINT": 8, "SMALLINT": 16, "MEDIUMINT": 24, "INT": 32, "BIGINT": 64}.items()
    for sign, values in {
        "": [-(2 ** (bits - 1)), -1, 0, 2 ** (bits - 1) - 1],
        " UNSIGNED": [0, 2 ** (bits - 1) - 1, 2 ** (bits - 1), 2**bits - 1],
    }.items()
} | {"BOOLEAN": ["0", "1", "2", "-1"], "INT(7) ZEROFILL": ["0", "42", "4294967295"]}

NUMBERS: Samples = {
    "DECIMAL(10, 2)": ["0", "-0.01", "99999999.99", "-99999999.99", "1.5"],
    "DECIMAL(9, 9)": ["0.999999999", "-0.000000001", "0"],
    "DECIMAL(38, 0)": ["9" * 38, "-" + "9" * 38, "0", "1000000000"],
    "DECIMAL(38, 20)": ["9" * 18 + "." + "9" * 20, "-0.00000000000000000001", "1000000000.000000001"],
    "DECIMAL(65, 30)": ["9" * 35 + "." + "9" * 30, "-1.5", "0", "1000000000"],
    "DECIMAL(6, 2) UNSIGNED ZEROFILL": ["0", "1.5", "9999.99"],
    "FLOAT": ["0.1", "-3.40282e38", "1.17549e-38", "16777215", "1.2345678"],
    "FLOAT(7, 3)": ["1234.567", "-0.001"],
    "DOUBLE": ["0.1", "-1.7976931348623157e308", "2.2250738585072014e-308", "0.30000000000000004"],
    "BIT(1)": ["0", "1"],
    "BIT(13)": ["1", "256", "8191"],
    "BIT(64)": ["0", "0x0102030405060708", "0xFFFFFFFFFFFFFFFF"],
}

DATES: Samples = {
    "YEAR": ["0", "1901", "2024", "2155"],
    "DATE": ["'0000-00-00'", "'2024-00-10'", "'2023-02-30'", "'1000-01-01'", "'9999-12-31'", "'2024-02-29'"],
    "DATETIME": ["'0000-00-00 00:00:00'", "'1000-01-01 00:00:00'", "'9999-12-31 23:59:59'", "'2024-01-00 01:02:03'"],
    "DATETIME(3)": ["'1969-12-31 23:59:59.999'", "'2024-05-06 07:08:09.010'"],
    "DATETIME(6)": ["'0000-00-00'", "'9999-12-31 23:59:59.999999'", "'2024-05-06 07:08:09.000001'"],
    "TIMESTAMP NULL": ["'0000-00-00 00:00:00'", "'1970-01-01 05:30:01'", "'2038-01-19 08:44:07'"],
    "TIMESTAMP(2) NULL": ["'2024-05-06 07:08:09.05'", "'2024-05-06 07:08:09.5'"],
    "TIMESTAMP(6) NULL": ["'0000-00-00'", "'2024-05-06 07:08:09.000001'", "'2038-01-19 08:44:07.999999'"],
}

CLOCKS = ["00:00:00", "838:59:59", "-838:59:59", "-00:00:01", "-00:00:00.1", "-01:02:03.456789", "25:00:00.000001"]
TIMES: Samples = {f"TIME({digits})": [f"'{clock}'" for clock in CLOCKS] for digits in range(7)}

TEXTS: Samples = {
    "VARCHAR(20)": ["''", "'😀 ünï 汉字'", "'tail  '", r"'a\0b\n\t\\'", r"'\\N'", "'NULL'"],
    "VARCHAR(300)": ["REPEAT('😀', 300)", "'x'"],
    "CHAR(10)": ["''", "' a  '", "'😀'"],
    "CHAR(255)": ["REPEAT('汉', 255)", "'x'"],
    "VARCHAR(20) CHARACTER SET latin1": ["'café €ÿ'", "x'818D8F909D'"],
    "CHAR(5) CHARACTER SET latin1": ["'Ã©'", "'ß'"],
    "VARCHAR(20) CHARACTER SET gbk": ["'汉字 丂'", "'plain'"],
    "TEXT CHARACTER SET gbk": ["REPEAT('汉', 200)"],
    "CHAR(4) CHARACTER SET utf16": ["'😀a'", "''"],
    "TINYTEXT": ["''", "REPEAT('x', 255)"],
    "MEDIUMTEXT": ["REPEAT('é', 40000)", "'x'", "'y'"],
    "LONGTEXT": ["'😀'"],
}

CHOICES: Samples = {
    r"ENUM('a', 'it''s', 'b,c', 'x\\y', '汉', '2')": ["1", "2", "3", "4", "5", "6", "'unlisted'"],
    "ENUM('é', 'ß') CHARACTER SET latin1": ["'é'", "'ß'"],
    f"ENUM({labels(300)})": ["'v0'", "'v127'", "'v255'", "'v299'"],
    "SET('a', 'b', 'c')": ["''", "'b'", "'c,a'", "'a,b,c'"],
    f"SET({labels(20)})": ["'v19'", "'v0,v8,v16'"],
    f"SET({labels(64)})": ["'v63'", "'v0,v31,v32,v63'"],
}

BINARIES: Samples = {
    "BINARY(4)": ["''", "x'00'", "x'FF00'", "x'01022020'", "x'FFFEFDFC'"],
    "VARBINARY(300)": ["''", "x'0000'", "x'FF20'", "REPEAT(x'C3', 300)"],
    "TINYBLOB": ["x'80'", "''"],
    "BLOB": ["x'00FF00'", "REPEAT(x'FE', 300)"],
    "LONGBLOB": ["REPEAT(x'FF00', 40000)", "x'5C4E'", "''"],
    "POINT": ["POINT(1.5, -2)"],
}

DOCUMENTS: Samples = {
    "JSON": [
        """'{"b": [1, -2.5, {"c": null}], "a": {"long key": true, "z": "😀 \\\\"q\\\\"\\\\n"}}'""",
        "'[]'",
        "'{}'",
        "'null'",
        """'"text"'""",
        "'[32767, -32769, 65535, 4294967296, -9223372036854775808, 18446744073709551615, 1e300, 0.1, 1.0]'",
        "JSON_OBJECT('price', 12.50, 'tiny', -0.001, 'list', JSON_ARRAY(CAST(7 AS DECIMAL(10, 3))))",
        "JSON_ARRAY(12345678901234567890.123456789)",
        "JSON_ARRAY(DATE '2024-02-29', TIMESTAMP '2024-05-06 07:08:09.5', CAST('-01:02:03' AS TIME))",
        "JSON_OBJECT('large', REPEAT('x', 70000), 'after', JSON_ARRAY(1, 70000, true))",
    ]
}

KEYS: Samples = {
    "BINARY(4)": ["x'00'", "x'FF00'", "x'FF000001'", "x'61'"],
    "VARBINARY(8)": ["''", "x'00'", "x'0000'", "x'FF'"],
    "BIGINT UNSIGNED": ["0", "1", "9223372036854775808", "18446744073709551615"],
    "VARCHAR(9) CHARACTER SET latin1": ["''", "'é'", "'b '", "'€'"],
    "DATE": ["'0000-00-00'", "'1000-01-01'", "'2024-02-29'", "'9999-12-31'"],
    "DATETIME(6)": ["'0000-00-00'", "'2024-01-01'", "'2024-01-01 00:00:00.000001'", "'9999-12-31'"],
    "DECIMAL(20, 4)": ["0", "-0.0001", "1.5", "9999999999999999.9999"],
    "ENUM('a', 'b', 'c', 'd')": ["'a'", "'b'", "'c'", "'d'"],
    "DOUBLE": ["0", "0.1", "-1e300", "0.30000000000000004"],
}


def values_arrive(samples: Samples, mirror: Mirror) -> None:
    """A delete in the table with no key finds its row only if the copy and the binlog gave the same values."""
    tables = {"keyed": "PRIMARY KEY", "keyless": ""}
    columns = ", ".join(f"c{place} {kind}" for place, kind in enumerate(samples))
    count = max(map(len, samples.values()))
    rows = [[values[number % len(values)] for values in samples.values()] for number in range(count)]
    rows.append(["NULL"] * len(samples))

    def insert(first: int) -> None:
        listed = ", ".join(f"({first + number}, {', '.join(row)})" for number, row in enumerate(rows))
        mirror.write(*(f"INSERT INTO {table} VALUES {listed}" for table in tables))

    mirror.write(*(f"CREATE TABLE {table} (id INT {key}, {columns})" for table, key in tables.items()))
    insert(0)
    mirror.start()
    mirror.expect_equal("after the copy", *tables)
    insert(100)
    mirror.expect_equal("after inserts", *tables)
    mirror.write(*(f"UPDATE {table} SET id = id + 1000" for table in tables))
    mirror.expect_equal("after updates", *tables)
    mirror.write(*(f"DELETE FROM {table} WHERE id % 2 = 0" for table in tables))
    mirror.expect_equal("after deletes", *tables)


def keys_match(mirror: Mirror) -> None:
    tables = [f"t{place}" for place in range(len(KEYS))]
    for table, (kind, values) in zip(tables, KEYS.items(), strict=True):
        listed = ", ".join(f"({value}, {number})" for number, value in enumerate(values))
        mirror.write(f"CREATE TABLE {table} (k {kind} PRIMARY KEY, n INT)", f"INSERT INTO {table} VALUES {listed}")
    mirror.start()
    mirror.expect_equal("after the copy", *tables)
    mirror.write(*(f"UPDATE {table} SET n = n + 10" for table in tables))
    mirror.expect_equal("after updates", *tables)
    mirror.write(*(f"DELETE FROM {table} WHERE n % 2 = 0" for table in tables))
    mirror.expect_equal("after deletes", *tables)


CHECKS: dict[str, Callable[[Mirror], None]] = {
    "integers": partial(values_arrive, INTEGERS),
    "numbers": partial(values_arrive, NUMBERS),
    "dates": partial(values_arrive, DATES),
    "times": partial(values_arrive, TIMES),
    "texts": partial(values_arrive, TEXTS),
    "choices": partial(values_arrive, CHOICES),
    "binaries": partial(values_arrive, BINARIES),
    "json": partial(values_arrive, DOCUMENTS),
    "key_types": keys_match,
}
