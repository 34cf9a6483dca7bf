"""Two Triton kernels of a model's size, for the suite's `triton` part. Both forms work in the current folder.

usage: triton_kernels.py KERNEL PROCESSOR    compile, save the data, and print what a native program of suite.h prints
       TRITON_INTERPRET=1 triton_kernels.py KERNEL    print the CPU seconds that Triton's interpreter takes
"""

# Triton reads the annotations of a kernel as its own types.
# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-decorators

import sys
import time

import numpy as np
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.interpreter import TensorHandle


@triton.jit
def matmul(out, a, b, N: tl.constexpr, TILE: tl.constexpr, STEP: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, N, STEP):
        inner = start + tl.arange(0, STEP)
        left = tl.load(a + rows * N + inner[None, :])
        total = tl.dot(left, tl.load(b + inner[:, None] * N + columns), total)
    tl.store(out + rows * N + columns, total)


@triton.jit
def attention(out, q, k, v, N: tl.constexpr, TILE: tl.constexpr, WIDTH: tl.constexpr):
    head = tl.program_id(1) * N * WIDTH
    tile = head + tl.arange(0, TILE)[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :]
    own = tile + tl.program_id(0) * TILE * WIDTH
    queries = tl.load(q + own)
    peak = tl.full((TILE,), -float("inf"), tl.float32)
    mass = tl.zeros((TILE,), tl.float32)
    total = tl.zeros((TILE, WIDTH), tl.float32)
    for start in range(0, N * WIDTH, TILE * WIDTH):
        scores = tl.dot(queries, tl.trans(tl.load(k + tile + start))) * 0.125
        higher = tl.maximum(peak, tl.max(scores, axis=1))
        weights, decay = tl.exp(scores - higher[:, None]), tl.exp(peak - higher)
        mass = mass * decay + tl.sum(weights, axis=1)
        values = tl.load(v + tile + start)
        total = tl.dot(weights.to(tl.float16), values, total * decay[:, None])
        peak = higher
    tl.store(out + own, total / mass[:, None])


def main(name: str, processor: str | None = None) -> None:
    kernel, grid, shape, constants = {
        "matmul": (matmul, (16, 16), (1024, 1024), {"STEP": 32}),
        "attention": (attention, (16, 8), (8, 1024, 64), {"WIDTH": 64}),
    }[name]
    constants |= {"N": 1024, "TILE": 64}
    random = np.random.default_rng(0)
    names = [each for each in kernel.arg_names if each.islower()]
    arrays = [random.standard_normal(shape).astype(np.float16) for _ in names]
    a, b, *rest = (array.astype(np.float64) for array in arrays[1:])
    if name == "matmul":
        expected = a @ b
    else:
        weights = np.exp(a @ b.swapaxes(1, 2) * 0.125)
        expected = weights / weights.sum(axis=2, keepdims=True) @ rest[0]

    if processor is None:
        # The interpreter's own form of a pointer, which spares the suite PyTorch.
        kind = tl.pointer_type(tl.float16)
        addresses = (np.array([array.ctypes.data], np.uint64) for array in arrays)
        pointers = [tl.tensor(TensorHandle(each, kind), kind) for each in addresses]
        start = time.process_time()
        kernel[grid](*pointers, **constants)
        print(time.process_time() - start)
        np.testing.assert_allclose(arrays[0], expected, rtol=2e-3, atol=2e-3)
        return

    signature = dict.fromkeys(names, "*fp16") | dict.fromkeys(constants, "constexpr")
    # What Triton's launcher would say of small, aligned tensors.
    known = [["tt.divisibility", 16], ["tt.pointer_range", 32]]
    attributes = {(index,): known for index in range(len(names))}
    if processor.startswith("sm_"):
        target, suffix = GPUTarget("cuda", int(processor[3:]), 32), "ptx"
    else:
        wave_size = 64 if processor.startswith("gfx9") else 32
        target, suffix = GPUTarget("hip", processor, wave_size), "hsaco"
    source = ASTSource(kernel, signature, constants, attributes)
    compiled = triton.compile(source, target=target)
    for each, array in zip(names, arrays, strict=True):
        np.save(f"{each}.npy", array)
    expected.astype(np.float16).tofile("expected.bin")
    image = compiled.metadata_group[f"{name}.{suffix}"]
    print(image, *(f"{each}:@{each}.npy" for each in names), end=" ")
    print(f"--grid={grid[0]},{grid[1]}\n--rtol=2e-3 --atol=2e-3")


if __name__ == "__main__":
    main(*sys.argv[1:])
