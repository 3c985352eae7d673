"""PyTorch's side of `peers sweep`, with our accuracy and its own search among algorithms."""

import torch
from serving import Call, Problem, pool, serve
from torch import Tensor

torch.backends.cudnn.benchmark = True
torch.backends.cudnn.allow_tf32 = False
torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False


def product(tensors: list[Tensor]) -> Call:
    a, b, like = tensors
    if a.dtype == torch.int8:
        return lambda: torch._int_mm(b[0].T, a[0].T).T[None]
    if a.dtype == torch.float8_e4m3fn:
        one = torch.ones((), device=a.device)
        return lambda: torch._scaled_mm(b[0].T, a[0].T, one, one, out_dtype=torch.bfloat16).T[None]
    c = torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device=like.device)
    if len(c) > 1:
        return lambda: torch.bmm(a, b, out=c)
    return lambda: torch.mm(a[0], b[0], out=c[0])[None]


def convolution(layer: Problem, direction: int, tensors: list[Tensor]) -> Call:
    """Each tensor has five axes, of which the first spatial ones may be only for show."""
    axes = layer["axes"]
    x, w, y = (tensor.squeeze(tuple(range(2, 5 - axes))) for tensor in tensors)
    sliding = [[layer[name]] * axes for name in ("stride", "padding", "dilation")]
    settings = *sliding, layer["is_transposed"], [0] * axes, layer["groups"]
    shown = (slice(None),) * 2 + (None,) * (3 - axes)
    if direction == 0:
        return lambda: torch.convolution(x, w, None, *settings)[shown]
    wanted = [direction == 1, direction == 2, False]
    backward = torch.ops.aten.convolution_backward
    return lambda: backward(y, x, w, None, *settings, wanted)[direction - 1][shown]


def prepare(problem: Problem) -> tuple[Tensor, list[Call]]:
    values, layer = pool(problem["element"], problem["pool"]), problem["layer"]

    def call(offsets: list[int]) -> Call:
        placed = zip(problem["layouts"], offsets, strict=True)
        tensors = [values.as_strided(*layout, offset) for layout, offset in placed]
        return convolution(layer, problem["direction"], tensors) if layer else product(tensors)

    calls = [call(offsets) for offsets in problem["offsets"]]
    return calls[0](), calls


serve(prepare)
