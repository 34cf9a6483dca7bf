"""Small functions for jax.jit, whose kernels are recorded on a GPU and replayed in the emulator.

usage: xla_models.py NAME
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

random = np.random.default_rng(1)


def normal(*shape, dtype=np.float32):
    return random.standard_normal(shape).astype(dtype)


def indices(below, *shape):
    return random.integers(below, size=shape, dtype=np.int32)


def layer_norm(x, w):
    return (
        (x - x.mean(-1, keepdims=True)) * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5) * w
    )


def pool(x):
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3), (1, 2, 2), "SAME")


def noise(seed):
    return jax.random.normal(jax.random.key(seed), (2000,))


MODELS = {
    "gelu": (lambda x, b: jax.nn.gelu(x + b), (normal(33, 200), normal(200))),
    "softmax": (jax.nn.softmax, (normal(24, 300),)),
    "layer_norm": (layer_norm, (normal(16, 384), normal(384))),
    "column_sum": (lambda x: x.sum(0), (normal(300, 70),)),
    "total": (lambda x: jnp.square(x).sum(), (normal(70000),)),
    "argmax": (lambda x: x.argmax(-1), (normal(20, 777),)),
    "transpose": (lambda x: jnp.exp(x).T, (normal(96, 130),)),
    "gather": (lambda table, i: table[i] * 2, (normal(50, 64), indices(50, 40))),
    "scatter": (
        lambda x, i, y: x.at[i].add(y),
        (normal(16, 32), indices(16, 100), normal(100, 32)),
    ),
    "sort": (lambda x: jnp.argsort(x, -1), (normal(4, 200),)),
    "cumsum": (lambda x: x.cumsum(-1), (normal(8, 100),)),
    "pool": (pool, (normal(4, 21, 21),)),
    "noise": (noise, (np.uint32(7),)),
    "bfloat": (lambda x: jax.nn.silu(x) * x, (normal(8, 512, dtype=jnp.bfloat16),)),
    "special": (
        lambda x: lax.erf(x) + lax.lgamma(jnp.abs(x) + 1) + jnp.sin(100 * x),
        (normal(1500),),
    ),
    "integers": (
        lambda a, b: (a // (b + 1), lax.population_count(a)),
        (indices(10**9, 2000), indices(99, 2000)),
    ),
    "pad": (
        lambda x, y: jnp.concatenate([jnp.pad(x, 2), y[::-1]]),
        (normal(20, 28), normal(10, 32)),
    ),
    "matmul": (
        lambda a, b: a.astype(jnp.bfloat16) @ b,
        (indices(9, 64, 128).astype(np.int8), normal(128, 64, dtype=jnp.bfloat16)),
    ),
    "complex": (
        lambda x, y: jnp.abs(jnp.exp(lax.complex(x, y)) + 1),
        (normal(900), normal(900)),
    ),
}

model, inputs = MODELS[sys.argv[1]]
jax.block_until_ready(jax.jit(model)(*inputs))
