#!/usr/bin/env python3
"""Continues a text with graphs/gpt2.json or graphs/llama.json.

Needs: pip install 'tokenizers>=1' huggingface_hub
Any other option, such as --device vulkan, goes to toposc.
"""

import argparse
import importlib
import json
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import npy

ROOT = Path(__file__).resolve().parent.parent
REPOSITORIES = {"gpt2": "openai-community/gpt2", "llama": "HuggingFaceTB/SmolLM2-135M-Instruct"}


def continued(
    graph: Path, weights: str, prompt: list[int], count: int, toposc: str, more: list[str]
) -> list[int]:
    """The prompt's tokens, and `count` more."""
    total = len(prompt) + count
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "prompt.npy"
        npy.save(path, "<i8", (len(prompt),), struct.pack(f"<{len(prompt)}q", *prompt))
        command = [toposc, "run", str(graph), "--weights", weights, "--input", f"prompt={path}", "--json"]
        command += ["--dim", f"length={len(prompt)}", "--dim", f"context={total}", "--steps", str(total)]
        done = subprocess.run(command + more, stdout=subprocess.PIPE, check=False)
    if done.returncode:
        sys.exit(done.returncode)
    return list(json.loads(done.stdout)["tokens"]["value"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("model", choices=REPOSITORIES)
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=50, help="how many to add")
    parser.add_argument("--toposc", default=str(ROOT / "build" / "toposc"))
    options, more = parser.parse_known_args()
    download = importlib.import_module("huggingface_hub").hf_hub_download
    repository = REPOSITORIES[options.model]
    load_tokenizer = importlib.import_module("tokenizers").Tokenizer.from_file
    tokenizer = load_tokenizer(download(repository, "tokenizer.json")).compile()
    prompt = tokenizer.encode(options.prompt).ids
    if not prompt:
        parser.error("the prompt is empty")
    graph = ROOT / "graphs" / f"{options.model}.json"
    weights = download(repository, "model.safetensors")
    print(tokenizer.decode(continued(graph, weights, prompt, options.tokens, options.toposc, more)))


if __name__ == "__main__":
    main()
