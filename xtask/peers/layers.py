"""PyTorch's side of `peers layers`."""

import math

import torch
from serving import DEVICE, Call, Problem, pool, serve
from torch import Tensor
from torch.nn import functional

KEPT = torch.preserve_format


def operand(problem: Problem, shape: list[int], offset: int) -> Tensor:
    flat = pool(problem["element"], problem["pool"])[offset : offset + math.prod(shape)]
    n, c, h, w = shape
    return flat.view(n, h, w, c).permute(0, 3, 1, 2) if problem["nhwc"] else flat.view(shape)


def forward(problem: Problem, x: Tensor) -> tuple[Call, list[Tensor]]:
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


def call_of(problem: Problem, offsets: list[int], order: torch.memory_format = KEPT) -> Call:
    x = operand(problem, problem["shape"], offsets[0]).to(memory_format=order, copy=order != KEPT)
    if not problem["is_backward"]:
        inference: Call = torch.no_grad()(forward(problem, x)[0])
        return inference
    call, inputs = forward(problem, x.requires_grad_())
    y = call()
    dy = operand(problem, list(y.shape), offsets[1]).to(memory_format=order, copy=order != KEPT)
    return lambda: torch.autograd.grad(y, inputs, dy, retain_graph=True)[0]


def prepare(problem: Problem) -> tuple[Tensor, list[Call]]:
    calls = [call_of(problem, offsets) for offsets in problem["offsets"]]
    # PyTorch 2.11 gets the gradient of a padded average wrong in NHWC, so it is asked in NCHW.
    return call_of(problem, problem["offsets"][0], torch.contiguous_format)(), calls


serve(prepare)
