"""Measures an ad platform's report pages on Staffa, which answers from views, and on MariaDB."""

# It loads the MySQL client, which must come before anything that loads OpenSSL.
import benchmark  # noqa: F401
