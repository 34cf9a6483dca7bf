#!/usr/bin/env python3
"""Fails on an import that points up the list of modules, which docs/architecture.md explains."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# A module may name only those after it.
LAYERS = [
    "commands",
    "cli",
    "report",
    "record",
    "launch",
    "inspect",
    "host",
    "backends",
    "services",
    "emulator",
    "image",
    "data",
    "arch",
    "vectors",
    "worker",
    "watchdog",
    "signals",
    "finding",
    "error",
    "text",
]
SOURCES = Path(__file__).resolve().parent.parent / "src"


def first_segments(path: str) -> Iterator[str]:
    """Gives `a` for a text that starts with `a::b`, and `a` and `c` for `{a::{b}, c}`."""
    depth, starts_item = 0, True
    for match in re.finditer(r"\w+|[{},]", path):
        token = match[0]
        depth += (token == "{") - (token == "}")
        if starts_item and token.isidentifier():
            yield token
        if depth == 0:
            return
        starts_item = depth == 1 and token in "{,"


def violations(file: Path) -> Iterator[str]:
    parts = file.relative_to(SOURCES).with_suffix("").parts
    module, depth = parts[0], len(parts) - (parts[-1] == "mod")
    if module in ("lib", "main", "bin"):
        return
    if module not in LAYERS:
        yield f"{file}: add `{module}` to the list in {__file__}"
        return
    above = LAYERS[: LAYERS.index(module)]
    code = re.sub(r"(?m)^ *//.*", "", file.read_text())
    for root in re.finditer(rf"\bcrate::|\b(super::){{{depth}}}", code):
        for name in first_segments(code[root.end() :]):
            if name in above:
                line = code.count("\n", 0, root.start()) + 1
                yield f"{file}:{line}: `{module}` imports `{name}`, which is above it"


if __name__ == "__main__":
    files = sorted(SOURCES.rglob("*.rs"))
    sys.exit("\n".join(found for file in files for found in violations(file)) or 0)
