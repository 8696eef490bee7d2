"""The sets of workloads. One named `train-...` is a step of AdamW on its model's output, the loss."""

from collections.abc import Callable
from functools import partial

import formulas
import networks as net
import torch
import torch.nn.functional as F
from networks import Formula
from torch import Tensor, nn, rand, randint, randn
from torchvision import models

Workload = tuple[nn.Module, list[Tensor]]


def infer(model: nn.Module, x: Tensor) -> Workload:
    """Fits any batch norm to the random weights first, or the signal would fade from layer to layer."""
    torch.optim.swa_utils.update_bn([torch.cat([x, randn(x.shape)])], model)
    return model, [x]


def compute(function: Callable[..., Tensor], *inputs: Tensor) -> Workload:
    return Formula(function), list(inputs)


def classify(model: nn.Module, x: Tensor, labels: Tensor) -> Workload:
    def loss(model: nn.Module, x: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(model(x).flatten(0, -2), labels.flatten())

    return Formula(loss, model), [x, labels]


def regress(model: nn.Module, x: Tensor) -> Workload:
    return Formula(lambda model, x, y: F.mse_loss(model(x), y), model), [x, rand(model(x).shape)]


def predict_words(words: int, batch: int, length: int, width: int) -> Workload:
    text = randint(words, (batch, length))
    return classify(net.gpt(words, length, 4, width, 4), text, text.roll(-1, 1))


def product(rows: int, columns: int, depth: int, layout: str) -> Workload:
    """Each letter of `layout` says how an operand is stored: n as it is, t transposed, w as a weight."""
    a = randn(depth, rows) if layout[0] == "t" else randn(rows, depth)
    if layout[1] == "w":
        return nn.Linear(depth, columns, bias=False), [a]
    b = randn(columns, depth) if layout[1] == "t" else randn(depth, columns)
    return compute(lambda a, b: (a.T if layout[0] == "t" else a) @ (b.T if layout[1] == "t" else b), a, b)


def digits(count: int) -> Tensor:
    return randint(10, (count,))


STANDARD: dict[str, Callable[[], Workload]] = {
    "lenet": lambda: infer(net.image_classifier([1, 8, 16], 28, norm=False), randn(32, 1, 28, 28)),
    "lstm": lambda: infer(net.recurrent(nn.LSTM(64, 128), 32), randn(128, 1, 64)),
    "mobilenet-v2": lambda: infer(models.mobilenet_v2(), randn(1, 3, 224, 224)),
    "resnet-18": lambda: infer(models.resnet18(), randn(1, 3, 224, 224)),
    "minilm": lambda: infer(net.text_encoder(30522, 128, 6, 384, 12, causal=False), randint(30522, (1, 128))),
    "long-context": lambda: infer(net.gpt(256, 2048, 2, 128, 4), randint(256, (1, 2048))),
    "black-scholes": lambda: compute(formulas.call_price, *(rand(2**20) + least for least in (9, 9, 0.1))),
    "n-body": lambda: compute(formulas.gravity, randn(2048, 3), rand(2048)),
    "train-mlp": lambda: classify(net.perceptron(784, 128, 10), randn(128, 784), digits(128)),
    "train-lenet": lambda: classify(
        net.image_classifier([1, 8, 16], 28, norm=False), randn(64, 1, 28, 28), digits(64)
    ),
    "train-cifar": lambda: classify(
        net.image_classifier([3, 16, 32, 64], 32, norm=True), randn(64, 3, 32, 32), digits(64)
    ),
    "train-char-gpt": lambda: predict_words(65, batch=12, length=64, width=128),
    "train-gpt": lambda: predict_words(32000, batch=4, length=256, width=256),
}

MATMUL: dict[str, Callable[[], Workload]] = {
    "matmul-{}x{}x{}-{}".format(*shape): partial(product, *shape)
    for shape in [
        *((1024, 1024, 1024, layout) for layout in ("nn", "nt", "tn", "nw")),
        (997, 1013, 1009, "nn"),
        (33, 77, 129, "nn"),
        (1, 4096, 1024, "nn"),
        (1, 4096, 1024, "nt"),
        (8, 4096, 1024, "nw"),
        (4096, 10, 784, "nt"),
        (2048, 2048, 16, "nn"),
        (64, 64, 8192, "tn"),
    ]
}

WIDE: dict[str, Callable[[], Workload]] = {
    "vit": lambda: infer(net.vision_transformer(224, 16, 3, 192, 3), randn(1, 3, 224, 224)),
    "llama-layer": lambda: infer(net.llama_layer(100, 576, 8, 1530), randn(1, 100, 576)),
    "u-net": lambda: infer(net.u_net(3, 12, 24, 48, 96), randn(1, 3, 120, 152)),
    "efficientnet-blocks": lambda: infer(
        nn.Sequential(*(net.efficient_block(40, window) for window in (3, 5, 5))), randn(2, 40, 30, 30)
    ),
    "squeezenet": lambda: infer(models.squeezenet1_1(), randn(1, 3, 227, 227)),
    "shufflenet": lambda: infer(models.shufflenet_v2_x1_0(), randn(1, 3, 224, 224)),
    "densenet-block": lambda: infer(net.dense_block(24, 12, 6), randn(4, 24, 28, 28)),
    "gru": lambda: infer(net.recurrent(nn.GRU(40, 100, 2), 29), randn(75, 6, 40)),
    "conv-1d": lambda: infer(net.dilated_stack(2, 50, 6), randn(2, 2, 4001)),
    "autoencoder": lambda: infer(net.image_autoencoder(3, 20, 40, 72), randn(4, 3, 72, 56)),
    "odd-mlp": lambda: infer(net.perceptron(123, 301, 203, 57, 3, activation=nn.Tanh), randn(37, 123)),
    "stencil-2d": lambda: compute(formulas.diffuse, rand(1001, 1003)),
    "stencil-3d-f64": lambda: compute(formulas.diffuse, rand(70, 81, 93).double()),
    "column-statistics": lambda: compute(formulas.standardize_columns, randn(20011, 75) + 3),
    "reduce-outer-axes": lambda: compute(lambda x: x.amax((0, 2)) + x.sum((0, 2)), randn(61, 515, 67)),
    "softmax-middle-axis": lambda: compute(lambda x: x.softmax(1), randn(4, 21, 129, 129)),
    "transpose": lambda: compute(lambda x: x.permute(2, 0, 3, 1).contiguous(), randn(13, 67, 31, 71)),
    "cumsum": lambda: compute(lambda x: x.cumsum(0).cumsum(1), rand(1080, 1001)),
    "nearest-centre": lambda: compute(formulas.nearest_distance, randn(3001, 19), randn(100, 19)),
    "gather-scatter": lambda: compute(formulas.pass_messages, randn(5000, 40), *randint(5000, (2, 30000))),
    "kernel-regression-f64": lambda: compute(
        formulas.gaussian_process_mean, *(randn(size).double() for size in ((700, 30), (1500, 30), (1500, 3)))
    ),
    "train-vit": lambda: classify(net.vision_transformer(28, 4, 2, 96, 4), randn(12, 3, 28, 28), digits(12)),
    "train-llama-layer": lambda: regress(net.llama_layer(90, 192, 4, 500), randn(4, 90, 192)),
    "train-u-net": lambda: regress(net.u_net(3, 12, 24, 48), randn(4, 3, 48, 40)),
    "train-efficientnet-block": lambda: regress(net.efficient_block(24, 5), randn(8, 24, 19, 19)),
    "train-gru": lambda: classify(
        net.recurrent(nn.GRU(40, 100), 29), randn(50, 16, 40), randint(29, (50, 16))
    ),
    "train-conv-1d": lambda: regress(net.dilated_stack(2, 36, 4), randn(8, 2, 1001)),
    "train-autoencoder": lambda: regress(net.image_autoencoder(3, 20, 40), randn(16, 3, 36, 36)),
}

FRESH: dict[str, Callable[[], Workload]] = {
    "whisper-encoder": lambda: infer(net.speech_encoder(80, 1000, 2, 384, 6), randn(1, 80, 1000)),
    "resnet-50": lambda: infer(models.resnet50(), randn(1, 3, 224, 224)),
    "mobilenet-v3": lambda: infer(models.mobilenet_v3_small(), randn(1, 3, 224, 224)),
    "regnet": lambda: infer(models.regnet_x_400mf(), randn(1, 3, 224, 224)),
    "convnext": lambda: infer(net.convnext(2, 40, 80, 160), randn(1, 3, 224, 224)),
    "swin": lambda: infer(models.SwinTransformer([4, 4], 96, [2, 2], [3, 6], [7, 7]), randn(1, 3, 112, 112)),
    "segmentation-head": lambda: infer(net.segmentation_head(160, 64, 21), randn(1, 160, 33, 33)),
    "style-transfer": lambda: infer(net.style_transfer(16), randn(1, 3, 128, 160)),
    "bilstm": lambda: infer(net.recurrent(nn.LSTM(100, 192, 2, bidirectional=True), 17), randn(60, 1, 100)),
    "embedding-bags": lambda: (net.recommender(100000, 16, 32), [randint(100000, (64 * 16, 20))]),
    "pyramid-pooling": lambda: infer(
        net.side_by_side(*(nn.MaxPool2d(size, 1, size // 2) for size in (5, 9, 13))), randn(1, 256, 20, 20)
    ),
    "top-k": lambda: compute(formulas.best_scores, randn(8, 64), randn(30000, 64)),
    "sort": lambda: compute(lambda x: x.sort().values, randn(100, 1000)),
    "fft": lambda: compute(formulas.power_spectrum, randn(256, 512)),
    "spectrogram": lambda: compute(formulas.log_spectrogram, randn(1, 80000), rand(400), rand(80, 201)),
    "shallow-water": lambda: compute(formulas.shallow_water, *randn(3, 500, 700)),
    "train-resnet": lambda: classify(net.residual_classifier(16, 32, 64), randn(32, 3, 32, 32), digits(32)),
    "train-mobilenet": lambda: classify(
        net.separable_classifier(16, 48, 96, 160), randn(16, 3, 96, 96), digits(16)
    ),
    "train-convnext": lambda: classify(net.convnext(1, 40, 80), randn(8, 3, 64, 64), digits(8)),
    "train-bilstm": lambda: classify(
        net.recurrent(nn.LSTM(50, 96, bidirectional=True), 17), randn(40, 16, 50), randint(17, (40, 16))
    ),
    "train-text-lstm": lambda: classify(
        net.text_classifier(5000, 64, 96), randint(5000, (32, 40)), digits(32)
    ),
    "train-style-transfer": lambda: regress(net.style_transfer(16), randn(4, 3, 48, 48)),
}

SETS = {"standard": STANDARD, "matmul": MATMUL, "wide": WIDE, "fresh": FRESH}


def make(name: str) -> Workload:
    """The same weights and inputs in every process."""
    torch.manual_seed(1)
    model, inputs = next(group[name] for group in SETS.values() if name in group)()
    return model.train(name.startswith("train-")), [x.clone() for x in inputs]
