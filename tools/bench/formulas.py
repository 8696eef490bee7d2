"""Array programs with no parameters, as a user of NumPy would write them."""

import math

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
