#!/usr/bin/env python3
"""Fails if docs/ptx-coverage.md is not what the tables in answers/ give. With OFFLOAD_UPDATE=1 it rewrites the page."""

import os
import re
import sys
from pathlib import Path

from hardware import UNRECORDED, table
from spellings import candidates

PAGE = Path(__file__).parents[3] / "docs/ptx-coverage.md"
TYPE = re.compile(r"pred|(b|u|s|f|bf|tf)\d+(x2)?|e\dm\d(x2)?")
INTRODUCTION = """\
# PTX instructions that are held to a GPU

A spelling is a name with its modifiers and types. For each that is counted here, the emulator gives the bits that
an H100 or H200 gave, or for `.approx` and `.full` stays within the manual's bounds.
[PTX arithmetic](ptx-arithmetic.md) has the method and the details.
[Tensor cores, copies and clusters](ptx-hopper.md#how-it-is-held-to-a-gpu) are counted on their own page.

This page is generated from the GPU's answers: `OFFLOAD_UPDATE=1 tests/oracles/ptx/coverage.py`.
"""


def page():
    spellings = {}
    for group in candidates():
        for case in (
            case for case, digest in table(group).items() if digest != UNRECORDED
        ):
            for mnemonic in re.findall(r"(?:^|; )(?:@\S+ )?([a-z][\w.:]*) ", case):
                name, *modifiers = mnemonic.split(".")
                spellings.setdefault(name, {})[mnemonic] = modifiers
    total = sum(map(len, spellings.values()))
    lines = [
        INTRODUCTION,
        f"There are {total:,} spellings of {len(spellings)} instructions.\n",
    ]
    lines += ["| instruction | spellings | modifiers | types |", "|---|---|---|---|"]
    for name, each in sorted(spellings.items()):
        words = dict.fromkeys(word for modifiers in each.values() for word in modifiers)
        types = sorted(
            filter(TYPE.fullmatch, words),
            key=lambda word: (re.split(r"\d", word)[0], len(word), word),
        )
        modifiers = [word for word in words if word not in types]
        lines.append(
            f"| `{name}` | {len(each)} | {' '.join(modifiers)} | {' '.join(types)} |"
        )
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    if os.environ.get("OFFLOAD_UPDATE"):
        PAGE.write_text(page())
    if PAGE.read_text() != page():
        sys.exit(f"{PAGE} is stale; run this with OFFLOAD_UPDATE=1")
