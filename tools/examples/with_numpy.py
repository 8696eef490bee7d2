#!/usr/bin/env python3
"""Steps a plan on NumPy's own arrays, with no copies. Import `Model`, or run:

with_numpy.py PLAN STEPS [INPUTS.npz] RESULTS.npz
"""

import ctypes
import os
import sys
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

INPUT, STATE, OUTPUT = range(3)
# NumPy has no bf16, so such a tensor is its bits.
ODD_DTYPES = {"bool": "?", "bf16": "u2"}


class Tensor(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("dtype", ctypes.c_char_p),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("rank", ctypes.c_size_t),
        ("bytes", ctypes.c_size_t),
        ("role", ctypes.c_int),
    )

    def empty(self) -> NDArray[Any]:
        name = self.dtype.decode()
        dtype = ODD_DTYPES.get(name) or f"{name[0]}{int(name[1:]) // 8}"
        return np.empty(self.shape[: self.rank], dtype)


library = ctypes.CDLL("libtoposc.so.0")
library.toposc_error.restype = ctypes.c_char_p
library.toposc_tensor_at.restype = ctypes.POINTER(Tensor)


def check(status: int) -> None:
    if status != 0:
        raise RuntimeError(library.toposc_error().decode(errors="replace"))


class Model:
    """One instance of a plan. Each step overwrites the arrays in `outputs`."""

    def __init__(self, path: str) -> None:
        plan, self._instance = ctypes.c_void_p(), ctypes.c_void_p()
        check(library.toposc_open(os.fsencode(path), ctypes.byref(plan)))
        weakref.finalize(self, library.toposc_close, plan)
        check(library.toposc_create(plan, 0, ctypes.byref(self._instance)))
        weakref.finalize(self, library.toposc_destroy, self._instance)
        self._tensors: list[dict[str, Tensor]] = [{}, {}, {}]
        while tensor := library.toposc_tensor_at(plan, ctypes.c_size_t(sum(map(len, self._tensors)))):
            self._tensors[tensor.contents.role][tensor.contents.name.decode()] = tensor.contents
        self._inputs: dict[str, NDArray[Any]] = {}  # Keeps bound arrays alive.
        self.outputs = {name: tensor.empty() for name, tensor in self._tensors[OUTPUT].items()}
        for name, array in self.outputs.items():
            self._call(library.toposc_bind, self._tensors[OUTPUT][name], array)

    def _call(self, function: Any, tensor: Tensor, array: NDArray[Any]) -> None:
        data, size = ctypes.c_void_p(array.ctypes.data), ctypes.c_size_t(array.nbytes)
        check(function(self._instance, ctypes.byref(tensor), data, size))

    def bind(self, name: str, array: NDArray[Any]) -> None:
        """Makes each step read an input from `array`, as it then is."""
        tensor = self._tensors[INPUT][name]
        like = tensor.empty()
        if (array.dtype, array.shape) != (like.dtype, like.shape) or not array.flags.c_contiguous:
            raise ValueError(f"'{name}' takes a contiguous {like.dtype} array of shape {like.shape}")
        self._call(library.toposc_bind, tensor, array)
        self._inputs[name] = array

    def step(self) -> None:
        check(library.toposc_step(self._instance))

    def state(self) -> dict[str, NDArray[Any]]:
        arrays = {name: tensor.empty() for name, tensor in self._tensors[STATE].items()}
        for name, array in arrays.items():
            self._call(library.toposc_read, self._tensors[STATE][name], array)
        return arrays


def main() -> None:
    if len(sys.argv) not in (4, 5):
        sys.exit(__doc__)
    plan, steps, *input_files, results = sys.argv[1:]
    model = Model(plan)
    for path in input_files:
        for name, array in np.load(path).items():
            model.bind(name, array)
    for _ in range(int(steps)):
        model.step()
    np.savez(results, **(model.state() | model.outputs))


if __name__ == "__main__":
    main()
