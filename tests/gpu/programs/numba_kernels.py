"""Numba kernels, which are recorded on a GPU and replayed in the emulator.

usage: numba_kernels.py NAME FILE   also writes the kernel's PTX to the file
"""

import math
import sys
from pathlib import Path

import numpy as np
from numba import cuda, float32

# numba-cuda still names this function, which NumPy 2.5 has dropped.
np.row_stack = np.vstack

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
def collatz(steps):
    i = cuda.grid(1)
    history = cuda.local.array(8, np.int64)
    history[:] = 0
    n, count = i + 1, 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        history[count % 8] += n
        count += 1
    steps[i] = count * 1000003 + history[i % 8]


def zeros(shape, dtype):
    return cuda.to_device(np.zeros(shape, dtype))


random = np.random.default_rng(1)
square = cuda.to_device(random.standard_normal((32, 32), dtype=np.float32))
values = cuda.to_device(random.standard_normal(1024))

# Each kernel with its grid, its block and its arguments.
LAUNCHES = {
    "matmul": (
        matmul,
        (2, 2),
        (TILE, TILE),
        (square, square, zeros((32, 32), np.float32)),
    ),
    "histogram": (histogram, 2, 128, (values, zeros(16, np.int32))),
    "option_price": (option_price, 8, 128, (values, zeros(1024, np.float64))),
    "warp_maximum": (warp_maximum, 8, 128, (values, zeros(1, np.float64))),
    "collatz": (collatz, 2, 64, (zeros(128, np.int64),)),
}

kernel, grid, block, arguments = LAUNCHES[sys.argv[1]]
kernel[grid, block](*arguments)
cuda.synchronize()
(ptx,) = kernel.inspect_asm().values()
Path(sys.argv[2]).write_text(ptx)
