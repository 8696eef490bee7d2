"""The results, as Markdown. Every ratio says how many times better toposc is than the best peer."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from statistics import geometric_mean

from case import Case, Figures, Work
from peers import PEERS

CAP = 8  # No ratio counts for more in a mean, so that one workload cannot carry the rest.


@dataclass
class Result:
    case: Case
    work: Work
    figures: dict[str, Figures] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    flops_per_second: float = 0
    bytes_per_second: float = 0

    def ratio(self, figure: Callable[[Figures], float | None], among: Iterable[str] = PEERS) -> float | None:
        theirs = [x for name in among if name in self.figures and (x := figure(self.figures[name]))]
        ours = figure(self.figures["toposc"])
        return min(theirs) / ours if theirs and ours else None

    def ratios(self) -> dict[str, float | None]:
        compilers = [name for name, peer in PEERS.items() if peer.compiles]
        return {
            "speed": self.ratio(lambda f: f.step_seconds),
            "memory": self.ratio(lambda f: f.working_bytes),
            "compile": self.ratio(lambda f: f.compile_seconds, compilers),
        }

    def ceiling(self) -> tuple[float, str]:
        """The share of toposc's step that the tighter of the machine's two limits accounts for."""
        seconds, limit = max(
            (self.work.flops / self.flops_per_second, "FMA"),
            (self.work.traffic_bytes / self.bytes_per_second, "bandwidth"),
        )
        return seconds / self.figures["toposc"].step_seconds, limit


def times(ratio: float | None) -> str:
    return f"{ratio:.2f}x" if ratio else ""


def row(result: Result, engines: list[str]) -> dict[str, str]:
    ours, ratios = result.figures["toposc"], result.ratios()
    steps = {name: f"{figures.step_seconds * 1000:#.4g}" for name, figures in result.figures.items()}
    return {
        "Workload": result.case.name,
        **{f"{name}, ms": steps.get(name, "") for name in engines},
        "Speed": times(ratios["speed"]),
        "Of ceiling": "{:.0%} {}".format(*result.ceiling()),
        "Working MiB": f"{(ours.working_bytes or 0) / 2**20:.2f}",
        "Memory": times(ratios["memory"]),
        "Compile ms": f"{ours.compile_seconds * 1000:.0f}",
        "Compile": times(ratios["compile"]),
        "Error": f"{ours.error:.0e}",
    }


def means(results: list[Result]) -> dict[str, str]:
    cells = {"Workload": "**Geometric mean**"}
    cells["Of ceiling"] = f"{geometric_mean(result.ceiling()[0] for result in results):.0%}"
    for kind in results[0].ratios():
        if ratios := [min(ratio, CAP) for result in results if (ratio := result.ratios()[kind])]:
            cells[kind.title()] = f"**{times(geometric_mean(ratios))}**"
    return cells


def markdown(rows: list[dict[str, str]]) -> list[str]:
    header = list(rows[0])
    rule = ["---"] + ["--:"] * (len(header) - 1)
    lines = [header, rule, *([cells.get(column, "") for column in header] for cells in rows)]
    return [f"| {' | '.join(line)} |" for line in lines]


def table(results: list[Result]) -> list[str]:
    engines = [name for name in ("toposc", *PEERS) if any(name in result.figures for result in results)]
    rows = [row(result, engines) for result in sorted(results, key=lambda r: r.ratios()["speed"] or 0)]
    return markdown([*rows, means(results)])


def report(results: list[Result]) -> str:
    """Failures come first, with toposc's at the top; then inference and training, worst first."""
    lines = [
        f"- {name} failed on {result.case.name}: {result.failures[name]}"
        for name in ("toposc", *PEERS)
        for result in results
        if name in result.failures
    ]
    for title, training in ("Inference", False), ("Training", True):
        if timed := [r for r in results if r.case.training == training and "toposc" in r.figures]:
            lines += ["", f"## {title}", "", *table(timed)]
    return "\n".join(lines).strip()
