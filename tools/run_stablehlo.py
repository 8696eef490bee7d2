#!/usr/bin/env python3
"""Runs modules from 'toposc build --emit stablehlo' in JAX.

Needs: pip install 'jax>=0.10' safetensors
The arguments of NAME.mlir start from NAME.args.safetensors, and from --input. The outputs and the state after
the last step go to NAME.results.safetensors.
"""

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
from jax.extend.backend import get_backend, get_compile_options
from jax.extend.mlir import ir
from jax.interpreters.mlir import make_ir_context
from safetensors.numpy import load_file, save_file

Tensors = dict[str, Any]


def ports(attributes: Any) -> list[tuple[str, str]]:
    """The kind and the name of each argument or result."""
    return [(each["toposc.kind"].value, each["toposc.name"].value) for each in attributes]


def run(text: str, given: Tensors, steps: int) -> Tensors:
    with make_ir_context():
        module = ir.Module.parse(text)
    main = module.body.operations[0].attributes
    arguments = [name for _, name in ports(main["arg_attrs"])] if "arg_attrs" in main else []
    if missing := [name for name in arguments if name not in given]:
        raise ValueError(f"no value for {', '.join(missing)}; give it with --input")
    backend = get_backend()
    # By default XLA skips roundings to f16 and bf16.
    options = get_compile_options(1, 1, env_options_overrides={"xla_allow_excess_precision": False})
    executable = backend.compile_and_load(text, backend.local_devices()[:1], options)

    values = {name: jax.device_put(given[name]) for name in arguments}
    results: Tensors = {}
    for _ in range(steps):
        returned = executable.execute([values[name] for name in arguments])
        for (kind, name), value in zip(ports(main["res_attrs"]), returned, strict=True):
            if kind == "state":
                values[name] = value
            if kind != "fault":
                results[name] = value
            elif value != 0:
                raise ValueError(module.operation.attributes["toposc.faults"][int(value) - 1].value)
    return {name: jax.device_get(value) for name, value in results.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("modules", nargs="+", type=Path)
    parser.add_argument("--input", action="append", default=[], type=Path, help="a .safetensors file")
    parser.add_argument("--steps", type=int, default=1)
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)

    def succeeds(path: Path) -> bool:
        first = path.with_suffix(".args.safetensors")
        given: Tensors = {}
        for source in ([first] if first.exists() else []) + options.input:
            given |= load_file(source)
        try:
            save_file(run(path.read_text(), given, options.steps), path.with_suffix(".results.safetensors"))
        except (ValueError, ir.MLIRError, jax.errors.JaxRuntimeError) as error:
            sys.stderr.write(f"{path}: error: {error}\n")
            return False
        return True

    with ThreadPoolExecutor(2) as pool:
        sys.exit(0 if all(list(pool.map(succeeds, options.modules))) else 1)


if __name__ == "__main__":
    main()
