"""offload beside its peers on an NVIDIA GPU.

It needs nvcc, ncu, NumPy, CuPy, PyTorch and Triton, and for `startup` an sm_90 GPU. It changes no clock.
"""

import csv
import filecmp
import itertools
import json
import os
import shutil
import statistics
import sys
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from measure import (
    BENCHES,
    ROOT,
    Cost,
    Settings,
    Unavailable,
    cost,
    in_turns,
    output,
    peak_mebibytes,
    verdict,
)

PEERS = BENCHES / "peers"
CUPY = f"{sys.executable} {PEERS / 'with_cupy.py'}"
SIZES = (0, 1 << 20, 1 << 26)
# Seconds for the driver to finish tearing down the process before.
PAUSE = 0.25


def side_by_side(
    lines: list[str], rounds: int, before: Callable[[str], None] = lambda _: None
) -> list[Cost]:
    """Medians, after one round of warming up."""

    def take(line: str) -> Cost:
        before(line)
        return cost(line, pause=PAUSE)

    in_turns(lines, 1, take)
    return in_turns(lines, rounds, take, statistics.median)


def show(job: str, ours: float, peer: str, theirs: float, target: float) -> None:
    verdict(f"{job}, {1000 * ours:.0f} ms, over {peer}", ours / theirs, high=target)


def startup(offload: Path, scratch: Path) -> None:
    for name in ("attributes", "launch"):
        output(f"nvcc -O2 -cudart none {PEERS / name}.c -o {scratch / name} -lcuda")
    ours, floor = side_by_side([f"{offload}-info", f"{scratch}/attributes"], 11)
    show(
        "offload-info",
        ours.wall,
        "C, attributes only",
        floor.wall,
        1.1,
    )

    cubin = ROOT / "examples/dynshared.cubin"
    line = f"{offload}-run {cubin} --dyn-shared 256 out:1xi32 --expect out=42"
    kernel = json.loads(output(f"{line} --json"))["kernel"]
    ours, plain, cupy = side_by_side(
        [line, f"{scratch}/launch {cubin} {kernel}", f"{CUPY} launch {cubin} {kernel}"],
        9,
    )
    show("offload-run", ours.wall, "C driver program", plain.wall, 0.8)
    show("offload-run", ours.wall, "CuPy script", cupy.wall, 0.333)


def kernel_words(cubin: Path, size: int, block: str = "256") -> str:
    if size == 0:
        return f"{cubin} -k empty --block {block}"
    buffers = f"{size}xf32=uniform:-1:1 {size}xf32=uniform:-1:1"
    return f"{cubin} -k saxpy i32={size} f32=2 {buffers} --grid {size // 256} --block {block}"


def nsight_median(line: str, cache: str) -> float:
    """Nsight Compute's median duration in microseconds, over a program's launches."""
    control = {"cold": "all", "warm": "none"}[cache]
    flags = f"--clock-control none --cache-control {control} --metrics gpu__time_duration.sum --print-units base"
    lines = output(f"ncu {flags} --csv {line}").splitlines()
    rows = csv.DictReader(line for line in lines if line.startswith('"'))
    return (
        statistics.median(float(row["Metric Value"].replace(",", "")) for row in rows)
        / 1000
    )


def timing(offload: Path, scratch: Path) -> None:
    cubin = scratch / "kernels.cubin"
    tritons = output(f"{CUPY} do_bench {cubin} {' '.join(map(str, SIZES))}").split()
    print(
        "elements cache   ours(us)  ncu(us)  difference  do_bench(us)  range of five repeats"
    )
    for size, triton in zip(SIZES, tritons, strict=True):
        words = kernel_words(cubin, size)
        for cache in ("cold", "warm"):
            line = f"{offload} bench {words} --cache {cache} --json"
            medians = [
                json.loads(output(line))["timing"]["median_us"] for _ in range(5)
            ]
            ours, reach = statistics.median(medians), max(medians) - min(medians)
            nsight = nsight_median(f"{scratch}/relaunch {cubin} {size}", cache)
            # do_bench always evicts the cache.
            peer = f"{float(triton):.2f}" if cache == "cold" else "-"
            print(
                f"{size:8} {cache} {ours:10.2f} {nsight:8.2f} {ours - nsight:+11.2f} {peer:>13} {reach:10.2f}"
            )


def nsight(offload: Path, scratch: Path) -> None:
    """From 2 us to 1 ms, with the cold cache that both tools have by default."""
    cubin = scratch / "kernels.cubin"
    print("elements   ours(us)  ncu(us)  difference")
    for power in (8, 16, 22, 24, 28):
        line = f"{offload} bench {kernel_words(cubin, 1 << power)} --json"
        ours = json.loads(output(line))["timing"]["median_us"]
        theirs = nsight_median(f"{scratch}/relaunch {cubin} {1 << power}", "cold")
        missed = "" if abs(ours - theirs) <= max(0.03 * theirs, 0.5) else "  MISSED"
        print(f"2^{power:<6} {ours:10.2f} {theirs:8.2f} {ours - theirs:+11.2f}{missed}")


def sweep(offload: Path, scratch: Path) -> None:
    line = f"{offload} bench {kernel_words(scratch / 'kernels.cubin', 1 << 20)} --dyn-shared"
    sizes = [str(1024 * index) for index in range(100)]
    together = cost(f"{line} {{S}} --sweep S={','.join(sizes)}", pause=PAUSE).wall
    apart = sum(cost(f"{line} {size}", pause=PAUSE).wall for size in sizes)
    show("a sweep of 100 points", together, "100 runs", apart, 0.1)


def tie(offload: Path, scratch: Path) -> None:
    """Five copies of one kernel in a sweep, five times over."""
    for copy in range(5):
        shutil.copy(scratch / "kernels.cubin", scratch / f"copy{copy}.cubin")
    print("elements cache  widest range(us)  of the median  called a tie")
    for size, cache in itertools.product(SIZES, ("cold", "warm")):
        words = kernel_words(scratch / "copy{C}.cubin", size)
        line = f"{offload} bench {words} --cache {cache} --sweep C=0,1,2,3,4 --json"
        sweeps = [json.loads(output(line)) for _ in range(5)]
        medians = [[row["timing"]["median_us"] for row in s["rows"]] for s in sweeps]
        widest = max(max(each) - min(each) for each in medians)
        ties = sum(len(s["tied"]) == 5 for s in sweeps)
        print(
            f"{size:8} {cache} {widest:18.3f} {widest / medians[0][0]:14.2%} {ties:8} of 5"
        )


def npy(offload: Path, scratch: Path) -> None:
    count, cubin = 1 << 28, scratch / "kernels.cubin"
    source, ours, theirs = (
        scratch / f"{name}.npy" for name in ("in", "ours", "theirs")
    )
    output(
        f"{offload} run {cubin} -k empty --block 1 --buffer y:{count}xf32=uniform --save y={source}"
    )

    def remove_output(line: str) -> None:
        (theirs if line.startswith(CUPY) else ours).unlink(missing_ok=True)
        os.sync()

    words = f"{cubin} -k saxpy i32={count} f32=2 ptr=y y:@{source} --grid {count // 256} --block 256"
    lines = [
        f"{offload} run {words} --save y={ours}",
        f"{CUPY} triple {cubin} {source} {theirs}",
    ]
    our_cost, their_cost = side_by_side(lines, 3, remove_output)
    if not filecmp.cmp(ours, theirs, shallow=False):
        sys.exit("the two results differ")
    show(
        "1 GiB in and out",
        our_cost.wall,
        "NumPy and CuPy",
        their_cost.wall,
        1,
    )
    our_peak, their_peak = map(peak_mebibytes, lines)
    verdict(f"its peak MiB, where theirs is {their_peak:.0f}", our_peak, high=1331)


def lookup(offload: Path, scratch: Path) -> None:
    """One kernel run from PyTorch's library, and from its extracted cubin."""
    torch = find_spec("torch")
    if not (torch and torch.origin):
        raise Unavailable("`lookup` needs PyTorch")
    library = Path(torch.origin).parent / "lib/libtorch_cuda.so"
    capability = output("nvidia-smi -i 0 --query-gpu=compute_cap --format=csv,noheader")
    arch = "sm_" + capability.strip().replace(".", "")
    # The kernel behind torch.cuda._sleep, whose one argument is a count of cycles.
    kernel, folder = "-k spin_kernel", scratch / "extracted"
    output(f"{offload} inspect {library} {kernel} --arch {arch} --extract {folder}")
    files = (library, next(folder.glob("*.cubin")))
    lines = [f"{offload} run {file} {kernel} i64=1 --block 1" for file in files]
    whole, alone = side_by_side(lines, 5)
    show("run -k in libtorch_cuda.so", whole.wall, "its cubin", alone.wall, 1.5)


def cuda(settings: Settings) -> None:
    """On an NVIDIA GPU: startup, timing, nsight, sweep, tie, npy and lookup."""
    if not (shutil.which("nvidia-smi") and shutil.which("nvcc")):
        raise Unavailable("it needs an NVIDIA GPU and nvcc")
    print(output("nvidia-smi --query-gpu=name,driver_version --format=csv,noheader"))
    folder = settings.folder("cuda")
    output(f"nvcc -O2 -arch=native -cubin {PEERS}/kernels.cu -o {folder}/kernels.cubin")
    output(f"nvcc -O2 -cudart none {PEERS}/relaunch.c -o {folder}/relaunch -lcuda")
    for row in (startup, timing, nsight, sweep, tie, npy, lookup):
        if settings.wants(row.__name__):
            row(settings.offload, folder)
