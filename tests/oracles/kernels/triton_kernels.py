"""Compiles Triton kernels with no GPU, and works out their results with NumPy.

usage: triton_kernels.py PROCESSOR WAVE_SIZE FOLDER

Prints the arguments of one `offload run` for each kernel.
"""

import sys
from pathlib import Path

import microfloats
import numpy as np
import triton
import triton.language as tl
import triton_pipelines
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


@triton.jit
def vector_add(out, x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < n
    tl.store(out + at, tl.load(x + at, inside) + tl.load(y + at, inside), inside)


@triton.jit
def softmax(out, x, n, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    at = tl.program_id(0) * n + column
    row = tl.load(x + at, column < n, other=-float("inf"))
    weights = tl.exp(row - tl.max(row, axis=0))
    tl.store(out + at, weights / tl.sum(weights, axis=0), column < n)


@triton.jit
def layer_norm(out, x, weight, bias, n, epsilon, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    inside = column < n
    at = tl.program_id(0) * n + column
    row = tl.load(x + at, inside, other=0).to(tl.float32)
    centred = tl.where(inside, row - tl.sum(row, axis=0) / n, 0)
    scaled = centred / tl.sqrt(tl.sum(centred * centred, axis=0) / n + epsilon)
    result = scaled * tl.load(weight + column, inside) + tl.load(bias + column, inside)
    tl.store(out + at, result, inside)


@triton.jit
def matmul(
    out, a, b, m, n, k, TILE: tl.constexpr, STEP: tl.constexpr, SUM: tl.constexpr
):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), SUM)
    for start in range(0, k, STEP):
        inner = start + tl.arange(0, STEP)
        across, down = inner[None, :], inner[:, None]
        left = tl.load(a + rows * k + across, (rows < m) & (across < k), other=0)
        right = tl.load(b + down * n + columns, (down < k) & (columns < n), other=0)
        total = tl.dot(left, right, total, out_dtype=SUM)
    tl.store(out + rows * n + columns, total, (rows < m) & (columns < n))


@triton.jit
def fp8_matmul(out, a, b, FP8: tl.constexpr, SIZE: tl.constexpr, DEPTH: tl.constexpr):
    """Narrows its factors itself, so that the conversions run too."""
    outer, inner = tl.arange(0, SIZE), tl.arange(0, DEPTH)
    left = tl.load(a + outer[:, None] * DEPTH + inner[None, :]).to(FP8)
    right = tl.load(b + inner[:, None] * SIZE + outer[None, :]).to(FP8)
    tl.store(out + outer[:, None] * SIZE + outer[None, :], tl.dot(left, right))


@triton.jit
def tile(pointer, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    return pointer + tl.arange(0, ROWS)[:, None] * COLUMNS + tl.arange(0, COLUMNS)


@triton.jit
def scaled_matmul(
    out,
    a,
    a_scale,
    b,
    b_scale,
    A: tl.constexpr,
    B: tl.constexpr,
    SIZE: tl.constexpr,
    DEPTH: tl.constexpr,
    ALONG_DEPTH: tl.constexpr,
):
    """Two 4-bit elements share a byte: neighbours along B's depth, or else along its rows."""
    left = tl.load(tile(a, SIZE, DEPTH // 2 if A == "e2m1" else DEPTH))
    if B != "e2m1":
        right = tl.load(tile(b, DEPTH, SIZE))
    elif ALONG_DEPTH:
        right = tl.load(tile(b, DEPTH // 2, SIZE))
    else:
        right = tl.load(tile(b, DEPTH, SIZE // 2))
    a_scales = tl.load(tile(a_scale, SIZE, DEPTH // 32))
    b_scales = tl.load(tile(b_scale, SIZE, DEPTH // 32))
    total = tl.dot_scaled(left, a_scales, A, right, b_scales, B, rhs_k_pack=ALONG_DEPTH)
    tl.store(tile(out, SIZE, SIZE), total)


@triton.jit
def attention(out, q, k, v, LENGTH: tl.constexpr, WIDTH: tl.constexpr):
    at = tl.arange(0, LENGTH)[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :]
    scores = tl.dot(tl.load(q + at), tl.trans(tl.load(k + at))) * 0.25
    weights = tl.exp(scores - tl.max(scores, axis=1)[:, None])
    weights /= tl.sum(weights, axis=1)[:, None]
    tl.store(out + at, tl.dot(weights.to(tl.float16), tl.load(v + at)))


@triton.jit
def rank(out, x, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    values = tl.load(x + at)
    tl.atomic_add(out + at, tl.cumsum(values, 0) + tl.argmax(values, 0))


@triton.jit
def split_sum(out, x, lock, BLOCK: tl.constexpr):
    """Programs add their parts to one output under a lock, as a split-K product does."""
    at = tl.arange(0, BLOCK)
    part = tl.load(x + tl.program_id(0) * BLOCK + at)
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    turn = tl.load(lock + 1)
    if turn > 0:
        part += tl.load(out + at)
    tl.store(out + at, part)
    tl.debug_barrier()
    tl.store(lock + 1, turn + 1)
    tl.atomic_xchg(lock, 0)


TYPES = {
    "float16": "fp16",
    "float32": "fp32",
    "int8": "i8",
    "uint8": "u8",
    "int32": "i32",
}


def emit(name, kernel, grid, expected, arguments, tolerance="", **constants):
    """Compiles `kernel`, whose first parameter is the output, and prints its launch.

    The constants in small letters are the compiler's options. `tiles` has the tile of each array that goes
    as a tensor descriptor.
    """
    tiles = constants.pop("tiles", {})
    options = {key: constants.pop(key) for key in list(constants) if key.islower()}
    if target.backend == "cuda":
        # So that the drivers of CUDA 12.8 and later can run it too.
        options["ptx_version"] = 87
    signature, attributes, words = {}, {}, []
    for index, value in enumerate([np.zeros_like(expected), *arguments]):
        parameter = kernel.arg_names[index]
        if parameter in tiles:
            signature[parameter] = (
                f"tensordesc<{TYPES[value.dtype.name]}{tiles[parameter]}>"
            )
            np.save(folder / f"{name}-{parameter}.npy", value)
            words.append(f"{parameter}:@{folder}/{name}-{parameter}.npy")
        elif isinstance(value, np.ndarray):
            signature[parameter] = "*" + TYPES[value.dtype.name]
            # What Triton's launcher would say of a small, aligned tensor. It leads to wide loads
            # and to buffer instructions that rely on the hardware's range check.
            attributes[(index,)] = [["tt.divisibility", 16], ["tt.pointer_range", 32]]
            np.save(folder / f"{name}-{parameter}.npy", value)
            words.append(f"{parameter}:@{folder}/{name}-{parameter}.npy")
        elif isinstance(value, int):
            signature[parameter] = "i32"
            attributes[(index,)] = [["tt.divisibility", 16]] if value % 16 == 0 else []
            words.append(f"i32={value}")
        else:
            signature[parameter] = "fp32"
            words.append(f"f32={value}")
    signature |= dict.fromkeys(constants, "constexpr")
    compiled = triton.compile(
        ASTSource(kernel, signature, constants, attributes), target, options
    )
    # The image is run where Triton left it, beside the file that gives its launch settings.
    suffix = ".ptx" if target.backend == "cuda" else ".hsaco"
    image = compiled.metadata_group[kernel.__name__ + suffix]
    np.save(folder / f"{name}-expected.npy", expected)
    print(
        image,
        "--grid",
        grid,
        *words,
        f"--expect out=@{folder}/{name}-expected.npy {tolerance}".strip(),
    )


def normal(*shape, dtype=np.float32):
    return random.standard_normal(shape).astype(dtype)


def softmax_of(rows):
    weights = np.exp(rows - rows.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def emit_fp8(processor):
    kind, bias = (tl.float8e4b8, 8) if processor == "gfx942" else (tl.float8e4nv, 7)
    values = microfloats.values("e4m3") * 2.0 ** (7 - bias)
    a, b = normal(64, 128), normal(128, 64)
    left, right = (values[microfloats.nearest(values, factor)] for factor in (a, b))
    expected = (left @ right).astype(np.float32)
    sizes = {"SIZE": 64, "DEPTH": 128}
    # Hopper keeps only 13 bits of these sums.
    tolerance = "--atol 2e-2" if processor == 90 else "--atol 1e-4"
    emit("fp8", fp8_matmul, "1", expected, [a, b], tolerance, FP8=kind, **sizes)


def emit_scaled(a_format, b_format, size, along_depth=True):
    depth = 256
    (a, a_scale, left), (b, b_scale, right) = (
        microfloats.random_blocks(random, kind, size, depth)
        for kind in (a_format, b_format)
    )
    if a_format == "e2m1":
        a = microfloats.paired(a)
    if b_format == "e2m1":
        b = microfloats.paired(b) if along_depth else microfloats.paired(b.T).T
    emit(
        f"scaled-{a_format}-{b_format}-{size}",
        scaled_matmul,
        "1",
        (left @ right.T).astype(np.float32),
        [a, a_scale, b.T.copy(), b_scale],
        "--atol 1e-2",
        A=a_format,
        B=b_format,
        SIZE=size,
        DEPTH=depth,
        ALONG_DEPTH=along_depth,
    )


def emit_all():
    x, y = normal(3000), normal(3000)
    emit("add", vector_add, "3", x + y, [x, y, 3000], BLOCK=1024)

    x = normal(9, 781) * 3
    expected = softmax_of(x.astype(np.float64)).astype(np.float32)
    emit("softmax", softmax, "9", expected, [x, 781], "--rtol 1e-5", BLOCK=1024)

    x, weight, bias = normal(7, 1008, dtype=np.float16), normal(1008), normal(1008)
    wide = x.astype(np.float64)
    scaled = (wide - wide.mean(1, keepdims=True)) / np.sqrt(
        wide.var(1, keepdims=True) + 1e-5
    )
    expected = (scaled * weight + bias).astype(np.float32)
    arguments = [x, weight, bias, 1008, 1e-5]
    emit("norm", layer_norm, "7", expected, arguments, "--atol 1e-5", BLOCK=1024)

    a, b = normal(100, 80, dtype=np.float16), normal(80, 112, dtype=np.float16)
    expected = (a.astype(np.float64) @ b).astype(np.float16)
    arguments, tolerance = [a, b, 100, 112, 80], "--rtol 1e-3 --atol 1e-4"
    emit(
        "f16",
        matmul,
        "2,2",
        expected,
        arguments,
        tolerance,
        TILE=64,
        STEP=32,
        SUM=tl.float32,
    )

    a, b = (
        random.integers(-128, 128, shape, np.int8) for shape in [(32, 64), (64, 32)]
    )
    expected = a.astype(np.int32) @ b
    emit(
        "i8", matmul, "1", expected, [a, b, 32, 32, 64], TILE=32, STEP=32, SUM=tl.int32
    )

    q, k, v = (normal(32, 16, dtype=np.float16) for _ in range(3))
    expected = (softmax_of(q.astype(np.float64) @ k.T * 0.25) @ v).astype(np.float32)
    emit(
        "attention",
        attention,
        "1",
        expected,
        [q, k, v],
        "--atol 2e-3",
        LENGTH=32,
        WIDTH=16,
    )

    x = random.permutation(512).astype(np.int32)
    emit(
        "rank",
        rank,
        "3",
        (3 * (x.cumsum() + x.argmax())).astype(np.int32),
        [x],
        BLOCK=512,
    )

    x, lock = random.integers(0, 100, (6, 512), np.int32), np.zeros(2, np.int32)
    emit("split", split_sum, "6", x.sum(0, np.int32), [x, lock], BLOCK=512)


def emit_pipelines():
    """Loops that NVIDIA's back end turns into pipelines of asynchronous copies."""
    m, n, k = 144, 112, 272
    a, b = normal(m, k, dtype=np.float16), normal(k, n, dtype=np.float16)
    product = a.astype(np.float64) @ b
    arguments, tolerance = [a, b, m, n, k], "--rtol 1e-3 --atol 1e-3"
    sizes = {"TILE": 128, "STEP": 64}
    expected, tiled = product.astype(np.float16), triton_pipelines.tiled_matmul
    wide = {"SUM": tl.float32, "num_warps": 8}
    emit("deep", matmul, "2", expected, arguments, tolerance, **sizes, **wide)
    emit(
        "tf32",
        matmul,
        "3,2",
        product.astype(np.float32),
        [a.astype(np.float32), b.astype(np.float32), m, n, k],
        "--atol 1e-4",
        TILE=64,
        STEP=32,
        SUM=tl.float32,
    )

    q, key, v = (normal(128, 64, dtype=np.float16) for _ in range(3))
    scores = q.astype(np.float64) @ key.T * 0.125
    attended = (softmax_of(np.where(np.tri(128), scores, -np.inf)) @ v).astype(
        np.float16
    )
    flash = [attended, [q, key, v, 128], "--atol 2e-3"]
    emit("flash", triton_pipelines.flash, "2", *flash, TILE=64, STEP=32, WIDTH=64)
    if target.arch < 90:
        return

    pair = {"SUM": tl.float32, "num_ctas": 2}
    emit("cluster", matmul, "4", expected, arguments, tolerance, **sizes, **pair)
    tiles = {"out": [128, 128], "a": [128, 64], "b": [64, 128]}
    emit("tma", tiled, "2", expected, [a, b, k], tolerance, **sizes, tiles=tiles)
    sums = [product.astype(np.float32), arguments, "--atol 1e-4"]
    for name, grid, roles in [("split", "2,1,2", False), ("roles", "2", True)]:
        kernel = triton_pipelines.own_maps_matmul
        emit(f"tma-{name}", kernel, grid, *sums, **sizes, ROLES=roles)
    tiled = triton_pipelines.tiled_flash
    flash[0] = (softmax_of(scores) @ v).astype(np.float16)
    emit("flash-roles", tiled, "1", *flash, TILE=128, STEP=32, WIDTH=64)


if __name__ == "__main__":
    if sys.argv[1].startswith("sm_"):
        target = GPUTarget("cuda", int(sys.argv[1][3:5]), int(sys.argv[2]))
    else:
        target = GPUTarget("hip", sys.argv[1], int(sys.argv[2]))
    folder = Path(sys.argv[3])
    folder.mkdir(exist_ok=True)
    random = np.random.default_rng(0)
    emit_all()
    if target.backend == "cuda":
        emit_pipelines()
    if target.arch in (90, "gfx942", "gfx950", "gfx1170", "gfx1201"):
        emit_fp8(target.arch)
    if target.arch == "gfx950":
        emit_scaled("e4m3", "e5m2", 64)
        emit_scaled("e2m1", "e4m3", 16)
        emit_scaled("e5m2", "e2m1", 32)
        emit_scaled("e2m1", "e2m1", 64, along_depth=False)
