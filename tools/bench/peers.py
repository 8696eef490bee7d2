"""The other engines, each set to compute in the model's own precision on every core.

Each runs in a process of its own, which imports only that engine: their thread pools and libraries clash.
"""

import ctypes
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from case import CHECKED_STEPS, THREADS, Case, Figures


@dataclass
class Loaded:
    step: Callable[[], Any]  # Returns the output or the loss, as something that NumPy can copy.
    working_bytes: Callable[[], int | None] = lambda: None


def pytorch(case: Case, compiled: bool) -> Callable[[], Loaded]:
    import torch
    import torch._inductor.config
    import workloads
    from export import stepper

    model, inputs = workloads.make(case.name)
    if any(isinstance(layer, torch.nn.Conv2d) for layer in model.modules()):
        model.to(memory_format=torch.channels_last)
    if compiled:
        torch.compiler.reset()
        torch.compiler.config.force_disable_caches = True
        torch._inductor.config.freezing = not case.training
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(case.file("inductor"))
        model = torch.compile(model)
    step = stepper(model, inputs)

    def working_bytes() -> int:
        with torch.profiler.profile(profile_memory=True) as profile:
            step()
        events = profile.profiler.kineto_results.events()
        changes = sorted((event.start_ns(), event.nbytes()) for event in events if event.name() == "[memory]")
        return int(np.cumsum([change for _, change in changes]).max())

    return lambda: Loaded(step, working_bytes)


def xla(case: Case) -> Callable[[], Loaded]:
    import xla

    return lambda: Loaded(*xla.compile_step(case))


def onnx_runtime(case: Case) -> Callable[[], Loaded]:
    import onnxruntime

    options, inputs = onnxruntime.SessionOptions(), case.inputs()
    options.intra_op_num_threads = THREADS

    def load() -> Loaded:
        session = onnxruntime.InferenceSession(case.file("onnx"), options)
        return Loaded(lambda: session.run(None, inputs)[0])

    return load


def openvino(case: Case) -> Callable[[], Loaded]:
    """Through its C library, because its Python package cannot be installed beside the other peers."""
    library = ctypes.CDLL(str(next(Path(os.environ["TOPOSC_BENCH_OPENVINO"]).glob("lib/libopenvino_c.so*"))))
    library.ov_get_last_err_msg.restype = ctypes.c_char_p
    inputs, expected = case.inputs(), case.expected()

    def create(function: str, *arguments: object, settings: tuple[bytes, ...] = ()) -> ctypes.c_void_p:
        result = ctypes.c_void_p()
        if library[f"ov_{function}"](*arguments, ctypes.byref(result), *settings):
            raise RuntimeError(library.ov_get_last_err_msg().decode())
        return result

    def view(request: ctypes.c_void_p, name: str, like: np.ndarray) -> np.ndarray:
        data = create("tensor_data", create("infer_request_get_tensor", request, name.encode()))
        memory = ctypes.cast(data, ctypes.POINTER(ctypes.c_char * like.nbytes)).contents
        return np.frombuffer(memory, like.dtype).reshape(like.shape)

    def load() -> Loaded:
        settings = b"PERFORMANCE_HINT", b"LATENCY", b"INFERENCE_PRECISION_HINT", b"f32"
        arguments = create("core_create"), bytes(case.file("onnx")), b"CPU", ctypes.c_size_t(len(settings))
        model = create("core_compile_model_from_file", *arguments, settings=settings)
        request = create("compiled_model_create_infer_request", model)
        for name, x in inputs.items():
            np.copyto(view(request, name, x), x)
        output = view(request, "y", expected.astype(case.precision))

        def step() -> np.ndarray:
            library.ov_infer_request_infer(request)
            return output

        return Loaded(step)

    return load


def iree(case: Case, driver: str = "local-task") -> Callable[[], Loaded]:
    from iree import compiler, runtime
    from iree.compiler.tools.import_onnx import __main__ as importer

    backend = "vulkan-spirv" if driver == "vulkan" else "llvm-cpu"
    flags = ["--iree-opt-level=O3", "--iree-input-demote-f64-to-f32=false"]
    if backend == "llvm-cpu":
        flags += ["--iree-llvmcpu-target-cpu=host", "--iree-opt-data-tiling"]
    device = runtime.get_device(driver)
    inputs = [runtime.asdevicearray(device, x) for x in case.inputs().values()]

    def load() -> Loaded:
        source = str(case.file("mlir"))
        importer.main(importer.parse_arguments([str(case.file("onnx")), "-o", source]))
        code = compiler.compile_file(source, target_backends=[backend], extra_args=flags)
        config = runtime.Config(device=device)
        module = runtime.load_vm_module(runtime.VmModule.copy_buffer(config.vm_instance, code), config)
        return Loaded(partial(module.main_graph, *inputs))

    return load


def tinygrad(case: Case) -> Callable[[], Loaded]:
    """Without its search for schedules, which takes minutes for each model."""
    os.environ.update(DEV="CPU", CC="clang", CACHELEVEL="0")
    from tinygrad import Tensor, TinyJit
    from tinygrad.nn.onnx import OnnxRunner

    inputs = {name: Tensor(x).realize() for name, x in case.inputs().items()}

    def load() -> Loaded:
        model = OnnxRunner(case.file("onnx"))
        infer = TinyJit(lambda **given: model(given)["y"].contiguous().realize(), prune=True)
        for _ in range(2):  # The second call records the kernels.
            infer(**inputs)
        dtype, shape = case.precision, case.expected().shape
        return Loaded(lambda: np.frombuffer(infer(**inputs).data(), dtype).reshape(shape))

    return load


@dataclass(frozen=True)
class Peer:
    prepare: Callable[[Case], Callable[[], Loaded]]  # Does what is not compiling, and returns what is.
    trains: bool
    compiles: bool


PEERS = {
    "openvino": Peer(openvino, trains=False, compiles=True),
    "onnxruntime": Peer(onnx_runtime, trains=False, compiles=False),
    "xla": Peer(xla, trains=True, compiles=True),
    "pytorch": Peer(partial(pytorch, compiled=False), trains=True, compiles=False),
    "torch.compile": Peer(partial(pytorch, compiled=True), trains=True, compiles=True),
    "iree": Peer(iree, trains=False, compiles=True),
    "tinygrad": Peer(tinygrad, trains=False, compiles=True),
}

current: Loaded  # The workload that this process has ready to time.


def checked(compile_model: Callable[[], Loaded], case: Case) -> tuple[Loaded, Figures]:
    start = time.perf_counter()
    loaded = compile_model()
    answer = np.array(loaded.step())
    compile_seconds = time.perf_counter() - start
    if case.training:
        answer = np.array([answer, *(np.array(loaded.step()) for _ in range(CHECKED_STEPS - 1))])
    return loaded, Figures(case.check(answer), compile_seconds, loaded.working_bytes())


def median_seconds(step: Callable[[], object], seconds: float) -> float:
    """Leaves out the first third of the steps, which warm the caches and wake the threads."""
    marks = [time.perf_counter()]
    while len(marks) < 5 or marks[-1] < marks[0] + seconds:
        step()
        marks.append(time.perf_counter())
    return float(np.median(np.diff(marks[len(marks) // 3 :])))


def load(name: str, case: Case) -> Figures:
    global current
    current, figures = checked(PEERS[name].prepare(case), case)
    return figures


def median_step(seconds: float) -> float:
    return median_seconds(current.step, seconds)
