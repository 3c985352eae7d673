"""Checks the main loops that plain calls take on AMD's matrix cores.

usage: matrix-cores.py XTASK TARGETS [OPTIONS OF `xtask kernels`]
"""

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

# Each call, and the most other instructions for each 8192 FLOP of its loop, on CDNA and on RDNA.
LIMITS = {
    "blas -f gemm -r bf16_r -m 4096 -n 4096 -k 4096 --transposeA T": (1.5, 3.5),
    "convfp16 -F 1 -I NHWC -f NHWC -O NHWC -n 64 -c 256 -H 56 -W 56 -k 256 -y 3 -x 3 -p 1 -q 1": (3, 7),
}
FULL_RATE_DEPTH = {"gfx950": 32}


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def depths(code: list[str]) -> list[int]:
    found = (re.match(r"v_(?:mfma|wmma)_f32_16x16x(\d+)_?b?f16", line) for line in code)
    return [int(match[1]) for match in found if match]


def main_loop(disassembly: str) -> list[str]:
    """Of the spans that end by jumping back, the shortest with the most matrix instructions."""
    lines = re.findall(r"^\t(\S.*?) *// ([0-9A-F]+): \w{4}(\w{4})", disassembly, re.MULTILINE)
    loops = []
    for text, address, offset in lines:
        if re.match("s_c?branch", text) and (back := 0x10000 - int(offset, 16)) <= 0x8000:
            span = range(int(address, 16) + 4 - 4 * back, int(address, 16) + 1)
            loops.append([text for text, at, _ in lines if int(at, 16) in span])
    return max(loops, key=lambda loop: (len(depths(loop)), -len(loop)))


def faults(path: Path, target: str, most_others: float) -> Iterator[str]:
    disassembly = output("llvm-objdump-22", "-d", path)
    loop = main_loop(disassembly)
    products = depths(loop)
    others = (len(loop) - len(products)) * 16 / max(sum(products), 1)
    print(f"{target} {path.name.split('.')[0]}: {others:.2f} other instructions")
    if set(products) != {FULL_RATE_DEPTH.get(target, 16)}:
        yield "lacks the full-rate instruction"
    if others > most_others:
        yield f"has more than {most_others} other instructions"
    loads = {line.split()[0] for line in loop if re.match("(buffer|global|flat)_load", line)}
    if not loads or not loads <= {"buffer_load_dwordx4", "buffer_load_b128"}:
        yield f"loads with {loads}"
    if any(line.startswith("v_accvgpr") for line in loop):
        yield "copies its sums"
    if re.search("private_segment_fixed_size: +[1-9]", output("llvm-readelf-22", "--notes", path)):
        yield "has scratch memory"


def check(xtask: str, targets: str, *options: str) -> Iterator[str]:
    for call, limits in LIMITS.items():
        with tempfile.TemporaryDirectory() as folder:
            log = Path(folder, "log")
            log.write_text(f"wavelane {call}\n")
            build = ("kernels", "--arch", targets, "--only", "Matrix", *options)
            output(xtask, *build, "--log", log, "--objects", folder)
            for target in targets.split(","):
                [path] = Path(folder).glob(f"*.{target}.o")
                found = faults(path, target, limits[not target.startswith("gfx9")])
                yield from (f"{path.name} {fault}" for fault in found)


sys.exit("\n".join(check(*sys.argv[1:])) or None)
