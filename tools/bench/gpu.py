"""Tests toposc on a Vulkan device, and times it beside PyTorch CUDA after checking every answer.

It needs no network. It keeps what it has measured, so the same command goes on after an interruption.
"""

import argparse
import ctypes.util
import hashlib
import importlib.util
import os
import subprocess
import sys
import textwrap
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from fnmatch import fnmatch
from pathlib import Path

import gpu_engines
from case import THREADS, Case
from engines import PeerProcess, Toposc
from gpu_engines import COMPILED, EAGER, GRAPHED, VULKAN_PEERS, TunedToposc
from gpu_table import LIMITS, TUNED, UNTUNED, Record, kernel_tables, summary
from options import parse_with_shared_options

ROOT = Path(__file__).resolve().parents[2]
TEST_PROGRAMS = "test-vulkan", "test-ops", "test-compiler"


def parse_arguments() -> argparse.Namespace:
    import gpu_workloads
    from workloads import SETS

    parser = argparse.ArgumentParser("tools/bench/gpu.py", description=__doc__)
    add = parser.add_argument
    add(
        "workloads", nargs="*", default=["limits", "standard", "x16"], help="sets, or names such as 'train-*'"
    )
    add("--report", type=Path, metavar="FILE", help="keep the whole report here, with every kernel")
    add("--size", type=int, default=4096, help="of the products, and the stream's root (default: 4096)")
    add("--seconds", type=float, default=0.3, help="the length of a turn (default: 0.3)")
    add(
        "--jobs",
        type=int,
        default=max(THREADS - 3, 1),
        help="workloads to compile at once; one is timed at a time",
    )
    add(
        "--skip",
        action="append",
        choices=["tests", TUNED, COMPILED, *VULKAN_PEERS],
        default=[],
        help="repeatable",
    )
    kit = ROOT / "build-gpu/kit"
    arguments = parse_with_shared_options(
        parser, toposc=kit / "toposc", keep=ROOT / "build-gpu/bench", rounds=1
    )
    if min(arguments.size, arguments.seconds, arguments.jobs) <= 0:
        parser.error("--size, --seconds and --jobs must be above 0")
    gpu_workloads.add_sets(arguments.size)
    arguments.names = []
    for pattern in arguments.workloads:
        found = [x for group, names in SETS.items() for x in names if pattern == group or fnmatch(x, pattern)]
        arguments.names += found or parser.error(f"no set or workload matches '{pattern}'")
    arguments.names = list(dict.fromkeys(arguments.names))
    return arguments


def use_kit(folder: Path) -> None:
    os.environ["PATH"] += f":{folder}"
    if not ctypes.util.find_library("vulkan"):
        os.environ["LD_LIBRARY_PATH"] = ":".join(
            filter(None, [os.getenv("LD_LIBRARY_PATH"), str(folder / "lib")])
        )


class Bench:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments, self.folder = arguments, arguments.keep.resolve()
        self.options = ["--device", "vulkan:0", *arguments.options]
        toposc = Toposc(arguments.toposc, [])
        self.kit = toposc.program.parent
        use_kit(self.kit)
        devices = toposc.call("devices")
        device = next((line for line in devices.splitlines() if line.startswith("vulkan:0")), None)
        if device is None:
            raise SystemExit(
                "error: `toposc devices` lists no Vulkan device; VK_DRIVER_FILES can name a driver"
            )
        self.is_software = "software driver" in device
        if not self.is_software and gpu_engines.torch_device() != "cuda":
            raise SystemExit("error: PyTorch has no CUDA device to compare with")
        build = hashlib.sha256(toposc.program.read_bytes()).hexdigest()[:12]
        machine = f"{devices}toposc {build} {' '.join(self.options)}\n{gpu_engines.describe_torch()}"
        self.folder.mkdir(parents=True, exist_ok=True)
        self.record = Record(machine, arguments.size).resumed(self.folder / "record.json")

    def summary(self) -> str:
        return summary(self.record, self.arguments.names, self.is_software)

    def save(self, done: str) -> None:
        print(done, file=sys.stderr, flush=True)
        self.record.save(self.folder / "record.json")
        if self.arguments.report:
            self.arguments.report.write_text(f"{self.summary()}\n{kernel_tables(self.record)}\n")

    @contextmanager
    def noting_failure(self, name: str, engine: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.record.failures.setdefault(name, {})[engine] = textwrap.shorten(str(error), 200)

    def time(self, name: str, engine: str, median: Callable[..., float], *arguments: object) -> None:
        if engine in self.record.failures.get(name, {}):
            return
        with self.noting_failure(name, engine):
            turns = [median(*arguments, self.arguments.seconds) for _ in range(self.arguments.rounds)]
            self.record.seconds.setdefault(name, {})[engine] = min(turns)

    def time_toposc(self, name: str, engine: str, toposc: Toposc) -> None:
        self.time(name, engine, toposc.median_step)
        if engine in self.record.seconds.get(name, {}):
            self.record.kernels[name] = gpu_engines.profile(toposc)

    def test(self, program: str) -> None:
        command = [str(self.kit / program), "--source-file-exclude=*manual_test*"]
        environment = os.environ | {"TOPOSC_TEST_DEVICE": "vulkan"}
        done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
        log = self.folder / f"{program}.log"
        log.write_text(done.stdout + done.stderr)
        self.record.tests[program] = f"**failed**; see {log}" if done.returncode else "passed"

    def compare(self, names: list[str], tests: list[str]) -> None:
        """Compiling is done side by side. Whatever is timed, or chooses by timing, has the device alone."""
        cases = {name: Case(name, self.folder) for name in names}
        ours = {name: Toposc(self.arguments.toposc, self.options) for name in names}
        with ExitStack() as stack:
            theirs = {name: stack.enter_context(closing(PeerProcess(name))) for name in names}

            def export(name: str) -> None:
                threads = max(THREADS // len(names), 1)
                with self.noting_failure(name, UNTUNED):
                    theirs[name].call(gpu_engines.export_on_device, cases[name], self.arguments.size, threads)
                    ours[name].load(cases[name])

            def load(name: str, mode: str) -> None:
                with self.noting_failure(name, mode):
                    theirs[name].call(gpu_engines.load, mode, cases[name])

            with ThreadPoolExecutor(len(names) + len(tests)) as pool:
                jobs = [pool.submit(self.test, x) for x in tests] + [pool.submit(export, x) for x in names]
            for job in jobs:
                job.result()
            self.save(f"checked {', '.join(names)}")
            for name in names:
                for mode in EAGER, GRAPHED:
                    load(name, mode)
                    self.time(name, mode, theirs[name].call, gpu_engines.median_step, mode)
                if name == "stream":
                    self.time(
                        name, "copy", theirs[name].call, gpu_engines.copy_seconds, 8 * self.arguments.size**2
                    )
                self.time_toposc(name, UNTUNED, ours[name])
                self.save(f"timed {name}")
            compiled = [name for name in names if name not in LIMITS and COMPILED not in self.arguments.skip]
            with ThreadPoolExecutor(len(names) + 1) as pool:
                list(pool.map(load, compiled, [COMPILED] * len(compiled)))
            for name in compiled:
                self.time(name, COMPILED, theirs[name].call, gpu_engines.median_step, COMPILED)
            self.save(f"timed torch.compile on {len(compiled)} workloads")

    def tune(self, name: str) -> None:
        toposc = TunedToposc(self.arguments.toposc, self.options)
        with self.noting_failure(name, TUNED):
            toposc.load(Case(name, self.folder))
        self.time_toposc(name, TUNED, toposc)
        self.save(f"tuned {name}")

    def time_vulkan_peer(self, name: str, peer: str) -> None:
        with closing(PeerProcess(peer)) as process:
            with self.noting_failure(name, peer):
                process.call(gpu_engines.load, peer, Case(name, self.folder))
            self.time(name, peer, process.call, gpu_engines.median_step, peer)
        self.save(f"timed {peer} on {name}")

    def left(self, names: list[str], engine: str) -> list[str]:
        return (
            []
            if engine in self.arguments.skip
            else [x for x in names if not self.record.has_tried(x, engine)]
        )

    def run(self) -> None:
        """Most telling first: the limits, every workload without tuning, tuning, and other Vulkan engines."""
        names = self.arguments.names
        limits, models = [x for x in names if x in LIMITS], [x for x in names if x not in LIMITS]
        tests = [
            x for x in TEST_PROGRAMS if x not in self.record.tests and "tests" not in self.arguments.skip
        ]
        untimed = self.left(limits, UNTUNED) + (self.left(models, COMPILED) or self.left(models, UNTUNED))
        for first in range(0, max(len(untimed), int(bool(tests))), self.arguments.jobs):
            self.compare(untimed[first : first + self.arguments.jobs], [] if first else tests)
            for name in self.left([x for x in limits if x in self.record.seconds], TUNED):
                self.tune(name)
        for name in self.left([x for x in names if UNTUNED in self.record.seconds.get(x, {})], TUNED):
            self.tune(name)
        for peer in filter(importlib.util.find_spec, VULKAN_PEERS):
            for name in self.left([x for x in names if not Case(x, self.folder).training], peer):
                self.time_vulkan_peer(name, peer)


def main() -> int:
    bench = Bench(parse_arguments())
    print(bench.record.machine, file=sys.stderr, flush=True)
    bench.run()
    bench.save("done")
    print(bench.summary())
    is_wrong = any(UNTUNED in engines or TUNED in engines for engines in bench.record.failures.values())
    return is_wrong or any(outcome != "passed" for outcome in bench.record.tests.values())


if __name__ == "__main__":
    sys.exit(main())
