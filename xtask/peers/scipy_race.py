"""Times Wavelane's sparse CPU paths beside SciPy's and PyAMG's, as docs/performance.md says.

Usage: taskset -c 0,1 python3 scipy_race.py HOST_BENCH
where HOST_BENCH is what `cargo bench -p wavelane-sparse --no-run` builds.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyamg
import scipy
import scipy.io
import scipy.sparse as sp
from scipy.sparse.linalg import cg

CORES = len(os.sched_getaffinity(0))
SIDE = 128
MULTIGRID_SIDE = 79


class Outcome(NamedTuple):
    seconds: float
    figure: int


def timed(work: Callable[[], int]) -> Outcome:
    start = time.perf_counter()
    figure = work()
    return Outcome(time.perf_counter() - start, figure)


def ours(*arguments: str) -> Outcome:
    seconds, figure = subprocess.check_output([sys.argv[1], *arguments]).split()[:2]
    return Outcome(float(seconds), int(figure))


def peak_bytes(*arguments: str) -> int:
    """A shell stands between, since a child's peak starts from its parent's size."""
    script = '"$@" >/dev/null & while s=$(grep VmHWM /proc/$!/status); do h=$s; done; echo $h'
    run = subprocess.run(["sh", "-c", script, "sh", sys.argv[1], *arguments], capture_output=True)
    return 1024 * int(run.stdout.split()[1])


def race(name: str, rounds: int, sides: dict[str, Callable[[], Outcome]]) -> list[float]:
    """The sides take turns, and the first is the peer. Returns their median seconds."""
    turns = [[side() for side in sides.values()] for _ in range(rounds)]
    medians = [statistics.median(o.seconds for o in outcomes) for outcomes in zip(*turns)]
    for side, median, outcome in zip(sides, medians, turns[0]):
        ratio = medians[0] / median
        print(f"{name:32}{side:8}{1e3 * median:10.1f} ms{ratio:7.2f}{outcome.figure:12}", flush=True)
    return medians


def poisson3d(side: int) -> sp.csr_array:
    line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return sp.csr_array(sp.kronsum(sp.kronsum(line, line), line))


def race_computing() -> None:
    a, name = poisson3d(SIDE), f"poisson3d:{SIDE}"
    ones = np.ones(a.shape[0])
    b = a @ ones

    def product() -> Outcome:
        return sorted(timed(lambda: (a @ ones, a.nnz)[1]) for _ in range(21))[10]

    def solve() -> int:
        steps: list[None] = []
        cg(a, b, rtol=1e-8, callback=lambda _: steps.append(None))
        return len(steps)

    for job, peer in ("product", product), ("cg", lambda: timed(solve)):
        sides = {form: lambda form=form: ours(job, name, form) for form in ("csr", "auto")}
        race(f"{job} {name}", 3, {"SciPy": peer, **sides})


def race_multigrid() -> None:
    a, name = sp.csr_matrix(poisson3d(MULTIGRID_SIDE)), f"poisson3d:{MULTIGRID_SIDE}"
    sides = {
        "PyAMG": lambda: timed(lambda: len(pyamg.smoothed_aggregation_solver(a).levels)),
        "ours": lambda: ours("amg", name),
    }
    race(f"AMG set-up {name}", 5, sides)


def race_reading(folder: str) -> None:
    rng, path = np.random.default_rng(0), os.path.join(folder, "a.mtx")
    for order in "by rows", "shuffled":
        seconds = []
        for entries in 1_000_000, 10_000_000:
            rows = entries // 10
            positions = rng.integers(rows, size=(2, entries))
            a = sp.coo_array((rng.standard_normal(entries), positions), shape=(rows, rows))
            scipy.io.mmwrite(path, a.tocsr() if order == "by rows" else a)
            sides = {
                "SciPy": lambda: timed(lambda: scipy.io.mmread(path, spmatrix=False).nnz),
                "ours": lambda: ours("read", path),
            }
            seconds.append(race(f"read {entries:,} {order}", 5, sides)[1])
        memory = peak_bytes("read", path) / (12 * entries + 4 * rows)
        growth = seconds[1] / seconds[0]
        print(f"  ten times the entries: {growth:.1f} times as long; peak: {memory:.2f} matrices")


if __name__ == "__main__":
    print(f"SciPy {scipy.__version__} on {CORES} cores; last come entries, iterations or levels")
    with tempfile.TemporaryDirectory() as scratch:
        race_reading(scratch)
    race_computing()
    race_multigrid()
