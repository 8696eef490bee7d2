"""Measures how fast this machine can multiply and add, and how fast it can read."""

import ctypes
import os
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from case import THREADS


def rate(job: Callable[[int], int]) -> float:
    """What `job` does in a second when every core runs it at once, given that core's number."""

    def pinned(number: int, core: int) -> int:
        os.sched_setaffinity(0, {core})
        return job(number)

    with ThreadPoolExecutor(THREADS) as pool:
        start = time.perf_counter()
        done = sum(pool.map(pinned, range(THREADS), os.sched_getaffinity(0)))
        return done / (time.perf_counter() - start)


class Ceiling:
    def __init__(self, folder: Path) -> None:
        source, library = Path(__file__).with_suffix(".c"), folder / "ceiling.so"
        flags = "-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"
        subprocess.run(["cc", *flags, source, "-o", library], check=True)
        self.loops = ctypes.CDLL(str(library))
        self.loops.multiply_add.argtypes = [ctypes.c_size_t]
        self.loops.stream.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t]
        self.loops.multiply_add.restype = self.loops.stream.restype = ctypes.c_size_t

    def flops_per_second(self) -> float:
        return rate(lambda _: self.loops.multiply_add(2**23))

    def bytes_per_second(self, footprint: int) -> float:
        """From whichever level of cache or memory holds that many bytes."""
        shares = np.ones((THREADS, footprint // THREADS + 64), np.uint8)
        rounds = 1 + 2**30 // shares[0].nbytes
        aligned = [share[-share.ctypes.data % 64 :] for share in shares]
        return rate(lambda n: self.loops.stream(aligned[n].ctypes.data, aligned[n].nbytes, rounds))
