"""Times ResNet-50's forward convolutions in f32 on the CPU, beside PyTorch's oneDNN path.

Usage: conv_cpu.py WAVELANE workloads/conv.csv RESULTS
where RESULTS is the file of `peers --results`.
"""

import csv
import json
import math
import statistics
import subprocess
import sys
import time
from pathlib import Path

import torch

BATCH = 8
# Enough for both sides' threads to spread over the cores of a virtual machine.
SAMPLES = 50
TURNS = 2
RATIO_CAP = 2.0
FORMATS = {"NCHW": torch.contiguous_format, "NHWC": torch.channels_last}
COLUMNS = ["benchmark", "set", "problem", "peer_us", "installed_us", "tuned_us"]

Layer = dict[str, int]


def theirs(layer: Layer, layout: str) -> float:
    x = torch.randn(BATCH, layer["c"], layer["h"], layer["w"])
    w = torch.randn(layer["k"], layer["c"], layer["r"], layer["s"])
    x, w = (tensor.contiguous(memory_format=FORMATS[layout]) for tensor in (x, w))
    times: list[float] = []
    for _ in range(2 * SAMPLES):
        start = time.perf_counter()
        torch.nn.functional.conv2d(x, w, stride=layer["stride"], padding=layer["pad"])
        times.append((time.perf_counter() - start) * 1e6)
    # Its threads spin for a while after their work.
    time.sleep(0.05)
    return statistics.median(times[SAMPLES:])


def ours(wavelane: str, layer: Layer, layout: str) -> tuple[float, str]:
    flags = "-c {c} -H {h} -W {w} -k {k} -y {r} -x {s} -u {stride} -v {stride} -p {pad} -q {pad}"
    line = f"conv -n {BATCH} {flags.format(**layer)} -F 1 -I {layout} -f {layout} -O {layout}"
    command = [wavelane, *line.split(), "-i", str(2 * SAMPLES), "--device", "cpu", "--json"]
    result = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    return result["us"], result["solver"]


def record(results: Path, benchmark: str, times: dict[str, tuple[float, float]]) -> None:
    """Replaces the benchmark's rows. The CPU's choices are not tuned."""
    old = csv.reader(results.read_text().splitlines()) if results.exists() else [COLUMNS]
    rows = [row for row in old if row[0] != benchmark]
    for name, (peer, us) in times.items():
        rows.append([benchmark, "resnet50", name, *(f"{time:.2f}" for time in (peer, us, us))])
    with results.open("w") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


def main(wavelane: str, workloads: str, results: str) -> None:
    with open(workloads) as file:
        rows = [row for row in csv.DictReader(file) if row.pop("set") == "resnet50"]
    layers = [{name: int(value) for name, value in row.items()} for row in rows]
    print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads")
    widest_simd = torch.backends.cpu.get_cpu_capability().replace("AVX512", "AVX-512")
    for layout in FORMATS:
        times: dict[str, tuple[float, float]] = {}
        sums = [0.0, 0.0]
        for layer in layers:
            turns = [(theirs(layer, layout), ours(wavelane, layer, layout)) for _ in range(TURNS)]
            peer, (us, solver) = (min(side) for side in zip(*turns))
            sums = [sums[0] + layer["count"] * peer, sums[1] + layer["count"] * us]
            name = "{c}x{h}x{w} k{k} {r}x{s}/{stride}".format(**layer)
            print(f"{name:<26}{peer:9.0f}{us:9.0f}{peer / us:7.2f}  {solver}")
            times[name] = peer, us
        record(Path(results), f"CPU convolution {layout} {widest_simd}", times)
        ratios = [peer / us for peer, us in times.values()]
        mean = math.exp(statistics.mean(math.log(min(ratio, RATIO_CAP)) for ratio in ratios))
        print(f"  {layout}: mean {mean:.2f}, worst {min(ratios):.2f}, summed {sums[0] / sums[1]:.2f}")


if __name__ == "__main__":
    with torch.no_grad():
        main(*sys.argv[1:])
