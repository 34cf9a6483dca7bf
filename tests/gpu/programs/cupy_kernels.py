"""Kernels that CuPy generates, which are recorded on a GPU and replayed in the emulator.

usage: cupy_kernels.py NAME
"""

import sys

import cupy as cp
import numpy as np

random = np.random.default_rng(1)
x = cp.asarray(random.standard_normal((40, 100), dtype=np.float32))
wide = cp.asarray(random.standard_normal(2000))
keys = cp.asarray(random.integers(40, size=3000))


@cp.fuse()
def logistic(a):
    return 1 / (1 + cp.exp(-a))


squared_difference = cp.ElementwiseKernel(
    "T a, T b", "T c", "c = (a - b) * (a - b)", "squared_difference"
)
length = cp.ReductionKernel(
    "T v", "T r", "v * v", "a + b", "r = sqrt(a)", "0", "row_length"
)

CALLS = {
    "elementwise": lambda: squared_difference(x, x[0]),
    "reduction": lambda: length(x, axis=1),
    "fused": lambda: logistic(x),
    "transpose": lambda: x.T.astype(cp.float16, order="C"),
    "argmax": lambda: x.argmax(axis=0),
    "sine": lambda: cp.sin(wide * 1e6),
    "power": lambda: cp.power(cp.abs(wide), wide),
    "complex": lambda: cp.exp(wide * 1j),
    "take": lambda: x.take(keys[:50], axis=0),
    "histogram": lambda: cp.add.at(cp.zeros(40, cp.int32), keys, 1),
    "cumsum": lambda: cp.cumsum(x, axis=1),
    "search": lambda: cp.searchsorted(cp.arange(0, 40, 3), keys),
}

CALLS[sys.argv[1]]()
cp.cuda.Device().synchronize()
