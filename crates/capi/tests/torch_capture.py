"""PyTorch captures graphs around our librocblas.so, on its first use and before its workspace grows.

Usage: python3 torch_capture.py LIBRARY_FOLDER
"""

import ctypes
import sys
from pathlib import Path

import torch

NO_TRANSPOSE, DEVICE_POINTERS = 111, 1
rocblas = ctypes.CDLL(str(Path(sys.argv[1]).resolve() / "librocblas.so"))
handle = ctypes.c_void_p()
one, zero = torch.ones(1, device="cuda"), torch.zeros(1, device="cuda")


def call(name, *arguments):
    raw = [ctypes.c_void_p(it.data_ptr()) if torch.is_tensor(it) else it for it in arguments]
    stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
    assert rocblas.rocblas_set_stream(handle, stream) == 0
    status = getattr(rocblas, f"rocblas_{name}")(handle, *raw)
    assert status == 0, (name, status)


class Problem:
    """A deep product and a dot product, which both need scratch memory."""

    def __init__(self, side, depth):
        self.a = torch.randn(side, depth, device="cuda")
        self.b = torch.randn(depth, side, device="cuda")
        self.c, self.dot = torch.empty(side, side, device="cuda"), torch.empty(1, device="cuda")

    def compute(self):
        (side, depth), a, b = self.a.shape, self.a, self.b
        sizes = NO_TRANSPOSE, NO_TRANSPOSE, side, side, depth
        call("sgemm", *sizes, one, b, side, a, depth, zero, self.c, side)
        call("sdot", a.numel(), a, 1, a, 1, self.dot)

    def capture(self):
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.compute()

    def check(self, run):
        self.a.normal_()
        run()
        a, b = self.a.double(), self.b.double()
        torch.testing.assert_close(self.c.double(), a @ b, rtol=0, atol=1e-4 * len(b) ** 0.5)
        torch.testing.assert_close(self.dot.double()[0], (a * a).sum(), rtol=1e-5, atol=0)


assert rocblas.rocblas_create_handle(ctypes.byref(handle)) == 0
call("set_pointer_mode", DEVICE_POINTERS)
first, second, large = Problem(64, 40_000), Problem(96, 60_000), Problem(512, 200_000)
first.capture()
first.check(first.graph.replay)

second.check(second.compute)
second.capture()
sizes = [ctypes.c_size_t(), ctypes.c_size_t()]
call("get_device_memory_size", ctypes.byref(sizes[0]))
large.check(large.compute)
call("get_device_memory_size", ctypes.byref(sizes[1]))
assert sizes[0].value < sizes[1].value, "the workspace did not grow"

# These would take the memory that the workspace gave back.
torch.cuda.empty_cache()
bystanders = [torch.full((1 << 20,), 7.0, device="cuda") for _ in range(64)]
for problem in 3 * [first, second]:
    problem.check(problem.graph.replay)
    large.check(large.compute)
assert all(bool((it == 7).all()) for it in bystanders)
print(f"PyTorch {torch.__version__}: replays are right; the workspace grew", *(it.value for it in sizes))
