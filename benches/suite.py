#!/usr/bin/env python3
"""Measures offload beside its peers, and prints each ratio with its target.

Run `cargo build --release` first. A part that this machine cannot run says so and is skipped.
"""

import argparse
import io
import sys
import tempfile
from pathlib import Path

from measure import ROOT, Settings, Unavailable
from parts import against, commands, cuda, data, emulator, record

PARTS = {
    "emulator": emulator.emulator,
    "ptx-start": emulator.ptx_start,
    "triton": emulator.triton,
    "data": data.data,
    "example": commands.example,
    "inspect": commands.inspect,
    "info-amd": commands.info_amd,
    "cuda": cuda.cuda,
    "against": against.against,
    "record": record.record,
    "record-amd": commands.record_amd,
}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="\n".join(f"{name:12}{part.__doc__}" for name, part in PARTS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help="default: all")
    add("--bin", type=Path, default=ROOT / "target/release", help="offload's folder")
    add("--keep", type=Path, help="leave kernels, data and commands in this folder")
    add("--only", default="", help="the rows with one of these words: saxpy,scan")
    add("--runs", type=int, default=3, help="take the best of this many (default: 3)")
    add("--arch", default="gfx90a,gfx1100,sm_80", help="default: %(default)s")
    add("--modes", default="plain,check,threads", help="default: %(default)s")
    add("--mebibytes", type=int, default=1024, help="of a buffer in the data part")
    add("--libraries", type=Path, help="the folder of scripts/fetch-libraries.sh")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - PARTS.keys():
        parser.error(f"no part {unknown.pop()}; there are {', '.join(PARTS)}")
    return arguments


def main() -> None:
    arguments = parse()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as temporary:
        settings = Settings(
            offload=arguments.bin.resolve() / "offload",
            scratch=(arguments.keep or Path(temporary)).resolve(),
            runs=arguments.runs,
            only=arguments.only.split(","),
            processors=arguments.arch.split(","),
            modes=arguments.modes.split(","),
            libraries=arguments.libraries,
            mebibytes=arguments.mebibytes,
        )
        for name in arguments.parts or PARTS:
            print(f"== {name}")
            try:
                PARTS[name](settings)
            except Unavailable as reason:
                print(f"skipped: {reason}")


if __name__ == "__main__":
    main()
