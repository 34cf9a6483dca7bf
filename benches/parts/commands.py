"""Whole commands that need no GPU."""

import re
import shlex
import shutil
import subprocess
import sys
from statistics import median

from measure import (
    BENCHES,
    ROOT,
    Settings,
    Unavailable,
    cost,
    in_turns,
    output,
    peak_mebibytes,
    verdict,
)


def example(settings: Settings) -> None:
    """The README's example in the emulator, and its memory on larger grids."""
    line = f"{settings.offload}-run {ROOT}/examples/dynshared.hsaco --dyn-shared 256 -d emu"
    [took] = in_turns([line], 200, cost, median)
    verdict("the README's example, ms", 1000 * took.wall, high=10)
    print(f"its peak memory: {peak_mebibytes(line):.1f} MiB")
    small, large = (
        peak_mebibytes(f"{line} 1024xi32=0 --grid {groups}")
        for groups in (10_000, 100_000)
    )
    verdict("memory with ten times the grid", large / small, high=1.1)


def fake_driver(settings: Settings, gpus: str) -> str:
    """What to put before a command, so that it runs with these GPUs."""
    driver = settings.offload.parent / "examples/libfake_kfd.so"
    if not driver.exists():
        raise Unavailable("it needs `cargo build --release --example fake_kfd`")
    return f"env FAKE_KFD_LIBRARY={driver} {ROOT}/tests/fake-kfd/with-gpus {gpus}"


def info_amd(settings: Settings) -> None:
    """offload-info and rocminfo, with the ROCr that LD_LIBRARY_PATH finds, over the fake driver."""
    if not (shutil.which("rocminfo") and shutil.which("hyperfine")):
        raise Unavailable("it needs rocminfo and hyperfine")
    for gpus in ("gfx90a,gfx1030", ",".join(["gfx90a"] * 8)):
        fake = fake_driver(settings, gpus)
        # -d makes offload-info fail if it finds no GPU, and a failure would be fast.
        output(f"{fake} {settings.offload}-info -d hsa")
        # hyperfine runs inside the fake driver's setup, which is thus left out of the times.
        timer = "hyperfine --shell=none --warmup 10 --runs 100"
        print(gpus, output(f"{fake} {timer} {settings.offload}-info rocminfo"))


def record_amd(settings: Settings) -> None:
    """A HIP launch while `record` waits for another kernel, with the HIP that LD_LIBRARY_PATH finds."""
    fake = fake_driver(settings, "gfx90a")
    # More launches would make HIP wait for the fake GPU.
    program = f"env TIMED=1 {ROOT}/tests/fixtures/recorded/program.host flood 900"
    folder = settings.folder("record-amd")
    lines = [program, f"{settings.offload} record -k absent -o {folder}/none {program}"]

    def nanoseconds(line: str) -> int:
        words = shlex.split(f"{fake} {line}")
        done = subprocess.run(words, capture_output=True, text=True, check=False)
        return int(re.findall(r"^(\d+) ns a launch$", done.stderr, re.MULTILINE)[0])

    rounds = [[nanoseconds(line) for line in lines] for _ in range(15)]
    alone, waiting = map(median, zip(*rounds, strict=True))
    print(f"a launch takes {alone} ns alone, and {waiting} ns under record")


def inspect(settings: Settings) -> None:
    """inspect on large libraries, against the vendors' tools."""
    if not settings.libraries:
        raise Unavailable("it needs --libraries")
    if not shutil.which("cuobjdump"):
        raise Unavailable("it needs cuobjdump")
    options = [f"--offload={settings.offload}", f"--runs={settings.runs}"]
    script = BENCHES / "inspect-libraries.py"
    subprocess.run([sys.executable, script, settings.libraries, *options], check=True)
