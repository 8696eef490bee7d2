"""What gpu.py has measured so far, and its report in Markdown."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from gpu_engines import EAGER, TORCH_MODES, VULKAN_PEERS
from table import CAP, markdown, times

FORMAT = 1
UNTUNED, TUNED = "toposc", "tuned"
LIMITS = "product", "product-f16", "stream"


@dataclass
class Record:
    machine: str
    size: int
    toposc_gpu_record: int = FORMAT
    tests: dict[str, str] = field(default_factory=dict)  # Each program's last words, or "passed".
    # By workload, and then by engine.
    seconds: dict[str, dict[str, float]] = field(default_factory=dict)
    failures: dict[str, dict[str, str]] = field(default_factory=dict)
    kernels: dict[str, list[dict[str, Any]]] = field(default_factory=dict)

    def resumed(self, path: Path) -> "Record":
        if not path.exists():
            return self
        saved = json.loads(path.read_text())
        if any(saved.get(key) != getattr(self, key) for key in ("toposc_gpu_record", "machine", "size")):
            raise SystemExit(
                f"error: {path} is of another machine, build or size; delete its folder to start again"
            )
        return Record(**saved)

    def save(self, path: Path) -> None:
        draft = path.with_suffix(".draft")
        draft.write_text(json.dumps(asdict(self)))
        draft.replace(path)

    def has_tried(self, name: str, engine: str) -> bool:
        return engine in self.seconds.get(name, {}) or engine in self.failures.get(name, {})

    def speed(self, name: str, rivals: tuple[str, ...]) -> float | None:
        """Of the tuned plan, once there is one, against the best of those."""
        seconds = self.seconds.get(name, {})
        ours, theirs = seconds.get(TUNED, seconds.get(UNTUNED)), [seconds[x] for x in rivals if x in seconds]
        return min(theirs) / ours if ours and theirs else None

    def ceilings(self) -> tuple[float, float] | None:
        """The GFLOP/s of PyTorch's f32 product, and the GB/s of a copy."""
        product, copy = self.seconds.get("product", {}).get(EAGER), self.seconds.get("stream", {}).get("copy")
        return (
            (2 * self.size**3 / product / 1e9, 64 * self.size**2 / copy / 1e9) if product and copy else None
        )


def goal(title: str, figure: float | None, least: float, form: str) -> dict[str, str]:
    verdict = "not measured" if figure is None else "met" if figure >= least else "**missed**"
    shown = "" if figure is None else form.format(figure)
    return {"Goal": title, "Measured": shown, "At least": form.format(least), "Verdict": verdict}


def goals(record: Record, names: list[str]) -> list[dict[str, str]]:
    rows = []
    for kind, training in ("Inference", False), ("Training", True):
        chosen = [name for name in names if name not in LIMITS and name.startswith("train-") == training]
        for rival, modes, factor in ("PyTorch eager", (EAGER,), 2), ("the best of PyTorch", TORCH_MODES, 1):
            timed = [name for name in chosen if modes[-1] in record.seconds.get(name, {})]
            ratios = [min(ratio, CAP) for name in timed if (ratio := record.speed(name, modes))]
            title = f"{kind} against {rival}, over {len(ratios)} of {len(chosen)} workloads"
            rows.append(goal(title, geometric_mean(ratios) if ratios else None, factor, "{:.2f}x"))
            if 0 < len(ratios) < len(chosen):
                rows[-1]["Verdict"] += " so far"
    for name, dtype, least in ("product", "f32", 0.85), ("product-f16", "f16", 0.6):
        title = f"A {record.size}-cubed product in {dtype}, against PyTorch's"
        rows.append(goal(title, record.speed(name, TORCH_MODES), least, "{:.0%}"))
    copy = record.speed("stream", ("copy",))  # A sum moves three values where a copy moves two.
    return [*rows, goal("A streaming sum's bandwidth, against a copy's", copy and copy * 1.5, 0.85, "{:.0%}")]


def workload_rows(record: Record) -> list[dict[str, str]]:
    engines = UNTUNED, TUNED, *TORCH_MODES, *VULKAN_PEERS
    engines = tuple(engine for engine in engines if any(engine in each for each in record.seconds.values()))
    return [
        {
            "Workload": name,
            **{f"{x}, ms": f"{seconds[x] * 1000:#.4g}" if x in seconds else "" for x in engines},
            "Against eager": times(record.speed(name, (EAGER,))),
            "Against the best": times(record.speed(name, TORCH_MODES)),
        }
        for name, seconds in record.seconds.items()
    ]


def summary(record: Record, names: list[str], is_software: bool) -> str:
    lines = ["```", record.machine, "```", ""]
    if is_software:
        lines += ["**These are a software driver's figures. They say nothing of a GPU.**", ""]
    lines += [f"- {program}: {outcome}" for program, outcome in record.tests.items()]
    lines += [
        f"- {x} failed on {name}: {why}" for name, each in record.failures.items() for x, why in each.items()
    ]
    if record.seconds:
        lines += ["", *markdown(workload_rows(record))]
    if ceilings := record.ceilings():
        lines += [
            "",
            "Ceilings: {:.0f} GFLOP/s in PyTorch's f32 product, {:.0f} GB/s in a copy.".format(*ceilings),
        ]
    return "\n".join(lines if is_software else [*lines, "", *markdown(goals(record, names))])


def kernel_tables(record: Record) -> str:
    """A kernel may pass 100% if it works in the cache, or on cooperative matrices."""
    ceilings, lines = record.ceilings(), []
    for name, kernels in record.kernels.items():
        rows = [
            {
                "Last node": f"`{kernel['nodes'][-1]}`",
                "µs": f"{kernel['ms'] * 1000:.1f}",
                "Of the product": f"{kernel['gflops'] / ceilings[0]:.0%}" if ceilings else "",
                "Of the copy": f"{kernel['gbps'] / ceilings[1]:.0%}" if ceilings else "",
            }
            for kernel in kernels
        ]
        lines += ["", f"## The kernels of {name}", "", *markdown(rows)]
    return "\n".join(lines)
