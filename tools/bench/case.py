"""An exported workload: the files that every engine starts from, and the check of its answer."""

import math
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

THREADS = len(os.sched_getaffinity(0))
LEARNING_RATE, WEIGHT_DECAY = 1e-3, 1e-2
CHECKED_STEPS = 4  # Later losses depend on the gradients and the optimiser, so they check those too.
TOLERANCES = {"float16": 1e-3, "float32": 1e-4, "float64": 1e-10}


@dataclass
class Figures:
    """What one engine showed on one workload."""

    error: float
    compile_seconds: float  # From the model to its first answer, with no cache.
    working_bytes: int | None  # The most that a step holds beyond weights, optimiser state and inputs.
    step_seconds: float = math.inf


@dataclass(frozen=True)
class Work:
    """The least that a step must do."""

    flops: int  # With convolutions done directly, not by Winograd's method. One in f64 counts as two.
    traffic_bytes: int


@dataclass(frozen=True)
class Case:
    name: str
    folder: Path

    @property
    def training(self) -> bool:
        return self.name.startswith("train-")

    @property
    def precision(self) -> str:
        return {"-f16": "float16", "-f64": "float64"}.get(self.name[-4:], "float32")

    def file(self, suffix: str) -> Path:
        return self.folder / f"{self.name}.{suffix}"

    def inputs(self) -> dict[str, np.ndarray]:
        return dict(sorted(load_file(self.file("inputs.safetensors")).items()))

    def expected(self) -> np.ndarray:
        """The output in float64 or, in training, the first losses."""
        return np.load(self.file("expected.npy"))

    def check(self, answer: np.ndarray) -> float:
        """Returns the relative error, if it is one that rounding explains."""
        expected = self.expected()
        if answer.shape != expected.shape:
            raise ValueError(f"wrong answer: shape {answer.shape}, not {expected.shape}")
        error = math.sqrt(np.square(answer - expected).sum() / np.square(expected).sum())
        if not error <= TOLERANCES[self.precision]:
            raise ValueError(f"wrong answer: relative error {error:.1e}")
        return error
