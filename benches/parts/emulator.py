"""The emulator against native scalar code, and against Triton's interpreter.

A launch's time is that of the whole command, less the same command with one group. It is CPU time on one thread, and
wall time where two threads are set against one.
"""

import os
import sys
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean

from measure import (
    BENCHES,
    Settings,
    Unavailable,
    cost,
    in_turns,
    output,
    peak_mebibytes,
    verdict,
)

CLANG = os.environ.get("CLANG", "clang-22")
KERNELS = BENCHES / "kernels"
NATIVE = "-O2 -mfma -mf16c -fno-vectorize -fno-slp-vectorize"
DEVICE = "-O2 -nogpulib -ffreestanding"
AMD = "--target=amdgcn-amd-amdhsa -mcpu="
NVIDIA = "--target=nvptx64-nvidia-cuda --cuda-feature=+ptx80 -S -march="
# These have targets of their own.
CORE = {"histogram", "mandelbrot", "matmul", "reduce", "saxpy", "scratch"}
MODES = {"plain": "--jobs=1", "check": "--jobs=1 --check", "threads": "--jobs=2"}
NAN = float("nan")


@dataclass
class Launch:
    """CPU seconds without and with --check, the gain from a second thread, and how many times the memory
    --check takes. NaN where not measured."""

    plain: float
    checked: float
    gain: float
    memory: float


def launch(
    settings: Settings, folder: Path, processor: str, words: str, tolerance: str
) -> Launch:
    """Compares `out` with expected.bin and then times the launch. The last of `words` is the grid."""
    command = f"{settings.offload} run --device=emu --timeout=0 {words}"
    (folder / f"{processor}.command").write_text(command + "\n")
    cost(f"{command} --expect=out=@expected.bin {tolerance}", folder)
    one_group = command.rpartition(" ")[0] + " --grid=1"
    modes = [mode for mode in MODES if mode == "plain" or mode in settings.modes]
    lines = [f"{each} {MODES[m]}" for m in modes for each in (command, one_group)]
    costs = in_turns(lines, settings.runs, partial(cost, folder=folder))
    cpu, wall = dict.fromkeys(MODES, NAN), dict.fromkeys(MODES, NAN)
    for mode, whole, rest in zip(modes, costs[::2], costs[1::2], strict=True):
        # On a busy machine, noise can exceed a short launch.
        cpu[mode] = max(whole.cpu - rest.cpu, 1e-3)
        wall[mode] = max(whole.wall - rest.wall, 1e-3)
    memory = NAN
    if "check" in modes:
        plain, checked = (
            peak_mebibytes(f"{command} {MODES[mode]}", folder)
            for mode in ("plain", "check")
        )
        memory = checked / plain
    return Launch(cpu["plain"], cpu["check"], wall["plain"] / wall["threads"], memory)


def summarise(processor: str, ratios: dict[str, Launch]) -> None:
    """`ratios` has each kernel's times in units of its native time."""
    every = list(ratios.values())
    core = [ratios[name] for name in CORE & ratios.keys()]
    mean = f"{processor}, geometric mean of"
    verdict(f"{mean} {len(every)}", geometric_mean(r.plain for r in every), high=3)
    if core:
        mean_of_core = f"{mean} {len(core)} core kernels"
        verdict(mean_of_core, geometric_mean(r.plain for r in core), high=5)
    if core and core[0].checked > 0:
        checked = geometric_mean(r.checked for r in core)
        is_ptx = processor.startswith("sm_")
        verdict(f"{mean_of_core} with --check", checked, high=18 if is_ptx else 10)
        if not is_ptx:
            worst = max(r.checked / r.plain for r in core)
            verdict(f"{processor}, worst cost of --check on those", worst, high=4)
    if every[0].checked > 0:
        worst = max(r.checked / r.plain for r in every)
        print(f"{processor}, worst cost of --check: {worst:.1f} times")
        verdict(
            f"{processor}, worst peak memory with --check, over without",
            max(r.memory for r in every),
            high=5,
        )
    if every[0].gain > 0:
        gain = geometric_mean(r.gain for r in every)
        verdict(f"{mean} two threads over one", gain, low=1.8)


def emulator(settings: Settings) -> None:
    """Ordinary kernels, over native scalar code."""
    print("kernel       processor  native ms  launch ms    ratio  --check  two threads")
    ratios: dict[str, dict[str, Launch]] = {}
    for source in sorted(KERNELS.glob("*.c")):
        name = source.stem
        if not settings.wants(name):
            continue
        folder = settings.folder(name)
        for stale in folder.glob("*.bin"):
            stale.unlink()
        output(f"{CLANG} {NATIVE} {source} -o native", folder)
        runs = [output("./native", folder).splitlines() for _ in range(3)]
        words, tolerance, _ = runs[0]
        native = min(float(seconds) for *_, seconds in runs)
        for processor in settings.processors:
            is_ptx = processor.startswith("sm_")
            target, suffix = (NVIDIA, "ptx") if is_ptx else (AMD, "hsaco")
            image = f"{processor}.{suffix}"
            output(f"{CLANG} {DEVICE} {target}{processor} {source} -o {image}", folder)
            took = launch(settings, folder, processor, f"{image} {words}", tolerance)
            ratio = replace(
                took, plain=took.plain / native, checked=took.checked / native
            )
            ratios.setdefault(processor, {})[name] = ratio
            print(
                f"{name:12} {processor:9} {1000 * native:10.1f} {1000 * took.plain:10.1f}"
                f" {ratio.plain:8.2f} {ratio.checked:8.2f} {ratio.gain:12.2f}"
            )
    for processor, each in ratios.items():
        summarise(processor, each)


def ptx_start(settings: Settings) -> None:
    """A whole run of 1 MB of PTX that is all one kernel, whose thread leaves at once."""
    folder = settings.folder("ptx-start")
    text = (
        ".version 8.0\n.target sm_80\n.address_size 64\n.entry k(.param .u64 out) {\n"
        ".reg .pred %p<99999>;\n.reg .b32 %r<99999>;\n.reg .b64 %rd0;\n"
        "ld.param.u64 %rd0, [out];\nmov.u32 %r0, %tid.x;\n"
        "setp.eq.u32 %p0, %r0, 0;\n@%p0 ret;\n"
    )
    n = 0
    while len(text) < 10**6:
        n += 1
        text += f"\tadd.s32 \t%r{n}, %r{n - 1}, %r{max(0, n - 1 - n % 200)};\n"
        if n % 16 == 0:
            text += f"\tsetp.lt.u32 \t%p{n}, %r{n}, 77;\n\t@%p{n} bra \t$L{n};\n"
            text += f"\tst.global.u32 \t[%rd0], %r{n};\n$L{n}:\n"
    (folder / "k.ptx").write_text(text + "}\n")
    command = f"{settings.offload} run k.ptx --device=emu out:1xu32=0 --block=1"
    took = min(cost(command, folder).cpu for _ in range(settings.runs))
    verdict("1 MB of PTX, CPU ms", 1000 * took, high=100)


def triton(settings: Settings) -> None:
    """An f16 matmul of 1024 cubed, and attention on 8 heads of 1024 by 64, against Triton's interpreter."""
    if not find_spec("triton"):
        raise Unavailable("it needs Triton")
    script = f"{sys.executable} {KERNELS / 'triton_kernels.py'}"
    for name, target in (("matmul", 20), ("attention", 15)):
        if not settings.wants(name):
            continue
        folder = settings.folder(f"triton-{name}")
        interpret = f"env TRITON_INTERPRET=1 OMP_NUM_THREADS=1 {script} {name}"
        peer = min(float(output(interpret, folder)) for _ in range(settings.runs))
        giga_operations = 2 * 1024**3 / 1e9  # Both kernels come to this.
        compiler = f"env TRITON_DEFAULT_FP_FUSION=1 TRITON_CACHE_DIR={folder}/cache"
        print(f"{name}, Triton's interpreter: {giga_operations / peer:.2f} GFLOP/s")
        for processor in settings.processors:
            build = f"{compiler} {script} {name} {processor}"
            words, tolerance = output(build, folder).splitlines()
            took = launch(settings, folder, processor, words, tolerance)
            print(
                f"{name}, {processor}: {giga_operations / took.plain:.2f} GFLOP/s;"
                f" --check costs {took.checked / took.plain:.2f}, two threads gain {took.gain:.2f}"
            )
            label = f"{name}, {processor}, times as fast as the interpreter"
            verdict(label, peer / took.plain, low=target)
