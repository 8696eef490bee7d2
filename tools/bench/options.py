"""The options that the benchmark's commands share."""

import argparse
import shlex
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def parse_with_shared_options(parser: argparse.ArgumentParser, **defaults: object) -> argparse.Namespace:
    add = parser.add_argument
    add("--rounds", type=int, default=3, help="turns for each engine; its best counts (default: %(default)s)")
    add("--toposc", type=Path, default=Path(__file__).parents[2] / "build/toposc", help="the program to time")
    add("--options", type=shlex.split, default=[], help="for toposc, as in --options='--target x86-64-v3'")
    add("--keep", type=Path, metavar="DIR", help="leave the models and their inputs here")
    parser.set_defaults(**defaults)
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be above 0")
    return arguments


@contextmanager
def work_folder(kept: Path | None) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = (kept or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        yield folder
