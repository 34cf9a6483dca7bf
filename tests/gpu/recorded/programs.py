"""Ordinary GPU programs to record. Each argument names one, which prints a digest of its result."""

import hashlib
import os
import sys


def show(array):
    print(hashlib.sha256(array.tobytes()).hexdigest()[:16])


def show_tensor(tensor):
    show(tensor.detach().float().cpu().numpy())


def random(*shape, dtype="float32"):
    """Made on the host, so that it launches no kernel."""
    import torch

    generator = torch.Generator().manual_seed(sum(shape) + random.calls)
    random.calls += 1
    return torch.randn(shape, generator=generator).to(getattr(torch, dtype)).cuda()


random.calls = 0


def elementwise():
    show_tensor(random(1 << 21) + random(1 << 21))


def reduction():
    show_tensor(random(4096, 1024).sum(dim=1))


def softmax():
    show_tensor(random(4096, 1024).softmax(dim=1))


def matmul():
    show_tensor(
        random(4096, 4096, dtype="bfloat16") @ random(4096, 4096, dtype="bfloat16")
    )


def matmul_twice():
    import torch

    a, b, c = (random(4096, 4096, dtype="bfloat16") for _ in range(3))
    for _ in range(2):
        torch.matmul(a, b, out=c)
    show_tensor(c)


def attention():
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.nn.functional import scaled_dot_product_attention

    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        show_tensor(
            scaled_dot_product_attention(
                *(random(4, 16, 1024, 64, dtype="bfloat16") for _ in range(3))
            )
        )


def convolution():
    from torch.nn.functional import conv2d

    show_tensor(
        conv2d(
            random(8, 64, 56, 56, dtype="float16"),
            random(64, 64, 3, 3, dtype="float16"),
        )
    )


def fft():
    import torch

    show_tensor(torch.view_as_real(torch.fft.rfft(random(256, 1000))))


def inductor():
    import torch

    # Without trials, every launch is of one build.
    options = {"triton.autotune_pointwise": False}
    fused = torch.compile(lambda x, y: (x * y).sin() + x, options=options)
    show_tensor(fused(random(1 << 22), random(1 << 22)))


def training():
    import torch

    torch.manual_seed(0)
    model = torch.nn.TransformerEncoderLayer(256, 4, batch_first=True).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(2):
        optimizer.zero_grad()
        model(random(8, 64, 256)).square().mean().backward()
        optimizer.step()
    show_tensor(model.linear2.bias)


def torch_graph():
    import torch

    x, graph = random(1 << 20), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        x.mul_(1.5)
        x.sin_()
        x.add_(1)
    for _ in range(3):
        graph.replay()
    show_tensor(x)


def worker():
    import multiprocessing

    process = multiprocessing.get_context("spawn").Process(target=cupy_kernel)
    process.start()
    process.join()


def tma_matmul():
    import torch
    import triton
    import triton.language as tl
    from triton.tools.tensor_descriptor import TensorDescriptor

    @triton.jit
    def tma_product(a, b, c, K: tl.constexpr):
        row, column = tl.program_id(0) * 128, tl.program_id(1) * 128
        total = tl.zeros((128, 128), tl.float32)
        for k in range(0, K, 64):
            total = tl.dot(a.load([row, k]), b.load([k, column]), total)
        c.store([row, column], total.to(tl.float16))

    a, b, c = (random(2048, 2048, dtype="float16") for _ in range(3))
    tiles = zip((a, b, c), ([128, 64], [64, 128], [128, 128]), strict=True)
    tma_product[16, 16](*(TensorDescriptor.from_tensor(*tile) for tile in tiles), 2048)
    torch.cuda.synchronize()
    show_tensor(c)


def cupy_kernel():
    import cupy
    import numpy

    x = cupy.asarray(numpy.arange(1 << 22, dtype="float32"))
    show(
        cupy.ElementwiseKernel(
            "float32 x", "float32 y", "y = sqrtf(x) + 1", "root_plus_one"
        )(x).get()
    )


def numba_kernel():
    import numpy

    # numba-cuda still refers to this name, which NumPy 2.5 lacks.
    numpy.row_stack = numpy.vstack
    from numba import cuda

    @cuda.jit
    def triple(x):
        x[cuda.grid(1)] *= 3

    x = cuda.to_device(numpy.arange(1 << 20, dtype="float32"))
    triple[4096, 256](x)
    show(x.copy_to_host())


def jax_kernel():
    import jax
    import numpy

    x = jax.device_put(numpy.arange(1 << 22, dtype="float32"))
    show(numpy.asarray(jax.jit(lambda x: jax.numpy.tanh(x / 1e6) * 3)(x)))


def jax_graph():
    """XLA puts a run of kernels into a graph, and changes its nodes from call to call."""
    # The autotuner chooses among orders of summing by their times, so the bits could differ from run to run.
    os.environ["XLA_FLAGS"] = "--xla_gpu_autotune_level=0"
    import jax
    import numpy

    @jax.jit
    def layers(x):
        for _ in range(6):
            x = jax.nn.softmax(x * 9).T + x
        return x

    results = [
        jax.device_put(numpy.linspace(0, 1, 1 << 18, dtype="float32").reshape(512, 512))
    ]
    for _ in range(4):
        results.append(layers(results[-1]))
    show(numpy.asarray(results[-1]))


if __name__ == "__main__":
    for name in sys.argv[1:]:
        globals()[name]()
