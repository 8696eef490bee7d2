#!/usr/bin/env python3
"""Checks and times toposc on this machine's best Vulkan device. Needs no network.

Build with `cmake --preset gpu && cmake --build build-gpu`, here or on another x86-64 Linux machine.
Where PyTorch has a CUDA device, its times for the product and the streaming kernel are shown beside.
"""

import argparse
import importlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
SUITES = ["vulkan", "ops", "compiler"]
MODELS = ["mlp", "lenet", "char-gpt"]
BATCH_FACTORS = [1, 16]


def toposc(build: Path, *arguments: object) -> str:
    command = [str(build / "toposc"), *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def passes(build: Path, suite: str, subgroup_size: int | None) -> bool:
    environment = os.environ | {"TOPOSC_TEST_DEVICE": "vulkan"}
    if subgroup_size:
        environment["LP_NATIVE_VECTOR_WIDTH"] = str(32 * subgroup_size)
    command = [str(build / f"test-{suite}"), "--test-case-exclude=*every target compiles*"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    passed = done.returncode == 0 and "Validation Error" not in done.stdout
    where = f" at subgroup size {subgroup_size}" if subgroup_size else ""
    print(f"test-{suite}{where}:", "passed" if passed else f"FAILED\n{done.stdout}{done.stderr}", flush=True)
    return passed


def step_seconds(build: Path, graph: Path, *options: str) -> float:
    report = json.loads(toposc(build, "bench", graph, "--device", "vulkan:0", "--json", *options))
    return float(report["median_ms"]) / 1e3


def time_models(build: Path) -> None:
    print(f"\n{'model':<10}{'batch':>7}{'outputs, ms':>14}{'training, ms':>14}")
    for name in MODELS:
        graph = ROOT / "graphs" / f"{name}.json"
        for factor in BATCH_FACTORS:
            batch = factor * json.loads(graph.read_text())["dims"]["batch"]
            outputs = step_seconds(build, graph, "--dim", f"batch={batch}")
            training = step_seconds(build, graph, "--dim", f"batch={batch}", "--train")
            print(f"{name:<10}{batch:>7}{outputs * 1e3:>14.3f}{training * 1e3:>14.3f}", flush=True)


def torch_with_cuda() -> Any:
    try:
        torch = importlib.import_module("torch")
    except ImportError:
        return None
    torch.backends.cuda.matmul.allow_tf32 = False
    return torch if torch.cuda.is_available() else None


def torch_seconds(torch: Any, op: Callable[[Any, Any], Any], size: int) -> float:
    a, b = (torch.rand(size, size, device="cuda") for _ in range(2))
    samples = []
    for _ in range(50):
        start = time.perf_counter()
        op(a, b)
        torch.cuda.synchronize()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def time_ceilings(build: Path, size: int) -> None:
    torch = torch_with_cuda()
    print()
    for op, amount, unit in [("matmul", 2 * size**3, "GFLOP/s"), ("add", 12 * size**2, "GB/s")]:
        inputs = {name: {"shape": [size, size]} for name in "ab"}
        graph = {
            "toposc": 1,
            "inputs": inputs,
            "nodes": {"y": {"op": op, "in": ["a", "b"]}},
            "outputs": ["y"],
        }
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch) / "graph.json"
            path.write_text(json.dumps(graph))
            line = f"{op} of {size} x {size}: {amount / step_seconds(build, path) / 1e9:.1f} {unit}"
        if torch:
            line += f"; PyTorch {amount / torch_seconds(torch, getattr(torch, op), size) / 1e9:.1f}"
        print(line, flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build-gpu", help="the build folder")
    build = parser.parse_args().build
    devices = toposc(build, "devices")
    print(devices)
    best = next((line for line in devices.splitlines() if line.startswith("vulkan:0")), None)
    if best is None:
        return 1
    # A software driver's times say nothing of a GPU's, but its subgroup size can be varied.
    is_software = "software driver" in best
    sizes: list[int | None] = [4, 8, 16] if is_software else [None]
    results = [passes(build, suite, size) for size in sizes for suite in SUITES]
    if not is_software:
        time_models(build)
        time_ceilings(build, 4096)
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
