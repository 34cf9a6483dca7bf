"""Small models for torch.compile, whose kernels are recorded on a GPU and replayed in the emulator.

usage: inductor_models.py PART PARTS   runs every PARTS-th model, from PART on
"""

import sys

import torch
import torch._inductor.config
import torch.nn.functional as F


def normal(*shape, dtype=torch.float32):
    return torch.randn(*shape).to("cuda", dtype)


def indices(below, *shape):
    return torch.randint(below, shape).cuda()


def rotary(x, angle):
    first, second = x.chunk(2, -1)
    return x * angle.cos() + torch.cat((-second, first), -1) * angle.sin()


def adam(weight, gradient, mean, variance):
    mean = 0.9 * mean + 0.1 * gradient
    variance = 0.99 * variance + 0.01 * gradient * gradient
    return weight - 0.1 * mean / (variance.sqrt() + 1e-8), mean, variance


def rms_norm(x, weight):
    return (x.float() * torch.rsqrt(x.float().pow(2).mean(-1, keepdim=True) + 1e-6)).to(
        x.dtype
    ) * weight


def quantise(x):
    scale = x.abs().amax(-1, keepdim=True) / 448
    return (x / scale).to(torch.float8_e4m3fn), scale


HALF, BFLOAT, DOUBLE = torch.float16, torch.bfloat16, torch.float64

# Each model is a function and a maker of its inputs.
MODELS = [
    (lambda x, b: F.gelu(x + b), lambda: (normal(33, 200), normal(200))),
    (lambda x: F.softmax(x, -1), lambda: (normal(24, 300),)),
    (
        lambda x, w, b: F.layer_norm(x, (384,), w, b),
        lambda: (normal(16, 384), normal(384), normal(384)),
    ),
    (rms_norm, lambda: (normal(16, 512, dtype=BFLOAT), normal(512, dtype=BFLOAT))),
    (F.cross_entropy, lambda: (normal(32, 100), indices(100, 32))),
    (lambda x: x.cumsum(-1), lambda: (normal(8, 500),)),
    (lambda x: (x.argmax(-1), x.amin(-1)), lambda: (normal(20, 777),)),
    (
        lambda i, table: F.embedding(i, table) * 2,
        lambda: (indices(50, 40), normal(50, 64)),
    ),
    (rotary, lambda: (normal(4, 16, 64, dtype=HALF), normal(16, 64, dtype=HALF))),
    (adam, lambda: (normal(3000), normal(3000), normal(3000), normal(3000).abs())),
    (lambda x: F.max_pool2d(x.relu(), 3, 2), lambda: (normal(2, 4, 21, 21),)),
    (
        lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"),
        lambda: (normal(1, 3, 14, 14),),
    ),
    (lambda x: torch.var_mean(x, 0), lambda: (normal(200, 48),)),
    (lambda x, y: x.t().contiguous() + y, lambda: (normal(70, 90), normal(90, 70))),
    (lambda x: F.dropout(x, 0.3), lambda: (normal(4000),)),
    (lambda x: x.sort(-1), lambda: (normal(8, 64),)),
    (
        lambda x, i, y: x.index_add(0, i, y),
        lambda: (normal(16, 32), indices(16, 100), normal(100, 32)),
    ),
    (lambda x: x.exp().log1p() * x.tanh(), lambda: (normal(1500, dtype=DOUBLE),)),
    (quantise, lambda: (normal(16, 256),)),
    (
        lambda a, b: (a // (b + 1), a % 7, a ^ (b << 3)),
        lambda: (indices(10**12, 2000), indices(1000, 2000)),
    ),
    (lambda x: x.square().sum(), lambda: (normal(70000),)),
    (
        lambda g, u: F.silu(g) * u,
        lambda: (normal(8, 512, dtype=BFLOAT), normal(8, 512, dtype=BFLOAT)),
    ),
    (lambda x: F.group_norm(x, 2).sigmoid(), lambda: (normal(2, 8, 24, 24),)),
    (lambda x: x.logsumexp(-1), lambda: (normal(3, 6000),)),
]


def main():
    part, parts = map(int, sys.argv[1:])
    torch.manual_seed(part)
    # Tuning would launch each kernel many times. A few reductions are tuned all the same.
    torch._inductor.config.deterministic = True
    torch._inductor.config.triton.autotune_pointwise = False
    # Every tensor is kept, so that no later kernel overwrites an earlier one's result.
    cases = [(model, inputs()) for model, inputs in MODELS[part::parts]]
    results = [torch.compile(model, dynamic=False)(*inputs) for model, inputs in cases]
    torch.cuda.synchronize()
    print(len(results), "models ran")


main()
