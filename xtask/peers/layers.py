"""PyTorch's side of `peers layers`, which starts it with a device's name.

A line of JSON describes a problem, and is answered with samples of its result. The line `time` is
answered with the microseconds of one call of that problem.
"""

import json
import math
import sys
import time
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

DEVICE = sys.argv[1]
TYPES = {"f16": torch.float16, "f32": torch.float32}
KEPT = torch.preserve_format
Problem = dict[str, Any]


@cache
def pool(element: str, count: int) -> Tensor:
    """The same numbers as `input_value` in the Rust."""
    hashes = torch.arange(count, device=DEVICE).mul_(2654435761).remainder_(1 << 32)
    hashes = hashes.bitwise_xor_(hashes >> 15).mul_(40503).bitwise_right_shift_(12).remainder_(256)
    return hashes.to(TYPES[element]).sub_(127.5).div_(64)


def operand(problem: Problem, shape: list[int], offset: int) -> Tensor:
    flat = pool(problem["element"], problem["pool"])[offset : offset + math.prod(shape)]
    n, c, h, w = shape
    return flat.view(n, h, w, c).permute(0, 3, 1, 2) if problem["nhwc"] else flat.view(shape)


def forward(problem: Problem, x: Tensor) -> tuple[Callable[[], Tensor], list[Tensor]]:
    """The layer's call, and what it has gradients for."""
    match problem["layer"]:
        case {"Softmax": {"axis": axis}}:
            return lambda: x.softmax(axis), [x]
        case {"BatchNorm": {"is_training": is_training}}:
            mean, variance, scale, shift = torch.ones(4, x.shape[1], device=DEVICE).unbind()
            vectors = [vector.clone().requires_grad_() for vector in (scale, shift)]
            arguments = x, mean.clone(), variance.clone(), *vectors, is_training
            return lambda: functional.batch_norm(*arguments), [x, *vectors]
        case {"MaxPool": window}:
            return lambda: functional.max_pool2d(x, *window), [x]
        case {"AveragePool": window} if window[0] == x.shape[3]:
            return lambda: functional.adaptive_avg_pool2d(x, 1), [x]
        case {"AveragePool": window}:
            return lambda: functional.avg_pool2d(x, *window), [x]
        case "Relu":
            return x.relu, []
        case "Add":
            total = torch.zeros_like(x)
            return lambda: total.add_(x), []
        case layer:
            is_nhwc = problem["nhwc"] != (layer == "ChangeLayout")
            order = torch.channels_last if is_nhwc else torch.contiguous_format
            target = torch.empty_like(x, memory_format=order)
            return lambda: target.copy_(x), []


def call_of(
    problem: Problem, offsets: list[int], order: torch.memory_format = KEPT
) -> Callable[[], Tensor]:
    x = operand(problem, problem["shape"], offsets[0]).to(memory_format=order, copy=order != KEPT)
    if not problem["is_backward"]:
        inference: Callable[[], Tensor] = torch.no_grad()(forward(problem, x)[0])
        return inference
    call, inputs = forward(problem, x.requires_grad_())
    y = call()
    dy = operand(problem, list(y.shape), offsets[1]).to(memory_format=order, copy=order != KEPT)
    return lambda: torch.autograd.grad(y, inputs, dy, retain_graph=True)[0]


def timer_of(calls: list[Callable[[], Tensor]]) -> Callable[[], float]:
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


def main() -> None:
    if DEVICE != "cpu":
        torch.cuda.set_stream(torch.cuda.Stream())
    print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads", flush=True)
    calls: list[Callable[[], Tensor]] = []
    timer: Callable[[], float] = float
    for line in sys.stdin:
        if line == "time\n":
            print(timer(), flush=True)
            continue
        problem = json.loads(line)
        calls = [call_of(problem, offsets) for offsets in problem["offsets"]]
        # PyTorch 2.11 gets the gradient of a padded average wrong in NHWC, so it is asked in NCHW.
        result = call_of(problem, problem["offsets"][0], torch.contiguous_format)()
        samples = result[tuple(zip(*problem["samples"], strict=True))].tolist()
        calls[0]()
        timer = timer_of(calls)
        print(json.dumps(samples), flush=True)


if __name__ == "__main__":
    main()
