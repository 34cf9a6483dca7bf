#!/usr/bin/env python3
"""Holds the emulator to a GPU on the kernels of CUB, CuPy, inductor, Numba and XLA.

`record` needs an sm_90 GPU, nvcc and those packages. `replay` needs only offload and the folder.
"""

import argparse
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
INDUCTOR_PARTS = 6

EXACT = ""
# The view is for buffers of no known type. Triton's IR gives others, and integers stay exact.
SINGLES = "--view f32 --rtol 1e-5 --atol 1e-6"


def cases(tolerance, names):
    return dict.fromkeys(names.split(), tolerance)


# For each program, its cases and how their results are compared with the GPU's.
CASES = {
    "inductor": {str(part): SINGLES for part in range(INDUCTOR_PARTS)},
    "xla": cases(
        EXACT,
        "argmax bfloat column_sum cumsum gather integers matmul noise pad pool sort total",
    )
    | cases(SINGLES, "complex gelu layer_norm scatter softmax special transpose"),
    "cupy": cases(
        EXACT,
        "argmax complex cumsum elementwise histogram power reduction search sine take transpose",
    )
    | cases(SINGLES, "fused"),
    "numba": cases(EXACT, "collatz histogram matmul option_price warp_maximum"),
    "cub": cases(EXACT, "max scan sort_pairs sort_tile sum"),
    "tensor_map": cases(EXACT, "scale"),
}


def record(family, name, folder):
    """Leaves the recording in `recording`, and in `ptx` the PTX of a program that loads cubins."""
    ptx, python, flags, variables = folder / "ptx", [sys.executable], [], {}
    if family == "inductor":
        program, flags = (
            [*python, HERE / "inductor_models.py", name, str(INDUCTOR_PARTS)],
            ["-k", "triton_"],
        )
        variables = {
            "PYTORCH_NO_CUDA_MEMORY_CACHING": "1",
            "TORCHINDUCTOR_COMPILE_THREADS": "1",
            "TORCHINDUCTOR_CACHE_DIR": folder / "cache",
            "TRITON_CACHE_DIR": ptx,
        }
    elif family == "xla":
        program = [*python, HERE / "xla_models.py", name]
        variables = {
            "XLA_PYTHON_CLIENT_ALLOCATOR": "platform",
            "XLA_FLAGS": f"--xla_dump_to={ptx} --xla_dump_emitter_re=ptx --xla_gpu_autotune_level=0",
        }
    elif family == "cupy":
        program = [*python, HERE / "cupy_kernels.py", name]
        variables = {
            "CUPY_COMPILE_WITH_PTX": "1",
            "CUPY_ACCELERATORS": "",
            "CUPY_CACHE_DIR": folder / "cache",
        }
    elif family == "numba":
        program = [*python, HERE / "numba_kernels.py", name, ptx]
    else:
        program = [folder.parent / family, name]
    folder.mkdir(exist_ok=True)
    command = [
        "offload",
        "record",
        "-o",
        folder / "recording",
        "--count",
        "100",
        *flags,
        "--",
        *program,
    ]
    finished = subprocess.run(
        command, env=os.environ | variables, capture_output=True, text=True, check=False
    )
    # Atomic additions of floats differ even in the replay on the GPU, which exits 1.
    is_recorded = finished.returncode <= 1 and (folder / "recording").exists()
    return is_recorded, finished.stderr


def replay(family, name, folder):
    ptx = ["--with", folder / "ptx"] if (folder / "ptx").exists() else []
    tolerance = CASES[family][name]
    command = [
        "offload",
        "run",
        folder / "recording",
        *ptx,
        "-d",
        "emu:sm_90",
        "--check",
        *tolerance.split(),
    ]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    return finished.returncode == 0, finished.stdout + finished.stderr


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=["record", "replay"])
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "only", nargs="*", help="starts of the cases' names, such as xla or cub-scan"
    )
    parser.add_argument("--jobs", type=int, default=4)
    options = parser.parse_args()
    root, step = (
        options.folder.resolve(),
        {"record": record, "replay": replay}[options.step],
    )
    chosen = [(family, name) for family, names in CASES.items() for name in names]
    chosen = [
        case
        for case in chosen
        if "-".join(case).startswith(tuple(options.only or [""]))
    ]
    root.mkdir(exist_ok=True)
    for source in {HERE / f"{family}.cu" for family, _ in chosen}:
        if step is record and source.exists():
            subprocess.run(
                ["nvcc", "-arch=sm_90", source, "-o", root / source.stem], check=True
            )

    def run(case):
        label = "-".join(case)
        has_passed, report = step(*case, root / label)
        print(f"ok {label}" if has_passed else f"FAILED {label}\n{report}", flush=True)
        return has_passed

    with ThreadPoolExecutor(options.jobs) as pool:
        passed = sum(pool.map(run, chosen))
    print(f"{passed} of {len(chosen)} passed")
    sys.exit(passed < len(chosen) or not chosen)


main()
