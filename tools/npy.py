"""Writes NumPy's .npy format, so that the example scripts need no NumPy."""

import struct
from pathlib import Path


def save(path: Path, dtype: str, shape: tuple[int, ...], elements: bytes) -> None:
    """`dtype` is as NumPy spells it, such as "<i8"."""
    header = repr({"descr": dtype, "fortran_order": False, "shape": shape}).encode()
    header += b" " * (-(len(header) + 11) % 64) + b"\n"
    partial = path.with_suffix(".partial")
    partial.write_bytes(b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + elements)
    partial.replace(path)
