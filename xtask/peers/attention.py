"""PyTorch's side of `peers attention`, with the one kernel that a problem names."""

import torch
from serving import Call, Problem, pool, serve
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

KERNELS = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "FlashAttention-2": SDPBackend.FLASH_ATTENTION}


def prepare(problem: Problem) -> tuple[Tensor, list[Call]]:
    values = pool("bf16", problem["pool"])

    def call(offsets: list[int]) -> Call:
        placed = zip(problem["layouts"], offsets, strict=True)
        *inputs, d_o = (values.as_strided(*layout, offset) for layout, offset in placed)
        q, k, v = (tensor.detach().requires_grad_(problem["is_backward"]) for tensor in inputs)

        def forward() -> Tensor:
            with sdpa_kernel(KERNELS[problem["kernel"]]):
                return scaled_dot_product_attention(
                    q, k, v, is_causal=problem["is_causal"], enable_gqa=q.shape[1] > k.shape[1]
                )

        if not problem["is_backward"]:
            return forward
        o = forward()
        return lambda: torch.autograd.grad(o, (q, k, v), d_o, retain_graph=True)[0]

    calls = [call(offsets) for offsets in problem["offsets"]]
    return calls[0](), calls


serve(prepare)
