#!/usr/bin/env python3
"""Measures the emulator against native code, whole process against whole process.

Usage: benches/emulator.py [OFFLOAD]     (default: target/release/offload; CLANG: default clang-22)

Each figure is the best of several runs, taken in turn so that a busy spell hits both sides. The
exit code is 1 if a ratio misses its target. It needs GNU time.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

HERE = Path(__file__).resolve().parent
CLANG = os.environ.get("CLANG", "clang-22")
RUNS = 7
THREADS = 4096
STEPS = 40_000
VECTOR_OPERATIONS_PER_STEP = 9
# The most that one thread of the emulator may take, in native times.
LIMITS = {"gfx90a": 3.0, "gfx1100": 5.0}


def seconds(command: list[str], output: Path) -> float:
    with output.open("wb") as file:
        start = time.perf_counter()
        subprocess.run(command, stdout=file, check=True)
        return time.perf_counter() - start


def best(folder: Path, *commands: list[str]) -> list[float]:
    rounds = [
        [
            seconds(command, folder / f"stdout{index}")
            for index, command in enumerate(commands)
        ]
        for _ in range(RUNS)
    ]
    return [min(times) for times in zip(*rounds, strict=True)]


def peak_mebibytes(command: list[str]) -> float:
    """Through GNU time, because a direct child's peak would start at this interpreter's size."""
    result = subprocess.run(
        ["time", "--format=%M", *command], capture_output=True, check=True
    )
    return int(result.stderr.split()[-1]) / 1024


def compile_for(arch: str, name: str, folder: Path) -> str:
    image = str(folder / f"{name}-{arch}.hsaco")
    flags = [
        "--target=amdgcn-amd-amdhsa",
        f"-mcpu={arch}",
        "-nogpulib",
        "-ffreestanding",
        "-O2",
    ]
    subprocess.run(
        [CLANG, *flags, HERE / f"emulator/{name}.c", "-o", image], check=True
    )
    return image


def measure(
    offload: str, arch: str, native: str, folder: Path
) -> list[tuple[str, str, bool]]:
    """Each ratio's name, its description, and whether it meets its target."""
    loop, reduce = (compile_for(arch, name, folder) for name in ("loop", "reduce"))
    saved = folder / "out.bin"

    def run(image: str, groups: int, block: int, jobs: int, *rest: str) -> list[str]:
        geometry = [f"--grid={groups}", f"--block={block}", f"--jobs={jobs}"]
        return [offload, "run", image, "--device=emu", *geometry, *rest]

    def looping(jobs: int) -> list[str]:
        arguments = [
            f"out:{THREADS}xu32",
            "256xu32=iota",
            f"u32={STEPS}",
            f"--save=out={saved}",
        ]
        return run(loop, THREADS // 64, 64, jobs, *arguments)

    def reducing(groups: int, rounds: int, *flags: str) -> list[str]:
        return run(
            reduce,
            groups,
            256,
            1,
            "100000xu32=0",
            "256xu32=iota",
            f"u32={rounds}",
            *flags,
        )

    host, one, two = best(
        folder, [native, str(THREADS), str(STEPS)], looping(1), looping(2)
    )
    if saved.read_bytes() != (folder / "stdout0").read_bytes():
        sys.exit(f"{arch}: the emulator's result differs from the native one")
    plain, checked = best(folder, reducing(256, 200), reducing(256, 200, "--check"))
    small, large = (peak_mebibytes(reducing(groups, 1)) for groups in (10_000, 100_000))

    def row(
        name: str, a: float, b: float, unit: str, meets: Callable[[float], bool]
    ) -> tuple[str, str, bool]:
        return f"{arch} {name}", f"{a:.3f} / {b:.3f} {unit} = {a / b:.2f}", meets(a / b)

    rate = THREADS * STEPS * VECTOR_OPERATIONS_PER_STEP / one / 1e6
    return [
        row(
            "one thread / native",
            one,
            host,
            "s",
            lambda r: r <= LIMITS[arch],
        ),
        (f"{arch} one thread", f"{rate:.0f} million lane-instructions a second", True),
        row("one thread / two", one, two, "s", lambda r: r >= 1.7),
        row("--check / plain", checked, plain, "s", lambda r: r <= 4),
        row(
            "ten times the grid",
            large,
            small,
            "MiB",
            lambda r: r <= 1.1,
        ),
    ]


def main() -> int:
    offload = (
        sys.argv[1]
        if len(sys.argv) > 1
        else str(HERE.parent / "target/release/offload")
    )
    missed = False
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        native = str(folder / "loop")
        scalar = ["-O2", "-mfma", "-fno-vectorize", "-fno-slp-vectorize"]
        subprocess.run(
            [CLANG, *scalar, HERE / "emulator/loop.c", "-o", native], check=True
        )
        for arch in LIMITS:
            for label, text, meets in measure(offload, arch, native, folder):
                print(f"{label:30} {text}{'' if meets else '  MISSED'}", flush=True)
                missed |= not meets
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
