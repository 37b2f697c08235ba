"""Loads and reads a cluster while its nodes fail, and checks what the clients saw."""

# This loads the MySQL client's C extension, which must come before Python's OpenSSL.
import benchmark  # noqa: F401
