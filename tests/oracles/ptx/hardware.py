#!/usr/bin/env python3
"""Holds the emulator's PTX to a GPU's answers, of which answers/ keeps a digest for each spelling and program.

check    compares the emulator with the tables
spell    asks ptxas which spellings of spellings.txt exist, and lists those in the tables
record   fills in the tables, on a GPU
compare  runs both devices, and shows the lanes that differ
"""

import argparse
import array
import hashlib
import lzma
import os
import pickle
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import bounds
import collective
import programs
from operands import column
from spellings import BLOCK, Kernel, accepted, candidates, columns, kinds

ANSWERS = Path(__file__).parent / "answers"
UNRECORDED = "-" * 8


def table(group):
    """The digest of each spelling, or of each program's seed."""
    path = ANSWERS / f"{group}.txt"
    lines = path.read_text().splitlines() if path.exists() else []
    return {case: digest for digest, case in (line.split(" ", 1) for line in lines)}


def save(group, digests):
    (ANSWERS / f"{group}.txt").write_text(
        "".join(f"{digest} {case}\n" for case, digest in digests.items())
    )


def digest(group, case, results):
    """Of an approximate instruction, only the special cases count."""
    if group == "approximate":
        results = [bounds.judge(case, results[0])[1]]
    return hashlib.sha256(
        b"".join(array.array("Q", each).tobytes() for each in results)
    ).hexdigest()[:8]


def launch(options, device, text, operands, arguments, grid, block):
    """Gives the buffer named `results`."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(text)
        Path(folder, "operands").write_bytes(operands)
        command = [
            options.offload,
            "run",
            "kernel.ptx",
            *arguments,
            "-d",
            device,
            "--save",
            "results=results",
        ]
        command += [
            "--grid",
            str(grid),
            "--block",
            str(block),
            *options.flag * (device == "emu"),
        ]
        done = subprocess.run(
            command, check=False, cwd=folder, capture_output=True, text=True
        )
        if done.returncode:
            raise RuntimeError(f"exit {done.returncode}\n{done.stdout}{done.stderr}")
        return array.array("Q", Path(folder, "results").read_bytes())


def run_batch(options, device, group, cases):
    """For each case, a column for each of its results."""
    if group in collective.GROUPS:
        return collective.run(partial(launch, options, device), group, cases)
    if group == "programs":
        lanes, text = programs.THREADS, programs.module([int(seed) for seed in cases])
        arguments = [
            f"results:{len(cases) * lanes}xu64=0",
            f"{4 * len(cases) * lanes}xu64=0",
        ]
        words, counts = (
            launch(options, device, text, b"", arguments, len(cases), lanes),
            [1] * len(cases),
        )
    else:
        lanes, kernel = options.lanes, Kernel(cases, options.lanes)
        arguments = [
            f"{len(kernel.columns) * lanes}xu64=@operands",
            f"results:{kernel.results * lanes}xu64=0",
        ]
        arguments.append(f"{2 * lanes}xu64=0")
        words = launch(
            options,
            device,
            kernel.text,
            kernel.operands(),
            arguments,
            lanes // BLOCK,
            BLOCK,
        )
        counts = [len(kinds(case, "=")) for case in cases]
    results = (words[start : start + lanes] for start in range(0, len(words), lanes))
    return {
        case: [next(results) for _ in range(count)]
        for case, count in zip(cases, counts)
    }


def run(options, device, group, cases):
    """A batch that cannot be run is reported, and has no results."""
    size, results = 20 if group == "programs" else 200, {}
    size = collective.BATCH if group in collective.GROUPS else size
    batches = [cases[start : start + size] for start in range(0, len(cases), size)]
    with ProcessPoolExecutor(options.jobs) as pool:
        for batch, job in [
            (batch, pool.submit(run_batch, options, device, group, batch))
            for batch in batches
        ]:
            try:
                results |= job.result()
            except RuntimeError as error:
                print(
                    f"{device} cannot run the batch from `{batch[0]}`: {error}",
                    flush=True,
                )
    return results


def from_gpu(options, group, cases):
    kept = options.keep and options.keep / f"{group}.xz"
    if kept and kept.exists():
        return pickle.loads(lzma.decompress(kept.read_bytes()))
    results = run(options, "cuda:0", group, cases)
    if kept:
        kept.write_bytes(lzma.compress(pickle.dumps(results), preset=1))
    return results


def out_of_bounds(group, results):
    if group == "approximate":
        for case, (answers,) in results.items():
            yield from bounds.judge(case, answers)[0][:3]


def check(options, group, cases):
    recorded = table(group)
    results = run(options, "emu", group, cases)
    yield from out_of_bounds(group, results)
    for case in cases:
        if recorded[case] == UNRECORDED:
            yield f"{case}: no GPU has answered; run `hardware.py record {group}` on one"
        elif (
            case not in results or digest(group, case, results[case]) != recorded[case]
        ):
            yield f"{case}: the emulator's answer is not the GPU's"


def spell(_, group, __):
    recorded = table(group)
    if group in collective.GROUPS:
        cases = collective.cases(group)
    elif group == "programs":
        cases = map(str, programs.SEEDS)
    else:
        cases = accepted(candidates()[group])
    save(group, {case: recorded.get(case, UNRECORDED) for case in cases})
    return []


def record(options, group, cases):
    results = from_gpu(options, group, cases)
    save(
        group,
        table(group)
        | {
            case: digest(group, case, results[case])
            for case in cases
            if case in results
        },
    )
    yield from (f"{case}: not recorded" for case in cases if case not in results)


def compare(options, group, cases):
    theirs, ours = from_gpu(options, group, cases), run(options, "emu", group, cases)
    yield from out_of_bounds(group, ours)
    for case in cases:
        if case not in ours or case not in theirs:
            yield f"{case}: not run"
        elif digest(group, case, ours[case]) != digest(group, case, theirs[case]):
            lanes = zip(zip(*ours[case]), zip(*theirs[case]))
            wrong = [
                (lane, emulated, real)
                for lane, (emulated, real) in enumerate(lanes)
                if emulated != real
            ]
            report = f"{case}: {len(wrong)} lanes differ"
            for lane, *results in wrong[:: max(len(wrong) // 3, 1)][:3]:
                operands = [column(*key, options.lanes)[lane] for key in columns(case)]
                operands, emulated, real = (
                    " ".join(f"{bits:x}" for bits in each)
                    for each in [operands, *results]
                )
                report += f"\n  lane {lane}: {operands} gives {emulated}, and {real} on the GPU"
            yield report


def main():
    commands = {
        command.__name__: command for command in [check, spell, record, compare]
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("command", choices=commands)
    parser.add_argument(
        "groups",
        nargs="*",
        help="those of spellings.txt or collective.py, or `programs`; by default all",
    )
    parser.add_argument(
        "--offload",
        type=os.path.abspath,
        default="target/debug/offload",
        help="the program",
    )
    parser.add_argument("--only", default="", help="only the cases that hold this text")
    parser.add_argument(
        "--new", action="store_true", help="only the cases that no GPU has answered"
    )
    parser.add_argument(
        "--every", type=int, default=1, metavar="N", help="only every Nth case"
    )
    parser.add_argument(
        "--flag",
        action="append",
        default=[],
        help="for the emulator, as in --flag=--check",
    )
    parser.add_argument("--jobs", type=int, help="how many launches run at once")
    parser.add_argument(
        "--keep",
        type=Path,
        help="a folder for the GPU's full answers, which are then used again",
    )
    parser.add_argument(
        "--lanes",
        type=int,
        default=1024,
        help="for `compare`: a larger multiple of 256",
    )
    options = parser.parse_args()
    if options.command != "compare" and options.lanes != parser.get_default("lanes"):
        parser.error("only `compare` takes --lanes")
    has_failed = False
    for group in options.groups or [*candidates(), *collective.GROUPS, "programs"]:
        cases = [
            case
            for case, digest in table(group).items()
            if digest == UNRECORDED or not options.new
        ]
        cases = [case for case in cases if options.only in case][:: options.every]
        complaints = list(commands[options.command](options, group, cases))
        print(
            *complaints,
            f"{group}: {len(complaints)} problems in {len(cases)} cases",
            sep="\n",
            flush=True,
        )
        has_failed |= bool(complaints)
    return has_failed


if __name__ == "__main__":
    sys.exit(main())
