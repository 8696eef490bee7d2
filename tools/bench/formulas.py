"""Array programs with no parameters, as a user of NumPy would write them."""

import math

import numpy as np
import torch
from torch import Tensor


def call_price(spot: Tensor, strike: Tensor, years: Tensor) -> Tensor:
    """Black and Scholes's price of a European call."""
    interest, volatility = 0.03, 0.25
    deviation = volatility * years.sqrt()
    upper = ((spot / strike).log() + (interest + volatility**2 / 2) * years) / deviation
    held, paid = ((1 + (z * math.sqrt(0.5)).erf()) * 0.5 for z in (upper, upper - deviation))
    return spot * held - strike * (-interest * years).exp() * paid


def gravity(places: Tensor, masses: Tensor) -> Tensor:
    offsets = places.unsqueeze(0) - places.unsqueeze(1)
    softened = (offsets * offsets).sum(2, keepdim=True) + 0.01
    return (offsets * masses.reshape(1, -1, 1) / (softened * softened.sqrt())).sum(1)


def diffuse(field: Tensor) -> Tensor:
    """Four steps of the heat equation in any number of dimensions. Each drops the border."""
    inner = (slice(1, -1),) * field.ndim
    sides = slice(None, -2), slice(2, None)
    neighbours = [(*inner[:axis], side, *inner[axis + 1 :]) for axis in range(field.ndim) for side in sides]
    for _ in range(4):
        field = sum((field[at] for at in neighbours), field[inner]) * (1 / (1 + len(neighbours)))
    return field


def standardize_columns(x: Tensor) -> Tensor:
    centred = x - x.mean(0, keepdim=True)
    return centred / (centred * centred).mean(0, keepdim=True).sqrt()


def nearest_distance(points: Tensor, centres: Tensor) -> Tensor:
    offsets = points.unsqueeze(1) - centres.unsqueeze(0)
    return (offsets * offsets).sum(2).amin(1).sqrt()


def pass_messages(features: Tensor, sources: Tensor, targets: Tensor) -> Tensor:
    """Adds to each node of a graph the features of those with an edge to it."""
    messages = features[sources]
    return features.scatter_add(0, targets.unsqueeze(1).expand_as(messages), messages)


def gaussian_process_mean(queries: Tensor, points: Tensor, weights: Tensor) -> Tensor:
    lengths = (queries * queries).sum(1, keepdim=True) + (points * points).sum(1)
    return torch.exp(0.1 * (queries @ points.T) - 0.05 * lengths) @ weights


def best_scores(queries: Tensor, documents: Tensor) -> Tensor:
    return (queries @ documents.T).topk(10).values


def power_spectrum(signals: Tensor) -> Tensor:
    """Stockham's radix-2 Fourier transform of each row, in real arithmetic."""
    real, imaginary = signals.unsqueeze(1), torch.zeros_like(signals).unsqueeze(1)
    for stage in range(int(math.log2(signals.shape[1]))):
        angles = np.arange(2**stage)[:, None] * (-math.pi / 2**stage)
        cos, sin = (torch.tensor(f(angles), dtype=signals.dtype) for f in (np.cos, np.sin))
        (a, c), (b, d) = (part.split(int(part.shape[2]) // 2, 2) for part in (real, imaginary))
        c, d = c * cos - d * sin, c * sin + d * cos
        real, imaginary = torch.cat([a + c, a - c], 1), torch.cat([b + d, b - d], 1)
    return (real * real + imaginary * imaginary).flatten(1)


def log_spectrogram(sound: Tensor, window: Tensor, bands: Tensor) -> Tensor:
    spectrum = torch.stft(sound, 400, 160, window=window, center=False, return_complex=False)
    return (bands @ (spectrum * spectrum).sum(3)).log()


def shallow_water(height: Tensor, east: Tensor, north: Tensor) -> Tensor:
    """Three steps of the linear wave equations, on a grid that wraps around."""

    def slope(field: Tensor, axis: int) -> Tensor:
        return (field.roll(-1, axis) - field.roll(1, axis)) * 0.1

    for _ in range(3):
        east, north = east - slope(height, 1), north - slope(height, 0)
        height = height - slope(east, 1) - slope(north, 0)
    return height
