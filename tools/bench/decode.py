"""Times GPT-2's decoding, a token at each step, beside llama.cpp's, with weights in f32, bf16 and f16."""

import argparse
import json
import os
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from case import THREADS
from ceiling import Ceiling
from engines import Toposc
from huggingface_hub import hf_hub_download
from options import parse_with_shared_options, work_folder
from safetensors.numpy import load_file
from table import markdown, times
from tokenizers import Tokenizer

GRAPH = Path(__file__).parents[2] / "graphs/gpt2.json"
PROMPT = "The capital of France is"
CHECKED_TOKENS = 16
STORAGE = {dtype: gguf.GGMLQuantizationType[dtype.upper()] for dtype in ("f32", "bf16", "f16")}


def published(name: str) -> Path:
    return Path(hf_hub_download("openai-community/gpt2", name))


def is_streamed(name: str, shape: list[Any] | tuple[int, ...]) -> bool:
    """Whether each step reads the whole of a matrix. Only such weights are narrowed."""
    return len(shape) == 2 and name != "wpe.weight"


def widened(operand: Any, narrow: set[str]) -> Any:
    if isinstance(operand, dict):
        return operand | {"in": [widened(inner, narrow) for inner in operand.get("in", [])]}
    return {"op": "cast", "in": [operand], "dtype": "f32"} if operand in narrow else operand


def graph_with_weights_in(dtype: str) -> Any:
    """The arithmetic stays f32."""
    graph = json.loads(GRAPH.read_text())
    for scope in graph, *graph["functions"].values():
        narrow = {
            name for name, param in scope.get("params", {}).items() if is_streamed(name, param["shape"])
        }
        for name in narrow:
            scope["params"][name]["dtype"] = dtype
        scope["nodes"] = {name: widened(node, narrow) for name, node in scope["nodes"].items()}
    return graph


def weights() -> Iterator[tuple[str, np.ndarray]]:
    """The file also holds each layer's causal mask."""
    return ((name, x) for name, x in load_file(published("model.safetensors")).items() if x.ndim <= 2)


def write_gguf(path: Path, dtype: str) -> None:
    config, vocabulary = (json.loads(published(name).read_text()) for name in ("config.json", "vocab.json"))
    writer = gguf.GGUFWriter(path, "gpt2")
    writer.add_block_count(config["n_layer"])
    writer.add_context_length(config["n_positions"])
    writer.add_embedding_length(config["n_embd"])
    writer.add_feed_forward_length(4 * config["n_embd"])
    writer.add_head_count(config["n_head"])
    writer.add_layer_norm_eps(config["layer_norm_epsilon"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    writer.add_token_merges(published("merges.txt").read_text().splitlines()[1:])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GPT2, config["n_layer"])
    for name, x in weights():
        storage = STORAGE[dtype if is_streamed(name, x.shape) else "f32"]
        by_rows = np.ascontiguousarray(x.T if name.startswith("h.") else x)
        renamed = names.get_name(name, try_suffixes=(".weight", ".bias"))
        writer.add_tensor(renamed, gguf.quantize(by_rows, storage), raw_dtype=storage)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def llama(program: str, *arguments: object) -> str:
    path = Path(os.environ["TOPOSC_BENCH_LLAMA"], "bin", program)
    return subprocess.run([path, *map(str, arguments)], capture_output=True, text=True, check=True).stdout


def load_llama(folder: Path, dtype: str, tokens: int) -> tuple[str, Callable[[], float]]:
    """Returns the text that greedy decoding gives, and a function that times a token."""
    model = folder / f"gpt2-{dtype}.gguf"
    if not model.exists():
        write_gguf(model, dtype)
    text = llama("llama-simple", "-m", model, "-n", CHECKED_TOKENS, "-ngl", 0, PROMPT)
    bench = "-m", model, "-p", 0, "-n", tokens, "-r", 1, "-t", THREADS, "-dev", "none", "-o", "json"
    return text, lambda: float(json.loads(llama("llama-bench", *bench))[0]["avg_ns"]) / 1e9 / tokens


def load_toposc(toposc: Toposc, folder: Path, dtype: str, tokens: int) -> tuple[str, Callable[[], float]]:
    graph, plan, prompt = (folder / f"gpt2-{dtype}.{suffix}" for suffix in ("json", "plan", "npy"))
    tokenizer = Tokenizer.from_file(str(published("tokenizer.json"))).compile()
    given = tokenizer.encode(PROMPT).ids
    graph.write_text(json.dumps(graph_with_weights_in(dtype)))
    np.save(prompt, given)
    sizes = "--dim", f"length={len(given)}", "--dim", f"context={tokens}"
    toposc.call(
        "build", graph, "--weights", published("model.safetensors"), *sizes, *toposc.options, "-o", plan
    )
    fed = plan, "--input", f"prompt={prompt}", "--json"
    steps = len(given) + CHECKED_TOKENS
    text = tokenizer.decode(json.loads(toposc.call("run", *fed, "--steps", steps))["tokens"]["value"][:steps])
    bench = "bench", *fed, "--warmup", 1, "--runs", tokens - 1
    return text, lambda: float(json.loads(toposc.call(*bench))["median_ms"]) / 1000


def compare(arguments: argparse.Namespace, folder: Path, dtype: str) -> dict[str, str]:
    toposc, ceiling = Toposc(arguments.toposc, arguments.options), Ceiling(folder)
    our_text, time_ours = load_toposc(toposc, folder, dtype, arguments.tokens)
    their_text, time_theirs = load_llama(folder, dtype, arguments.tokens)
    if our_text.strip() != their_text.strip():
        raise SystemExit(f"error: in {dtype}, toposc wrote {our_text!r} and llama.cpp {their_text!r}")
    count = sum(x.size for name, x in weights() if is_streamed(name, x.shape))
    streamed = count * gguf.GGML_QUANT_SIZES[STORAGE[dtype]][1]
    rounds = [
        (time_ours(), time_theirs(), streamed / ceiling.bytes_per_second(streamed))
        for _ in range(arguments.rounds)
    ]
    ours, theirs, floor = np.min(rounds, axis=0)
    return {
        "Weights": dtype,
        "toposc, ms": f"{ours * 1000:.2f}",
        "llama.cpp, ms": f"{theirs * 1000:.2f}",
        "Speed": times(theirs / ours),
        "GB/s": f"{streamed / ours / 1e9:.1f}",
        "Of bandwidth": f"{floor / ours:.0%}",
    }


def main() -> None:
    parser = argparse.ArgumentParser("tools/bench/run decode", description=__doc__)
    parser.add_argument("--tokens", type=int, default=64, help="in each turn, 32 to 1024 (default: 64)")
    arguments = parse_with_shared_options(parser)
    if not 32 <= arguments.tokens <= 1024:
        parser.error("--tokens must be from 32 to 1024")
    with work_folder(arguments.keep) as folder:
        print(*markdown([compare(arguments, folder, dtype) for dtype in STORAGE]), sep="\n")


if __name__ == "__main__":
    main()
