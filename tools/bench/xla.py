"""Traces a workload's ONNX file in JAX, so that XLA compiles the same computation as the other engines."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnx.reference.ops  # Loaded now, or it would count as compile time.
from case import LEARNING_RATE, WEIGHT_DECAY, Case
from jax import Array, lax
from onnx.helper import get_attribute_value, tensor_dtype_to_np_dtype
from onnx.numpy_helper import to_array
from onnx.reference import ReferenceEvaluator

Ints = Sequence[int]
Tensors = dict[str, Array]
Cell = Callable[..., tuple[Array, ...]]


def sides(pads: Ints) -> list[tuple[int, int]]:
    rank = len(pads) // 2
    return [(pads[axis], pads[rank + axis]) for axis in range(rank)]


def per_channel(values: Array, like: Array) -> Array:
    return values.reshape(-1, *[1] * (like.ndim - 2))


def convolve(x: Array, weight: Array, bias: Array | None = None, **a: Any) -> Array:
    y = lax.conv_general_dilated(
        x, weight, a["strides"], sides(a["pads"]), None, a["dilations"], feature_group_count=a["group"]
    )
    return y if bias is None else y + per_channel(bias, y)


def convolve_transposed(x: Array, weight: Array, bias: Array, **a: Any) -> Array:
    padding = [(k - 1 - p, k - 1 - q) for k, (p, q) in zip(weight.shape[2:], sides(a["pads"]), strict=True)]
    y = lax.conv_general_dilated(x, jnp.flip(weight, (2, 3)).swapaxes(0, 1), (1, 1), padding, a["strides"])
    return y + per_channel(bias, y)


def pool(initial: float, combine: Callable[..., Array], x: Array, **a: Any) -> Array:
    padding = [(0, 0), (0, 0)]
    for axis, (before, after) in enumerate(sides(a["pads"])):
        unused = (x.shape[2 + axis] + before + after - a["kernel_shape"][axis]) % -a["strides"][axis]
        padding.append((before, after - unused * a["ceil_mode"]))
    return lax.reduce_window(x, initial, combine, (1, 1, *a["kernel_shape"]), (1, 1, *a["strides"]), padding)


def batch_norm(
    x: Array, gain: Array, bias: Array, mean: Array, variance: Array, **a: Any
) -> tuple[Array, ...]:
    if a["training_mode"]:
        mean, variance = x.mean((0, 2, 3)), x.var((0, 2, 3))
    scale = gain * lax.rsqrt(variance + a["epsilon"])
    return (x - per_channel(mean, x)) * per_channel(scale, x) + per_channel(bias, x), mean, variance


def layer_norm(x: Array, gain: Array, bias: Array, axis: int, epsilon: float) -> Array:
    return jax.nn.standardize(x, axis, epsilon=epsilon) * gain + bias


def lstm_cell(from_input: Array, from_state: Array, state: Sequence[Array]) -> tuple[Array, ...]:
    admit, emit, retain, fresh = jnp.split(from_input + from_state, 4, -1)
    memory = jax.nn.sigmoid(retain) * state[1] + jax.nn.sigmoid(admit) * jnp.tanh(fresh)
    return jax.nn.sigmoid(emit) * jnp.tanh(memory), memory


def gru_cell(from_input: Array, from_state: Array, state: Sequence[Array]) -> tuple[Array, ...]:
    gated = 2 * state[0].shape[-1]
    retain, recall = jnp.split(jax.nn.sigmoid(from_input[:, :gated] + from_state[:, :gated]), 2, -1)
    fresh = jnp.tanh(from_input[:, gated:] + recall * from_state[:, gated:])
    return (fresh + retain * (state[0] - fresh),)


def recur_one_way(cell: Cell, x: Array, operands: Sequence[Array], reverse: bool) -> tuple[Array, ...]:
    input_weight, state_weight, biases, *initial = operands
    input_bias, state_bias = jnp.split(biases, 2)
    state_weight = state_weight.T  # XLA would not move this out of the loop.

    def advance(state: tuple[Array, ...], from_input: Array) -> tuple[tuple[Array, ...], Array]:
        state = cell(from_input, state[0] @ state_weight + state_bias, state)
        return state, state[0]

    final, outputs = lax.scan(advance, tuple(initial), x @ input_weight.T + input_bias, reverse=reverse)
    return outputs, *final


def recur(cell: Cell, x: Array, *operands: Array | None, **_: Any) -> tuple[Array, ...]:
    directions = zip(*(operand for operand in operands if operand is not None), strict=True)
    results = [recur_one_way(cell, x, own, number == 1) for number, own in enumerate(directions)]
    outputs, *finals = zip(*results, strict=True)
    return jnp.stack(outputs, 1), *map(jnp.stack, finals)


def pad(x: Array, pads: Array, value: Array | None = None, mode: bytes = b"constant") -> Array:
    return jnp.pad(x, sides(pads.tolist()), mode.decode())


def resize(x: Array, _region: None, scales: Array, mode: bytes, **_: Any) -> Array:
    return jax.image.resize(x, np.multiply(x.shape, scales).astype(int).tolist(), mode.decode())


def instance_norm(x: Array, gain: Array, bias: Array, epsilon: float) -> Array:
    return jax.nn.standardize(x, (2, 3), epsilon=epsilon) * per_channel(gain, x) + per_channel(bias, x)


def shuffle_pixels(x: Array, blocksize: int, **_: Any) -> Array:
    batch, _channels, height, width = x.shape
    blocks = x.reshape(batch, -1, blocksize, blocksize, height, width).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(batch, -1, height * blocksize, width * blocksize)


def top_k(x: Array, k: Array, axis: int, largest: int = 1, **_: Any) -> tuple[Array, ...]:
    return tuple(lax.top_k(x, k.item())) if largest else (jnp.sort(x, axis)[..., : k.item()],)


def short_time_transform(x: Array, step: Array, window: Array, length: Array, **_: Any) -> Array:
    places = np.arange(0, x.shape[1] - length + 1, step)[:, None] + np.arange(length)
    spectrum = jnp.fft.rfft(x.reshape(x.shape[:2])[:, places] * window)
    return jnp.stack([spectrum.real, spectrum.imag], -1)


def take_slice(x: Array, starts: Array, ends: Array, axes: Array, steps: Array | None = None) -> Array:
    strides = [1] * len(axes) if steps is None else steps.tolist()
    cuts = dict(
        zip((axes % x.ndim).tolist(), map(slice, starts.tolist(), ends.tolist(), strides), strict=True)
    )
    return x[tuple(cuts.get(axis, slice(None)) for axis in range(x.ndim))]


def reduce(function: Callable[..., Array], x: Array, axes: Array | None = None, keepdims: int = 1) -> Array:
    return function(x, None if axes is None else axes.tolist(), keepdims=bool(keepdims))


def scatter_add(x: Array, indices: Array, updates: Array, axis: int, **_: Any) -> Array:
    at = list(jnp.indices(indices.shape, sparse=True))
    at[axis] = indices
    return x.at[tuple(at)].add(updates)


def cross_entropy(logits: Array, labels: Array, **_: Any) -> Array:
    return (jax.nn.logsumexp(logits, 1) - logits[jnp.arange(len(labels)), labels]).mean()


# Only the operators and attributes that PyTorch's exporter writes for the workloads.
OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name.lower()) for name in ("Add", "Sub", "Mul", "Neg")},
    **{name: getattr(jnp, name.lower()) for name in "Clip Equal Exp Log MatMul Pow Sqrt Tanh Where".split()},
    **{
        f"Reduce{name}": partial(reduce, getattr(jnp, name.lower())) for name in ("Max", "Mean", "Min", "Sum")
    },
    "AveragePool": lambda x, **a: pool(0, lax.add, x, **a) / math.prod(a["kernel_shape"]),
    "BatchNormalization": batch_norm,
    "Cast": lambda x, to: x.astype(tensor_dtype_to_np_dtype(to)),
    "Concat": lambda *parts, axis: jnp.concatenate(parts, axis),
    "Constant": lambda value: to_array(value),
    "Conv": convolve,
    "ConvTranspose": convolve_transposed,
    "CumSum": lambda x, axis: jnp.cumsum(x, int(axis)),
    "DepthToSpace": shuffle_pixels,
    "Div": operator.truediv,
    "Erf": lax.erf,
    "Expand": lambda x, shape: jnp.broadcast_to(x, jnp.broadcast_shapes(x.shape, tuple(shape.tolist()))),
    "Flatten": lambda x, axis: x.reshape(math.prod(x.shape[:axis]), -1),
    "GRU": partial(recur, gru_cell),
    "Gather": lambda x, indices, axis=0: jnp.take(x, indices, axis),
    "Gelu": lambda x, **_: jax.nn.gelu(x, approximate=False),
    "Gemm": lambda a, b, c=0, transB=0, **_: a @ (b.T if transB else b) + c,
    "GlobalAveragePool": lambda x: x.mean((2, 3), keepdims=True),
    "HardSigmoid": lambda x, alpha: jnp.clip(alpha * x + 0.5, 0, 1),
    "HardSwish": jax.nn.hard_swish,
    "InstanceNormalization": instance_norm,
    "Identity": lambda x: x,
    "LSTM": partial(recur, lstm_cell),
    "LayerNormalization": layer_norm,
    "LeakyRelu": lambda x, alpha: jax.nn.leaky_relu(x, alpha),
    "MaxPool": partial(pool, -math.inf, lax.max),
    "Not": jnp.logical_not,
    "Pad": pad,
    "Relu": jax.nn.relu,
    "Reshape": lambda x, shape, **_: x.reshape([n or x.shape[axis] for axis, n in enumerate(shape.tolist())]),
    "Resize": resize,
    "STFT": short_time_transform,
    "ScatterElements": scatter_add,
    "ScatterND": lambda x, indices, updates: jnp.asarray(x)
    .at[tuple(jnp.moveaxis(indices, -1, 0))]
    .set(updates),
    "Shape": lambda x: np.array(x.shape),
    "Sigmoid": jax.nn.sigmoid,
    "Slice": take_slice,
    "Softmax": jax.nn.softmax,
    "SoftmaxCrossEntropyLoss": cross_entropy,
    "Split": lambda x, sizes, axis: tuple(lax.split(x, sizes.tolist(), axis % x.ndim)),
    "Squeeze": lambda x, axes: jnp.squeeze(x, axes.tolist()),
    "TopK": top_k,
    "Transpose": lambda x, perm: jnp.transpose(x, perm),
    "Trilu": lambda x, upper: jnp.triu(x) if upper else jnp.tril(x),
    "Unsqueeze": lambda x, axes: jnp.expand_dims(x, axes.tolist()),
}


def apply(node: onnx.NodeProto, operands: list[Any]) -> Sequence[Any]:
    # Sizes and axes must be known while tracing, so ONNX's own interpreter does the arithmetic on them.
    known = [x for x in operands if isinstance(x, np.ndarray) and (x.size <= 8 or x.dtype.kind in "ib")]
    if operands and len(known) == len(operands) and node.op_type not in ("Expand", "Loop"):
        sizes = ReferenceEvaluator(node).run(None, dict(zip(node.input, operands, strict=True)))
        return [np.asarray(size) for size in sizes]
    attributes = {attribute.name: get_attribute_value(attribute) for attribute in node.attribute}
    results = OPERATORS[node.op_type](*operands, **attributes)
    return results if isinstance(results, tuple) else [results]


def evaluate(graph: onnx.GraphProto, weights: Tensors, inputs: Tensors) -> Array:
    values = {t.name: to_array(t) for t in graph.initializer if t.name not in weights} | weights | inputs
    for node in graph.node:
        values.update(zip(node.output, apply(node, [values.get(name) for name in node.input]), strict=False))
    return values[graph.output[0].name]


def adamw(loss_of: Callable[[Tensors, Tensors], Array], state: Any, inputs: Tensors) -> tuple[Any, Array]:
    count, weights, means, squares = state
    loss, gradients = jax.value_and_grad(loss_of)(weights, inputs)
    count += 1
    for name, gradient in gradients.items():
        means[name] += 0.1 * (gradient - means[name])
        squares[name] += 0.001 * (gradient**2 - squares[name])
        direction = means[name] / (1 - 0.9**count) / (jnp.sqrt(squares[name] / (1 - 0.999**count)) + 1e-8)
        weights[name] -= LEARNING_RATE * (direction + WEIGHT_DECAY * weights[name])
    return (count, weights, means, squares), loss


def compile_step(case: Case) -> tuple[Callable[[], Array], Callable[[], int]]:
    """Returns the step, and a function that gives its working memory."""
    jax.config.update("jax_enable_x64", case.precision == "float64")
    graph = onnx.load(case.file("onnx")).graph
    inputs, forward = jax.device_put(case.inputs()), partial(evaluate, graph)
    weights = {t.name: jnp.array(to_array(t)) for t in graph.initializer if t.data_type == t.FLOAT}
    if not case.training:
        infer = jax.jit(forward).lower(weights, inputs).compile()
        memory = infer.memory_analysis()
        working_bytes = memory.temp_size_in_bytes + memory.output_size_in_bytes
        return lambda: infer(weights, inputs).block_until_ready(), lambda: working_bytes

    moments = [{name: np.zeros_like(weight) for name, weight in weights.items()} for _ in range(2)]
    state = jax.device_put((np.float32(0), weights, *moments))
    update = jax.jit(partial(adamw, forward), donate_argnums=0).lower(state, inputs).compile()

    def step() -> Array:
        nonlocal state
        state, loss = update(state, inputs)
        return loss.block_until_ready()

    return step, lambda: update.memory_analysis().temp_size_in_bytes
