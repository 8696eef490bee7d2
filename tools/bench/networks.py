"""The networks that the workloads are made of, in PyTorch."""

from collections.abc import Callable
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.models.convnext import CNBlockConfig, ConvNeXt
from torchvision.models.resnet import BasicBlock


class Module(nn.Module):  # type: ignore[misc, unused-ignore]
    """PyTorch is not installed where types are checked, so its classes are unknown there."""


class Formula(Module):
    """Calls `function` with its parts, which hold any parameters, and then with the inputs."""

    def __init__(self, function: Callable[..., Tensor], *parts: nn.Module) -> None:
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.function(*self.parts, *inputs)


class Positions(Module):
    def __init__(self, length: int, width: int) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.randn(length, width) / 50)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.table


class RootMeanSquareNorm(Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.rand(width) + 0.5)

    def forward(self, x: Tensor) -> Tensor:
        return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + 1e-6) * self.gain


def residual(*layers: nn.Module) -> nn.Module:
    return Formula(lambda branch, x: x + branch(x), nn.Sequential(*layers))


def side_by_side(*branches: nn.Module) -> nn.Module:
    """Joins what each branch makes of one input, along the channels."""
    return Formula(lambda each, x: torch.cat([branch(x) for branch in each], 1), nn.ModuleList(branches))


def perceptron(*widths: int, activation: type[nn.Module] = nn.ReLU) -> nn.Module:
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), activation())]
    return nn.Sequential(*layers[:-1])


def convolution(
    before: int,
    after: int,
    window: int = 3,
    stride: int = 1,
    groups: int = 1,
    activation: type[nn.Module] = nn.ReLU,
    norm: bool = True,
) -> nn.Module:
    linear = nn.Conv2d(before, after, window, stride, window // 2, groups=groups, bias=not norm)
    return nn.Sequential(linear, nn.BatchNorm2d(after) if norm else nn.Identity(), activation())


def image_classifier(channels: list[int], side: int, norm: bool) -> nn.Module:
    stages = [nn.Sequential(convolution(a, b, norm=norm), nn.MaxPool2d(2)) for a, b in pairwise(channels)]
    features = channels[-1] * (side >> len(stages)) ** 2
    return nn.Sequential(*stages, nn.Flatten(), perceptron(features, 128, 10))


def recurrent(cell: nn.RNNBase, classes: int) -> nn.Module:
    return nn.Sequential(
        Formula(lambda scan, x: scan(x)[0], cell),
        nn.Linear(cell.hidden_size * (1 + cell.bidirectional), classes),
    )


def text_classifier(words: int, width: int, hidden: int) -> nn.Module:
    last_state = Formula(lambda scan, x: scan(x)[0][:, -1], nn.LSTM(width, hidden, batch_first=True))
    return nn.Sequential(nn.Embedding(words, width), last_state, nn.Linear(hidden, 10))


def to_heads(x: Tensor, size: int) -> Tensor:
    return x.reshape(*x.shape[:2], -1, size).transpose(1, 2)


def from_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


def transformer_layers(count: int, width: int, heads: int, causal: bool) -> nn.Module:
    def attend(packed: Tensor) -> Tensor:
        operands = [to_heads(part, width // heads) for part in packed.split(width, 2)]
        return from_heads(F.scaled_dot_product_attention(*operands, is_causal=causal))

    def layer() -> nn.Module:
        attention = nn.Linear(width, 3 * width), Formula(attend), nn.Linear(width, width)
        feed_forward = perceptron(width, 4 * width, width, activation=nn.GELU)
        return nn.Sequential(
            residual(nn.LayerNorm(width), *attention), residual(nn.LayerNorm(width), feed_forward)
        )

    return nn.Sequential(*(layer() for _ in range(count)), nn.LayerNorm(width))


def text_encoder(words: int, length: int, layers: int, width: int, heads: int, causal: bool) -> nn.Module:
    body = transformer_layers(layers, width, heads, causal)
    return nn.Sequential(nn.Embedding(words, width), Positions(length, width), body)


def gpt(words: int, length: int, layers: int, width: int, heads: int) -> nn.Module:
    body = text_encoder(words, length, layers, width, heads, causal=True)
    return nn.Sequential(body, nn.Linear(width, words, bias=False))


def vision_transformer(side: int, patch: int, layers: int, width: int, heads: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(3, width, patch, patch),
        Formula(lambda x: x.flatten(2).transpose(1, 2)),
        Positions((side // patch) ** 2, width),
        transformer_layers(layers, width, heads, causal=False),
        Formula(lambda x: x.mean(1)),
        nn.Linear(width, 10),
    )


class LlamaAttention(Module):
    """Causal attention with rotary positions, whose keys and values each serve several heads."""

    def __init__(self, length: int, width: int, heads: int, sharing: int) -> None:
        super().__init__()
        self.size, self.sharing = width // heads, sharing
        self.query, self.out = (nn.Linear(width, width, bias=False) for _ in range(2))
        self.key, self.value = (nn.Linear(width, width // sharing, bias=False) for _ in range(2))
        angles = torch.outer(torch.arange(length), 1e4 ** -torch.arange(0, 1, 2 / self.size)).repeat(1, 2)
        self.cos, self.sin = angles.cos(), angles.sin()  # As buffers, they would be exported as weights.

    def rotate(self, x: Tensor) -> Tensor:
        low, high = x.split(self.size // 2, -1)
        return x * self.cos + torch.cat([-high, low], -1) * self.sin

    def share(self, x: Tensor) -> Tensor:
        return x.unsqueeze(2).expand(-1, -1, self.sharing, -1, -1).flatten(1, 2)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (to_heads(project(x), self.size) for project in (self.query, self.key, self.value))
        operands = self.rotate(q), self.share(self.rotate(k)), self.share(v)
        return self.out(from_heads(F.scaled_dot_product_attention(*operands, is_causal=True)))


def llama_layer(length: int, width: int, heads: int, hidden: int) -> nn.Module:
    sizes = (width, hidden), (width, hidden), (hidden, width)
    gated = Formula(
        lambda gate, up, down, x: down(F.silu(gate(x)) * up(x)), *(nn.Linear(*s, bias=False) for s in sizes)
    )
    attention = LlamaAttention(length, width, heads, sharing=2)
    return nn.Sequential(
        residual(RootMeanSquareNorm(width), attention), residual(RootMeanSquareNorm(width), gated)
    )


def u_net(before: int, width: int, *deeper: int) -> nn.Module:
    """Returns `width` channels at the input's resolution, which halves for each width in `deeper`."""
    entry = convolution(before, width, norm=False)
    if not deeper:
        return entry
    detour = nn.Sequential(nn.MaxPool2d(2), u_net(width, *deeper), nn.ConvTranspose2d(deeper[0], width, 2, 2))
    merge = convolution(2 * width, width, norm=False)
    return nn.Sequential(entry, side_by_side(nn.Identity(), detour), merge)


def efficient_block(width: int, window: int) -> nn.Module:
    wide = 6 * width
    excite = nn.Sequential(
        nn.AdaptiveAvgPool2d(1),
        convolution(wide, width // 4, 1, activation=nn.SiLU, norm=False),
        convolution(width // 4, wide, 1, activation=nn.Sigmoid, norm=False),
    )
    return residual(
        convolution(width, wide, 1, activation=nn.SiLU),
        convolution(wide, wide, window, groups=wide, activation=nn.SiLU),
        Formula(lambda gate, x: x * gate(x), excite),
        convolution(wide, width, 1, activation=nn.Identity),
    )


def dense_block(width: int, growth: int, layers: int) -> nn.Module:
    def layer(before: int) -> nn.Module:
        narrow, grow = convolution(before, 4 * growth, 1), nn.Conv2d(4 * growth, growth, 3, padding=1)
        return side_by_side(nn.Identity(), nn.Sequential(nn.BatchNorm2d(before), nn.ReLU(), narrow, grow))

    return nn.Sequential(*(layer(width + n * growth) for n in range(layers)), nn.AvgPool2d(2))


def dilated_stack(before: int, width: int, layers: int) -> nn.Module:
    def layer(gap: int) -> nn.Module:
        return residual(nn.Conv1d(width, width, 3, padding=gap, dilation=gap), nn.ReLU())

    return nn.Sequential(nn.Conv1d(before, width, 7, stride=2), *(layer(2**n) for n in range(layers)))


def image_autoencoder(*channels: int) -> nn.Module:
    down = [(nn.Conv2d(a, b, 4, 2, 1), nn.LeakyReLU(0.2)) for a, b in pairwise(channels)]
    up = [(nn.ConvTranspose2d(a, b, 4, 2, 1), nn.Tanh()) for a, b in pairwise(reversed(channels))]
    return nn.Sequential(*(layer for pair in down + up for layer in pair))


def speech_encoder(bands: int, frames: int, layers: int, width: int, heads: int) -> nn.Module:
    """As Whisper's."""
    front = nn.Conv1d(bands, width, 3, 1, 1), nn.GELU(), nn.Conv1d(width, width, 3, 2, 1), nn.GELU()
    body = transformer_layers(layers, width, heads, causal=False)
    return nn.Sequential(*front, Formula(lambda x: x.transpose(1, 2)), Positions(frames // 2, width), body)


def convnext(blocks: int, *widths: int) -> nn.Module:
    ends = [*widths[1:], None]
    stages = [CNBlockConfig(width, end, blocks) for width, end in zip(widths, ends, strict=True)]
    return ConvNeXt(stages, layer_scale=0.5, num_classes=10)


def segmentation_head(before: int, width: int, classes: int) -> nn.Module:
    """DeepLab's pyramid of dilated convolutions."""
    branches = [nn.Conv2d(before, width, 3, padding=gap, dilation=gap) for gap in (1, 6, 12)]
    enlarge = nn.Upsample(scale_factor=8, mode="bilinear")
    return nn.Sequential(side_by_side(*branches), nn.ReLU(), nn.Conv2d(3 * width, classes, 1), enlarge)


def style_transfer(width: int) -> nn.Module:
    def layer(before: int, after: int, stride: int = 1) -> nn.Module:
        linear = nn.Conv2d(before, after, 3, stride, 1, padding_mode="reflect")
        return nn.Sequential(linear, nn.InstanceNorm2d(after, affine=True), nn.ReLU())

    middle = residual(layer(2 * width, 2 * width), layer(2 * width, 2 * width))
    up = (
        nn.Upsample(scale_factor=2),
        layer(2 * width, width),
        nn.Conv2d(width, 12, 3, 1, 1),
        nn.PixelShuffle(2),
    )
    return nn.Sequential(layer(3, width), layer(width, 2 * width, 2), middle, *up)


def recommender(items: int, fields: int, width: int) -> nn.Module:
    """Sums a bag of embeddings for each field, and scores the products of each two sums."""

    def score(bags: nn.Module, head: nn.Module, picks: Tensor) -> Tensor:
        sums = bags(picks).reshape(-1, fields, width)
        return head((sums @ sums.transpose(1, 2)).flatten(1))

    return Formula(score, nn.EmbeddingBag(items, width, mode="sum"), perceptron(fields**2, 128, 1))


def pooled_classifier(width: int) -> nn.Module:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 10))


def residual_classifier(*widths: int) -> nn.Module:
    """Each stage of this ResNet halves the image by a strided convolution."""
    stages = [
        BasicBlock(a, b, 2, convolution(a, b, 1, 2, activation=nn.Identity)) for a, b in pairwise(widths)
    ]
    return nn.Sequential(convolution(3, widths[0]), *stages, pooled_classifier(widths[-1]))


def separable_classifier(*widths: int) -> nn.Module:
    """As MobileNet's stages, each with a strided depthwise convolution."""
    stages = [
        nn.Sequential(convolution(a, a, 3, 2, a, nn.Hardswish), convolution(a, b, 1, activation=nn.Hardswish))
        for a, b in pairwise(widths)
    ]
    return nn.Sequential(convolution(3, widths[0], 3, 2), *stages, pooled_classifier(widths[-1]))
