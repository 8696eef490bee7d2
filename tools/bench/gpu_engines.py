"""The engines that run on a GPU. All but toposc's run in a process that is started for one workload."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import peers
from case import Case, Figures
from engines import Toposc
from peers import Loaded

EAGER, GRAPHED, COMPILED = TORCH_MODES = "eager", "graphed", "compiled"
STEPS_BEFORE_CAPTURE = 2


class TunedToposc(Toposc):
    def load(self, case: Case) -> Figures:
        plan = case.file("plan")
        self.call(
            "build", *self.imported(case), *(["--train"] if case.training else []), "--tune", "-o", plan
        )
        fed: list[object] = [plan, *self.options, "--input", case.file("inputs.safetensors")]
        self.bench = ["bench", *fed, "--json"]
        return Figures(case.check(self.answer(case, fed)), 0, None)


def profile(toposc: Toposc) -> list[dict[str, Any]]:
    return list(json.loads(toposc.call(*toposc.bench, "--profile", "--runs", 3))["kernels"])


def torch_device() -> str:
    """Also keeps f32 and its sums in f32."""
    import torch

    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    torch.backends.cudnn.benchmark = True
    return "cuda" if torch.cuda.is_available() else "cpu"


def describe_torch() -> str:
    import torch

    device = torch.cuda.get_device_name() if torch_device() == "cuda" else "the CPU"
    return f"PyTorch {torch.__version__} on {device}"


def export_on_device(case: Case, size: int, threads: int) -> None:
    import gpu_workloads
    import torch
    from export import export

    torch.set_num_threads(threads)
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = str(threads)
    gpu_workloads.add_sets(size)
    if not case.file("expected.npy").exists():
        export(case, torch_device())
        torch.cuda.empty_cache()


class Finished:
    """A tensor whose device has finished with it. It is copied only if it is looked at."""

    def __init__(self, tensor: Any) -> None:
        import torch

        self.tensor = tensor
        if tensor.is_cuda:
            torch.cuda.synchronize()

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(self.tensor.cpu().numpy(), dtype)


class CudaGraph:
    """Takes its first steps as they come, and then records one, which it replays from then on."""

    def __init__(self, step: Callable[[], Any]) -> None:
        import torch

        self.cuda, self.step, self.steps = torch.cuda, step, 0
        self.stream, self.graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()

    def __call__(self) -> Any:
        self.steps += 1
        if self.steps <= STEPS_BEFORE_CAPTURE:
            self.cuda.synchronize()
            with self.cuda.stream(self.stream):
                return self.step()
        if self.steps == STEPS_BEFORE_CAPTURE + 1:
            with self.cuda.graph(self.graph, stream=self.stream):
                self.result = self.step()
        self.graph.replay()
        return self.result


def pytorch(case: Case, mode: str) -> Callable[[], Loaded]:
    import torch
    import torch._inductor.config
    import workloads
    from export import stepper

    device = torch_device()
    model, inputs = workloads.make(case.name)
    model, inputs = model.to(device), [x.to(device) for x in inputs]
    if mode == COMPILED:
        torch._inductor.config.freezing = not case.training
        model = torch.compile(model, dynamic=False)
    step = stepper(model, inputs)
    if mode != EAGER and device == "cuda":
        step = CudaGraph(step)
    for _ in range(0 if case.training else STEPS_BEFORE_CAPTURE):  # So that a replay is what is checked.
        step()
    return lambda: Loaded(lambda: Finished(step()))


def iree(case: Case) -> Callable[[], Loaded]:
    from iree.runtime import array_interop

    # Or IREE 3.14 would fetch a result straight into host memory, which Vulkan refuses as unaligned.
    array_interop.BufferCompatibility = SimpleNamespace(IMPORTABLE=0)
    return peers.iree(case, "vulkan")


def ncnn(case: Case) -> Callable[[], Loaded]:
    """It has no axis for a batch. Its Python interface copies the inputs and the output in each step."""
    import ncnn
    import pnnx

    inputs = list(case.inputs().values())
    if any(len(x) != 1 for x in inputs):
        raise ValueError("it takes one sample at a time")
    converter = [pnnx.EXEC_PATH, case.file("onnx"), "fp16=0"]
    subprocess.run(converter, cwd=case.folder, check=True, stdout=sys.stderr)
    net = ncnn.Net()
    net.opt.use_vulkan_compute = ncnn.get_gpu_count() > 0
    if not net.opt.use_vulkan_compute:
        raise RuntimeError("it finds no Vulkan device")
    for option in "fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage":
        setattr(net.opt, f"use_{option}", False)
    stem = case.folder / case.name.replace("-", "_")
    if net.load_param(f"{stem}.ncnn.param") or net.load_model(f"{stem}.ncnn.bin"):
        raise RuntimeError("it cannot load what its converter made")
    samples = [x[0].astype(np.int32 if x.dtype == np.int64 else x.dtype) for x in inputs]

    def step() -> np.ndarray:
        with net.create_extractor() as extractor:
            for number, sample in enumerate(samples):
                extractor.input(f"in{number}", ncnn.Mat(sample).clone())
            return np.array(extractor.extract("out0")[1])[None]

    return lambda: Loaded(step)


VULKAN_PEERS = {"iree": iree, "ncnn": ncnn}
PREPARERS = {mode: partial(pytorch, mode=mode) for mode in TORCH_MODES} | VULKAN_PEERS
loaded: dict[str, Loaded] = {}  # What this process has ready to time.


def load(engine: str, case: Case) -> None:
    loaded[engine], _ = peers.checked(PREPARERS[engine](case), case)


def median_step(engine: str, seconds: float) -> float:
    return peers.median_seconds(loaded[engine].step, seconds)


def copy_seconds(count: int, seconds: float) -> float:
    """To copy that many f32s within the device."""
    import torch

    source, target = torch.rand(2, count, device=torch_device())
    return peers.median_seconds(lambda: Finished(target.copy_(source)), seconds)
