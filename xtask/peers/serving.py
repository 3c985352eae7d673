"""What the PyTorch scripts that answer for one problem after another share.

They are started with a device's name. A line of JSON describes a problem, and is answered with
samples of its result, or `null` if the vendor's library does not take it. The line `time` is
answered with the microseconds of one call of that problem.
"""

import json
import sys
import time
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

DEVICE = sys.argv[1]
TYPES = {
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
    "c32": torch.complex64,
    "c64": torch.complex128,
    "i8": torch.int8,
    "f8e4m3": torch.float8_e4m3fn,
}
Problem = dict[str, Any]
Call = Callable[[], Tensor]


@lru_cache(maxsize=1)
def pool(element: str, count: int) -> Tensor:
    """The same numbers as `inputs` in pytorch.rs."""
    hashes = torch.arange(count + 1, device=DEVICE).mul_(2654435761).remainder_(1 << 32)
    hashes = hashes.bitwise_xor_(hashes >> 15).mul_(40503).bitwise_right_shift_(12).remainder_(256)
    if element == "i8":
        return hashes.sub_(128).to(torch.int8)
    values = hashes.float().sub_(127.5).div_(64)
    if TYPES[element].is_complex:
        values = torch.complex(values[:-1], values[1:])
    return values.to(TYPES[element])


def timer_of(calls: list[Call]) -> Callable[[], float]:
    def on_cpu() -> float:
        start = time.perf_counter()
        for call in calls:
            call()
        return (time.perf_counter() - start) * 1e6 / len(calls)

    if DEVICE == "cpu":
        return on_cpu
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        results = [call() for call in calls]

    def on_gpu() -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        graph.replay()
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) * 1e3 / len(results)

    return on_gpu


def serve(prepare: Callable[[Problem], tuple[Tensor, list[Call]]]) -> None:
    """`prepare` gives a problem's result, and the calls to time."""
    if DEVICE != "cpu":
        torch.cuda.set_stream(torch.cuda.Stream())
    print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads", flush=True)
    timer: Callable[[], float] = float
    for line in sys.stdin:
        if line == "time\n":
            print(timer(), flush=True)
            continue
        problem = json.loads(line)
        try:
            result, calls = prepare(problem)
        except RuntimeError as error:
            if "NOT_SUPPORTED" not in str(error):
                raise
            print("null", flush=True)
            continue
        # JSON has no infinity, which a long sum in f16 can reach.
        samples = result[tuple(zip(*problem["samples"], strict=True))].real.nan_to_num().tolist()
        calls[0]()
        timer = timer_of(calls)
        print(json.dumps(samples), flush=True)
