"""Compares Staffa with DuckDB on random nested queries over tiny tables."""

# This loads the MySQL client's C extension, which must come before DuckDB and Python's OpenSSL.
import benchmark  # noqa: F401
