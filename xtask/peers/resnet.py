"""The peer of `peers resnet`: ResNet-50 in f16 with its channels last, as a CUDA graph.

Usage: resnet.py FOLDER. It writes its random weights there. To "eager N" or "compiled N" it writes N
images and their logits, and answers "ready". To "time N" it answers with the mean microseconds of N
replays.
"""

import sys
from collections.abc import Callable
from pathlib import Path

import torch
import torchvision
from safetensors.torch import save_file

WARM_UP = 3
Forward = Callable[[torch.Tensor], torch.Tensor]


def random_network() -> torch.nn.Module:
    network = torchvision.models.resnet50().eval()
    for name, module in network.named_modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            # Small branches keep the sum of sixteen of them within f16's range.
            module.weight.uniform_(0.5, 1.5).mul_(0.3 if name.endswith("bn3") else 1.0)
            module.running_var.uniform_(0.5, 1.5)
            module.bias.normal_(0.0, 0.1)
            module.running_mean.normal_(0.0, 0.1)
    return network.half()


def record(network: Forward, images: torch.Tensor, folder: Path) -> torch.cuda.CUDAGraph:
    for _ in range(WARM_UP):
        network(images)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        logits = network(images)
    graph.replay()
    for name, tensor in [("images", images.permute(0, 2, 3, 1)), ("logits", logits)]:
        tensor.contiguous().cpu().numpy().tofile(folder / name)
    return graph


def microseconds(graph: torch.cuda.CUDAGraph, replays: int) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    graph.replay()
    start.record()
    for _ in range(replays):
        graph.replay()
    end.record()
    end.synchronize()
    return 1000 * start.elapsed_time(end) / replays


def main(folder: Path) -> None:
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    network = random_network()
    save_file({name: value.float() for name, value in network.state_dict().items()}, folder / "weights")
    network = network.to("cuda", memory_format=torch.channels_last)
    print(f"PyTorch {torch.__version__}", flush=True)
    for request, number in map(str.split, sys.stdin):
        if request != "time":
            images = torch.randn(int(number), 3, 224, 224, device="cuda", dtype=torch.half)
            images = images.contiguous(memory_format=torch.channels_last)
            forward = torch.compile(network, dynamic=False) if request == "compiled" else network
            graph = record(forward, images, folder)
            print("ready", flush=True)
        else:
            print(microseconds(graph, int(number)), flush=True)


if __name__ == "__main__":
    with torch.no_grad():
        main(Path(sys.argv[1]))
