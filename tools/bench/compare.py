"""Times toposc beside other engines, after checking every answer against float64, and prints Markdown."""

import argparse
import sys
import textwrap
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from fnmatch import fnmatch

from case import THREADS, Case
from ceiling import Ceiling
from engines import Engine, PeerProcess, Toposc
from options import parse_with_shared_options, work_folder
from peers import PEERS
from table import Result, report


def parse_arguments() -> argparse.Namespace:
    # A peer's process imports this file too, and must not get PyTorch with it.
    from workloads import SETS

    parser = argparse.ArgumentParser(
        "tools/bench/run",
        description=__doc__,
        epilog="`tools/bench/run decode` times GPT-2 beside llama.cpp.",
    )
    add = parser.add_argument
    add("workloads", nargs="*", default=["standard"], help=f"{', '.join(SETS)}, or names such as 'train-*'")
    add("--list", action="store_true", help="print the workloads' names, and run nothing")
    add("--peer", action="append", choices=PEERS, help="repeatable (default: all; for matmul, pytorch)")
    add("--seconds", type=float, default=0.5, help="the length of a turn (default: 0.5)")
    arguments = parse_with_shared_options(parser)
    if not arguments.seconds > 0:
        parser.error("--seconds must be above 0")
    arguments.rivals = {}
    for pattern in arguments.workloads:
        found = {
            name: arguments.peer or (["pytorch"] if group == "matmul" else list(PEERS))
            for group, names in SETS.items()
            for name in names
            if pattern == group or fnmatch(name, pattern)
        }
        arguments.rivals |= found or parser.error(f"no set or workload matches '{pattern}'; try --list '*'")
    return arguments


@contextmanager
def noting_failure(result: Result, engine: str) -> Iterator[None]:
    """An engine that refuses, crashes or is wrong drops out of that workload, and the rest go on."""
    try:
        yield
    except Exception as error:
        result.figures.pop(engine, None)
        result.failures[engine] = textwrap.shorten(str(error), 300)


def enter(case: Case, engines: dict[str, Engine]) -> Result:
    from export import export

    result = Result(case, export(case))
    for name, engine in engines.items():
        with noting_failure(result, name):
            result.figures[name] = engine.load(case)
    return result


def take_turns(result: Result, engines: dict[str, Engine], ceiling: Ceiling, seconds: float) -> None:
    """A machine's speed drifts, so the engines and the ceilings are measured within moments of each other."""
    for name, figures in list(result.figures.items()):
        with noting_failure(result, name):
            figures.step_seconds = min(figures.step_seconds, engines[name].median_step(seconds))
    result.flops_per_second = max(result.flops_per_second, ceiling.flops_per_second())
    result.bytes_per_second = max(
        result.bytes_per_second, ceiling.bytes_per_second(result.work.traffic_bytes)
    )


def main() -> int:
    arguments = parse_arguments()
    if arguments.list:
        print(*arguments.rivals, sep="\n")
        return 0
    with ExitStack() as stack:
        folder = stack.enter_context(work_folder(arguments.keep))
        ceiling, toposc = Ceiling(folder), Toposc(arguments.toposc, arguments.options)
        needed = {peer for rivals in arguments.rivals.values() for peer in rivals}
        processes = {peer: stack.enter_context(closing(PeerProcess(peer))) for peer in needed}
        results = []
        for number, (name, rivals) in enumerate(arguments.rivals.items(), 1):
            print(f"[{number}/{len(arguments.rivals)}] {name}", file=sys.stderr)
            case = Case(name, folder)
            engines: dict[str, Engine] = {"toposc": toposc}
            engines |= {peer: processes[peer] for peer in rivals if PEERS[peer].trains or not case.training}
            results.append(enter(case, engines))
            for _ in range(arguments.rounds):
                take_turns(results[-1], engines, ceiling, arguments.seconds)
        flops, bandwidth = max(r.flops_per_second for r in results), ceiling.bytes_per_second(2**30)
    print(report(results))
    print(f"\n{THREADS} cores, {flops / 1e9:.0f} GFLOP/s of FMA, {bandwidth / 1e9:.0f} GB/s from memory.")
    return any("toposc" in result.failures for result in results)


if __name__ == "__main__":
    sys.exit(main())
