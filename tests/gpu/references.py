"""Writes inputs and NumPy's answers into the current folder.

With `triton`, also compiles a softmax into ./cache. With `inductor`, has PyTorch compile 2x + 1 into ./cache.
With `descriptors`, compiles two matrix products that use tensor descriptors into ./cache.
"""

import os
import sys

import numpy as np

random = np.random.default_rng(1)
a, b = random.standard_normal((2, 384, 384), dtype=np.float32)
np.save("a.npy", a)
np.save("b.npy", np.asfortranarray(b))
np.save("product.npy", a.astype(np.float64) @ b)
exponentials = np.exp(a.astype(np.float64))
np.save("softmax.npy", exponentials / exponentials.sum(axis=1, keepdims=True))

box = a[3:19, 8:40]
np.save("box.npy", box.ravel())
np.save("stepped.npy", box[::2].ravel())
# A swizzle of 128 bytes XORs the place of each 16 bytes in a row with the row's number.
rows, pieces = np.ogrid[:16, :8]
np.save("swizzled.npy", box.reshape(16, 8, 4)[rows, pieces ^ rows % 8].ravel())
padded = np.pad(box[:9, :20], ((0, 7), (0, 12)), constant_values=np.nan)
np.save("padded.npy", padded.ravel())

if sys.argv[1:] in (["triton"], ["descriptors"]):
    os.environ["TRITON_CACHE_DIR"] = "cache"
    import torch
    import triton
    import triton.language as tl

if sys.argv[1:] == ["descriptors"]:
    from triton.tools.tensor_descriptor import TensorDescriptor

    @triton.jit
    def on_host(a, b, c, n):
        row, column = tl.program_id(0) * 64, tl.program_id(1) * 64
        total = tl.zeros((64, 64), tl.float32)
        for k in range(0, n, 64):
            total = tl.dot(a.load([row, k]), b.load([k, column]), total)
        c.store([row, column], total)

    @triton.jit
    def on_device(a, b, c, n):
        on_host(
            tl.make_tensor_descriptor(a, [n, n], [n, 1], [64, 64]),
            tl.make_tensor_descriptor(b, [n, n], [n, 1], [64, 64]),
            tl.make_tensor_descriptor(c, [n, n], [n, 1], [64, 64]),
            n,
        )

    a16, b16 = a.astype(np.float16), b.astype(np.float16)
    np.save("a16.npy", a16)
    np.save("b16.npy", b16)
    np.save("product16.npy", a16.astype(np.float64) @ b16)
    tensors = [torch.from_numpy(each).cuda() for each in (a16, b16, a)]
    descriptors = [TensorDescriptor.from_tensor(each, [64, 64]) for each in tensors]
    on_host.warmup(*descriptors, 384, grid=(6, 6))
    on_device.warmup(*tensors, 384, grid=(6, 6))

if sys.argv[1:] == ["triton"]:

    @triton.jit
    def softmax(out, x, columns, BLOCK: tl.constexpr):
        offsets = tl.program_id(0) * columns + tl.arange(0, BLOCK)
        inside = tl.arange(0, BLOCK) < columns
        row = tl.load(x + offsets, mask=inside, other=-float("inf"))
        powers = tl.exp(row - tl.max(row, axis=0))
        tl.store(out + offsets, powers / tl.sum(powers, axis=0), mask=inside)

    x = torch.from_numpy(a).cuda()
    softmax[(384,)](torch.empty_like(x), x, 384, BLOCK=512, num_warps=8)

if sys.argv[1:] == ["inductor"]:
    os.environ.pop("TRITON_CACHE_DIR", None)
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.path.abspath("cache")
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    import torch

    torch.compile(lambda x: 2 * x + 1)(torch.ones(4, device="cuda"))
