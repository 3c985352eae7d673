"""Triton's side of `peers triton`, which starts it with the side of a square product in bf16.

It names its fastest tile on mma.sync. Each line then gives a number of calls, and is answered with
the microseconds of one.
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

import torch

SIDE = int(sys.argv[1])
# Rows, columns, depth, warps and stages.
TILES = [
    (128, 128, 32, 4, 4),
    (128, 128, 64, 4, 3),
    (128, 128, 64, 8, 3),
    (128, 256, 32, 8, 4),
    (128, 256, 64, 8, 3),
    (128, 256, 64, 8, 4),
    (256, 128, 64, 8, 3),
    (256, 128, 64, 8, 4),
]
# Triton reads a kernel's source from its file, and this script has none.
KERNEL = """
import triton
import triton.language as tl

@triton.jit
def gemm(a, b, c, side: tl.constexpr, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    tile, band = tl.program_id(0), 8 * (side // N)
    rows = (tile // band * 8 + tile % 8) * M + tl.arange(0, M)
    columns = tile % band // 8 * N + tl.arange(0, N)
    a += rows[:, None] * side + tl.arange(0, K)[None, :]
    b += columns[None, :] * side + tl.arange(0, K)[:, None]
    sums = tl.zeros((M, N), tl.float32)
    for _ in range(side // K):
        sums = tl.dot(tl.load(a), tl.load(b), sums)
        a += K
        b += K
    tl.store(c + rows[:, None] * side + columns[None, :], sums.to(tl.bfloat16))
"""


def microseconds(call: Callable[[int], object], calls: int) -> float:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for turn in range(calls):
            call(turn)
    graph.replay()
    torch.cuda.synchronize()
    time.sleep(0.015)
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    graph.replay()
    end.record()
    end.synchronize()
    time.sleep(0.015)
    return float(start.elapsed_time(end)) * 1000 / calls


def race(folder: str) -> None:
    os.environ["DISABLE_MMA_V3"] = "1"
    Path(folder, "kernel.py").write_text(KERNEL)
    sys.path.insert(0, folder)
    gemm = import_module("kernel").gemm
    sets = torch.rand(9, 3, SIDE, SIDE, device="cuda").mul_(2).sub_(1).bfloat16()

    def checked(tile: tuple[int, ...]) -> Callable[[int], object]:
        rows, columns, depth, warps, stages = tile
        launch = gemm[(SIDE // rows * (SIDE // columns),)]

        def call(turn: int) -> object:
            operands = sets[turn % len(sets)]
            return launch(*operands, SIDE, rows, columns, depth, num_warps=warps, num_stages=stages)

        sets[0, 2].zero_()
        call(0)
        torch.testing.assert_close(sets[0, 2], sets[0, 0] @ sets[0, 1].T, atol=0.5, rtol=0.02)
        return call

    calls = {tile: checked(tile) for tile in TILES}
    best = min(TILES, key=lambda tile: min(microseconds(calls[tile], 9) for _ in range(3)))
    print(best, flush=True)
    for line in sys.stdin:
        print(microseconds(calls[best], int(line)), flush=True)


with tempfile.TemporaryDirectory() as scratch:
    race(scratch)
