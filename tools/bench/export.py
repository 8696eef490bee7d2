"""Writes a workload as ONNX, with its inputs and its answer in float64, and counts the work in it."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import workloads
from case import CHECKED_STEPS, LEARNING_RATE, WEIGHT_DECAY, Case, Work
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode


def stepper(model: nn.Module, inputs: Sequence[Tensor]) -> Callable[[], Tensor]:
    """One forward pass or, for a model in training mode, one update, which returns the loss before it."""

    def infer() -> Tensor:
        with torch.no_grad():
            return model(*inputs)

    if not model.training:
        return infer
    optimizer = torch.optim.AdamW(
        model.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True, capturable=inputs[0].is_cuda
    )

    def update() -> Tensor:
        loss = model(*inputs)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return update


Shape = Sequence[int]


def attention_flops(
    q: Shape, k: Shape, _v: Shape, _dropout: float = 0, causal: bool = False, **_: Any
) -> int:
    return (2 if causal else 4) * math.prod(q) * k[-2]


def attention_gradient_flops(_seed: Shape, q: Shape, k: Shape, v: Shape, *rest: Any, **_: Any) -> int:
    return 2 * attention_flops(q, k, v, causal=rest[-1])


def convolution_gradient_flops(seed: Shape, x: Shape, weight: Shape, *rest: Any, **_: Any) -> int:
    *_before, transposed, _padding, _groups, (of_input, of_weight, _of_bias) = rest
    places: Shape = x if transposed else seed
    return 2 * math.prod(places) * math.prod(weight[1:]) * int(of_input + of_weight)


def elementwise_flops(*_operands: Any, out_shape: Shape, **_: Any) -> int:
    return math.prod(out_shape)


def reduction_flops(x: Shape, *_axes: Any, **_: Any) -> int:
    return math.prod(x)


# What PyTorch's counter leaves out or, for the gradient of a grouped convolution, overstates.
FLOP_COUNTS = {
    **{getattr(torch.ops.aten, op): elementwise_flops for op in "add sub mul div sqrt exp log erf".split()},
    **{getattr(torch.ops.aten, op): reduction_flops for op in "sum mean amax amin cumsum".split()},
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: attention_flops,
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward: attention_gradient_flops,
    torch.ops.aten.convolution_backward: convolution_gradient_flops,
}


def parameter_traffic(model: nn.Module) -> int:
    if model.training:  # AdamW rewrites each parameter and its two moments.
        return sum(3 * p.nbytes for p in model.parameters())
    read_whole = (layer for layer in model.modules() if not isinstance(layer, nn.Embedding | nn.EmbeddingBag))
    return sum(p.nbytes for layer in read_whole for p in layer.parameters(recurse=False))


def export(case: Case, device: str = "cpu") -> Work:
    model, inputs = workloads.make(case.name)
    model, inputs = model.to(device), [x.to(device) for x in inputs]
    named = {f"x{n}": x for n, x in enumerate(inputs)}
    save_file(named, case.file("inputs.safetensors"))
    # The tracing exporter can keep batch norm in training mode and parameters apart from constants.
    torch.onnx.export(
        model,
        tuple(inputs),
        case.file("onnx"),
        input_names=list(named),
        output_names=["loss" if case.training else "y"],
        dynamo=False,
        opset_version=20,
        training=torch.onnx.TrainingMode.TRAINING if case.training else torch.onnx.TrainingMode.EVAL,
        do_constant_folding=not case.training,
    )
    traffic = parameter_traffic(model) + sum(x.nbytes for x in inputs)
    step = stepper(model.double(), [x.double() if x.is_floating_point() else x for x in inputs])
    with FlopCounterMode(display=False, custom_mapping=FLOP_COUNTS) as counter:
        answer = step()
    if case.training:
        answer = torch.stack([answer, *(step() for _ in range(CHECKED_STEPS - 1))])
    np.save(case.file("expected.npy"), answer.cpu().numpy())
    size = np.dtype(case.precision).itemsize
    return Work(counter.get_total_flops() * size // 4, traffic + answer.numel() * size)
