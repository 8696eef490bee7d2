"""toposc and its peers behind one interface: load and check a workload, then time its step."""

import json
import multiprocessing
import os
import signal
import subprocess
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import peers
from case import CHECKED_STEPS, LEARNING_RATE, WEIGHT_DECAY, Case, Figures
from safetensors.numpy import load_file


class Engine(Protocol):
    def load(self, case: Case) -> Figures: ...
    def median_step(self, seconds: float) -> float: ...


class Toposc:
    def __init__(self, program: Path, options: list[str]) -> None:
        if not program.is_file():
            raise SystemExit(f"error: {program} does not exist: run `tools/dev build`, or give --toposc")
        self.program, self.options = program.resolve(), options
        self.bench: list[object] = []

    def call(self, *arguments: object) -> str:
        done = subprocess.run([self.program, *map(str, arguments)], capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"`toposc {arguments[0]}` ended with {done.returncode}: {done.stderr}")
        return done.stdout

    def answer(self, case: Case, arguments: list[object]) -> np.ndarray:
        result, log = case.file("result.safetensors"), case.file("log.jsonl")
        if not case.training:
            self.call("run", *arguments, "-o", result)
            return load_file(result)["y"]
        self.call("train", *arguments, "-o", result, "--steps", CHECKED_STEPS, "--log", log)
        return np.array([json.loads(line)["loss"] for line in log.read_text().splitlines()])

    def imported(self, case: Case) -> list[object]:
        """The graph file, and the options that it is compiled with."""
        self.call("import", case.file("onnx"), "-o", case.file("json"))
        model: list[object] = [case.file("json"), *self.options]
        if case.training:
            model += ["--loss", "loss", "--optimizer", "adamw"]
            model += ["--lr", LEARNING_RATE, "--weight-decay", WEIGHT_DECAY]
        return model

    def load(self, case: Case) -> Figures:
        model = self.imported(case)
        fed = [*model, "--input", case.file("inputs.safetensors")]
        mode = ["--train"] if case.training else []
        self.bench = ["bench", *fed, *mode, "--json"]
        start = time.perf_counter()
        self.call(*self.bench, "--no-cache", "--warmup", 0, "--runs", 1)
        compile_seconds = time.perf_counter() - start
        memory = json.loads(self.call("plan", *model, *mode, "--json"))["memory"]
        working_bytes = memory["arena_bytes"] + memory["output_bytes"]
        return Figures(case.check(self.answer(case, fed)), compile_seconds, working_bytes)

    def median_step(self, seconds: float) -> float:
        return float(json.loads(self.call(*self.bench, "--seconds", seconds))["median_ms"]) / 1000


def serve(pipe: Connection) -> None:
    """Answers each call with its result or its error, as text, since not every engine's errors pickle."""
    os.dup2(2, 1)  # Whatever an engine prints stays out of the table.
    while True:
        function, arguments = pipe.recv()
        try:
            pipe.send(function(*arguments))
        except Exception as error:
            pipe.send(RuntimeError(str(error) or repr(error)))


class PeerProcess:
    """Stays stopped between calls, so that its spinning threads take nothing from the next engine."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.start()

    def start(self) -> None:
        self.pipe, far_end = multiprocessing.Pipe()
        self.process = multiprocessing.get_context("spawn").Process(target=serve, args=(far_end,))
        self.process.start()
        assert self.process.pid
        self.pid = self.process.pid

    def call(self, function: Callable[..., Any], *arguments: object) -> Any:
        try:
            os.kill(self.pid, signal.SIGCONT)
            self.pipe.send((function, arguments))
            reply = self.pipe.recv()
        except (EOFError, OSError):
            self.process.join()
            raise RuntimeError(f"its process ended with {self.process.exitcode}") from None
        os.kill(self.pid, signal.SIGSTOP)
        if isinstance(reply, RuntimeError):
            raise reply
        return reply

    def close(self) -> None:
        self.process.kill()

    def load(self, case: Case) -> Figures:
        if not self.process.is_alive():
            self.start()
        figures: Figures = self.call(peers.load, self.name, case)
        return figures

    def median_step(self, seconds: float) -> float:
        return float(self.call(peers.median_step, seconds))
