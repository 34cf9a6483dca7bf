"""Kernels that CuPy generates, which are recorded on a GPU and replayed in the emulator."""

import cupy as cp
import numpy as np

random = np.random.default_rng(1)
x = cp.asarray(random.standard_normal((40, 100), dtype=np.float32))
wide = cp.asarray(random.standard_normal(2000))
keys = cp.asarray(random.integers(40, size=3000))


@cp.fuse()
def logistic(a):
    return 1 / (1 + cp.exp(-a))


squared_difference = cp.ElementwiseKernel("T a, T b", "T c", "c = (a - b) * (a - b)", "squared_difference")
norm = cp.ReductionKernel("T v", "T r", "v * v", "a + b", "r = sqrt(a)", "0", "norm")

squared_difference(x, x[0])
norm(x, axis=1)
logistic(x)
x.T.astype(cp.float16, order="C")
x.argmax(axis=0)
cp.sin(wide * 1e6)
cp.power(cp.abs(wide), wide)
cp.exp(wide * 1j)
x.take(keys[:50], axis=0)
cp.bincount(keys)
cp.cumsum(x, axis=1)
cp.searchsorted(cp.arange(0, 40, 3), keys)
cp.cuda.Device().synchronize()
