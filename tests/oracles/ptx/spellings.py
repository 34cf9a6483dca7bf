"""Expands the patterns of spellings.txt, and wraps spellings in a kernel that stores their results."""

import array
import re
import subprocess
import tempfile
import zlib
from pathlib import Path

from operands import column, width

LISTS = {
    "FLOAT_TESTS": "eq,ne,lt,le,gt,ge,equ,neu,ltu,leu,gtu,geu,num,nan",
    "INTEGERS": "u8,s8,u16,s16,u32,s32,u64,s64",
    "PARTS": ",,,.b0,.b1,.b2,.b3,.h0,.h1",
    "HALVES": ",,,.h01,.h32,.h10,.h21,.h03",
    "BYTES": ",,,.b0123,.b7654,.b3210,.b5140,.b2266",
}
CHOICE = re.compile(r"<(\?)?(?:([A-Z]):)?([^<>]*)>")
REGISTER = re.compile(r"([$=])(\w+)")
BLOCK = 256
VERSION = ".version 8.8\n.target sm_90a\n.address_size 64\n"
HEAD = f"""{VERSION}.visible .entry spellings(.param .u64 operands, .param .u64 results, .param .u64 cells)
{{
.shared .align 16 .b8 slots[{16 * BLOCK}];
.reg .b64 %from, %to, %cell; .reg .b32 %thread, %block, %slot, %word;
ld.param.u64 %from, [operands]; ld.param.u64 %to, [results]; ld.param.u64 %cell, [cells];
mov.u32 %thread, %tid.x; mov.u32 %block, %ctaid.x; mov.u32 %slot, slots;
mad.lo.u32 %slot, %thread, 16, %slot; mad.lo.u32 %thread, %block, {BLOCK}, %thread;
mad.wide.u32 %from, %thread, 8, %from; mad.wide.u32 %to, %thread, 8, %to; mad.wide.u32 %cell, %thread, 16, %cell;
"""


def expand(pattern):
    choice = CHOICE.search(pattern)
    if not choice:
        yield pattern
        return
    is_picked, name, listed = choice.groups()
    options = LISTS.get(listed, listed).split(",")
    if is_picked:
        options = [options[zlib.crc32(pattern.encode()) // 7 % len(options)]]
    for option in options:
        rest = pattern[choice.end() :].replace(f"<{name}>", option)
        yield from expand(pattern[: choice.start()] + option + rest)


def candidates():
    """For each group, what its patterns expand to."""
    groups = {}
    for line in (
        (Path(__file__).parent / "spellings.txt")
        .read_text()
        .replace("\\\n    ", "")
        .splitlines()
    ):
        if line.startswith("["):
            group = groups.setdefault(line.strip("[]"), [])
        elif line and not line.startswith("#"):
            group.extend(spelling for spelling in expand(line) if spelling not in group)
    return groups


def kinds(spelling, sign):
    return [kind for found, kind in REGISTER.findall(spelling) if found == sign]


def columns(spelling):
    """What `column` needs to know of each operand."""
    inputs = kinds(spelling, "$")
    return [(kind, position, len(inputs) == 1) for position, kind in enumerate(inputs)]


class Kernel:
    """Has one line for each spelling. Every operand and result is a column of one u64 for each lane."""

    def __init__(self, spellings, lanes):
        self.lanes, self.columns, self.results = lanes, {}, 0
        self.text = (
            HEAD + "".join(self.line(spelling) for spelling in spellings) + "ret;\n}\n"
        )

    def line(self, spelling):
        before, after, operands = [], [], iter(columns(spelling))

        def register(found):
            sign, kind = found.groups()
            name, bits = f"%v{len(before)}", f"b{width(kind)}"
            before.append(f".reg .{kind if kind == 'pred' else bits} {name};")
            if sign == "$":
                at = (
                    8
                    * self.lanes
                    * self.columns.setdefault(next(operands), len(self.columns))
                )
                before.append(
                    f"ld.global.{bits} {'%word' if kind == 'pred' else name}, [%from+{at}];"
                )
                before.extend([f"setp.ne.u32 {name}, %word, 0;"] * (kind == "pred"))
            else:
                at, self.results = 8 * self.lanes * self.results, self.results + 1
                after.extend([f"selp.u32 %word, 1, 0, {name};"] * (kind == "pred"))
                after.append(
                    f"st.global.{bits} [%to+{at}], {'%word' if kind == 'pred' else name};"
                )
            return name

        body = REGISTER.sub(register, spelling)
        return f"{{ {' '.join(before)} {body}; {' '.join(after)} }}\n"

    def operands(self):
        return b"".join(
            array.array("Q", column(*key, self.lanes)).tobytes() for key in self.columns
        )


def accepted(spellings):
    """Those that ptxas assembles. It names the line of each that it refuses."""
    with tempfile.TemporaryDirectory() as folder:
        while True:
            # The last line is always wrong, which saves generating code.
            Path(folder, "k.ptx").write_text(
                Kernel([*spellings, "add.b32 =b32, 0, 0"], 1).text
            )
            said = subprocess.run(
                ["ptxas", "-arch=sm_90a", "k.ptx"],
                check=False,
                cwd=folder,
                capture_output=True,
                text=True,
            )
            lines = re.findall(r"line (\d+); (?:error|fatal)", said.stderr)
            refused = {int(line) - HEAD.count("\n") - 1 for line in lines}
            if not refused:
                raise SystemExit(said.stderr)
            if refused == {len(spellings)}:
                return spellings
            spellings = [
                spelling for at, spelling in enumerate(spellings) if at not in refused
            ]
