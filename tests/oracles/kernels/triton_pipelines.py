"""Triton kernels whose loops become pipelines on NVIDIA. triton_kernels.py compiles them."""

import triton
import triton.language as tl


@triton.jit
def tiled_matmul(out, a, b, k, TILE: tl.constexpr, STEP: tl.constexpr):
    """All three are tensor descriptors."""
    row, column = tl.program_id(0) * TILE, tl.program_id(1) * TILE
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, STEP):
        total = tl.dot(a.load([row, start]), b.load([start, column]), total)
    out.store([row, column], total.to(tl.float16))


@triton.jit
def own_maps_matmul(
    out, a, b, m, n, k, TILE: tl.constexpr, STEP: tl.constexpr, ROLES: tl.constexpr
):
    """Makes its own tensor maps.

    With `ROLES`, some warps copy and the others multiply. Without, programs share out the depth, and add their
    parts to the result with a reducing copy.
    """
    left = tl.make_tensor_descriptor(a, [m, k], [k, 1], [TILE, STEP])
    right = tl.make_tensor_descriptor(b, [k, n], [n, 1], [STEP, TILE])
    sums = tl.make_tensor_descriptor(out, [m, n], [n, 1], [TILE, TILE])
    row, column = tl.program_id(0) * TILE, tl.program_id(1) * TILE
    first, step = tl.program_id(2) * STEP, tl.num_programs(2) * STEP
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in tl.range(first, k, step, warp_specialize=ROLES):
        total = tl.dot(left.load([row, start]), right.load([start, column]), total)
    if ROLES:
        sums.store([row, column], total)
    else:
        sums.atomic_add([row, column], total)


@triton.jit
def attend(queries, keys, values, is_visible, peak, mass, total):
    scores = tl.where(is_visible, tl.dot(queries, keys.T) * 0.125, -1e6)
    higher = tl.maximum(peak, tl.max(scores, axis=1))
    weights, decay = tl.exp(scores - higher[:, None]), tl.exp(peak - higher)
    total = tl.dot(weights.to(tl.float16), values, total * decay[:, None])
    return higher, mass * decay + tl.sum(weights, axis=1), total


@triton.jit
def flash(out, q, k, v, n, TILE: tl.constexpr, STEP: tl.constexpr, WIDTH: tl.constexpr):
    """Causal attention with a running softmax."""
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    across = tl.arange(0, WIDTH)[None, :]
    queries = tl.load(q + rows * WIDTH + across)
    peak, mass = tl.full((TILE,), -1e6, tl.float32), tl.zeros((TILE,), tl.float32)
    total = tl.zeros((TILE, WIDTH), tl.float32)
    for start in range(0, n, STEP):
        step = start + tl.arange(0, STEP)
        at = step[:, None] * WIDTH + across
        keys, values, is_visible = tl.load(k + at), tl.load(v + at), step <= rows
        peak, mass, total = attend(queries, keys, values, is_visible, peak, mass, total)
    tl.store(out + rows * WIDTH + across, total / mass[:, None])


@triton.jit
def tiled_flash(
    out, q, k, v, n, TILE: tl.constexpr, STEP: tl.constexpr, WIDTH: tl.constexpr
):
    """Attention through tensor maps, with warps that only copy.

    It has no mask, since Triton 3.9 gives both halves of a tile the same row numbers, on a GPU too.
    """
    q = tl.make_tensor_descriptor(q, [n, WIDTH], [WIDTH, 1], [TILE, WIDTH])
    k = tl.make_tensor_descriptor(k, [n, WIDTH], [WIDTH, 1], [STEP, WIDTH])
    v = tl.make_tensor_descriptor(v, [n, WIDTH], [WIDTH, 1], [STEP, WIDTH])
    out = tl.make_tensor_descriptor(out, [n, WIDTH], [WIDTH, 1], [TILE, WIDTH])
    first = tl.program_id(0) * TILE
    queries = q.load([first, 0])
    peak, mass = tl.full((TILE,), -1e6, tl.float32), tl.zeros((TILE,), tl.float32)
    total = tl.zeros((TILE, WIDTH), tl.float32)
    for start in tl.range(0, n, STEP, warp_specialize=True):
        keys, values = k.load([start, 0]), v.load([start, 0])
        peak, mass, total = attend(queries, keys, values, True, peak, mass, total)
    out.store([first, 0], (total / mass[:, None]).to(tl.float16))
