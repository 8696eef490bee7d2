#!/usr/bin/env python3
"""Cuts a text into rows of bytes for graphs/char-gpt.json. Each row ends with the first byte of the next."""

import argparse
from pathlib import Path

import npy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("output", type=Path, help="an .npy file")
    parser.add_argument("--context", type=int, default=64, help="the graph's dim of that name")
    options = parser.parse_args()
    text: bytes = options.text.read_bytes()
    context: int = options.context
    if not 0 < context < len(text):
        parser.error(f"expected a context from 1 to {len(text) - 1}, the text's length less one")
    rows = [text[start : start + context + 1] for start in range(0, len(text) - context, context)]
    npy.save(options.output, "|u1", (len(rows), context + 1), b"".join(rows))
    print(f"{options.output}: {len(rows)} rows")


if __name__ == "__main__":
    main()
