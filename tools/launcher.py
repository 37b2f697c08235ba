"""Runs a tool in the tools' own virtual environment, which the first run makes."""

import os
import subprocess
import sys
import venv
from pathlib import Path
from typing import NoReturn

TOOLS = Path(__file__).resolve().parent
ENVIRONMENT = TOOLS / ".work" / "venv"


def launch(package: str) -> NoReturn:
    python = ENVIRONMENT / "bin" / "python"
    wanted, installed = TOOLS / "requirements.txt", ENVIRONMENT / "requirements.txt"
    if not installed.exists() or installed.read_text() != wanted.read_text():
        print(f"Installing the peers into {ENVIRONMENT}", file=sys.stderr)
        venv.create(ENVIRONMENT, symlinks=True, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "--requirement", wanted], check=True)
        installed.write_text(wanted.read_text())
    os.execve(python, [str(python), "-P", "-m", package, *sys.argv[1:]], {**os.environ, "PYTHONPATH": str(TOOLS)})
