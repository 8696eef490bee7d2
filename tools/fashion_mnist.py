#!/usr/bin/env python3
"""Converts Fashion-MNIST to fashion-train.safetensors and fashion-test.safetensors.

Each holds `image`, f32 [rows, 784] from 0 to 1, and `label`, i64 [rows].
"""

import argparse
import array
import gzip
import json
import struct
import sys
from pathlib import Path

PIXELS = 28 * 28


def read_idx(path: Path) -> bytes:
    """The elements of an IDX file of bytes, whose header is four bytes and then four for each axis."""
    content = gzip.decompress(path.read_bytes())
    return content[4 + 4 * content[3] :]


def scaled(pixels: bytes) -> bytearray:
    """Each byte over 255 as an f32, made one byte lane at a time by table look-up."""
    table = struct.pack("<256f", *(level / 255 for level in range(256)))
    floats = bytearray(4 * len(pixels))
    for lane in range(4):
        floats[lane::4] = pixels.translate(table[lane::4])
    return floats


def convert(source: Path, prefix: str, destination: Path) -> None:
    label = array.array("q", list(read_idx(source / f"{prefix}-labels-idx1-ubyte.gz")))
    image = scaled(read_idx(source / f"{prefix}-images-idx3-ubyte.gz"))
    rows, split = len(label), 8 * len(label)
    header = json.dumps(
        {
            "label": {"dtype": "I64", "shape": [rows], "data_offsets": [0, split]},
            "image": {"dtype": "F32", "shape": [rows, PIXELS], "data_offsets": [split, split + len(image)]},
        }
    ).encode()
    header += b" " * (-len(header) % 8)
    partial = destination.with_suffix(".partial")
    with partial.open("wb") as file:
        file.writelines([struct.pack("<Q", len(header)), header, label.tobytes(), image])
    partial.replace(destination)
    print(f"{destination}: {rows} rows")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=Path(), help="where to write them")
    parser.add_argument("--source", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    options = parser.parse_args()
    if not options.source.is_dir():
        sys.exit(f"{options.source} is missing: install Debian's dataset-fashion-mnist, or give --source")
    options.folder.mkdir(parents=True, exist_ok=True)
    convert(options.source, "train", options.folder / "fashion-train.safetensors")
    convert(options.source, "t10k", options.folder / "fashion-test.safetensors")


if __name__ == "__main__":
    main()
