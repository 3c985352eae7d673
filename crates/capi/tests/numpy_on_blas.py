"""Runs Debian's NumPy on our libblas.so.3, under settings that a BLAS call cannot refuse.

Usage: /usr/bin/python3 numpy_on_blas.py LIBRARY_FOLDER
"""

import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

# Each with the word that its one warning must have.
SETTINGS = [
    ({}, None),
    ({"ROCBLAS_DEVICE_MEMORY_SIZE": "1G"}, "ROCBLAS_DEVICE_MEMORY_SIZE"),
    ({"ROCBLAS_LAYER": "trace"}, "ROCBLAS_LAYER"),
    ({"WAVELANE_DEVICE": "gpu"}, "gpu"),
    ({"WAVELANE_DEVICE": "cuda:99"}, "cuda"),
    # No thread can have a stack as large as the address space.
    ({"RUST_MIN_STACK": str(1 << 47), "RAYON_NUM_THREADS": "4"}, "one thread"),
]


def compute(seed):
    a, b = np.random.default_rng(seed).standard_normal((2, 300, 300))
    # Without `optimize`, einsum calls no BLAS.
    np.testing.assert_allclose(a @ b, np.einsum("ik,kj", a, b), atol=1e-11)
    np.testing.assert_allclose(a @ b[0], np.einsum("ik,k", a, b[0]), atol=1e-11)
    np.testing.assert_allclose(np.linalg.norm(a[0]) ** 2, (a[0] * a[0]).sum())
    np.testing.assert_allclose(np.einsum("ik,kj", a, np.linalg.solve(a, b)), b, atol=1e-8)
    return seed


def as_a_program(library):
    assert f"{library}/libblas.so.3" in Path("/proc/self/maps").read_text()
    compute(0)
    print("forking", file=sys.stderr, flush=True)
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map(compute, range(4)) == [0, 1, 2, 3]


def main(library):
    for variables, word in SETTINGS:
        command = [sys.executable, __file__, library, "as-a-program"]
        env = os.environ | variables | {"LD_LIBRARY_PATH": library}
        run = subprocess.run(
            command, check=False, env=env, capture_output=True, text=True, timeout=300
        )
        assert run.returncode == 0, (variables, run.stderr)
        warnings = run.stderr.split("forking")[0].splitlines()
        assert [word in line for line in warnings] == [True] * bool(word), (variables, warnings)
    print(f"NumPy {np.__version__}: right under {len(SETTINGS)} settings, and after fork")


if __name__ == "__main__":
    (as_a_program if sys.argv[2:] else main)(str(Path(sys.argv[1]).resolve()))
