#!/usr/bin/env python3
"""Times how fast `offload` lists and finds the kernels of large libraries, and prints each ratio.

    scripts/fetch-libraries.sh DIR all && cargo build --release
    benches/inspect-libraries.py DIR

Needs GNU time, cuobjdump, llvm-objdump-22 and llvm-readelf-22. `run -k` is also timed on
DIR/torch/libtorch_cuda.so, if that has been copied there from PyTorch's wheel. It is a dry run:
with no NVIDIA GPU it ends at the missing device, and the time that it adds is the figure to read.

The commands take turns, with a warm file cache, and each writes its output to a file in TMPDIR.
The best wall time and the best CPU time of each are kept.
"""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import tempfile
import time
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from statistics import geometric_mean
from typing import Any

CUBLAS = "cublas/libcublasLt.so.13"
ROCSPARSE = "rocsparse/librocsparse.so.0.1"
TORCH = "torch/libtorch_cuda.so"
# llvm-objdump writes each image beside its input, so it is given a link in a scratch folder.
LLVM_LIST = "llvm-objdump-22 --offloading library"
LLVM_NOTES = f"{LLVM_LIST} && llvm-readelf-22 --notes library.*amdgcn*"
NO_DEVICE = 3


@dataclass
class Cost:
    wall_s: float
    cpu_s: float
    peak_mib: float


def measure(command: str, library: Path) -> Cost:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "library").symlink_to(library)
        timed = ["time", "-q", "-o", "peak", "-f", "%M", "sh", "-c", command]
        with (folder / "output").open("wb") as output:
            start = time.perf_counter()
            child = subprocess.Popen(timed, cwd=folder, stdout=output, stderr=output)
            _, status, usage = os.wait4(child.pid, 0)
            wall = time.perf_counter() - start
        if os.waitstatus_to_exitcode(status) not in (0, NO_DEVICE):
            said = (folder / "output").read_text(errors="replace")[-1000:]
            raise SystemExit(f"{command} failed:\n{said}")
        peak_kib = int((folder / "peak").read_text())
    return Cost(wall, usage.ru_utime + usage.ru_stime, peak_kib / 1024)


@dataclass
class Bench:
    offload: str
    runs: int

    def compare(self, title: str, library: Path, over: str, under: str) -> float:
        """Prints and gives the wall time of one command over that of another."""
        commands = [
            command.replace("offload ", f"{self.offload} ", 1)
            for command in (over, under)
        ]
        rounds = [[measure(it, library) for it in commands] for _ in range(self.runs)]
        first, second = (
            Cost(
                min(cost.wall_s for cost in costs),
                min(cost.cpu_s for cost in costs),
                max(cost.peak_mib for cost in costs),
            )
            for costs in zip(*rounds, strict=True)
        )
        print(
            f"{library.name}, {title}: {first.wall_s / second.wall_s:.2f}"
            f" ({first.cpu_s / second.cpu_s:.2f} in CPU time)"
        )
        for command, cost in ((over, first), (under, second)):
            print(
                f"  {cost.wall_s:7.3f} s wall {cost.cpu_s:6.3f} s CPU"
                f" {cost.peak_mib:5.0f} MiB  {command[:60]}",
                flush=True,
            )
        return first.wall_s / second.wall_s

    def images(self, *arguments: str | Path) -> list[dict[str, Any]]:
        command = ["sh", "-c", f'{self.offload} inspect --json "$@"', "-", *arguments]
        images: list[dict[str, Any]] = json.loads(subprocess.check_output(command))[
            "files"
        ][0]["images"]
        return images

    def some_kernels(self, library: Path) -> list[dict[str, Any]]:
        """Five C++ kernels for sm_90, from all over the library, that need no file as an argument."""
        kernels = [
            kernel
            for image in self.images(library, "--arch", "sm_90")
            for kernel in image["kernels"]
            if kernel["name"].startswith("_Z") and "=@" not in (kernel["run"] or "=@")
        ]
        return [kernels[len(kernels) * tenths // 10] for tenths in range(1, 10, 2)]

    def listing(self, library: Path, peers: tuple[str, str], target: float) -> None:
        ours = "offload inspect library --json"
        self.compare(f"peer over ours (at least {target})", library, peers[0], ours)
        self.compare("the same, images only", library, peers[1], f"{ours} --images")

    def finding(self, library: Path) -> None:
        kernels = self.some_kernels(library)
        everything = "offload inspect library --json"
        shares = []
        for kernel, form in zip(kernels, cycle(("name", "demangled"))):
            one = f"{everything} -k {shlex.quote(kernel[form])}"
            title = f"-k by {form} over every kernel"
            shares.append(self.compare(title, library, one, everything))
        print(f"geometric mean for -k (at most 0.25): {geometric_mean(shares):.2f}")
        kernel = kernels[len(kernels) // 2]
        with tempfile.TemporaryDirectory() as scratch:
            flags = ["--arch", "sm_90", "-k", kernel["name"], "--extract", scratch]
            cubin = self.images(library, *flags)[0]["extracted"]
            words = shlex.join([*shlex.split(kernel["run"])[3:], "--dry-run"])
            self.compare(
                "run -k over its extracted cubin (at most 1.5 on a GPU)",
                library,
                f"offload run library {words}",
                f"offload run {shlex.quote(cubin)} {words}",
            )

    def baseline(self) -> None:
        """Every file has one kernel name, and every file has moved: the hardest case to pair."""
        image = Path(__file__).parent.parent / "examples/saxpy.hsaco"
        with tempfile.TemporaryDirectory() as scratch:
            root = Path(scratch) / "folders"
            root.mkdir()
            local = Path(shutil.copy(image, root))
            for count in (20_000, 2_000):
                for side in ("old", "new"):
                    folder = root / f"{side}{count}" / side
                    folder.mkdir(parents=True)
                    for number in range(count):
                        (folder / f"{number}.hsaco").hardlink_to(local)
            many, few = (
                f"offload inspect library/new{count} --baseline library/old{count}"
                for count in (20_000, 2_000)
            )
            self.compare("20,000 files over 2,000 (linear is 10)", root, many, few)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("libraries", type=Path)
    parser.add_argument("--offload", type=Path, default=Path("target/release/offload"))
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()
    bench = Bench(shlex.quote(str(args.offload.resolve())), args.runs)
    cublas, rocsparse, torch = (
        (args.libraries / name).resolve(strict=name != TORCH)
        for name in (CUBLAS, ROCSPARSE, TORCH)
    )
    cuobjdump = ("cuobjdump -res-usage library", "cuobjdump -lelf library")
    bench.listing(cublas, cuobjdump, 3.5)
    bench.listing(rocsparse, (LLVM_NOTES, LLVM_LIST), 12)
    bench.finding(cublas)
    if torch.exists():
        bench.finding(torch)
    else:
        print(f"{torch.name}: skipped, since {torch} is missing")
    bench.baseline()


if __name__ == "__main__":
    main()
