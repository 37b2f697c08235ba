"""Loads the same data into Staffa and its peers, checks their answers and times them."""

import sys
from pathlib import Path

# The MySQL client's C extension needs its own OpenSSL, so it must load before Python loads the system's.
import _mysql_connector  # noqa: F401

TOOLS = Path(__file__).resolve().parent.parent
REPOSITORY = TOOLS.parent
WORK = TOOLS / ".work"


def note(message: str) -> None:
    """Shows progress, apart from the report."""
    print(message, file=sys.stderr, flush=True)
