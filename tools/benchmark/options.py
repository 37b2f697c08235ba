"""Parsers of command-line values."""

import argparse
from collections.abc import Callable, Collection


def list_of(choices: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        chosen = [] if text == "none" else text.split(",")
        if not set(chosen) <= set(choices):
            raise argparse.ArgumentTypeError(f"expected 'none' or some of {','.join(choices)}")
        return list(dict.fromkeys(chosen))

    return parse


def numbers(text: str) -> list[int]:
    return [int(number) for number in text.split(",")]
