"""The standard workloads at 16 times the batch, and three that meet a device's limits."""

from functools import partial

import torch
import workloads
from torch import Tensor, rand, randn
from workloads import Workload, compute

# The batch's axis, and how many copies of it make 16 times the work, where those are not 0 and 16.
BATCHES = {"lstm": (1, 16), "n-body": (0, 4)}


def enlarged(name: str) -> Workload:
    """Each copy of the batch is turned by one more element, so that no two samples are the same."""
    model, inputs = workloads.STANDARD[name]()
    axis, copies = BATCHES.get(name, (0, 16))
    return model, [torch.cat([x.roll(turn) for turn in range(copies)], axis) for x in inputs]


def multiply(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


def add_sets(size: int) -> None:
    """Makes them known to `workloads.make`, in this process."""
    workloads.SETS["limits"] = {
        "product": lambda: compute(multiply, *randn(2, size, size)),
        "product-f16": lambda: compute(multiply, *randn(2, size, size).half()),
        "stream": lambda: compute(torch.add, *rand(2, 8 * size * size)),
    }
    workloads.SETS["x16"] = {f"{name}-x16": partial(enlarged, name) for name in workloads.STANDARD}
