"""What `offload record` costs on an NVIDIA GPU, and whether a recording is timed as its program is.

It needs an sm_90 GPU, nvcc, ncu, PyTorch, Triton, CuPy and JAX.
"""

import csv
import json
import os
import re
import shlex
import shutil
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from measure import ROOT, Settings, Unavailable, output, verdict

from .cuda import side_by_side

SOURCES = ROOT / "tests/gpu/recorded"
PYTHON = f"{sys.executable} {SOURCES / 'programs.py'}"
# Each program's name, and a part of its kernel's symbol.
IN_PYTHON = {
    "elementwise": "CUDAFunctor_add",
    "reduction": "reduce_kernel",
    "softmax": "softmax_warp",
    "matmul": "nvjet",
    "attention": "flash_fwd",
    "inductor": "triton_poi",
    "tma_matmul": "tma_product",
    "cupy_kernel": "root_plus_one",
    "jax_kernel": "fusion",
}
IN_CUDA = {"scale": "scale", "sort": "Onesweep", "graph": "mix"}
REPEATS = 5
# One run of the launches varies by 6%, and the target is 5%.
WAITING_ROUNDS = 50


def take(offload: Path, folder: Path) -> None:
    """Records each program that has no recording yet."""

    def one(name: str, kernel: str) -> None:
        program = PYTHON if name in IN_PYTHON else folder / "programs"
        if not (folder / name).exists():
            output(f"{offload} record -k {kernel} -o {folder / name} {program} {name}")

    kernels = IN_PYTHON | IN_CUDA
    with ThreadPoolExecutor(len(kernels)) as pool:
        list(pool.map(one, kernels, kernels.values()))


def nsight_times(program: str, kernel: str) -> list[float]:
    """The microseconds of each matching launch in the program, from a cold cache."""
    flags = (
        "--clock-control none --metrics gpu__time_duration.sum --print-units base --csv"
    )
    names = f"--kernel-name-base mangled -k regex:{kernel}"
    lines = output(f"ncu {flags} {names} {program}").splitlines()
    rows = csv.DictReader(line for line in lines if line.startswith('"'))
    return [float(row["Metric Value"].replace(",", "")) / 1000 for row in rows]


def timing(offload: Path, folder: Path) -> None:
    take(offload, folder)
    print("program       bench(us)    ncu(us)  difference")
    for name, kernel in (IN_PYTHON | IN_CUDA).items():
        # Each program has a process of its own, as it had when it was recorded.
        if name in IN_PYTHON:
            runs = [f"{PYTHON} {' '.join([name] * REPEATS)}"]
        else:
            runs = [f"{folder}/programs {name}"] * REPEATS
        theirs = statistics.median(
            time for run in runs for time in nsight_times(run, kernel)
        )
        report = json.loads(output(f"{offload} bench {folder / name} --json"))
        ours = report["timing"]["median_us"]
        missed = "" if abs(ours - theirs) <= max(0.03 * theirs, 0.5) else "  MISSED"
        print(
            f"{name:12} {ours:10.2f} {theirs:10.2f} {ours - theirs:+11.2f} {ours / theirs - 1:+7.1%}{missed}"
        )


def waiting(offload: Path, folder: Path) -> None:
    """The program's own clock around 100,000 launches, which come before the wanted one."""

    def seconds(line: str) -> float:
        done = subprocess.run(
            shlex.split(line), capture_output=True, text=True, check=True
        )
        return float(re.findall(r"^([\d.]+) s$", done.stderr, re.MULTILINE)[0])

    program = f"{folder}/programs many"
    lines = [program, f"{offload} record -k scale -o {folder}/many {program}"]
    times: dict[str, list[float]] = {line: [] for line in lines}
    for turn in range(WAITING_ROUNDS):
        for line in reversed(lines) if turn % 2 else lines:
            times[line].append(seconds(line))
    alone, recorded = map(statistics.median, times.values())
    spread = statistics.stdev(times[program]) / alone
    fastest = min(times[lines[1]]) / min(times[program])
    print(f"the program alone varies by {spread:.1%} from run to run")
    print(f"the ratio of the fastest runs is {fastest:.3f}")
    verdict(
        f"100,000 launches, {1000 * alone:.0f} ms alone, under record",
        recorded / alone,
        high=1.05,
    )


def size(offload: Path, folder: Path) -> None:
    """The worst case, in which a kernel rewrites 1 GiB of random numbers, and the matmul."""
    for name, words in (
        ("random numbers", f"-k mix --nth 2 {folder}/programs large"),
        ("the matmul", f"-k nvjet {PYTHON} matmul"),
    ):
        line = f"{offload} record --json -o {folder}/sized {words}"
        recording = json.loads(output(line))["recording"]
        shutil.rmtree(folder / "sized")
        mebibytes = recording["memory_bytes"] / 2**20
        each = 1000 * recording["seconds"] / mebibytes
        verdict(f"recording {mebibytes:.0f} MiB of {name}, ms for each", each, high=1)


def replay(offload: Path, folder: Path) -> None:
    take(offload, folder)
    (cost,) = side_by_side([f"{offload} run {folder}/matmul"], REPEATS)
    verdict("replaying a bf16 matmul of 4096 cubed, seconds", cost.wall, high=0.5)


def record(settings: Settings) -> None:
    """On an NVIDIA GPU: take, timing, waiting, size and replay."""
    if not (shutil.which("nvidia-smi") and shutil.which("nvcc")):
        raise Unavailable("it needs an NVIDIA GPU and nvcc")
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    folder = settings.folder("record")
    if not (folder / "programs").exists():
        output(
            f"nvcc -O2 -arch=native {SOURCES}/programs.cu -lcuda -o {folder}/programs"
        )
    for row in (take, timing, waiting, size, replay):
        if settings.wants(row.__name__):
            row(settings.offload, folder)
