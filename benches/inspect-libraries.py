#!/usr/bin/env python3
"""Times `offload inspect` against cuobjdump and the LLVM tools on two large libraries.

    scripts/fetch-libraries.sh DIR all && cargo build --release
    benches/inspect-libraries.py DIR

Needs GNU time, cuobjdump, llvm-objdump-22 and llvm-readelf-22. The commands take turns, with a
warm file cache, and each writes its output to a file in TMPDIR. The best run of each is kept.
"""

import argparse
import shlex
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

# llvm-objdump writes each image beside its input, so it is given a link in a scratch folder.
LLVM_LIST = "llvm-objdump-22 --offloading library"
PEERS = {
    "cublas/libcublasLt.so.13": (
        "cuobjdump -res-usage library",
        "cuobjdump -lelf library",
    ),
    "rocsparse/librocsparse.so.0.1": (
        f"{LLVM_LIST} && llvm-readelf-22 --notes library.*amdgcn*",
        LLVM_LIST,
    ),
}


@dataclass(order=True)
class Cost:
    wall_s: float
    cpu_s: float
    peak_mib: float


def measure(command: str, library: Path) -> Cost:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "library").symlink_to(library)
        timed = ["time", "-o", "cost", "-f", "%U %S %M", "sh", "-c", command]
        with (folder / "output").open("wb") as output:
            start = time.perf_counter()
            subprocess.run(timed, cwd=folder, stdout=output, check=True)
            wall = time.perf_counter() - start
        user, system, peak_kib = map(float, (folder / "cost").read_text().split())
    return Cost(wall, user + system, peak_kib / 1024)


def compare(title: str, commands: list[str], library: Path, runs: int) -> None:
    rounds = [[measure(command, library) for command in commands] for _ in range(runs)]
    ours, theirs = (min(costs) for costs in zip(*rounds, strict=True))
    print(f"{library.name}, {title}")
    for name, cost in (("offload", ours), (commands[1].split()[0], theirs)):
        print(
            f"  {name:<16} {cost.wall_s:7.3f} s wall {cost.cpu_s:6.2f} s CPU"
            f" {cost.peak_mib:6.0f} MiB"
        )
    print(
        f"  {theirs.wall_s / ours.wall_s:.1f} times as fast,"
        f" in {ours.peak_mib / theirs.peak_mib:.0%} of the memory",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("libraries", type=Path)
    parser.add_argument("--offload", type=Path, default=Path("target/release/offload"))
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()
    inspect = f"{shlex.quote(str(args.offload.resolve()))} inspect library --json"
    for name, (resources, listing) in PEERS.items():
        library = (args.libraries / name).resolve(strict=True)
        compare("every kernel", [inspect, resources], library, args.runs)
        compare("images only", [f"{inspect} --images", listing], library, args.runs)


if __name__ == "__main__":
    main()
