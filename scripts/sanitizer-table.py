#!/usr/bin/env python3
"""Compares --check with compute-sanitizer on the bugs of tests/fixtures/ptx-checks/planted.cu.

`measure LOG [KERNEL...]` needs an NVIDIA GPU of sm_90 and the CUDA toolkit. It adds to LOG the tools' output for each of
those kernels, or of all, that LOG lacks. Then it rewrites their rows of sanitizer.tsv in that folder.
`table OFFLOAD` needs neither. It runs the emulator, and prints the table of docs/ptx-checks.md.
"""

import ctypes
import json
import re
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).resolve().parent.parent / "tests/fixtures/ptx-checks"
RESULTS = FOLDER / "sanitizer.tsv"
BUILDS = ["planted", "fixed"]
TOOLS = ["memcheck", "racecheck", "initcheck", "synccheck"]
BUFFER_BYTES, DYNAMIC_SHARED_BYTES = 4096, 256
SECONDS_FOR_KERNEL = 20
KERNELS_IN_PROCESS = 8


class Case(NamedTuple):
    name: str
    grid: int
    block: int
    bug: str


def cases() -> list[Case]:
    found = re.findall(
        r"^//: (\d+)x(\d+) \S+: (.*)\n\w+\((\w+)\)",
        (FOLDER / "planted.cu").read_text(),
        re.MULTILINE,
    )
    return [Case(name, int(grid), int(block), bug) for grid, block, bug, name in found]


def launch(cubin: str, names: list[str]) -> None:
    """Runs kernels under the sanitizer, up to the first that spoils the context."""
    cuda = ctypes.CDLL("libcuda.so.1")
    context, module, function = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    size = ctypes.c_size_t(BUFFER_BYTES)

    def call(name: str, *arguments: object) -> None:
        if status := getattr(cuda, name)(*arguments):
            sys.exit(f"{name} gives error {status}")

    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxSetCurrent", context)
    call("cuModuleLoad", ctypes.byref(module), cubin.encode())
    for case in (case for case in cases() if case.name in names):
        out, work, blank = (ctypes.c_uint64() for _ in range(3))
        for buffer in out, work, blank:
            call("cuMemAlloc_v2", ctypes.byref(buffer), size)
        for buffer in out, work:
            call("cuMemsetD8_v2", buffer, 0, size)
        values = [out, work, blank, ctypes.c_int(1)]
        pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        call("cuModuleGetFunction", ctypes.byref(function), module, case.name.encode())
        print("started", file=sys.stderr, flush=True)
        signal.alarm(SECONDS_FOR_KERNEL)
        call(
            "cuLaunchKernel",
            function,
            case.grid,
            1,
            1,
            case.block,
            1,
            1,
            DYNAMIC_SHARED_BYTES,
            None,
            pointers,
            None,
        )
        call("cuCtxSynchronize")


def sanitize(tool: str, cubin: Path, names: list[str], log: Path) -> None:
    command = [
        "compute-sanitizer",
        "--tool",
        tool,
        "--print-limit=0",
        "--show-backtrace=device",
    ]
    # Without it, an overrun that reaches the next allocation goes unseen.
    command += ["--padding=256"] if tool == "memcheck" else []
    while names:
        run = subprocess.run(
            [*command, sys.executable, __file__, "launch", cubin, *names],
            check=False,
            capture_output=True,
            text=True,
        )
        started = run.stderr.count("started\n")
        if not started:
            sys.exit(f"{tool} ran no kernel:\n{run.stdout}{run.stderr}")
        with log.open("a") as file:
            file.write(
                f"{tool} on {cubin.stem}: {' '.join(names[:started])}\n{run.stdout}{run.stderr}\n"
            )
        names = names[started:]


def verdicts(log: Path) -> dict[tuple[str, str, str], bool]:
    """By tool, build and kernel: whether an error or a warning names the kernel."""
    _, *parts = re.split(
        r"^(\w+check) on (\w+): (.*)$", log.read_text(), flags=re.MULTILINE
    )
    found: dict[tuple[str, str, str], bool] = {}
    for first in range(0, len(parts), 4):
        tool, build, names, output = parts[first : first + 4]
        reported = re.findall(r"(?:at|Frame:) \$?(\w+)", output)
        found |= {(tool, build, name): name in reported for name in names.split()}
    return found


def results() -> dict[str, list[str]]:
    """By kernel: the tools that reported each build."""
    rows = (line.split("\t") for line in RESULTS.read_text().splitlines())
    return {name: tools for name, *tools in rows}


def measure(log: Path, names: list[str]) -> None:
    log.touch()
    known = verdicts(log)
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(16) as pool:
        runs = []
        for build, count in zip(BUILDS, [KERNELS_IN_PROCESS, len(names)], strict=True):
            cubin = Path(folder, f"{build}.cubin")
            subprocess.run(
                [
                    "ptxas",
                    "-arch=sm_90a",
                    "-lineinfo",
                    FOLDER / f"{build}.ptx",
                    "-o",
                    cubin,
                ],
                check=True,
            )
            for tool in TOOLS:
                left = [name for name in names if (tool, build, name) not in known]
                batches = (
                    left[first : first + count] for first in range(0, len(left), count)
                )
                runs += [
                    pool.submit(sanitize, tool, cubin, batch, log) for batch in batches
                ]
        for run in runs:
            run.result()
    known = verdicts(log)

    def tools(name: str, build: str) -> str:
        return ", ".join(tool for tool in TOOLS if known[tool, build, name]) or "-"

    rows = results() | {name: [tools(name, it) for it in BUILDS] for name in names}
    kept = (case.name for case in cases() if case.name in rows)
    RESULTS.write_text("".join("\t".join([name, *rows[name]]) + "\n" for name in kept))


def kinds(offload: str, build: str, case: Case) -> str:
    flags = (
        f"-d emu --check --json -k {case.name} --grid {case.grid} --block {case.block}"
    )
    arguments = f"--dyn-shared {DYNAMIC_SHARED_BYTES} out:1024xi32=0 work:1024xi32=0 blank:1024xi32 i32=1"
    run = subprocess.run(
        [offload, "run", FOLDER / f"{build}.ptx", *flags.split(), *arguments.split()],
        check=False,
        capture_output=True,
    )
    return (
        ", ".join(
            f"`{finding['kind']}`" for finding in json.loads(run.stdout)["findings"]
        )
        or "-"
    )


def table(offload: str) -> None:
    theirs = results()
    rows = [
        (
            case,
            [kinds(offload, build, case) for build in BUILDS],
            theirs.get(case.name, ["not run", "-"]),
        )
        for case in cases()
    ]
    print("| Bug | `--check` | compute-sanitizer |\n|---|---|---|")
    for case, *sides in rows:
        cells = [
            bug if twin == "-" else f"{bug}; on the twin, {twin}" for bug, twin in sides
        ]
        print(f"| {case.bug} | {' | '.join(cells)} |")
    rows = [row for row in rows if row[0].name in theirs]
    for build, title in enumerate(["Bugs found", "Twins reported"]):
        ours, other = (
            sum(sides[side][build] != "-" for _, *sides in rows) for side in range(2)
        )
        print(
            f"| **{title}, of the {len(rows)} that both ran** | **{ours}** | **{other}** |"
        )


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["measure", log, *names]:
            measure(Path(log), names or [case.name for case in cases()])
        case ["table", offload]:
            table(offload)
        case ["launch", cubin, *names]:
            launch(cubin, names)
        case _:
            sys.exit(__doc__)
