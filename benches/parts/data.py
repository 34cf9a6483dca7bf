"""Fills, loads and comparisons, against NumPy.

offload's time is that of a whole `offload run` on the emulator: it starts, makes the buffer, launches a kernel that
does next to nothing, and reads the buffer back to count the changes. NumPy's is that of one expression in this process.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from measure import (
    Cost,
    Settings,
    Unavailable,
    cost,
    output,
    peak_mebibytes,
    summarised,
    verdict,
)

from parts.emulator import AMD, CLANG, DEVICE, KERNELS


@dataclass
class Row:
    name: str
    words: str
    numpy: Callable[[], object]
    # The most that offload may take, in NumPy's times.
    limit: float = 1
    # Arguments of a run whose time is subtracted.
    less: str | None = None


def rows(folder: Path, size: int) -> Iterator[Row]:
    import numpy as np

    narrow, safetensors = map(import_module, ("ml_dtypes", "safetensors.numpy"))
    random, n = np.random.default_rng(0), size // 4
    types = {
        "f32": np.float32,
        "f16": np.float16,
        "bf16": narrow.bfloat16,
        "f8e4m3": narrow.float8_e4m3fn,
    }
    makers = {
        "iota": np.arange,
        "uniform": random.random,
        "normal": random.standard_normal,
    }

    def make(fill: str, element: str, count: int) -> object:
        maker: Callable[..., np.ndarray] = makers[fill]  # type: ignore[assignment]
        return maker(count, dtype=np.float32).astype(types[element], copy=False)

    yield Row("fill with 0", f"{n}xf32=0 u32=0", lambda: np.full(n, 0, np.float32), 2)
    yield Row(
        "fill with poison", f"{n}xf32 u32=0", lambda: np.full(n, np.nan, np.float32), 2
    )
    for fill in makers:
        for element in ("f32", "bf16") if fill == "iota" else types:
            count = size // np.dtype(types[element]).itemsize
            yield Row(
                f"{fill} {element}",
                f"{count}x{element}={fill} u32=0",
                partial(make, fill, element, count),
            )

    # Each file is written just before its row, and replaces the one before.
    x = random.random(n, np.float32)
    npy, npz, tensors, wanted = (
        folder / name for name in ("x.npy", "x.npz", "x.safetensors", "wanted.npy")
    )
    np.save(npy, x)
    yield Row("load .npy", f"@{npy} u32=0", lambda: np.load(npy), 2)
    safetensors.save_file({"x": x}, tensors)
    yield Row(
        "load .safetensors",
        f"@{tensors} u32=0",
        lambda: safetensors.load_file(tensors),
        2,
    )
    np.savez(npz, x=x)
    yield Row("load .npz", f"@{npz} u32=0", lambda: np.load(npz)["x"], 2)
    np.savez_compressed(npz, x=np.arange(n, dtype=np.int32) % 1000)
    yield Row("load compressed .npz", f"@{npz} u32=0", lambda: np.load(npz)["x"])
    np.save(npy, x.astype(">f4"))
    yield Row("load big-endian", f"@{npy} u32=0", lambda: np.load(npy).astype("<f4"))
    for shape in ((8192, -1), (256, 512, -1)):
        np.save(npy, x.reshape(shape, order="F"))
        name = f"load Fortran order, {len(shape)} axes"
        yield Row(name, f"@{npy} u32=0", lambda: np.ascontiguousarray(np.load(npy)))

    # The kernel has to write all of a poisoned buffer, so this row is what --expect adds to the run.
    ones, written = np.ones(n, np.float32), f"x:{n}xf32 u32={n // 4}"
    np.save(wanted, ones)
    words = f"{written} --expect x=@{wanted}"
    yield Row(
        "exact check",
        words,
        lambda: np.array_equal(ones, np.load(wanted)),
        less=written,
    )
    for name, data, stored in (
        ("f32", x, np.float32),
        ("f32 against f64", x, np.float64),
        ("f16", np.tile(x, 2).astype(np.float16), np.float16),
    ):
        np.save(npy, data)
        data = data.copy()
        data.view(np.float32)[:4] = 1
        np.save(wanted, (data * 1.002).astype(stored))
        words = f"x:@{npy} u32=1 --expect x=@{wanted} --rtol 1e-2 --atol 1e-6"
        yield Row(
            f"tolerance {name}",
            words,
            lambda: np.allclose(np.load(npy), np.load(wanted), 1e-2, 1e-6),
        )


def cost_of(work: Callable[[], object]) -> Cost:
    wall, cpu = time.perf_counter(), time.process_time()
    # Held, so that freeing it is not timed.
    _result = work()
    return Cost(time.perf_counter() - wall, time.process_time() - cpu)


def data(settings: Settings) -> None:
    """Fills, loads and comparisons against NumPy's wall time, and the memory of --print."""
    if not all(map(find_spec, ("numpy", "ml_dtypes", "safetensors"))):
        raise Unavailable("it needs NumPy, ml_dtypes and safetensors")
    folder, scale = settings.folder("data"), 1024 / settings.mebibytes
    output(f"{CLANG} {DEVICE} {AMD}gfx90a {KERNELS}/data/ones.c -o ones.hsaco", folder)
    run = f"{settings.offload} run {folder}/ones.hsaco -d emu --grid 1 --block 64"
    print(f"{'seconds for each GiB':28}   wall    CPU  NumPy    CPU     ratio")
    for row in rows(folder, settings.mebibytes << 20):
        if not settings.wants(row.name):
            continue
        whole, rest, peer = [], [], []
        for _ in range(settings.runs):
            whole.append(cost(f"{run} {row.words}"))
            rest.append(cost(f"{run} {row.less}") if row.less else Cost(0, 0))
            peer.append(cost_of(row.numpy))
        ours, less, theirs = map(summarised, (whole, rest, peer))
        times = (ours.wall - less.wall, ours.cpu - less.cpu, theirs.wall, theirs.cpu)
        figures = "".join(f"{scale * each:7.2f}" for each in times)
        verdict(f"{row.name:28}{figures}", times[0] / theirs.wall, high=row.limit)
    if settings.wants("print"):
        for quads, flags in (("0", ""), ("0", " --json"), ("{N}", " --sweep N=0,1")):
            words = f"{run} x:4096x4096xf32=uniform u32={quads}{flags}"
            form = f"--print x{flags}"
            extra = peak_mebibytes(f"{words} --print x") - peak_mebibytes(words)
            verdict(f"MiB that {form} of 2^24 elements adds", extra, high=32)
