"""Measures bulk loads against DuckDB and ClickHouse, and sustained upserts and single-row inserts."""

# It loads the MySQL client, which must come before anything that loads OpenSSL.
import benchmark  # noqa: F401
