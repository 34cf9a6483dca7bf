"""Numba kernels, which are recorded on a GPU and replayed in the emulator.

usage: numba_kernels.py FOLDER   also writes each kernel's PTX there
"""

import math
import sys
from pathlib import Path

import numpy as np
from numba import cuda, float32
from numba.cuda.random import create_xoroshiro128p_states, xoroshiro128p_uniform_float32

TILE = 16


@cuda.jit
def matmul(a, b, c):
    tile_a = cuda.shared.array((TILE, TILE), float32)
    tile_b = cuda.shared.array((TILE, TILE), float32)
    column, row = cuda.grid(2)
    x, y = cuda.threadIdx.x, cuda.threadIdx.y
    total = float32(0)
    for start in range(0, a.shape[1], TILE):
        tile_a[y, x] = a[row, start + x]
        tile_b[y, x] = b[start + y, column]
        cuda.syncthreads()
        for k in range(TILE):
            total += tile_a[y, k] * tile_b[k, x]
        cuda.syncthreads()
    c[row, column] = total


@cuda.jit
def histogram(values, bins):
    for i in range(cuda.grid(1), values.size, cuda.gridsize(1)):
        cuda.atomic.add(bins, int(abs(values[i]) * 8) % bins.size, 1)


@cuda.jit
def option_price(spot, price):
    i = cuda.grid(1)
    if i < spot.size:
        d = (math.log(abs(spot[i]) + 0.5) + 0.07) / math.sqrt(0.04)
        price[i] = 0.5 * math.erfc(-d / math.sqrt(2.0)) * math.exp(-0.05 * spot[i])


@cuda.jit
def warp_maximum(values, largest):
    value = values[cuda.grid(1)]
    for step in (16, 8, 4, 2, 1):
        value = max(value, cuda.shfl_down_sync(0xFFFFFFFF, value, step))
    if cuda.laneid == 0:
        cuda.atomic.max(largest, 0, value)


@cuda.jit
def darts(states, hits):
    i = cuda.grid(1)
    for _ in range(20):
        x, y = xoroshiro128p_uniform_float32(states, i), xoroshiro128p_uniform_float32(states, i)
        hits[i] += x * x + y * y <= 1


def main():
    random = np.random.default_rng(1)
    square = cuda.to_device(random.standard_normal((32, 32), dtype=np.float32))
    values = cuda.to_device(random.standard_normal(1024))

    def zeros(shape, dtype):
        return cuda.to_device(np.zeros(shape, dtype))

    matmul[(2, 2), (TILE, TILE)](square, square, zeros((32, 32), np.float32))
    histogram[2, 128](values, zeros(16, np.int32))
    option_price[8, 128](values, zeros(1024, np.float64))
    warp_maximum[8, 128](values, zeros(1, np.float64))
    darts[2, 64](create_xoroshiro128p_states(128, seed=1), zeros(128, np.int32))
    cuda.synchronize()
    for kernel in (matmul, histogram, option_price, warp_maximum, darts):
        (ptx,) = kernel.inspect_asm().values()
        Path(sys.argv[1], f"{kernel.__name__}.ptx").write_text(ptx)


main()
